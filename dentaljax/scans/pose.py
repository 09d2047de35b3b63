"""Estimates the pose of a jaw from its geometry.

Crowns are convex in every direction, whereas gingiva, palate and a cast's base are planar, concave or curved in one
direction. A plane fitted to the cusp tips gives the vertical axis, an arch curve fitted in that plane gives the yaw,
and registration of the jaw with its mirror image gives the midline.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dentaljax.geometry.mesh import Mesh

Points = Float[np.ndarray, "points 3"]
Weights = Float[np.ndarray, " points"]
Vector = Float[np.ndarray, "3"]
Pose = Float[np.ndarray, "4 4"]

CUSP_RADIUS_MM = 3.0
CROWN_RADIUS_MM = 4.0
MAX_FACE_AREA_MM2 = 1.0  # face areas are clipped to this, so that a base receives few samples
ARCH_DEPTH_MM, ARCH_HALF_WIDTH_MM, ARCH_EXPONENT = 40.0, 28.0, 2.5  # y = depth * |x / half_width| ** exponent
ARCH_STIFFNESS = 5.0  # regularises the width of a partial arch towards ARCH_HALF_WIDTH_MM
EPSILON = 1e-9


def find_pose(mesh: Mesh) -> Pose:
    """Return the rigid transform to the standard frame: crowns to +z, incisors to -y, the midline on x = 0.

    The origin is near the centroid of the crowns. `mesh` may have either winding order, if it is consistent.
    """
    area_vectors = mesh.area_vectors.astype(float)
    areas = np.linalg.norm(area_vectors, axis=1)
    if not areas.any():
        return np.eye(4)
    face_weights = np.minimum(areas, MAX_FACE_AREA_MM2)
    faces = sample_systematic_indices(face_weights, int(np.clip(face_weights.sum() / 1.5, 3000, 9000)))
    points, normals = mesh.centres[faces].astype(float), area_vectors[faces] / areas[faces, None]
    crown_scores, normals = _compute_crown_scores(points, normals)

    initial_up = np.average(normals, axis=0, weights=crown_scores)
    pose = _align_occlusal_plane(
        points[sample_systematic_indices(crown_scores, 500)], initial_up / (np.linalg.norm(initial_up) + EPSILON)
    )
    depths = np.minimum(transform_points(points, pose)[:, 2], 0)
    # Fractional powers compress the scores: molars score far higher than incisors, and the midline needs both.
    ridge = sample_systematic_indices(crown_scores**0.5 * _compute_robust_weights(depths, 4), 300)
    pose = _align_arch(transform_points(points[ridge], pose)) @ pose
    probes = sample_systematic_indices(crown_scores**0.3 * _compute_robust_weights(depths, 8), 600)
    for tolerance in np.geomspace(4, 2, 12):
        step = _compute_symmetry_step(transform_points(points, pose), normals @ pose[:3, :3].T, probes, tolerance)
        pose = step @ pose
    return pose


def compute_principal_frame(mesh: Mesh) -> Pose:
    """Return the rigid transform to the principal axes of `mesh`: pose-invariant, but not anatomically oriented."""
    centroid = mesh.vertices.mean(0, dtype=np.float64)
    points = mesh.vertices - centroid
    axes = np.linalg.eigh(points.T @ points).eigenvectors.T[:0:-1]
    projections = axes @ points.T
    axes = axes * np.copysign(1, np.vecdot(projections * projections, projections))[:, None]
    pose = np.eye(4)
    pose[:3, :3] = *axes, np.cross(*axes)
    pose[:3, 3] = -pose[:3, :3] @ centroid
    return pose


def _compute_crown_scores(points: Points, normals: Points) -> tuple[Weights, Points]:
    """Return each point's convexity score, which is high on crowns, and the normals oriented outwards."""
    tree = KDTree(points)
    neighbourhoods = tree.sparse_distance_matrix(tree, CUSP_RADIUS_MM, output_type="coo_matrix")
    # With normalised rows, `neighbourhoods @ values` is the mean of `values` over each neighbourhood.
    neighbourhoods.data = 1 / np.bincount(neighbourhoods.row)[neighbourhoods.row]
    scatter = neighbourhoods @ (normals[:, :, None] * normals[:, None]).reshape(-1, 9)
    # Normals on a plane, an edge or a ridge span two dimensions at most, which leaves an eigenvalue of zero.
    roundness = np.abs(np.linalg.eigvalsh(scatter.reshape(-1, 3, 3))[:, 0]) ** 1.5 + EPSILON
    _, components = connected_components(neighbourhoods, directed=False)
    sizes = np.bincount(components)
    roundness[sizes[components] < sizes.max() / 10] = 0  # disconnected fragments
    convexity = np.vecdot(normals, points - neighbourhoods @ points)
    orientation = np.copysign(1, roundness @ convexity)
    return roundness * np.clip(orientation * convexity, EPSILON, 1), orientation * normals


def _align_occlusal_plane(crowns: Points, initial_up: Vector) -> Pose:
    """Return the transform that centres `crowns` and makes the occlusal plane horizontal."""
    # An irregular boundary and the corners of a base are convex too, but lie below nearby teeth.
    depth_weights = _compute_robust_weights(_compute_relative_depths(crowns, initial_up, radius=15), 10)
    up, inlier_weights = fit_plane(crowns, depth_weights, initial_up, tolerance=4, stiffness=30)
    for _ in range(2):
        tip_weights = inlier_weights * np.exp(-_compute_relative_depths(crowns, up, radius=CROWN_RADIUS_MM))
        up, _ = fit_plane(crowns, tip_weights, up, tolerance=1.5, stiffness=5)
    plane = np.linalg.svd(up[None]).Vh[1:]
    major_axis = np.linalg.eigh(np.cov(plane @ crowns.T, aweights=inlier_weights)).eigenvectors[:, -1] @ plane
    pose = np.eye(4)
    pose[:3, :3] = major_axis, np.cross(up, major_axis), up
    pose[:3, 3] = -pose[:3, :3] @ np.average(crowns, axis=0, weights=inlier_weights)
    return pose


def _compute_relative_depths(points: Points, up: Vector, radius: float) -> Weights:
    """Return each point's depth below the highest point within the horizontal distance `radius`."""
    heights = points @ up
    projected = points - np.outer(heights, up)
    return np.where(cdist(projected, projected) < radius, heights, -np.inf).max(axis=1) - heights


def fit_plane(
    points: Points, weights: Weights, prior_normal: Vector, tolerance: float, stiffness: float
) -> tuple[Vector, Weights]:
    """Return the normal of a robust plane fit, signed like `prior_normal`, and `weights` with outliers downweighted.

    `stiffness` (mm²) regularises the normal towards `prior_normal`: nearly collinear teeth leave the roll undetermined.
    """
    regulariser = stiffness * np.outer(prior_normal, prior_normal)
    robust_weights = weights
    for _ in range(8):
        offsets = points - np.average(points, axis=0, weights=robust_weights)
        covariance = offsets.T * robust_weights @ offsets / robust_weights.sum()
        normal = np.linalg.eigh(covariance - regulariser).eigenvectors[:, 0]
        robust_weights = weights * _compute_robust_weights(offsets @ normal, tolerance)
    return normal * np.copysign(1, normal @ prior_normal), robust_weights


def _align_arch(ridge: Points) -> Pose:
    """Fit the arch curve at yaw steps of 5 degrees, and return the transform with the highest likelihood."""
    yaws = np.radians(np.arange(0, 360, 5))
    rotated = np.exp(1j * yaws)[:, None] * (ridge[:, 0] + 1j * ridge[:, 1])
    parameters = np.zeros((len(yaws), 3, 1))
    shift, apex_y, narrowing = parameters.swapaxes(0, 1)  # views of `parameters`
    apex_y += np.quantile(rotated.imag, 0.05, axis=1, keepdims=True)
    for tolerance in np.geomspace(15, 6, 8):  # Gauss-Newton, on distances normal to the curve
        x, y = rotated.real + shift, rotated.imag - apex_y
        curve = ARCH_DEPTH_MM * np.exp(narrowing) * np.abs(x / ARCH_HALF_WIDTH_MM) ** ARCH_EXPONENT
        slope = ARCH_EXPONENT * curve * x / (x**2 + EPSILON)
        normal_scale = 1 / np.hypot(1, slope)
        residuals = (y - curve) * normal_scale
        jacobian = np.stack([slope * normal_scale, normal_scale, curve * normal_scale], axis=1)
        weighted = jacobian * _compute_robust_weights(residuals, tolerance)[:, None] / len(ridge)
        descent = weighted @ residuals[..., None] - np.diag([0, 0, ARCH_STIFFNESS]) @ parameters
        parameters += np.linalg.solve(weighted @ jacobian.mT + np.diag([0.003, 0.003, ARCH_STIFFNESS]), descent)
    # Incisors are buccolingually thinner than molars, which distinguishes the two ends of a half arch.
    thickness = np.interp(y, [0, 30], [1.2, 2.8])
    errors = np.hypot(residuals, np.maximum(y - 1.25 * ARCH_DEPTH_MM, 0)) / thickness
    negative_log_likelihood = np.log(thickness) + 2.5 * np.log1p(errors**2 / 4)  # Student's t, for heavy tails
    best_index = np.argmin(np.mean(negative_log_likelihood + ARCH_STIFFNESS / 10 * narrowing**2, axis=1))
    return _make_planar_transform(yaws[best_index], shift[best_index, 0])


def _compute_symmetry_step(
    points: Points, normals: Points, probes: Int[np.ndarray, " probes"], tolerance: float
) -> Pose:
    """Return one point-to-plane registration step between `points[probes]`, mirrored in x = 0, and the surface."""
    mirrored = points[probes] * [-1, 1, 1]
    distances, nearest = KDTree(points).query(mirrored)
    residuals = np.vecdot(mirrored - points[nearest], normals[nearest])
    (x, y, _), (normal_x, normal_y, _) = points[probes].T, normals[nearest].T
    jacobian = 2 * np.array([-normal_x * y - normal_y * x, normal_x])
    weighted = jacobian * _compute_robust_weights(distances, tolerance)
    return _make_planar_transform(*np.linalg.solve(weighted @ jacobian.T + np.diag([300, 3]), weighted @ residuals))


def sample_systematic_indices(weights: Weights, count: int) -> Int[np.ndarray, " count"]:
    """Sample `count` indices in proportion to `weights`. Systematic sampling is independent of pose and seed."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


def _compute_robust_weights(residuals: Float[np.ndarray, "*points"], tolerance: float) -> Float[np.ndarray, "*points"]:
    """Return Geman-McClure weights: 1 for a zero residual, decaying rapidly beyond `tolerance`."""
    return (1 + (residuals / tolerance) ** 2) ** -2


def _make_planar_transform(angle: float, shift: float) -> Pose:
    """Return a rotation by `angle` radians about z, followed by a translation by `shift` along x."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0, shift], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def transform_points(points: Points, pose: Pose) -> Points:
    return points @ pose[:3, :3].T + pose[:3, 3]
