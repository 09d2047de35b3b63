"""Resampling of a scan to the coarse mesh, and pose estimation and crown detection on that mesh."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.special import expit

from dentaljax.geometry.decimation import resample_mesh, subdivide_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.welding import weld_mesh
from dentaljax.scans.pose import Pose, compute_principal_frame
from dentaljax.scans.prepare import align_mesh, weld_scan
from dentaljax.scans.record import RECORD_FACE_COUNT
from dentaljax.segmentation.instances import Crowns, find_crowns
from dentaljax.segmentation.orientation import estimate_pose
from dentaljax.segmentation.predictions import FacePredictions, predict_with_centroid_votes
from dentaljax.segmentation.predictor import Predictor

PredictorLoader = Callable[[], Predictor]


class ResampledScan(NamedTuple):
    """Both meshes are in the scan's principal frame."""

    welded: Mesh
    source_face_indices: Int[np.ndarray, " welded_faces"]  # into the scan's faces
    principal_frame: Pose  # from the scan's coordinates
    coarse: Mesh  # of `RECORD_FACE_COUNT` faces
    parent_indices: Int[np.ndarray, " coarse_faces"] | None  # into `welded.faces`, if subdivided and not decimated


class CoarsePrediction(NamedTuple):
    mesh: Mesh  # approximately in the standard frame; `faces` and `crowns` are in its coordinates
    residual_pose: Pose  # from `mesh` to the standard frame
    pose: Pose  # from the coarse mesh to the standard frame
    faces: FacePredictions
    crowns: Crowns | None  # None if the mesh is not a dentition
    upper_jaw_probability: float


def resample_scan(scan: Mesh) -> ResampledScan:
    """Weld `scan`, and resample it to `RECORD_FACE_COUNT` faces.

    Decimation and sampling depend on the face order, so the faces are sorted in the pose-invariant principal frame.
    """
    welded, face_indices = weld_scan(scan)
    frame = compute_principal_frame(welded)
    welded, order = weld_mesh(Mesh(welded.apply_transform(frame).vertices.astype(np.float32), welded.faces))
    if len(welded.faces) <= RECORD_FACE_COUNT:
        return ResampledScan(welded, face_indices[order], frame, *subdivide_mesh(welded, RECORD_FACE_COUNT))
    return ResampledScan(welded, face_indices[order], frame, resample_mesh(welded, RECORD_FACE_COUNT), None)


def predict_coarse_mesh(coarse: Mesh, predictor: Predictor, load_fallback: PredictorLoader) -> CoarsePrediction:
    """Estimate the pose and the jaw of `coarse`, and detect its crowns.

    `load_fallback()` estimates the pose and the jaw if `predictor` cannot, or detects no dentition.
    """
    mesh, initial_pose = align_mesh(coarse)
    for pose_predictor in _iterate_pose_predictors(predictor, load_fallback):
        predictions, residual_pose = estimate_pose(pose_predictor, mesh)
        crowns = find_crowns(mesh, predictions)
        if is_dentition := crowns.is_dentition:
            break
    upper_jaw_probability, pose = float(expit(predictions.upper_jaw_logit)), residual_pose @ initial_pose
    if is_dentition and pose_predictor is not predictor:
        mesh, residual_pose = align_mesh(coarse, pose)[0], np.eye(4)
        predictions = predict_with_centroid_votes(predictor, mesh)
        crowns = find_crowns(mesh, predictions)
    detected_crowns = crowns if is_dentition and len(crowns.areas) else None
    return CoarsePrediction(mesh, residual_pose, pose, predictions, detected_crowns, upper_jaw_probability)


def _iterate_pose_predictors(predictor: Predictor, load_fallback: PredictorLoader) -> Iterator[Predictor]:
    if predictor.estimates_pose:
        yield predictor
    if (fallback := load_fallback()) is not predictor:
        yield fallback
