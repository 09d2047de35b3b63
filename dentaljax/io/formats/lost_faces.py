"""Infers from a mesh's unused vertices that its face list ends early, as in an OBJ file truncated between lines.

An orphan is an unused vertex at a position that no face uses. Intact files, such as trimmed scans, have them too.
"""

import numpy as np
from jaxtyping import Bool, Int

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.formats.truncation import compute_edge_lengths
from dentaljax.io.scan import Scan

TAIL_FACE_COUNT = 20
MIN_ORPHAN_COUNT = 8
MIN_BOUNDARY_FRACTION = 0.6  # of the orphans, whose nearest used vertex is on a boundary
MIN_TAIL_FRACTION = 0.2  # of the last faces, which are adjacent to an orphan
ADJACENT_EDGE_LENGTHS = 2.5
MAX_SPACING_EDGE_LENGTHS = 1.3
MIN_SORTED_CORRELATION = 0.99
MAX_EARLY_ORPHAN_FRACTION = 0.1
MAX_PLANE_THICKNESS_EDGE_LENGTHS = 0.5  # RMS distance from the plane
MAX_TAIL_LENGTH_RATIO = 1.5  # to the number of faces on the plane
SAMPLE_SIZE = 1000
MIN_HOLE_COUNT, MIN_HOLES_PER_FACE = 20, 0.005


def check_lost_faces(scan: Scan, is_used: Bool[np.ndarray, " vertices"]) -> None:
    """Raise UserError if the face list of `scan` ends early."""
    is_welded = is_used.sum() < 2 * len(scan.faces)
    if is_welded and _is_shuffled(scan.faces):
        # Faces lost from a random order leave holes everywhere, and each lowers the Euler characteristic.
        hole_count = len(_count_edges(scan)[0]) - is_used.sum() - len(scan.faces)
        is_intact = hole_count < max(MIN_HOLE_COUNT, MIN_HOLES_PER_FACE * len(scan.faces))
        require(is_intact, f"it is truncated: its faces are in random order and leave {hole_count:,} holes")
    if np.count_nonzero(~is_used) >= MIN_ORPHAN_COUNT and (orphan_count := _count_lost_vertices(scan)):
        raise UserError(
            f"it is truncated: the surface continues past its last face with {orphan_count:,} vertices that no face"
            " uses (if it was trimmed on purpose, remove the unused vertices)"
        )


def _count_lost_vertices(scan: Scan) -> int:
    """Return the number of orphans in `scan` if they continue the surface from its last faces, and otherwise 0."""
    from scipy.spatial import KDTree

    rows = np.ascontiguousarray(scan.vertices).view("V12").ravel()
    _, first_indices, position_indices = np.unique(rows, return_index=True, return_inverse=True)
    welded = Mesh(scan.vertices, first_indices[position_indices[scan.faces]])
    used = np.flatnonzero(np.bincount(welded.faces.ravel()))
    orphans = np.setdiff1d(first_indices, used, assume_unique=True)
    if len(orphans) < MIN_ORPHAN_COUNT:
        return 0

    edges, face_counts = _count_edges(welded)
    is_boundary = np.zeros(len(scan.vertices), bool)
    is_boundary[np.concatenate(np.divmod(edges[face_counts == 1], len(scan.vertices)))] = True
    tail = Mesh(scan.vertices, welded.faces[-TAIL_FACE_COUNT:])
    edge_length = max(np.median(compute_edge_lengths(tail)), np.median(compute_edge_lengths(scan)))
    radius = ADJACENT_EDGE_LENGTHS * edge_length

    orphan_tree, sample = KDTree(scan.vertices[orphans]), scan.vertices[orphans[:: 1 + len(orphans) // SAMPLE_SIZE]]
    spacing = np.median(orphan_tree.query(sample, k=2)[0][:, 1])
    distances, nearest = KDTree(scan.vertices[used]).query(sample)
    boundary_fraction = is_boundary[used[nearest]].mean()
    boundary_distances, nearest_orphans = orphan_tree.query(scan.vertices[is_boundary], distance_upper_bound=radius)
    is_adjacent = np.zeros_like(is_boundary)
    is_adjacent[is_boundary] = boundary_distances < radius
    # Lost vertices are as dense as the surface, and lie beyond its boundary, or fill the only holes of a closed one.
    is_lost_surface = spacing < MAX_SPACING_EDGE_LENGTHS * edge_length and (
        boundary_fraction >= MIN_BOUNDARY_FRACTION or is_adjacent.sum() > is_boundary.sum() / 2
    )
    follows_last_faces = is_adjacent[tail.faces].any(axis=1).mean() >= MIN_TAIL_FRACTION
    follows_last_vertex = orphans.min() > used[-1] and boundary_fraction > 0.9 and distances.min() < edge_length
    if not is_lost_surface or not (follows_last_faces or follows_last_vertex):
        return 0
    if follows_last_vertex:
        return len(orphans)
    if _is_sorted(scan.faces):
        # Truncating sorted faces orphans only later vertices. Isolated orphans were never part of the surface.
        adjacent = orphans[np.unique(nearest_orphans[boundary_distances < radius])]
        is_dense = orphan_tree.query(scan.vertices[adjacent], k=3)[0][:, 2] < radius
        is_early = adjacent < np.quantile(scan.faces[-TAIL_FACE_COUNT:].min(axis=1), 0.25)
        is_trimmed = (is_early & is_dense).sum() > MAX_EARLY_ORPHAN_FRACTION * len(adjacent)
    else:
        is_trimmed = _is_planar_trim(welded, is_adjacent, edge_length)
    return 0 if is_trimmed else len(orphans)


def _is_sorted(faces: Int[np.ndarray, "faces 3"]) -> bool:
    """Return whether `faces` are approximately in the order of their lowest vertex indices."""
    ranks = np.unique(faces.min(axis=1), return_inverse=True)[1]  # without the gaps that trimming leaves
    return float(np.corrcoef(ranks, np.arange(len(faces)))[0, 1]) > MIN_SORTED_CORRELATION


def _is_planar_trim(mesh: Mesh, is_adjacent: Bool[np.ndarray, " vertices"], edge_length: float) -> bool:
    """Return whether the vertices in `is_adjacent` lie in a plane that crosses faces from all parts of the list.

    Truncating faces that are sorted along an axis leaves a planar boundary too, but of the last faces only.
    """
    offsets = mesh.vertices[is_adjacent] - mesh.vertices[is_adjacent].mean(axis=0)
    thickness = np.sqrt(np.abs(np.linalg.eigvalsh(offsets.T @ offsets / len(offsets))[0]))
    face_indices = np.flatnonzero(is_adjacent[mesh.faces].any(axis=1))
    is_in_tail = len(mesh.faces) - np.median(face_indices) < MAX_TAIL_LENGTH_RATIO * len(face_indices)
    return thickness < MAX_PLANE_THICKNESS_EDGE_LENGTHS * edge_length and not is_in_tail


def _is_shuffled(faces: Int[np.ndarray, "faces 3"]) -> bool:
    """Return whether consecutive faces share a vertex as rarely as in a random order."""
    sample = faces[-SAMPLE_SIZE:]
    return len(sample) > 1 and (sample[1:, :, None] == sample[:-1, None]).any(axis=(1, 2)).mean() < 0.05


def _count_edges(mesh: Mesh) -> tuple[Int[np.ndarray, " edges"], Int[np.ndarray, " edges"]]:
    """Return each edge's key, and the number of faces that have it."""
    from dentaljax.geometry.topology import compute_edge_keys  # imports SciPy

    return np.unique(compute_edge_keys(mesh), return_counts=True)
