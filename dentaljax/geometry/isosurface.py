"""Extraction of a manifold triangle mesh from a sampled signed distance field."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from dentaljax.geometry.mesh import Mesh

_CORNERS = np.array(list(np.ndindex(2, 2, 2)))
_EDGES = np.array([(corner, corner | bit) for bit in (4, 2, 1) for corner in range(8) if not corner & bit])


def _is_non_manifold(code: int) -> bool:
    """Return whether, in the cell configuration `code`, the inside or outside corners touch only diagonally."""
    inside = (code >> np.arange(8) & 1).reshape(2, 2, 2).astype(bool)
    sides = [inside.take(end, axis) for axis in range(3) for end in (0, 1)]
    return any(ndimage.label(region)[1] > 1 or ndimage.label(~region)[1] > 1 for region in (inside, *sides))


_IS_NON_MANIFOLD = np.array([_is_non_manifold(code) for code in range(256)])


def extract_isosurface(field: Float[np.ndarray, "x y z"]) -> Mesh:
    """Return the zero level set of `field` in grid units, by surface nets: a vertex per cell and a quad per edge."""
    field = field.copy()
    strides = np.array(field.strides) // field.itemsize
    cells, values = _resolve_non_manifold_cells(field, _CORNERS @ strides)
    start, end = values[_EDGES.T]
    is_crossed = (start < 0) != (end < 0)
    fraction = is_crossed * start / np.where(is_crossed, start - end, 1)
    origins, ends = _CORNERS[_EDGES.T].astype(np.float32)
    offsets_in_cell = (is_crossed.T @ origins + fraction.T @ (ends - origins)) / is_crossed.sum(0)[:, None]
    position = np.column_stack(np.unravel_index(cells, field.shape))
    vertices = (position + offsets_in_cell).astype(np.float32)

    vertex_indices = np.empty(field.size, np.int32)
    vertex_indices[cells] = np.arange(len(cells))
    quads = []
    for axis in range(3):
        u, v = (axis + 1) % 3, (axis + 2) % 3
        is_selected = is_crossed[4 * axis] & (position[:, u] > 0) & (position[:, v] > 0)
        quad = vertex_indices[cells[is_selected, None] - (0, strides[u], strides[u] + strides[v], strides[v])]
        quads.append(np.where(values[0, is_selected, None] < 0, quad, quad[:, ::-1]))
    return Mesh(vertices, _triangulate_quads(vertices, np.concatenate(quads)))


def _resolve_non_manifold_cells(
    field: Float[np.ndarray, "x y z"], offsets: Int[np.ndarray, " 8"]
) -> tuple[Int[np.ndarray, " cells"], Float[np.ndarray, "8 cells"]]:
    """Modify `field` in place until every cell is manifold. Return the surface cells and their corner values."""
    flat = field.reshape(-1)
    while True:
        inside = (field < 0).view(np.uint8)
        pairs = inside[:-1] + inside[1:] * 16
        pairs = pairs[:, :-1] + pairs[:, 1:] * 4
        codes = np.zeros(field.shape, np.uint8)
        codes[:-1, :-1, :-1] = pairs[..., :-1] + pairs[..., 1:] * 2
        cells = np.flatnonzero((codes != 0) & (codes != 255))
        ambiguous_corners = cells[_IS_NON_MANIFOLD[codes.reshape(-1)[cells]], None] + offsets
        if not len(ambiguous_corners):
            return cells, flat[offsets[:, None] + cells]
        closest = np.where(flat[ambiguous_corners] < 0, np.inf, flat[ambiguous_corners]).argmin(1)
        flat[ambiguous_corners[np.arange(len(ambiguous_corners)), closest]] = -0.01


def _triangulate_quads(
    vertices: Float[np.ndarray, "vertices 3"], quads: Int[np.ndarray, "quads 4"]
) -> Int[np.ndarray, "faces 3"]:
    """Split each quad along its shorter diagonal."""
    first, second = (np.square(vertices[quads[:, i]] - vertices[quads[:, i + 2]]).sum(1) for i in (0, 1))
    quads = np.where((first <= second)[:, None], quads, np.roll(quads, 1, axis=1))
    return np.concatenate([quads[:, :3], quads[:, [0, 2, 3]]])


def trim_mesh(mesh: Mesh, keep: Bool[np.ndarray, " vertices"]) -> Mesh:
    """Return the largest connected component of the vertices in `keep`, with a smoothed, manifold boundary."""
    faces = mesh.faces[keep[mesh.faces].all(1)]
    vertex_count = len(mesh.vertices)
    while True:
        edges = sparse.csr_array(
            (np.ones(faces.size, np.int8), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())),
            (vertex_count, vertex_count),
        )
        start, end = (edges > edges.T).nonzero()  # only a boundary edge has no opposite half-edge
        is_non_manifold = np.bincount(start, minlength=vertex_count) > 1
        if not is_non_manifold.any():
            break
        faces = faces[~is_non_manifold[faces].any(1)]

    vertices = mesh.vertices.copy()
    vertices[start] = (vertices[start] + vertices[end]) / 2
    vertices[end] = (vertices[start] + vertices[end]) / 2
    components = connected_components(edges, directed=False)[1]
    is_used = components == np.bincount(components).argmax()
    return Mesh(vertices[is_used], (is_used.cumsum() - 1)[faces[is_used[faces[:, 0]]]].astype(np.int32))
