"""Adds the base of a plaster cast or printable model, and scanner clamps."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import ConvexHull

from dentaljax.geometry.decimation import resample_mesh, subdivide_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes, find_twin_edges, label_components
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.negative_samples import generate_negative_sample
from dentaljax.teeth import GINGIVA


def add_base(jaw: LabelledMesh, height: float, rng: np.random.Generator) -> LabelledMesh:
    """Extrude the scan boundary downwards, to a floor or to a polygonal block. `height` is in millimetres."""
    min_height = jaw.mesh.vertices[:, 2].min()
    if rng.random() < 0.5:
        return jaw.extend_with_gingiva(extrude_boundary(jaw.mesh, min_height - height, closed=rng.random() < 0.8))
    top = min_height + rng.uniform(-2, 4)
    block = _sample_block(jaw.mesh.vertices[:, :2], top, top - height, rng)
    return jaw.extend_with_gingiva(concatenate_meshes(extrude_boundary(jaw.mesh, top, closed=False), block))


def embed_in_block(jaw: LabelledMesh, height: float, rng: np.random.Generator) -> LabelledMesh:
    """Embed `jaw` in a polygonal base whose top is 1 to 7 mm below the lowest gingival margin."""
    heights = jaw.mesh.centres[:, 2]
    top = np.percentile(heights[jaw.classes > GINGIVA], 0.5) - rng.uniform(1, 7)
    jaw = jaw.select_faces(heights > top - 0.5)
    block = _sample_block(jaw.mesh.vertices[:, :2], top, top - height, rng)
    return jaw.extend_with_gingiva(concatenate_meshes(extrude_boundary(jaw.mesh, top, closed=False), block))


def add_clamps(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Add one to three solids of 8 to 22 mm at the outline of `jaw`, most often distal to the last molars."""
    vertices = jaw.get_vertices(np.ones(len(jaw.classes), bool))
    crown_top = jaw.get_vertices(jaw.classes > GINGIVA)[:, 2].max()
    for side in rng.permutation((-1, 1, 0))[: rng.integers(1, 4)]:
        angle = rng.normal(np.pi / 2 - 0.5 * side, 0.2) if side else rng.uniform(0, 2 * np.pi)
        direction = np.array([np.cos(angle), np.sin(angle), 0])
        solid = resample_mesh(generate_negative_sample(rng, grid_size=20), 2 * int(rng.integers(100, 500)))
        size = rng.uniform(8, 22)
        points = (solid.vertices - solid.vertices.mean(0)) * size / np.ptp(solid.vertices, axis=0).max()
        centre = vertices[(vertices @ direction).argmax()] + rng.uniform(0.1, 0.5) * size * direction
        centre[2] = crown_top - rng.uniform(2, 20)
        jaw = jaw.extend_with_gingiva(
            concatenate_meshes(jaw.mesh, Mesh((points + centre).astype(np.float32), solid.faces))
        )
    return jaw


def find_boundary_edges(mesh: Mesh) -> Int[np.ndarray, "2 edges"]:
    """Return the start and end vertex indices of the directed edges that have no twin."""
    on_boundary = find_twin_edges(mesh) == np.arange(mesh.faces.size)
    return np.stack([mesh.faces.ravel()[on_boundary], np.roll(mesh.faces, -1, axis=1).ravel()[on_boundary]])


def extrude_boundary(mesh: Mesh, floor: float, closed: bool) -> Mesh:
    """Extrude the longest boundary loop of `mesh` down to the height `floor`. Cap it if `closed`."""
    start, end = find_boundary_edges(mesh)
    if not len(start):
        return mesh
    vertex_count = len(mesh.vertices)
    successors = np.arange(vertex_count)
    successors[start] = end
    loops = label_components(successors[:, None])[start]
    on_longest_loop = loops == np.bincount(loops).argmax()
    start, end = start[on_longest_loop], end[on_longest_loop]

    extruded = np.column_stack([mesh.vertices[:, :2], np.minimum(mesh.vertices[:, 2] - 0.3, floor)])
    vertices = np.concatenate([mesh.vertices, extruded, extruded[start].mean(0, keepdims=True)], dtype=np.float32)
    added = [(end, start, start + vertex_count), (end, start + vertex_count, end + vertex_count)]
    if closed:
        added.append((end + vertex_count, start + vertex_count, np.full_like(start, 2 * vertex_count)))
    return Mesh(vertices, np.concatenate([mesh.faces, *map(np.column_stack, added)]))


def _sample_block(
    xy_points: Float[np.ndarray, "points 2"], top: float, bottom: float, rng: np.random.Generator
) -> Mesh:
    """Return a random convex prism that encloses `xy_points` between the heights `bottom` and `top`."""
    side_count = rng.integers(4, 12)
    directions = np.exp(
        2j * np.pi * (np.arange(side_count) + rng.uniform(-0.2, 0.2, side_count) + rng.random()) / side_count
    )
    offsets = (xy_points @ [directions.real, directions.imag]).max(0) + rng.uniform(0, 6)
    # Each corner is the intersection of two consecutive sides.
    next_directions, next_offsets = np.roll(directions, -1), np.roll(offsets, -1)
    corners = 1j * (next_offsets * directions - offsets * next_directions) / (directions.conj() * next_directions).imag
    vertices = np.array([(corner.real, corner.imag, z) for corner in corners for z in (top, bottom)], np.float32)
    hull = ConvexHull(vertices)
    is_inward = np.vecdot(Mesh(vertices, hull.simplices).area_vectors, hull.equations[:, :3]) < 0
    faces = np.where(is_inward[:, None], hull.simplices[:, ::-1], hull.simplices)
    return subdivide_mesh(Mesh(vertices, faces), 2 * int(rng.integers(50, 1200)))[0]
