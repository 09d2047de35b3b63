"""Vertex welding, with a canonical vertex and face order that depends only on the geometry."""

import numpy as np
from jaxtyping import Float, Int

from dentaljax.geometry.mesh import Mesh


def weld_mesh(mesh: Mesh) -> tuple[Mesh, Int[np.ndarray, " kept_faces"]]:
    """Merge equal vertices, and remove unreferenced vertices, duplicate faces and zero-area faces.

    Also return the index in `mesh` of each remaining face.
    """
    first_vertices, welded = _find_unique_rows(_compute_sort_keys(mesh.vertices))
    x, y, z = mesh.area_vectors.T
    non_degenerate = np.flatnonzero((x != 0) | (y != 0) | (z != 0))
    faces = welded[mesh.faces.take(non_degenerate, axis=0)]
    first_faces, _ = _find_unique_rows(np.sort(faces, axis=1))
    faces = faces.take(first_faces, axis=0)
    faces = np.take_along_axis(faces, (faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)

    is_used = np.bincount(faces.ravel(), minlength=len(first_vertices)) > 0
    new_indices = np.cumsum(is_used, dtype=np.int32) - 1
    return Mesh(mesh.vertices.take(first_vertices[is_used], axis=0), new_indices[faces]), non_degenerate[first_faces]


def merge_equal_vertices(mesh: Mesh) -> Mesh:
    """Merge equal vertices, and keep every face at its index."""
    first_vertices, welded = _find_unique_rows(_compute_sort_keys(mesh.vertices))
    return Mesh(mesh.vertices.take(first_vertices, axis=0), welded[mesh.faces])


def _compute_sort_keys(values: Float[np.ndarray, "rows 3"]) -> Int[np.ndarray, "rows 3"]:
    """Return integers that sort in the same order as `values` in single precision."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.int32)  # the sum converts -0 to 0
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _find_unique_rows(rows: Int[np.ndarray, "rows 3"]) -> tuple[Int[np.ndarray, " unique"], Int[np.ndarray, " rows"]]:
    """Return the index and inverse of `np.unique(rows, axis=0)`, ten times faster by packing two columns per key."""
    inverse = rows[:, 0]
    for column in rows.T[1:]:
        inverse = np.unique((inverse.astype(np.int64) << 32) + column, return_inverse=True)[1]
    first = np.empty(inverse.max(initial=-1) + 1, int)
    first[inverse[::-1]] = np.arange(len(rows))[::-1]
    return first, inverse.astype(np.int32)
