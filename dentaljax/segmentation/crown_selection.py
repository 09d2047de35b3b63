"""Selects the crown around one face, by a minimum cut that follows the concave gingival margin."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import find_face_neighbours, label_regions

SEARCH_RADIUS_MM = 9.0  # in the occlusal plane: more than the radius of any crown
SEARCH_DEPTH_MM = 12.0
SEED_RADIUS_MM = 1.2
CROWN_RADIUS_MM = 6.0
OCCLUSAL_DEPTH_MM = 2.5  # below the seed, down to which a face is more likely crown than gingiva
AREA_WEIGHT_PER_MM = 0.3
SLOPE_WEIGHT_PER_MM = 0.18
CONCAVITY_RADIUS_MM = 1.0  # a cut along a crease of this radius costs 1 / e of a cut across a flat surface
MIN_CUT_COST = 0.03
CAPACITY_SCALE = 10_000  # `maximum_flow` needs integers


def select_crown(mesh: Mesh, is_available: Bool[np.ndarray, " faces"], seed_face: int) -> Int[np.ndarray, " crown"]:
    """Return the indices of the connected faces, among `is_available`, that form the crown at `seed_face`.

    `mesh` is in the standard frame, with merged vertices and a consistent winding.
    """
    offsets = mesh.centres - mesh.centres[seed_face]
    radii = np.hypot(offsets[:, 0], offsets[:, 1])
    is_inside = (radii < SEARCH_RADIUS_MM) & (np.abs(offsets[:, 2]) < SEARCH_DEPTH_MM)
    indices = np.flatnonzero(is_inside & is_available | (np.arange(len(radii)) == seed_face))
    patch, seed = Mesh(mesh.vertices, mesh.faces[indices]), int(np.searchsorted(indices, seed_face))
    offsets, radii, neighbours = offsets[indices], radii[indices], find_face_neighbours(patch)

    normals = patch.area_vectors / (patch.areas[:, None] + 1e-20)
    normals *= np.sign(patch.area_vectors[:, 2].sum()) or 1  # an inside-out scan faces away from the crowns
    steps = offsets[neighbours] - offsets[:, None]
    curvatures = np.sum((normals[neighbours] - normals[:, None]) * steps, -1) / (np.sum(steps**2, -1) + 1e-12)
    lengths = np.linalg.norm(np.roll(patch.corners, -1, axis=1) - patch.corners, axis=-1)
    cut_costs = lengths * (MIN_CUT_COST + np.exp(np.minimum(curvatures, 0) * CONCAVITY_RADIUS_MM))

    # A crown is near the seed's height, or else has steep walls.
    heights = np.clip(1 + offsets[:, 2] / OCCLUSAL_DEPTH_MM, -0.3, 1)
    proximities = np.clip(CROWN_RADIUS_MM + 1 - radii, -1, 1)
    preferences = patch.areas * (
        AREA_WEIGHT_PER_MM * np.minimum(heights, proximities)
        + SLOPE_WEIGHT_PER_MM * (1 - np.abs(normals[:, 2])) * (proximities > 0)
    )
    certain = cut_costs.sum()
    preferences[(radii > SEARCH_RADIUS_MM - 1) | (offsets[:, 2] < 1 - SEARCH_DEPTH_MM)] = -certain
    preferences[np.linalg.norm(offsets, axis=1) < SEED_RADIUS_MM] = certain

    regions = label_regions(neighbours, _cut_graph(neighbours, cut_costs, preferences).astype(int))
    return indices[regions == regions[seed]]


def _cut_graph(
    neighbours: Int[np.ndarray, "faces 3"],
    cut_costs: Float[np.ndarray, "faces 3"],
    preferences: Float[np.ndarray, " faces"],
) -> Bool[np.ndarray, " faces"]:
    """Return the mask that maximises the sum of its `preferences`, less the `cut_costs` of its boundary."""
    faces = np.arange(len(neighbours))
    source, sink = len(faces), len(faces) + 1
    starts = np.r_[faces.repeat(3), np.where(preferences > 0, source, faces)]
    ends = np.r_[neighbours.ravel(), np.where(preferences > 0, faces, sink)]
    capacities = np.minimum(CAPACITY_SCALE * np.r_[cut_costs.ravel(), np.abs(preferences)], 2**24).astype(np.int32)
    is_link = starts != ends
    links = starts[is_link].astype(np.int32), ends[is_link].astype(np.int32)
    graph = sparse.csr_array((capacities[is_link], links), (sink + 1, sink + 1))
    residual = (graph - maximum_flow(graph, source, sink).flow) > 0
    return np.isin(faces, breadth_first_order(residual, source, return_predecessors=False))
