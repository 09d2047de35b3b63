"""Resampling of a mesh to an exact face count, and face correspondence between two meshes."""

import threading

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import compute_edge_keys
from dentaljax.geometry.welding import weld_mesh

_SIMPLIFIER_LOCK = threading.Lock()  # the library stores its mesh in a global variable
MIN_SLIVER_LENGTH_MM = 2.0
MIN_SLIVER_ASPECT_RATIO = 12
MIN_SLIVER_COUNT = 2000  # fewer slivers are not removed


def resample_mesh(mesh: Mesh, face_count: int) -> Mesh:
    """Return the welded `mesh`, in millimetres, with exactly `face_count` faces, by decimation or subdivision."""
    if len(mesh.faces) > face_count:
        mesh = _remove_slivers(mesh)
    if len(mesh.faces) > face_count:
        mesh = _collapse_edges(mesh, face_count)
    return subdivide_mesh(mesh, face_count)[0]


def find_nearest_faces(source: Mesh, target: Mesh) -> Int[np.ndarray, " target_faces"]:
    """Return, for each face of `target`, the index of the face of `source` with the nearest centroid."""
    tree = KDTree(source.centres, leafsize=24, balanced_tree=False, compact_nodes=False)
    return tree.query(target.centres, workers=-1 if len(target.faces) > 50_000 else 1)[1].astype(np.int32)


def subdivide_mesh(mesh: Mesh, face_count: int) -> tuple[Mesh, Int[np.ndarray, " faces"]]:
    """Bisect long edges until `mesh` has `face_count` faces. Also return each face's parent index."""
    parent_indices = np.arange(len(mesh.faces))
    while len(parent_indices) < face_count:
        mesh, split_faces = _bisect_long_edges(mesh, face_count - len(parent_indices))
        parent_indices = np.concatenate([parent_indices, parent_indices[split_faces]])
    if len(parent_indices) > face_count:  # a closed surface has an even face count, so an odd one needs a hole
        kept_indices = np.sort(np.argsort(-mesh.areas)[:face_count])
        mesh, parent_indices = Mesh(mesh.vertices, mesh.faces[kept_indices]), parent_indices[kept_indices]
    return mesh, parent_indices


def _remove_slivers(mesh: Mesh) -> Mesh:
    """Remove the sliver faces of an extruded base, which decimation would preserve at the expense of the teeth."""
    a, b, c = mesh.vertices.take(mesh.faces.T, axis=0)
    squared_lengths = np.maximum.reduce([np.einsum("fx,fx->f", edge, edge) for edge in (a - b, b - c, c - a)])
    long_faces = np.flatnonzero(squared_lengths > MIN_SLIVER_LENGTH_MM**2)
    areas = Mesh(mesh.vertices, mesh.faces[long_faces]).areas
    slivers = long_faces[squared_lengths[long_faces] > 2 * MIN_SLIVER_ASPECT_RATIO * areas]
    if len(slivers) < MIN_SLIVER_COUNT or len(slivers) == len(mesh.faces):
        return mesh
    return weld_mesh(Mesh(mesh.vertices, np.delete(mesh.faces, slivers, axis=0)))[0]


def _collapse_edges(mesh: Mesh, face_count: int) -> Mesh:
    """Return `mesh` with at most `face_count` faces, by quadric decimation."""
    import fast_simplification

    centroid = mesh.vertices.mean(axis=0, dtype=np.float64)
    for aggressiveness in (7, 9, 12):
        with _SIMPLIFIER_LOCK:  # the library rejects read-only arrays, hence the copy
            vertices, triangles = fast_simplification.simplify(
                mesh.vertices - centroid, mesh.faces.copy(), target_count=face_count, agg=aggressiveness
            )
        mesh, _ = weld_mesh(Mesh((vertices + centroid).astype(np.float32), triangles))
        if len(mesh.faces) <= face_count:
            break
    if not 0 < len(mesh.faces) <= face_count:
        raise UserError(f"decimation produced {len(mesh.faces):,} faces; expected 1 to face_count={face_count:,}")
    return mesh


def _bisect_long_edges(mesh: Mesh, max_new_face_count: int) -> tuple[Mesh, Int[np.ndarray, " split_faces"]]:
    """Return the subdivided mesh and the indices of the split faces, whose second halves are appended.

    Every face adjacent to a bisected edge is split, so that no T-junction forms.
    """
    keys, face_edges, edge_face_counts = np.unique(compute_edge_keys(mesh), return_inverse=True, return_counts=True)
    start, end = (mesh.vertices[index] for index in np.divmod(keys, len(mesh.vertices)))
    selected = _select_edges(np.linalg.norm(end - start, axis=1), face_edges, edge_face_counts, max_new_face_count)

    midpoints = np.full(len(keys), -1)
    midpoints[selected] = len(mesh.vertices) + np.arange(len(selected))
    split_faces, side = np.nonzero(midpoints[face_edges] >= 0)
    a, b, opposite = (mesh.faces[split_faces, (side + step) % 3] for step in range(3))
    midpoint = midpoints[face_edges[split_faces, side]]
    faces = np.concatenate([mesh.faces, np.stack([midpoint, b, opposite], axis=1)]).astype(np.int32)
    faces[split_faces] = np.stack([a, midpoint, opposite], axis=1)
    return Mesh(np.concatenate([mesh.vertices, (start[selected] + end[selected]) / 2]), faces), split_faces


def _select_edges(
    lengths: Float[np.ndarray, " edges"],
    face_edges: Int[np.ndarray, "faces 3"],
    edge_face_counts: Int[np.ndarray, " edges"],
    max_new_face_count: int,
) -> Int[np.ndarray, " selected"]:
    """Return long edges, at most one per face, whose bisection adds at most `max_new_face_count` faces if possible."""
    max_new_face_count = max(max_new_face_count, edge_face_counts.min())
    lengths = np.where(edge_face_counts <= max_new_face_count, lengths, -1)
    longest_first = np.argsort(-lengths, kind="stable")
    longest_face_edges = longest_first[np.argsort(longest_first)[face_edges].min(axis=1)]
    is_longest_in_all_faces = np.bincount(longest_face_edges, minlength=len(lengths)) == edge_face_counts
    selected = longest_first[(is_longest_in_all_faces & (lengths >= lengths.max() / 2))[longest_first]]
    return selected[np.cumsum(edge_face_counts[selected]) <= max_new_face_count]
