"""Connectivity of a welded mesh."""

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dentaljax.geometry.mesh import Mesh


def compute_edge_keys(mesh: Mesh) -> Int[np.ndarray, "faces 3"]:
    """Return an integer key for the edge from each corner to the next. Faces that share an edge share its key."""
    start, end = mesh.faces.astype(np.int64), np.roll(mesh.faces, -1, axis=1)
    return np.minimum(start, end) * len(mesh.vertices) + np.maximum(start, end)


def find_twin_edges(mesh: Mesh) -> Int[np.ndarray, " edges"]:
    """Return the twin of each half-edge 3 * face + corner. A boundary or non-manifold half-edge is its own twin."""
    keys = compute_edge_keys(mesh).ravel()
    order = np.argsort(keys)
    is_repeat = np.r_[False, np.diff(keys[order]) == 0, False]
    pairs = np.flatnonzero(is_repeat[1:-1] & ~is_repeat[:-2] & ~is_repeat[2:])
    twins = np.arange(len(keys))
    twins[order[pairs]], twins[order[pairs + 1]] = order[pairs + 1], order[pairs]
    return twins


def find_face_neighbours(mesh: Mesh) -> Int[np.ndarray, "faces 3"]:
    """Return the index of the face across each edge, or the face's own index if there is none."""
    return find_twin_edges(mesh).reshape(-1, 3) // 3


def label_components(links: Int[np.ndarray, "nodes links"]) -> Int[np.ndarray, " nodes"]:
    """Return the connected component index of each node, given its fixed-size adjacency list in `links`."""
    node_count, link_count = links.shape
    graph = sparse.csr_array(
        (np.ones(links.size), links.ravel(), link_count * np.arange(node_count + 1)), (node_count, node_count)
    )
    return connected_components(graph, directed=False)[1]


def label_regions(
    neighbours: Int[np.ndarray, "faces 3"], labels: Int[np.ndarray, " faces"]
) -> Int[np.ndarray, " faces"]:
    """Return each face's index among the connected regions of equal `labels`."""
    return label_components(
        np.where(labels[neighbours] == labels[:, None], neighbours, np.arange(len(labels))[:, None])
    )


def find_border_vertices(mesh: Mesh, labels: Int[np.ndarray, " faces"]) -> Bool[np.ndarray, " vertices"]:
    """Return a mask of the vertices whose adjacent faces have different `labels`."""
    vertex_labels = np.zeros(len(mesh.vertices), labels.dtype)
    vertex_labels[mesh.faces] = labels[:, None]
    return np.bincount(mesh.faces[vertex_labels[mesh.faces] != labels[:, None]], minlength=len(vertex_labels)) > 0


def orient_faces_consistently(mesh: Mesh) -> Mesh:
    """Return `mesh` with each connected component's faces in that component's majority winding order."""
    twins, face_count = find_twin_edges(mesh), len(mesh.faces)
    starts = mesh.faces.ravel()
    is_inconsistent = (starts == starts[twins]) & (twins != np.arange(len(twins)))
    if not is_inconsistent.any():
        return mesh
    # The graph has a node for each winding of each face, linked to the consistently wound neighbours.
    links = (twins // 3 + face_count * is_inconsistent).reshape(-1, 3)
    components = label_components(np.concatenate([links, (links + face_count) % (2 * face_count)]))
    original, flipped = components.reshape(2, -1)
    votes = np.bincount(original, minlength=flipped.max() + 1)
    is_minority = (votes[flipped] > votes[original]) | ((votes[flipped] == votes[original]) & (flipped < original))
    return reverse_winding(mesh, is_minority)


def reverse_winding(mesh: Mesh, face_mask: Bool[np.ndarray, " faces"] | bool = True) -> Mesh:
    return Mesh(mesh.vertices, np.where(np.reshape(face_mask, (-1, 1)), mesh.faces[:, [0, 2, 1]], mesh.faces))


def concatenate_meshes(first: Mesh, second: Mesh) -> Mesh:
    vertices = np.concatenate([first.vertices, second.vertices])
    return Mesh(vertices, np.concatenate([first.faces, second.faces + len(first.vertices)]))
