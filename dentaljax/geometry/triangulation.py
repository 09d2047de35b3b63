"""Triangulation of polygons and triangle strips, in the order given."""

import numpy as np
from jaxtyping import Bool, Float, Int

from dentaljax.geometry.mesh import Mesh

type Indices = Int[np.ndarray, " items"]


def triangulate_polygons(
    vertices: Float[np.ndarray, "vertices 3"], indices: Indices, sizes: Indices
) -> tuple[Int[np.ndarray, "faces 3"], Indices]:
    """Return n - 2 consecutive triangles for each polygon of n corners, and each triangle's polygon index.

    A polygon is fanned from its first corner unless that inverts a triangle, which happens only if it is concave.
    """
    polygon_indices = np.repeat(np.arange(len(sizes)), sizes - 2)
    starts = np.cumsum(sizes) - sizes
    second = np.arange(len(polygon_indices)) + 2 * polygon_indices + 1
    faces = np.stack([indices[starts[polygon_indices]], indices[second], indices[second + 1]], axis=1)

    face_starts = starts - 2 * np.arange(len(sizes))
    face_normals = Mesh(vertices, faces).area_vectors
    normals = np.add.reduceat(face_normals, face_starts)
    is_inverted = np.einsum("fx,fx->f", face_normals, normals[polygon_indices]) < 0
    concave = np.unique(polygon_indices[is_inverted])

    quads = concave[sizes[concave] == 4]  # these need only the other diagonal
    corner_offsets = np.array([[0, 1, 3], [1, 2, 3]])
    faces[face_starts[quads, None] + np.arange(2)] = indices[starts[quads, None, None] + corner_offsets]
    for polygon in concave[sizes[concave] > 4]:
        corners = indices[starts[polygon] : starts[polygon] + sizes[polygon]]
        triangles = corners[_clip_ears(vertices[corners], normals[polygon])]
        faces[face_starts[polygon] : face_starts[polygon] + len(triangles)] = triangles
    return faces, polygon_indices


def _clip_ears(points: Float[np.ndarray, "corners 3"], normal: Float[np.ndarray, " 3"]) -> Int[np.ndarray, "faces 3"]:
    import mapbox_earcut

    projected = np.ascontiguousarray(np.delete(points, np.abs(normal).argmax(), axis=1), np.float64)
    triangles = mapbox_earcut.triangulate_float64(projected, np.array([len(points)], np.uint32)).reshape(-1, 3)
    if Mesh(points, triangles).area_vectors.sum(axis=0) @ normal < 0:
        triangles = triangles[:, ::-1]
    # Earcut omits collinear corners. Zero-area triangles keep the face count, on which labels depend.
    padding = np.tile([0, 1, 1], (len(points) - 2 - len(triangles), 1))
    return np.concatenate([triangles, padding])


def expand_strips(
    indices: Indices, sizes: Indices, is_strip: Bool[np.ndarray, " cells"] | bool = True
) -> tuple[Indices, Indices, Indices]:
    """Replace each strip by its triangles, without the degenerate ones that join strips. Other cells are unchanged.

    Return the new `indices` and `sizes`, and the source cell of each new cell.
    """
    if not np.any(is_strip):
        return indices, sizes, np.arange(len(sizes))
    if (sizes < 0).any() or sizes.sum() != len(indices):
        raise ValueError(f"cell sizes do not add up to {len(indices)} indices")
    counts = np.where(is_strip, np.maximum(sizes - 2, 0), 1)
    sources, ranks = np.repeat(np.arange(len(sizes)), counts), _enumerate_runs(counts)
    starts = (np.cumsum(sizes) - sizes)[sources] + ranks

    is_kept = ~np.broadcast_to(is_strip, sizes.shape)[sources]
    a, b, c = indices[starts[~is_kept] + np.arange(3)[:, None]]
    is_kept[~is_kept] = (a != b) & (b != c) & (a != c)
    sources, ranks, starts = sources[is_kept], ranks[is_kept], starts[is_kept]

    new_sizes = np.where(is_strip, 3, sizes)[sources]
    offsets = _enumerate_runs(new_sizes)
    is_swapped = np.repeat(ranks % 2 == 1, new_sizes) & (offsets < 2)  # every other triangle is wound backwards
    return indices[np.repeat(starts, new_sizes) + (offsets ^ is_swapped)], new_sizes, sources


def _enumerate_runs(lengths: Indices) -> Indices:
    """Return 0 to n - 1 for each n in `lengths`, concatenated."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
