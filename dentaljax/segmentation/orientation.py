"""Pose estimation from the crowns that a network detects."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import reverse_winding
from dentaljax.scans.pose import Pose
from dentaljax.segmentation.arch import fit_arch
from dentaljax.segmentation.instances import Crowns, find_crowns
from dentaljax.segmentation.predictions import FacePredictions, MultiViewPredictor, average_predictions
from dentaljax.segmentation.predictor import Predictor

POSE_TOLERANCE_RADIANS = np.radians(15)  # the rotation range of most training scans
MAX_REFINEMENT_COUNT = 4
MIN_CONFIDENT_CROWN_AREA_MM2 = 1000.0  # about half of a jaw's crown area
MAX_CROWN_WEIGHT_MM2 = 60
FLIP_ROTATION = np.diag([-1.0, 1.0, -1.0])
ALTERNATIVE_YAW_ROTATIONS = Rotation.from_euler("z", [[70], [-70], [180]], degrees=True).as_matrix()


class PoseCandidate(NamedTuple):
    confident_area: float
    view_predictor: MultiViewPredictor
    predictions: FacePredictions
    pose: Pose


def estimate_pose(predictor: Predictor, mesh: Mesh) -> tuple[FacePredictions, Pose]:
    """Return face predictions and the rigid transform from the approximately aligned `mesh` to the standard frame."""
    best = _refine_pose(MultiViewPredictor(predictor, mesh), np.eye(3))
    if best.confident_area < MIN_CONFIDENT_CROWN_AREA_MM2:
        # If the initial pose inverts the occlusal direction, the winding that was inferred from it is inverted too.
        flipped = _refine_pose(MultiViewPredictor(predictor, reverse_winding(mesh)), FLIP_ROTATION)
        best = _select_best_candidate(best, flipped)
    if 0 < best.confident_area < MIN_CONFIDENT_CROWN_AREA_MM2:
        # At the wrong yaw, a partial arch can be classified as the opposite quadrant.
        rotated = (_refine_pose(best.view_predictor, yaw @ best.pose[:3, :3]) for yaw in ALTERNATIVE_YAW_ROTATIONS)
        best = _select_best_candidate(best, *rotated)
    mirrored = best.view_predictor.predict_view(best.pose[:3, :3], is_mirrored=True)
    return average_predictions([best.predictions, mirrored]), best.pose


def _select_best_candidate(*candidates: PoseCandidate) -> PoseCandidate:
    return max(candidates, key=lambda candidate: candidate.confident_area)


def _refine_pose(view_predictor: MultiViewPredictor, rotation: Float[np.ndarray, "3 3"]) -> PoseCandidate:
    """Alternate prediction and arch fitting, starting at `rotation`, until the rotation converges."""
    for _ in range(MAX_REFINEMENT_COUNT):
        predictions = view_predictor.predict_view(rotation)
        crowns = find_crowns(view_predictor.mesh, predictions)
        pose = _fit_crown_pose(crowns)
        if (
            not len(crowns.areas)
            or Rotation.from_matrix(pose[:3, :3] @ rotation.T).magnitude() < POSE_TOLERANCE_RADIANS
        ):
            break
        rotation = pose[:3, :3]
    return PoseCandidate(float(crowns.confident_areas.sum()), view_predictor, predictions, pose)


def _fit_crown_pose(crowns: Crowns) -> Pose:
    if not len(crowns.areas):
        return np.eye(4)
    weights = np.minimum(crowns.confident_areas, MAX_CROWN_WEIGHT_MM2)
    return fit_arch(crowns.centres, crowns.mean_classes, weights, crowns.occlusal_direction)
