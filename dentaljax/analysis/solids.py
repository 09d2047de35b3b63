"""Closed models of the teeth and the gingiva. Lengths are in millimetres.

A tooth is its scanned crown, unchanged, plus rings of new vertices from the crown's border to a flat base. Overlaps are
removed by moving only those vertices, so every tooth keeps the topology of a sphere.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Float
from manifold3d import Manifold, Mesh64
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from scipy.special import softmax

from dentaljax.analysis.curves import compute_loop_parameters, smooth_loop
from dentaljax.analysis.surface import Crown, JawSurface, list_jaws
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.patches import (
    Loop,
    compute_segment_lengths,
    extract_genus_zero_patch,
    extract_patch,
    fill_loops,
    find_boundary_loops,
)
from dentaljax.geometry.topology import concatenate_meshes, find_face_neighbours, label_components
from dentaljax.scans.pose import Points
from dentaljax.segmentation.result import Segmentation
from dentaljax.teeth import GINGIVA

RING_FRACTIONS = np.array([0.04, 0.12, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0])  # of the way from the border to the base
TOOTH_BASE_DEPTH_MM = 1.5  # below the lowest point of the border
TOOTH_BASE_SCALE = 0.7  # relative to the ellipse that fits the border
MAX_OVERLAP_THICKNESS_MM = 0.008  # the mean, over a connected overlap
MAX_OVERLAP_AREA_MM2, AREA_STEP_COUNT = 0.15, 4
SEPARATION_STEP_MM = 0.15
SEPARATION_RADIUS_MM = 0.8
MAX_SEPARATION_STEP_COUNT = 20
GINGIVA_BASE_DEPTH_MM = 2.0
MIN_OPEN_BORDER_LENGTH_MM = 40.0  # a scan with only shorter borders is a closed cast with holes


@dataclass(eq=False)
class _ToothSolid:
    mesh: Mesh
    wall_indices: np.ndarray  # of the vertices that may move
    targets: Points  # for each of those, a point inside the tooth at about its height
    manifold: Manifold

    def retract_wall(self, overlap_points: Points) -> None:
        """Move the wall inwards, most near `overlap_points`."""
        wall = self.mesh.vertices[self.wall_indices]
        distances = KDTree(overlap_points).query(wall)[0]
        offsets = self.targets - wall
        steps = SEPARATION_STEP_MM * np.exp(-((distances / SEPARATION_RADIUS_MM) ** 2))
        fractions = np.minimum(steps / (np.linalg.norm(offsets, axis=1) + 1e-9), 0.2)
        self.mesh.vertices[self.wall_indices] += fractions[:, None] * offsets
        self.manifold = _convert_to_manifold(self.mesh)


def build_solids(segmentation: Segmentation) -> dict[str, Mesh]:
    """Return each tooth under its FDI number, and "gingiva", in the scan's coordinates and units."""
    solids: dict[str, Mesh] = {}
    for jaw in list_jaws(segmentation):
        surface = JawSurface.from_segmentation(segmentation, jaw)
        teeth = {str(fdi): _close_crown(crown) for fdi, crown in surface.crowns.items()}
        _separate_teeth(list(teeth.values()))
        meshes = {name: tooth.mesh for name, tooth in teeth.items()}
        if (surface.labels <= GINGIVA).any():
            meshes["gingiva"] = _close_gingiva(surface)
        for name, mesh in meshes.items():
            mesh = Mesh(mesh.vertices / surface.scale, mesh.faces)
            solids[name] = concatenate_meshes(solids[name], mesh) if name in solids else mesh
    return {name: _separate_coincident_vertices(mesh) for name, mesh in solids.items()}


def _close_crown(crown: Crown) -> _ToothSolid:
    patch = extract_genus_zero_patch(crown.patch)
    if not (loops := find_boundary_loops(patch)):
        return _ToothSolid(patch, np.empty(0, int), np.empty((0, 3)), _convert_to_manifold(patch))
    patch, origin = fill_loops(patch, loops[1:]), crown.samples.centroid
    border = (patch.vertices[loops[0]] - origin) @ crown.axes.T
    phases = np.exp(2j * np.pi * compute_loop_parameters(border))
    harmonics = np.column_stack([np.ones(len(border)), phases.real, phases.imag])
    ellipse = np.linalg.lstsq(harmonics, border)[0]
    base = harmonics * (1, TOOTH_BASE_SCALE, TOOTH_BASE_SCALE) @ ellipse
    base[:, 2] = border[:, 2].min() - TOOTH_BASE_DEPTH_MM
    rings = []
    for fraction in RING_FRACTIONS:
        ring = smooth_loop(border, 0.2 + 2 * fraction)
        # The wall leaves the border almost along the long axis, and then narrows like the neck of a tooth.
        narrowing = 0.35 * fraction + 0.65 * fraction**2
        rings.append(ring + (base - ring) * (narrowing, narrowing, fraction))
    wall = np.concatenate(rings)
    # The centroid of the closed surface at each height lies inside the tooth, however thin it is there.
    surface = np.concatenate([crown.samples.points @ crown.axes.T, rings[-1], rings[-2]])
    heights = np.linspace(wall[:, 2].min(), wall[:, 2].max(), 12)
    weights = softmax(-(((surface[:, 2] - heights[:, None]) / 1.5) ** 2), axis=1)
    targets = np.column_stack(
        [np.interp(wall[:, 2], heights, values) for values in (*(weights @ surface).T[:2], heights)]
    )
    mesh = _close_with_rings(patch, loops[0], np.array(rings) @ crown.axes + origin)
    wall_indices = len(patch.vertices) + np.arange(len(wall))
    return _ToothSolid(mesh, wall_indices, targets @ crown.axes + origin, _convert_to_manifold(mesh))


def _close_with_rings(patch: Mesh, loop: Loop, rings: Float[np.ndarray, "rings loop_vertices 3"]) -> Mesh:
    """Return `patch` with a strip of faces from `loop` through each of `rings`, and a fan in the last."""
    indices = np.vstack([loop, len(patch.vertices) + np.arange(rings.size // 3).reshape(len(rings), -1)])
    successors = np.roll(indices, -1, axis=1)
    strips = [(successors[:-1], indices[:-1], indices[1:]), (successors[:-1], indices[1:], successors[1:])]
    faces = np.concatenate([patch.faces, *(np.stack(corners, axis=-1).reshape(-1, 3) for corners in strips)])
    return fill_loops(Mesh(np.concatenate([patch.vertices, *rings]), faces), [indices[-1]])


def _separate_teeth(teeth: list[_ToothSolid]) -> None:
    for pair in combinations(teeth, 2):
        for step_index in range(MAX_SEPARATION_STEP_COUNT):
            parts = (pair[0].manifold ^ pair[1].manifold).decompose()
            overlaps = [part for part in parts if _should_retract(part, step_index)]
            if not overlaps:
                break
            points = np.concatenate([_convert_from_manifold(part).vertices for part in overlaps])
            for tooth in pair:
                if len(tooth.wall_indices):
                    tooth.retract_wall(points)


def _should_retract(overlap: Manifold, step_index: int) -> bool:
    """A wall that folds at a jagged border adds negative volume, so the first steps go by the area alone."""
    area = overlap.surface_area()
    is_thick = 2 * abs(overlap.volume()) > MAX_OVERLAP_THICKNESS_MM * area
    return is_thick or (step_index < AREA_STEP_COUNT and area > MAX_OVERLAP_AREA_MM2)


def _close_gingiva(surface: JawSurface) -> Mesh:
    """Return the scan with a membrane in place of the teeth, extruded to a base parallel to the occlusal plane."""
    components = label_components(find_face_neighbours(surface.mesh))
    is_selected = components == np.bincount(components[np.isin(surface.labels, list(surface.crowns))]).argmax()
    if not (is_gingiva := is_selected & (surface.labels <= GINGIVA)).any():  # teeth and gingiva are separate bodies
        is_selected = is_gingiva = surface.labels <= GINGIVA
    patch, source_indices = extract_patch(Mesh(surface.mesh.vertices, surface.mesh.faces[is_selected]))
    patch = _replace_teeth_with_membrane(patch, np.isin(source_indices, surface.mesh.faces[is_gingiva]))
    patch, loops = patch.apply_transform(surface.pose), find_boundary_loops(patch)
    base_height = patch.vertices[:, 2].min() - GINGIVA_BASE_DEPTH_MM
    if loops and compute_segment_lengths(patch.vertices[loops[0]]).sum() > MIN_OPEN_BORDER_LENGTH_MM:
        outline = smooth_loop(patch.vertices[loops[0]], 1.0) * (1, 1, 0)
        rings = np.array([outline + np.array([0, 0, base_height + offset]) for offset in (1, -1)])
        closed = _close_with_rings(fill_loops(patch, loops[1:]), loops[0], rings)
    else:
        closed, base_height = fill_loops(patch, loops), patch.vertices[:, 2].min() + 0.5
    # The fan over a horseshoe overlaps itself. Cutting it off leaves a properly triangulated plane.
    trimmed = _convert_from_manifold(_convert_to_manifold(closed).trim_by_plane((0, 0, 1), base_height))
    return trimmed.apply_transform(np.linalg.inv(surface.pose))


def _replace_teeth_with_membrane(patch: Mesh, is_fixed: np.ndarray) -> Mesh:
    """Return `patch` with each vertex that is not fixed at the mean of its neighbours."""
    if is_fixed.all():
        return patch
    edges = sparse.csr_array(
        (np.ones(patch.faces.size), (patch.faces.ravel(), np.roll(patch.faces, 1, axis=1).ravel())),
        (len(patch.vertices),) * 2,
    )
    laplacian = sparse.csr_array(sparse.csgraph.laplacian(edges + edges.T))[~is_fixed]
    factors = splu(laplacian[:, ~is_fixed].tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    vertices = patch.vertices.copy()
    vertices[~is_fixed] = factors.solve(-laplacian[:, is_fixed] @ vertices[is_fixed])
    return Mesh(vertices, patch.faces)


def _separate_coincident_vertices(mesh: Mesh) -> Mesh:
    """Return `mesh` in single precision with distinct vertices, since an STL reader merges equal ones."""
    vertices = mesh.vertices.astype(np.float32)
    step = max(2e-5 * np.ptp(vertices, axis=0).max(), 4 * np.spacing(np.abs(vertices).max()))
    rng = np.random.default_rng(0)
    while len(pairs := KDTree(vertices).query_pairs(step / 4, output_type="ndarray")):
        indices = np.unique(pairs[:, 1])
        vertices[indices] += rng.uniform(-step, step, (len(indices), 3))
    return Mesh(vertices, mesh.faces)


def _convert_to_manifold(mesh: Mesh) -> Manifold:
    return Manifold(Mesh64(np.array(mesh.vertices, float, order="C"), np.array(mesh.faces, np.uint64, order="C")))


def _convert_from_manifold(manifold: Manifold) -> Mesh:
    mesh = manifold.to_mesh64()
    return Mesh(np.array(mesh.vert_properties), np.array(mesh.tri_verts, int))
