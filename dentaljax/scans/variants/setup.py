"""Aligner set-ups: a closed mesh for each crown, set in a smooth gingiva with a flat base and no palate."""

from functools import reduce

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from dentaljax.geometry.decimation import resample_mesh
from dentaljax.geometry.distance_fields import smooth_max, smoothstep
from dentaljax.geometry.isosurface import extract_isosurface
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes, find_face_neighbours, label_components
from dentaljax.scans.variants.base import find_boundary_edges
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import smooth_surface
from dentaljax.teeth import GINGIVA

VOXEL_SIZE_MM = 0.9
RING_COUNT = 4  # of vertices, between a crown's boundary loop and the apex that closes it


def make_setup(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Return the closed crowns of `jaw` on a modelled gingiva, which is omitted with probability 0.1."""
    root_length = rng.uniform(0.5, 4)
    crowns = [close_crown(jaw, tooth, root_length) for tooth in jaw.teeth]
    mesh = reduce(concatenate_meshes, (crown.mesh for crown in crowns))
    teeth = LabelledMesh(mesh, np.concatenate([crown.classes for crown in crowns]))
    return (
        teeth if rng.random() < 0.1 else teeth.extend_with_gingiva(concatenate_meshes(mesh, _model_gingiva(jaw, rng)))
    )


def close_crown(jaw: LabelledMesh, tooth: int, root_length: float) -> LabelledMesh:
    """Return `tooth` closed by a dome that ends `root_length` mm below it, or is concave if that is negative."""
    crown = jaw.select_faces(jaw.classes == tooth)
    components = label_components(find_face_neighbours(crown.mesh))
    mesh = crown.select_faces(components == np.bincount(components).argmax()).mesh
    edges = find_boundary_edges(mesh)
    if not edges.size:
        return LabelledMesh(mesh, np.full(len(mesh.faces), tooth, np.int8))
    loop, (start, end) = np.unique(edges, return_inverse=True)
    points = mesh.vertices[loop]
    apex = np.append(points[:, :2].mean(0), np.percentile(points[:, 2], 10) - root_length)

    vertices, faces, ring = [mesh.vertices], [mesh.faces], loop
    for angle in np.linspace(0, np.pi / 2, RING_COUNT + 2)[1:-1]:
        next_ring = sum(map(len, vertices)) + np.arange(len(loop))
        vertices.append(apex + (points - apex) * (np.cos(angle), np.cos(angle), 1 - np.sin(angle)))
        faces.append(np.column_stack([ring[end], ring[start], next_ring[start]]))
        faces.append(np.column_stack([ring[end], next_ring[start], next_ring[end]]))
        ring = next_ring
    faces.append(np.column_stack([ring[end], ring[start], np.full(len(start), sum(map(len, vertices)))]))
    closed = Mesh(np.concatenate([*vertices, apex[None]], dtype=np.float32), np.concatenate(faces, dtype=np.int32))
    is_added = np.arange(len(closed.vertices)) >= len(mesh.vertices)
    is_added[loop] = True
    return smooth_surface(LabelledMesh(closed, np.full(len(closed.faces), tooth, np.int8)), is_added, 3)


def _model_gingiva(jaw: LabelledMesh, rng: np.random.Generator) -> Mesh:
    """Return a closed U-shaped solid whose top follows the gingival margins."""
    crowns = [jaw.get_vertices(jaw.classes == tooth)[:, :2] for tooth in jaw.teeth]
    knots = np.array([(*crown.mean(0), 1.1 * crown.std(0).mean() + 1) for crown in crowns])  # x, y, half-width
    first, last = (end + rng.uniform(0, 1.1) * (end - inner) * (1, 1, 0) for end, inner in (knots[:2], knots[:-3:-1]))
    ridge = PchipInterpolator(np.linspace(0, 1, len(knots) + 2), np.vstack([first, knots, last]))(
        np.linspace(0, 1, 200)
    )
    on_margin = jaw.get_vertex_mask(jaw.classes > GINGIVA) & jaw.get_vertex_mask(jaw.classes == GINGIVA)
    margin = jaw.mesh.vertices[on_margin] if on_margin.sum() > 12 else jaw.mesh.vertices

    floor = margin[:, 2].min() - rng.uniform(1, 6)
    low, high = (*ridge[:, :2].min(0) - 16, floor - 2), (*ridge[:, :2].max(0) + 16, margin[:, 2].max() + 3)
    x, y, z = (np.arange(*limits, VOXEL_SIZE_MM) for limits in zip(low, high, strict=True))
    grid = np.stack(np.meshgrid(x, y, indexing="ij"), -1)
    to_ridge, nearest = KDTree(ridge[:, :2]).query(grid)
    ridge_distance = gaussian_filter(to_ridge - ridge[nearest, 2], 1)
    to_margin, nearest = KDTree(margin[:, :2]).query(grid, 12)
    top = np.average(margin[nearest, 2], -1, (to_margin + 0.3) ** -2) + rng.uniform(-0.6, 0.4)
    fine_top, coarse_top = gaussian_filter(top, rng.uniform(0.5, 1.2)), gaussian_filter(top, 4)
    top = (
        fine_top
        + (coarse_top - fine_top) * np.clip(ridge_distance / 3, 0, 1)
        - rng.uniform(0.5, 2.2) * smooth_max(ridge_distance - 0.5, 0, 1.5)
    )
    top -= (
        rng.uniform(0, 1.5) * smoothstep(to_margin[..., 0], 0.5, 3.5) * (ridge_distance < 0)
    )  # a socket under each crown
    wall = (
        ridge_distance[..., None]
        - rng.uniform(1.3, 3.8)
        - rng.uniform(-0.05, 0.2) * np.clip(coarse_top[..., None] - z, 0, 10)
    )
    field = smooth_max(smooth_max(z - top[..., None], wall, rng.uniform(1.5, 4)), floor - z, 0.5)
    surface = extract_isosurface(np.ascontiguousarray(field, np.float32))
    gingiva = Mesh((surface.vertices * VOXEL_SIZE_MM + low).astype(np.float32), surface.faces)
    return resample_mesh(gingiva, 2 * int(rng.integers(900, 4500)))
