"""Neighbour indices and cell hierarchies that networks take as inputs, computed once per scan."""

import numpy as np
from jaxtyping import Float, Int, UInt16
from scipy.spatial import cKDTree

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import find_face_neighbours
from dentaljax.scans.features import CROWN_FRAME_UNIT_MM


def find_neighbour_indices(
    queries: Float[np.ndarray, "queries 3"], sources: Float[np.ndarray, "sources 3"], k: int
) -> UInt16[np.ndarray, "queries k"]:
    """Return the indices of each query's `k` nearest `sources`. On the host, this is ten times faster than `ops`."""
    return cKDTree(sources).query(queries, k)[1].reshape(-1, k).astype(np.uint16)


def compute_cell_order(points: Float[np.ndarray, "points 3"], cell_size: int) -> Int[np.ndarray, " points"]:
    """Return the order that results from recursive median splits along the principal axis, down to `cell_size`."""
    order = np.arange(len(points))[None]
    while (size := order.shape[1]) > cell_size:
        cells = points[order]
        cells -= np.ones((1, size)) @ cells / size
        projections = (cells @ np.linalg.eigh(cells.mT @ cells).eigenvectors[..., -1:])[..., 0]
        order = np.take_along_axis(order, np.argpartition(projections, size // 2, axis=1), 1).reshape(-1, size // 2)
    return order.ravel()


def build_mesh_hierarchy(
    mesh: Mesh, faces_per_cluster: int, clusters_per_token: int, neighbour_count: int
) -> dict[str, np.ndarray]:
    """Return the corners and neighbour indices of `mesh` at three levels: faces, clusters and tokens.

    Faces are sorted so that each cell is contiguous. Cells have equal face counts, so pooling is a reshape and a
    cast's flat base occupies few of them. No grouping depends on the pose of `mesh`.
    """
    points = mesh.centres
    centroid = points.mean(0, dtype=np.float64)
    order = compute_cell_order(points - centroid, faces_per_cluster)
    mesh = Mesh(((mesh.vertices - centroid) / CROWN_FRAME_UNIT_MM).astype(np.float32), mesh.faces[order])
    points = mesh.centres
    clusters = points.reshape(-1, faces_per_cluster, 3).mean(1)
    tokens = clusters.reshape(-1, clusters_per_token, 3).mean(1)
    return {
        "corners": mesh.corners,
        "handedness": np.ones((), np.float32),
        "order": order.astype(np.uint16),
        "inverse_order": np.argsort(order).astype(np.uint16),
        "face_neighbours": find_face_neighbours(mesh).astype(np.uint16),
        "cluster_neighbours": find_neighbour_indices(clusters, clusters, neighbour_count),
        "nearest_clusters": find_neighbour_indices(points, clusters, 3),
        "nearest_tokens": find_neighbour_indices(clusters, tokens, 3),
    }
