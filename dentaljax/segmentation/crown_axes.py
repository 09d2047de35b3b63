"""The axes and contact points of a crown, from its own shape. Lengths are in millimetres.

Every quantity is an area-weighted integral over the crown, so it is independent of the pose and the tessellation.
"""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from jaxtyping import Complex, Float

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.pose import Points, Vector, Weights, sample_systematic_indices
from dentaljax.segmentation.arch import compute_arch_positions
from dentaljax.teeth import PRIMARY_TEETH

type Axes = Float[np.ndarray, "3 3"]

COEFFICIENTS_PATH = Path(__file__).parents[1] / "weights" / "crown_axes.json"  # from benchmarks/fit_crown_axes.py
MAX_COARSE_FACE_COUNT = 2000  # a crown with fewer faces gets four samples per face
AXIS_SAMPLE_COUNT = 4000
LAYER_DEPTHS_MM = (0.5, 1.2, 3.0, 100.0)  # decay lengths below the highest point
WALL_WEIGHT_MM2 = 32.0
# These were chosen on the reference landmarks of six jaws, and on synthetic widths.
CONTACT_AREA_MM2 = 0.6
UPPER_CONTACT_OFFSET, LOWER_CONTACT_OFFSET = 0.65, 0.4  # buccal, in buccolingual standard deviations of the crown
CONTACT_BAND_STIFFNESS = 0.4  # per millimetre
CONTACT_OCCLUSAL_PREFERENCE = 0.36  # the loss of width that is accepted per unit of height
EPSILON = 1e-12
# The barycentric centroids of a triangle's four midpoint subdivisions.
_QUADRATURE_POINTS = np.array([[4, 1, 1], [1, 4, 1], [1, 1, 4], [2, 2, 2]]) / 6


@dataclass(frozen=True, eq=False)
class CrownSamples:
    """A quadrature rule for the surface of a crown."""

    area: float
    centroid: Vector
    points: Points  # relative to `centroid`
    normals: Points  # outward
    weights: Weights  # sum to 1
    is_wound_inwards: bool  # of the source mesh

    @classmethod
    def from_mesh(cls, crown: Mesh, scale: float = 1.0) -> "CrownSamples":
        """`scale` converts the units of `crown` to millimetres."""
        corners = crown.corners * np.float64(scale)
        vectors = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        weights = np.linalg.norm(vectors, axis=1) + EPSILON
        normals, area = vectors / weights[:, None], float(weights.sum() / 2)
        if len(corners) <= MAX_COARSE_FACE_COUNT:
            points = (_QUADRATURE_POINTS @ corners).reshape(-1, 3)
            normals, weights = normals.repeat(4, axis=0), weights.repeat(4)
        else:
            points = _QUADRATURE_POINTS[-1] @ corners
        weights = weights / weights.sum()
        centroid = weights @ points
        points = points - centroid
        # A crown is convex, whatever the winding order of its file.
        is_wound_inwards = bool(weights @ np.vecdot(points, normals) < 0)
        return cls(area, centroid, points, -normals if is_wound_inwards else normals, weights, is_wound_inwards)

    def subsample(self, count: int) -> "CrownSamples":
        """Return `count` samples of equal weight, or these samples if they are not many more."""
        if len(self.weights) <= 2 * count:
            return self
        indices = sample_systematic_indices(self.weights, count)
        return replace(
            self, points=self.points[indices], normals=self.normals[indices], weights=np.full(count, 1 / count)
        )

    def compute_softmax(self, scores: Weights) -> Weights:
        weights = self.weights * np.exp(scores - scores.max())
        return weights / weights.sum()


def get_crown_type(fdi: int) -> int:
    """Return the position, from 1 to 8, of the permanent tooth that `fdi` resembles: primary molars are molars."""
    return 6 if fdi in PRIMARY_TEETH and fdi % 10 > 3 else fdi % 10


def get_mesial_sign(fdi: int) -> int:
    """Return 1 if the first axis of the right-handed frame of `fdi` points mesially, and -1 if distally."""
    return 1 if fdi // 10 % 2 else -1


def is_upper_tooth(fdi: int) -> bool:
    return fdi // 10 in (1, 2, 5, 6)


def get_tooth_class(fdi: int) -> int:
    return 9 - fdi % 10 if get_mesial_sign(fdi) > 0 else 8 + fdi % 10


def get_coefficient_key(fdi: int) -> str:
    return f"{'upper' if is_upper_tooth(fdi) else 'lower'} {min(get_crown_type(fdi), 7)}"


def normalise_vector(vector: Vector) -> Vector:
    return vector / (np.linalg.norm(vector) + EPSILON)


def estimate_crown_axes(samples: CrownSamples, fdi: int, jaw_rotation: Axes) -> Axes:
    """Return a rotation whose rows are the mesiodistal, facial and occlusal directions of tooth `fdi`.

    `jaw_rotation` leads to the standard frame. It selects only the signs, so a rotation of up to 90° is followed.
    """
    samples = samples.subsample(AXIS_SAMPLE_COUNT)
    tangent = _compute_template_tangent(get_tooth_class(fdi)) @ jaw_rotation
    axes = build_axes(estimate_long_axis(samples, fdi, jaw_rotation[2]), tangent)
    doubled_yaw = np.angle(compute_yaw_features(samples, axes, fdi) @ _load_coefficients()[get_coefficient_key(fdi)])
    yaw = get_mesial_sign(fdi) * doubled_yaw / 2
    return build_axes(axes[2], np.cos(yaw) * axes[0] + np.sin(yaw) * axes[1])


def build_axes(occlusal: Vector, mesiodistal: Vector) -> Axes:
    """Return the rotation whose last row is `occlusal`, and whose first row is nearest to `mesiodistal`."""
    left, _, right = np.linalg.svd([1e-4 * normalise_vector(mesiodistal), np.zeros(3), occlusal])
    left[:, 2] *= np.linalg.det(left @ right)
    return left @ right


def estimate_long_axis(samples: CrownSamples, fdi: int, jaw_axis: Vector) -> Vector:
    """Return the occlusal direction of the crown. `jaw_axis` matters only if the crown is a closed surface."""
    points, normals, crown_type = samples.points, samples.normals, get_crown_type(fdi)
    axis = normalise_vector(samples.weights @ normals + 0.02 * jaw_axis)
    if crown_type > 3:
        for _ in range(3):  # normal to the occlusal table, and parallel to the walls
            slopes = normals @ axis
            table = _compute_covariance(points, samples.weights * np.maximum(slopes, 0) ** 2 * (points @ axis > -1))
            walls = normals.T * (samples.weights * np.exp(-((slopes / 0.45) ** 2))) @ normals
            estimate = np.linalg.eigh(table + WALL_WEIGHT_MM2 * walls).eigenvectors[:, 0]
            axis = normalise_vector(estimate * np.copysign(1, estimate @ axis) + 0.2 * axis)
        return axis
    # From the centroid to the incisal part. Iterating this would diverge towards a corner of the incisal edge.
    axis = normalise_vector(samples.compute_softmax(points @ axis / 2) @ points + 1e-3 * axis)
    if crown_type < 3:  # an incisal edge is normal to the axis, unless it is far from that and so is a proximal wall
        weights = samples.compute_softmax(points @ axis / 2.5) * np.maximum(normals @ axis, 0) ** 4
        edge = np.linalg.eigh(_compute_covariance(points, weights)).eigenvectors[:, 2]
        axis = normalise_vector(axis - np.exp(-((axis @ edge / 0.5) ** 2)) * (axis @ edge) * edge)
    return axis


def compute_yaw_features(samples: CrownSamples, axes: Axes, fdi: int) -> Complex[np.ndarray, " features"]:
    """Return moments about `axes[2]` whose phase turns by twice any rotation of the crown about that axis.

    So does that of any linear combination. Left and right teeth are mirrored to share their coefficients.
    """
    plane, heights = axes[0] + 1j * get_mesial_sign(fdi) * axes[1], samples.points @ axes[2]
    positions, normals, slopes = samples.points @ plane, samples.normals @ plane, samples.normals @ axes[2]
    layers = np.array([samples.compute_softmax(heights / depth) for depth in LAYER_DEPTHS_MM])
    centres, squared_normals = layers @ positions, normals**2
    variances = layers @ np.abs(positions) ** 2 - np.abs(centres) ** 2 + EPSILON
    return np.concatenate(
        [
            (layers @ positions**2 - centres**2) / variances,
            layers @ squared_normals,
            layers[1:] @ (squared_normals * np.maximum(slopes, 0) ** 2) * 4,
            layers[1:] @ (positions * normals) / np.sqrt(variances[1:]),
            centres[:2] ** 2 / variances[-1],
        ]
    )


def find_contact_points(samples: CrownSamples, axes: Axes, fdi: int) -> Float[np.ndarray, "2 3"]:
    """Return the visible ends of the two contact areas, in ascending order along `axes[0]`."""
    return _find_proximal_points(samples, axes, _get_buccal_offset(fdi), CONTACT_OCCLUSAL_PREFERENCE)


def measure_mesiodistal_width(samples: CrownSamples, axes: Axes, fdi: int) -> float:
    """Return the width at the height of contour, which is gingival to the visible ends of the contact areas."""
    offset = _get_buccal_offset(fdi)
    if offset is None:
        first, second = _find_proximal_points(samples, axes, None, CONTACT_OCCLUSAL_PREFERENCE / 3)
    else:  # a premolar is widest nearer to its centre
        first, second = _find_proximal_points(samples, axes, offset if get_crown_type(fdi) > 5 else offset / 2, 0)
    return float(np.linalg.norm(second - first))


def _get_buccal_offset(fdi: int) -> float | None:
    """Return None for an anterior tooth. Posterior contact areas are buccal to the central groove."""
    if get_crown_type(fdi) < 4:
        return None
    return UPPER_CONTACT_OFFSET if is_upper_tooth(fdi) else LOWER_CONTACT_OFFSET


def _find_proximal_points(
    samples: CrownSamples, axes: Axes, buccal_offset: float | None, occlusal_preference: float
) -> Float[np.ndarray, "2 3"]:
    """Return the centroid of the outermost `CONTACT_AREA_MM2` at each end, which a few stray faces barely move."""
    points = samples.points @ axes.T
    preferences = occlusal_preference * points[:, 2]
    if buccal_offset is not None:
        buccal_position = buccal_offset * np.sqrt(samples.weights @ points[:, 1] ** 2)
        preferences -= CONTACT_BAND_STIFFNESS * (points[:, 1] - buccal_position) ** 2
    # The surface is offset by 1 mm, which demotes mislabelled faces of the neighbour's wall and of the papilla.
    positions = points[:, 0] + samples.normals @ axes[0]
    contacts = []
    for sign in (-1, 1):
        costs = -sign * positions - preferences
        candidates = np.argpartition(costs, len(costs) // 5)[: len(costs) // 5 + 1]
        order = candidates[np.argsort(costs[candidates])]
        weights = np.diff(np.minimum(samples.weights[order].cumsum() * samples.area, CONTACT_AREA_MM2), prepend=0)
        contacts.append(weights @ samples.points[order] / weights.sum())
    return np.array(contacts) + samples.centroid


def _compute_covariance(points: Points, weights: Weights) -> Float[np.ndarray, "3 3"]:
    weights = weights / (weights.sum() + EPSILON)
    mean = weights @ points
    return points.T * weights @ points - np.outer(mean, mean)


@cache
def _compute_template_tangent(tooth_class: int) -> Vector:
    return np.subtract(*compute_arch_positions(tooth_class + np.array([0.1, -0.1])))


@cache
def _load_coefficients() -> dict[str, Complex[np.ndarray, " features"]]:
    return {key: np.array(pairs) @ (1, 1j) for key, pairs in json.loads(COEFFICIENTS_PATH.read_bytes()).items()}
