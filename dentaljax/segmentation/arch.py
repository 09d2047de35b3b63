"""A template dental arch, and the rigid transform that fits a scan's teeth to it."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from dentaljax.scans.pose import ARCH_DEPTH_MM, ARCH_EXPONENT, ARCH_HALF_WIDTH_MM, Pose

# Mesiodistal, from the midline; the means of the upper and the lower jaw.
TOOTH_WIDTHS_MM = np.array([7.0, 6.3, 7.3, 7.1, 7.0, 10.7, 10.0, 9.5])
INCISOR_Y_MM = -20.0  # centres the crowns on the origin
OCCLUSAL_DIRECTION_WEIGHT_MM2 = 20.0  # collinear centres leave the roll undetermined
YAW_PRIOR_WEIGHT_MM2 = 0.1  # a single centre leaves the yaw undetermined


def compute_arch_positions(classes: Float[np.ndarray, " teeth"]) -> Float[np.ndarray, "teeth 3"]:
    """Return the template position of each of `classes`, which may be fractional, in the standard frame."""
    x = np.linspace(0, 36, 200)
    y = ARCH_DEPTH_MM * (x / ARCH_HALF_WIDTH_MM) ** ARCH_EXPONENT
    arc_lengths = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    centre_arc_lengths = np.r_[0, TOOTH_WIDTHS_MM.cumsum() - TOOTH_WIDTHS_MM / 2]
    arcs = np.interp(np.abs(classes - 8.5), np.r_[0, np.arange(8) + 0.5], centre_arc_lengths)
    sides = np.sign(8.5 - classes)
    return np.column_stack(
        [sides * np.interp(arcs, arc_lengths, x), INCISOR_Y_MM + np.interp(arcs, arc_lengths, y), 0 * arcs]
    )


def project_onto_arch(points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, " points"]:
    """Return the fractional class whose template position is nearest to each of `points`."""
    classes = np.linspace(1, 16, 301)
    return classes[cdist(points, compute_arch_positions(classes)).argmin(1)]


def fit_arch(
    centres: Float[np.ndarray, "teeth 3"],
    classes: Float[np.ndarray, " teeth"] | Int[np.ndarray, " teeth"],
    weights: Float[np.ndarray, " teeth"],
    occlusal_direction: Float[np.ndarray, "3"],
) -> Pose:
    """Return the weighted least-squares rigid transform from `centres` to the template positions of `classes`."""
    weights, targets = weights / weights.sum(), compute_arch_positions(classes)
    centroid, target_centroid = weights @ centres, weights @ targets
    rotation = Rotation.align_vectors(
        np.vstack([targets - target_centroid, (0, 0, 1), (0, 1, 0)]),
        np.vstack([centres - centroid, occlusal_direction / (np.linalg.norm(occlusal_direction) + 1e-9), (0, 1, 0)]),
        np.r_[weights, OCCLUSAL_DIRECTION_WEIGHT_MM2, YAW_PRIOR_WEIGHT_MM2],
    )[0].as_matrix()
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, target_centroid - rotation @ centroid
    return pose
