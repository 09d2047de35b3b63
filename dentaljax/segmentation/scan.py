"""Segmentation and alignment of a scan in any pose and units, with any `Predictor`."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.units import MM_PER_UNIT, infer_units
from dentaljax.io.scan import Scan
from dentaljax.scans.pose import Pose
from dentaljax.scans.prepare import align_mesh, map_to_original_faces, prepare_record
from dentaljax.scans.record import RECORD_FACE_COUNT
from dentaljax.segmentation.borders import remove_small_regions, transfer_labels
from dentaljax.segmentation.coarse import PredictorLoader, ResampledScan, predict_coarse_mesh, resample_scan
from dentaljax.segmentation.numbering import compute_face_probabilities, number_crowns
from dentaljax.segmentation.predictor import Predictor
from dentaljax.segmentation.result import Segmentation
from dentaljax.segmentation.review import collect_review_reasons, compute_class_confidences, select_jaw
from dentaljax.segmentation.tooth import measure_labelled_teeth, replace_widths_with_arch_extents
from dentaljax.teeth import FDI_BY_CLASS, GINGIVA, Jaw, are_tooth_classes, convert_classes_to_fdi

BACKGROUND_COMPILATION_FACE_COUNT = 4 * RECORD_FACE_COUNT  # decimating a larger scan is slow enough to overlap with it


def segment_scan(
    scan: Mesh, predictor: Predictor, load_fallback: PredictorLoader, jaw: Jaw | None = None
) -> Segmentation:
    """Return the segmentation of `scan`, in its coordinates and units. `jaw` overrides the predicted jaw.

    `load_fallback()` estimates the pose and the jaw if `predictor` cannot, or detects no dentition.
    """
    units = infer_units(scan)
    scale = MM_PER_UNIT[units]
    scaled_scan = _scale_mesh(scan, scale)
    if are_tooth_classes(predictor.classes):
        result = _segment_teeth(scaled_scan, predictor, load_fallback, jaw)
    else:
        result = _segment_custom_classes(scaled_scan, predictor)

    review = [*result.review, *(scan.warnings if isinstance(scan, Scan) else ())]
    if scale != 1:
        review.append(f"its size suggests {units}, and it was read so")
    teeth = tuple(tooth.apply_scale(1 / scale) for tooth in result.teeth)
    pose = result.pose @ np.diag([scale, scale, scale, 1])
    return replace(result, scan=scan, predicted_teeth=teeth, pose=pose, units=units, review=tuple(review))


def align_scan(scan: Mesh, predictor: Predictor) -> tuple[Mesh, Pose]:
    """Return the coarse mesh of `scan` in the standard frame, and the transform from its coordinates and units.

    `predictor` must estimate poses. It refines the geometric pose if it detects a dentition.
    """
    scale = MM_PER_UNIT[infer_units(scan)]
    resampled = resample_scan(_scale_mesh(scan, scale))
    prediction = predict_coarse_mesh(resampled.coarse, predictor, lambda: predictor)
    aligned, pose = align_mesh(resampled.coarse, prediction.pose if prediction.crowns else None)
    return aligned, pose @ resampled.principal_frame @ np.diag([scale, scale, scale, 1])


def _scale_mesh(mesh: Mesh, scale: float) -> Mesh:
    return Mesh(mesh.vertices * np.float32(scale), mesh.faces)


def _segment_teeth(
    scan: Mesh, predictor: Predictor, load_fallback: PredictorLoader, requested_jaw: Jaw | None
) -> Segmentation:
    if len(scan.faces) > BACKGROUND_COMPILATION_FACE_COUNT:
        predictor.start_compilation()
    resampled = resample_scan(scan)
    prediction = predict_coarse_mesh(resampled.coarse, predictor, load_fallback)
    pose = prediction.pose @ resampled.principal_frame
    if not (crowns := prediction.crowns):
        return Segmentation(scan, "", np.full(len(scan.faces), GINGIVA, np.int8), (), pose)

    crown_classes = number_crowns(crowns, prediction.residual_pose)
    probabilities = compute_face_probabilities(prediction.faces, crowns, crown_classes)
    probabilities = remove_small_regions(prediction.mesh, probabilities)
    face_classes = map_to_original_faces(
        _classify_welded_faces(resampled, prediction.mesh, probabilities),
        resampled.welded,
        resampled.source_face_indices,
        scan.apply_transform(resampled.principal_frame),
    )

    jaw, jaw_reasons = select_jaw(prediction.upper_jaw_probability, requested_jaw)
    fdi = convert_classes_to_fdi(face_classes, jaw)
    confidences = compute_class_confidences(crowns, crown_classes).tolist()
    teeth = measure_labelled_teeth(scan, fdi, pose, dict(zip(FDI_BY_CLASS[jaw], confidences, strict=True)))
    arch_extents = replace_widths_with_arch_extents(teeth, scan, fdi, pose)
    review = (*collect_review_reasons(arch_extents, crowns, crown_classes), *jaw_reasons)
    return Segmentation(scan, jaw if teeth else "", fdi, teeth, pose, review=review)


def _classify_welded_faces(
    resampled: ResampledScan, aligned: Mesh, probabilities: Float[np.ndarray, "coarse_faces classes"]
) -> Int[np.ndarray, " welded_faces"]:
    """Return the class of each face of `resampled.welded`. `aligned` is the coarse mesh with outward normals."""
    if resampled.parent_indices is None:
        return transfer_labels(Mesh(resampled.coarse.vertices, aligned.faces), probabilities, resampled.welded)
    class_areas = np.zeros((len(resampled.welded.faces), probabilities.shape[1]))
    np.add.at(class_areas, resampled.parent_indices, probabilities * aligned.areas[:, None])
    return class_areas.argmax(1)


def _segment_custom_classes(scan: Mesh, predictor: Predictor) -> Segmentation:
    """Classify `scan` with the preprocessing of training. Custom classes have no shape prior for post-processing."""
    record = prepare_record(scan)
    labels = predictor.classify_faces(record)[record.original_to_face].astype(np.int8)
    return Segmentation(scan, "", labels, (), record.pose, classes=tuple(predictor.classes))
