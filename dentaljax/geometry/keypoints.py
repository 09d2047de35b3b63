"""Keypoints that depend on a surface's local shape, and not on its pose, triangulation or distant boundary.

They are the extrema of the Laplacian of Gaussian of the solid under the surface: the centres of cusps, fossae and
embrasures. By the divergence theorem, that field is the blurred divergence of the surface's normals.
"""

from itertools import product

import numpy as np
from jaxtyping import Float
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import compute_edge_keys

VOXEL_MM = 0.6
BLUR_VOXELS = 1.3  # interpolation adds a Gaussian of one voxel
KERNEL_RADIUS_VOXELS = 4
MAX_RADIUS_MM = 60  # bounds the grid; no jaw extends further from its centre
MAX_EDGE_MM = 1.2
MAX_SAMPLE_COUNT = 200_000
MIN_MAGNITUDE = 0.02
MIN_CURVATURE = 0.002  # of the field along its flattest axis; an extremum on a flatter ridge slides along it
MIN_BOUNDARY_DISTANCE_MM = 1.5  # an open boundary has extrema of its own, which trimming moves
MIN_BOUNDARY_SIZE_MM = 4  # smaller holes and cracks hardly change the field
MAX_KEYPOINT_COUNT = 128
NEWTON_STEP_COUNT = 5


def find_keypoints(mesh: Mesh) -> Float[np.ndarray, "keypoints 4"]:
    """Return x, y, z and the field's sign for each keypoint of a welded, consistently wound `mesh`, sharpest first."""
    field, origin = _rasterise_normals(_subdivide_long_edges(mesh))
    field = ndimage.gaussian_filter(field, BLUR_VOXELS, mode="constant")
    blurred = ndimage.gaussian_filter(field, 1, mode="constant")
    magnitude = np.abs(blurred)
    starts = np.argwhere((magnitude == ndimage.maximum_filter(magnitude, 3)) & (magnitude > MIN_MAGNITUDE))
    positions, curvatures = _refine_extrema(field, starts)
    positions = origin + VOXEL_MM * positions
    boundary_distances = KDTree(_find_boundary_points(mesh)).query(positions)[0]
    valid = np.flatnonzero((curvatures > MIN_CURVATURE) & (boundary_distances > MIN_BOUNDARY_DISTANCE_MM))
    order = valid[np.argsort(-curvatures[valid])][: 2 * MAX_KEYPOINT_COUNT]
    positions, signs = positions[order], np.sign(blurred[*starts[order].T])
    is_duplicate = np.tril(np.linalg.norm(positions[:, None] - positions, axis=2) < VOXEL_MM, -1).any(axis=1)
    return np.column_stack([positions, signs])[~is_duplicate][:MAX_KEYPOINT_COUNT]


def _find_boundary_points(mesh: Mesh) -> Float[np.ndarray, "points 3"]:
    """Return the vertices of the boundary loops that are wider than `MIN_BOUNDARY_SIZE_MM`."""
    keys, face_counts = np.unique(compute_edge_keys(mesh), return_counts=True)
    starts, ends = np.divmod(keys[face_counts == 1], len(mesh.vertices))
    graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(len(mesh.vertices),) * 2)
    loop_count, loops = connected_components(graph, directed=False)
    points, loops = mesh.vertices[ends], loops[ends]
    centroids = np.zeros((loop_count, 3))
    np.add.at(centroids, loops, points / np.bincount(loops)[loops, None])
    wide_loops = loops[np.linalg.norm(points - centroids[loops], axis=1) > MIN_BOUNDARY_SIZE_MM / 2]
    return points[np.isin(loops, wide_loops)]


def _subdivide_long_edges(mesh: Mesh) -> Mesh:
    """Bisect long edges, so that face centres sample the surface densely. The result is not welded."""
    corners = mesh.corners.astype(np.float32)
    finished: list[np.ndarray] = []
    while len(corners) and sum(map(len, finished)) + len(corners) < MAX_SAMPLE_COUNT:
        edges = corners - np.roll(corners, -1, axis=1)
        squared_lengths = np.einsum("fex,fex->fe", edges, edges)
        is_long = squared_lengths.max(axis=1) > MAX_EDGE_MM**2
        finished.append(corners[~is_long])
        rows, first = np.flatnonzero(is_long), squared_lengths[is_long].argmax(axis=1)
        a, b, c = (corners[rows, (first + offset) % 3] for offset in range(3))
        corners = np.concatenate([np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)])
    vertices = np.concatenate([*finished, corners]).reshape(-1, 3)
    return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3))


def _rasterise_normals(mesh: Mesh) -> tuple[Float[np.ndarray, "x y z"], Float[np.ndarray, " 3"]]:
    """Return a grid with each face as a dipole along its normal, and the position of its first voxel."""
    centres, areas = mesh.centres, mesh.areas
    offsets = mesh.area_vectors * (VOXEL_MM / 2 / np.maximum(areas, 1e-12))[:, None]
    centre = np.quantile(centres, 0.5, axis=0, method="lower")
    points, weights = np.concatenate([centres - offsets, centres + offsets]), np.concatenate([areas, -areas])
    is_inside = (np.abs(points - centre) < MAX_RADIUS_MM).all(axis=1)
    points, weights = points[is_inside], weights[is_inside] / VOXEL_MM**2
    margin = 2 * KERNEL_RADIUS_VOXELS
    origin = np.vstack([points, centre]).min(axis=0) - margin * VOXEL_MM
    fractions, voxels = np.modf((points - origin).T / VOXEL_MM)
    shape = voxels.max(axis=1, initial=0).astype(int) + margin + 2
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    first, grid = strides @ voxels.astype(int), np.zeros(shape.prod(), np.float32)
    x, y, z = np.stack([1 - fractions, fractions], axis=1)
    for i, j, k in product((0, 1), repeat=3):
        np.add.at(grid, first + strides @ (i, j, k), (weights * x[i] * y[j] * z[k]).astype(np.float32))
    return grid.reshape(shape), origin


def _refine_extrema(
    field: Float[np.ndarray, "x y z"], starts: Float[np.ndarray, "starts 3"]
) -> tuple[Float[np.ndarray, "starts 3"], Float[np.ndarray, " starts"]]:
    """Return each extremum's position by Newton's method, and its least curvature, or 0 without convergence."""
    windows = np.lib.stride_tricks.sliding_window_view(field, (2 * KERNEL_RADIUS_VOXELS + 1,) * 3)
    taps, axes = np.arange(-KERNEL_RADIUS_VOXELS, KERNEL_RADIUS_VOXELS + 1), np.eye(3, dtype=int)
    positions = starts.astype(float)
    for _ in range(NEWTON_STEP_COUNT):
        first = np.clip(np.rint(positions).astype(int) - KERNEL_RADIUS_VOXELS, 0, np.subtract(windows.shape[:3], 1))
        offsets = (first + KERNEL_RADIUS_VOXELS - positions)[..., None] + taps
        gaussian = np.exp(-(offsets**2) / 2) / np.sqrt(2 * np.pi)
        x, y, z = np.stack([gaussian, offsets * gaussian, (offsets**2 - 1) * gaussian], axis=-1).swapaxes(0, 1)
        # derivatives[s, a, b, c] is of order a along x, b along y and c along z.
        derivatives = y.mT[:, None] @ (windows[*first.T] @ z[:, None])
        derivatives = np.einsum("sia,sibc->sabc", x, derivatives)
        derivatives *= -np.sign(derivatives[:, :1, :1, :1])  # makes every extremum a minimum
        gradient = derivatives[:, *axes]
        curvatures, directions = np.linalg.eigh(derivatives[:, *(axes[:, :, None] + axes[:, None])])
        lengths = np.einsum("sx,sxd->sd", gradient, directions) / np.maximum(curvatures, MIN_CURVATURE / 2)
        steps = np.einsum("sxd,sd->sx", directions, np.clip(lengths, -0.7, 0.7))
        positions -= steps
    return positions, curvatures[:, 0] * (np.linalg.norm(steps, axis=1) < 0.05)
