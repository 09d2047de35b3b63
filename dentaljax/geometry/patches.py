"""Surface patches: manifold pieces of a welded, consistently wound mesh, and their boundary loops."""

import numpy as np
from jaxtyping import Int
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import compute_edge_keys, find_twin_edges, label_components

type Loop = Int[np.ndarray, " loop_vertices"]


def extract_patch(mesh: Mesh) -> tuple[Mesh, Int[np.ndarray, " vertices"]]:
    """Return the largest edge-connected component as an oriented manifold, and each vertex's index in `mesh`.

    A vertex at which separate fans of faces meet becomes one vertex per fan.
    """
    while True:
        twins = _find_oriented_twins(mesh)
        components = label_components(twins.reshape(-1, 3) // 3)
        is_kept = components == np.bincount(components, mesh.areas).argmax()
        # Half-edge h starts at corner h, and so does the successor of its twin.
        links = np.where(twins == np.arange(len(twins)), twins, _get_next_edges(twins))
        fans = label_components(links[:, None]).reshape(-1, 3)[is_kept]
        _, first_corners, faces = np.unique(fans, return_index=True, return_inverse=True)
        source_indices = mesh.faces[is_kept].ravel()[first_corners]
        patch = Mesh(mesh.vertices[source_indices], faces.reshape(-1, 3))
        # Unpaired half-edges that still join the same two vertices would make a non-manifold edge.
        is_paired = (twins != np.arange(len(twins))).reshape(-1, 3)[is_kept].ravel()
        keys = compute_edge_keys(patch).ravel()
        unpaired_keys, counts = np.unique(keys[~is_paired], return_counts=True)
        conflicts = np.union1d(unpaired_keys[counts > 1], keys[is_paired & np.isin(keys, unpaired_keys)])
        if not len(conflicts):
            return patch, source_indices
        mesh = Mesh(mesh.vertices, mesh.faces[is_kept][~np.isin(keys, conflicts).reshape(-1, 3).any(1)])


def find_boundary_loops(patch: Mesh) -> list[Loop]:
    """Return the boundary loops of a manifold `patch`, longest first, each in the direction of its half-edges."""
    edges = np.flatnonzero(find_twin_edges(patch) == np.arange(patch.faces.size))
    corners = patch.faces.ravel()
    successors = dict(zip(corners[edges].tolist(), corners[_get_next_edges(edges)].tolist(), strict=True))
    loops = []
    while successors:
        loop = [next(iter(successors))]
        while (vertex := successors.pop(loop[-1])) != loop[0]:
            loop.append(vertex)
        loops.append(np.array(loop))
    return sorted(loops, key=lambda loop: -compute_segment_lengths(patch.vertices[loop]).sum())


def compute_segment_lengths(loop_points: np.ndarray) -> np.ndarray:
    """Return the distance from each point of a closed curve to the next."""
    return np.linalg.norm(np.roll(loop_points, -1, axis=0) - loop_points, axis=1)


def fill_loops(patch: Mesh, loops: list[Loop]) -> Mesh:
    """Return `patch` with a fan of triangles about a new vertex at the centroid of each of `loops`."""
    centroids = [patch.vertices[loop].mean(0, keepdims=True) for loop in loops]
    fans = [
        np.column_stack([np.roll(loop, -1), loop, np.full(len(loop), index)])
        for index, loop in enumerate(loops, len(patch.vertices))
    ]
    return Mesh(np.concatenate([patch.vertices, *centroids]), np.concatenate([patch.faces, *fans]))


def extract_genus_zero_patch(mesh: Mesh) -> Mesh:
    """Return `extract_patch(mesh)` without a strip of faces across each handle."""
    while True:
        patch, _ = extract_patch(mesh)
        closed = fill_loops(patch, find_boundary_loops(patch))
        if len(closed.vertices) - len(closed.faces) / 2 == 2:  # the Euler characteristic of a sphere
            return patch
        mesh = Mesh(patch.vertices, patch.faces[~np.isin(patch.faces, _find_handle_cycle(closed)).any(1)])


def _find_handle_cycle(closed: Mesh) -> list[int]:
    """Return the vertices of a short non-separating cycle, by tree-cotree decomposition."""
    starts, ends, twins = closed.faces.ravel(), np.roll(closed.faces, -1, 1).ravel(), find_twin_edges(closed)
    graph = sparse.csr_array((np.ones(len(starts)), (starts, ends)))

    def find_shortest_cycle(root: int) -> list[int]:
        order, parents = breadth_first_order(graph, root)
        depths = np.zeros(len(order))
        for vertex in order[1:]:
            depths[vertex] = depths[parents[vertex]] + 1
        edges = np.flatnonzero((starts < ends) & (parents[starts] != ends) & (parents[ends] != starts))
        edges = edges[np.argsort(-depths[starts[edges]] - depths[ends[edges]])]
        # The dual tree takes the edges of the longest cycles, which leaves those of the shortest generators.
        ranks = np.arange(1.0, len(edges) + 1)
        dual = sparse.csr_array((ranks, (edges // 3, twins[edges] // 3)), (len(closed.faces),) * 2)
        edge = edges[~np.isin(ranks, minimum_spanning_tree(dual).data)][-1]
        first, second = [starts[edge]], [ends[edge]]
        while first[-1] != second[-1]:
            path = first if depths[first[-1]] >= depths[second[-1]] else second
            path.append(parents[path[-1]])
        return first + second[:-1]

    return find_shortest_cycle(find_shortest_cycle(0)[0])  # a root on the handle gives a tighter cycle


def _get_next_edges(edges: Int[np.ndarray, " edges"]) -> Int[np.ndarray, " edges"]:
    return edges - edges % 3 + (edges + 1) % 3


def _find_oriented_twins(mesh: Mesh) -> Int[np.ndarray, " edges"]:
    """Return `find_twin_edges(mesh)`, except that two half-edges of the same direction are not twins."""
    twins, starts = find_twin_edges(mesh), mesh.faces.ravel()
    return np.where(starts == starts[twins], np.arange(len(twins)), twins)
