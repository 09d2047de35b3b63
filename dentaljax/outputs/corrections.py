"""Updates a scan's output files while preserving corrected or accepted labels."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.spatial import KDTree

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.units import infer_units
from dentaljax.io.output_files import get_output_path, has_valid_checksum
from dentaljax.labels.conversion import FaceLabels
from dentaljax.labels.label_file import LabelFile, ScanMismatchError
from dentaljax.labels.scan_identity import compute_tolerance
from dentaljax.labels.schema import CUSTOM_NUMBERING, LabelSchema
from dentaljax.labels.selection import check_corrections_agree, read_edited_copy
from dentaljax.outputs.result_fields import DERIVED_KEYS, decode_teeth
from dentaljax.outputs.save import OutputConflictError, is_replaceable_label_file, plan_outputs
from dentaljax.scans.pose import Pose
from dentaljax.segmentation.labelled_pose import correct_pose_side, fit_labelled_pose
from dentaljax.segmentation.result import Segmentation
from dentaljax.system.locks import lock_output_directory
from dentaljax.teeth import infer_jaw


class SavedResult(NamedTuple):
    result: Segmentation  # as written: the prediction, or the labels that took precedence over it
    backup_paths: list[Path]


def update_outputs(
    prediction: Segmentation, path: Path, write: Collection[str], overwrite: bool, patient_id: str
) -> SavedResult:
    """Save `prediction` at `path`, unless corrected or accepted labels are there: then rebuild the files from those.

    The caller holds the directory's lock. `overwrite` moves conflicting files to backups, and never discards labels.
    """
    scan, vtp_path = prediction.scan, _get_vtp_path(path)
    has_modified_vtp = _has_modified_vtp(path, prediction)
    # Parsing a large label file is slow, and an unmodified prediction holds nothing to keep.
    may_hold_corrections = path.exists() and (has_modified_vtp or not is_replaceable_label_file(path, False))
    label_file = _read_generated_label_file(path) if may_hold_corrections else None
    try:
        stored = _read_stored_labels(label_file, scan, overwrite) if label_file else None
        result, vertex_labels = prediction, None
        if label_file and stored and not stored.is_prediction:
            result = _restore_result(label_file, scan, stored.fdi, prediction)
            vertex_labels = stored.vertices.fdi if stored.vertices else None
        if has_modified_vtp and not result.classes:
            base_labels = stored.fdi if stored else result.face_labels
            if (fdi := _read_vtp_corrections(vtp_path, label_file, scan, base_labels, overwrite)) is not None:
                if label_file and stored and label_file.changed_keys:
                    check_corrections_agree(vtp_path, fdi, label_file, stored.fdi)
                result = _restore_result(label_file, scan, fdi, result) if label_file and stored else result
                result, vertex_labels = replace(result, face_labels=fdi, accepted=True, predicted_labels=None), None
    except UserError as error:
        raise OutputConflictError(str(error)) from None

    source_file = label_file if stored and result.is_verified else None
    metadata = {"id_patient": patient_id} | _get_metadata(source_file)
    plan = plan_outputs(result, path, _include_modified_vtp(write, path, result), metadata, vertex_labels)
    conflicts = [file for file in plan.conflicts if not (source_file and file == path)]
    if not overwrite and (blocking_paths := [file for file in conflicts if file != vtp_path]):
        raise OutputConflictError(
            f"{blocking_paths[0]} is not an unmodified prediction: --overwrite would move it to a backup"
        )
    return SavedResult(result, plan.apply(conflicts))


def read_result(path: Path, scan: Mesh, schema: LabelSchema | None = None) -> tuple[Segmentation, LabelFile]:
    """Return the labels that the file at `path` holds for `scan`, with any corrections in its VTP file.

    No network is needed. `schema` describes a file that states neither its numbering nor its classes.
    """
    label_file = LabelFile.read(path)
    result = _restore_label_file(label_file, scan, schema)
    if _has_modified_vtp(path, result):
        vtp_path = _get_vtp_path(path)
        if (fdi := _read_vtp_corrections(vtp_path, label_file, scan, result.face_labels, False)) is not None:
            if label_file.changed_keys:
                check_corrections_agree(vtp_path, fdi, label_file, result.face_labels)
            return replace(result, face_labels=fdi, predicted_labels=None), label_file
    if label_file.is_prediction:
        review, jaw = label_file.fields.get("review"), "" if result.classes else infer_jaw(result.face_labels)
        review = tuple(map(str, review)) if isinstance(review, list) else ()
        result = replace(result, accepted=False, predicted_jaw=jaw, review=review)
    return result, label_file


def save_corrected_labels(
    path: Path,
    scan: Mesh,
    face_labels: Int[np.ndarray, " faces"],
    write: Collection[str] = (),
    *,
    fields: Mapping[str, Any] | None = None,
    schema: LabelSchema | None = None,
) -> SavedResult:
    """Store `face_labels` as accepted in the label file of `scan`, and rebuild its outputs. No network is needed.

    `fields` replaces keys that are not derived from the labels; None deletes one. An edited output file that is
    replaced is first moved to a backup.
    """
    with lock_output_directory(path.parent):
        label_file = LabelFile.read(path)
        result = replace_labels(_restore_label_file(label_file, scan, schema), np.asarray(face_labels))
        deleted_keys = {key for key, value in (fields or {}).items() if value is None}
        metadata = _get_metadata(label_file) | dict(fields or {})
        metadata = {key: value for key, value in metadata.items() if key not in deleted_keys}
        plan = plan_outputs(result, path, _include_modified_vtp(write, path, result), metadata)
        conflicts = [file for file in plan.conflicts if file != path or label_file.changed_keys]
        return SavedResult(result, plan.apply(conflicts))


def replace_labels(result: Segmentation, face_labels: Int[np.ndarray, " faces"]) -> Segmentation:
    """Return `result` with `face_labels`, and with a pose that agrees with their side."""
    result = replace(result, face_labels=face_labels)
    result.check_labels()
    if result.classes or not result.is_corrected:
        return result
    return replace(result, pose=correct_pose_side(result.scan, face_labels, result.pose, result.units))


def _restore_label_file(label_file: LabelFile, scan: Mesh, schema: LabelSchema | None) -> Segmentation:
    if schema is None or "numbering" in label_file.fields:
        schema = _get_label_schema(label_file)
    labels = label_file.get_labels(scan, schema).fdi
    result = _restore_result(label_file, scan, labels)
    if schema.classes:
        result = replace(result, classes=schema.classes, predicted_teeth=())
        result.check_labels()
    if _read_stored_pose(label_file.fields):
        return result
    units = infer_units(scan)
    return replace(result, pose=fit_labelled_pose(scan, None if schema.classes else labels, units), units=units)


def _read_stored_pose(fields: Mapping[str, Any]) -> tuple[Pose, str] | None:
    """Return the pose and the units in `fields`, unless they are invalid or the scan may have been moved."""
    with suppress(KeyError, TypeError, ValueError):
        pose = np.array(fields["pose"], float).reshape(4, 4)
        if "scan_hash" in fields and np.isfinite(pose).all() and np.linalg.det(pose):
            return pose, str(fields["units"])
    return None


def _read_generated_label_file(path: Path) -> LabelFile | None:
    """Return None for a file that is unreadable or not from `segment`. `plan_outputs` protects those."""
    with suppress(UserError):
        if (label_file := LabelFile.read(path)).stored_hashes or "scan_hash" in label_file.fields:
            return label_file
    return None


def _read_stored_labels(label_file: LabelFile, scan: Mesh, overwrite: bool) -> FaceLabels | None:
    try:
        return label_file.get_labels(scan, _get_label_schema(label_file))
    except ScanMismatchError:
        if overwrite or label_file.is_prediction:
            return None
        raise


def _get_label_schema(label_file: LabelFile) -> LabelSchema:
    if label_file.fields.get("numbering") != CUSTOM_NUMBERING:
        return LabelSchema()
    classes = label_file.fields.get("classes")
    require(isinstance(classes, list), f"{label_file.path}: `classes` must be a list of names, not {classes!r:.40}")
    return LabelSchema(classes=tuple(map(str, classes or ())))


def _restore_result(
    label_file: LabelFile, scan: Mesh, labels: Int[np.ndarray, " faces"], prediction: Segmentation | None = None
) -> Segmentation:
    """Return `labels` as an accepted result. `prediction` supplies the pose if `label_file` has none for this scan."""
    fields = label_file.fields
    default_pose = (prediction.pose, prediction.units) if prediction else (np.eye(4), "millimetres")
    pose, units = _read_stored_pose(fields) or default_pose
    classes = _get_label_schema(label_file).classes
    return Segmentation(
        scan,
        predicted_jaw="",
        face_labels=labels,
        predicted_teeth=() if classes else decode_teeth(fields),
        pose=pose,
        units=units,
        classes=classes,
        accepted=True,
        predicted_labels=None if label_file.is_corrected else labels.copy(),
    )


def _read_vtp_corrections(
    vtp_path: Path, label_file: LabelFile | None, scan: Mesh, labels: Int[np.ndarray, " faces"], overwrite: bool
) -> Int[np.ndarray, " faces"] | None:
    """Return `labels` with the corrections in the VTP file, whose faces an editor may have reordered or trimmed."""
    try:
        if not (edited := read_edited_copy(vtp_path, [label_file] if label_file else [])):
            return None
        vtp_mesh, fdi = edited
        tolerance = compute_tolerance(scan)
        if len(fdi) == len(labels) and np.abs(vtp_mesh.centres - scan.centres).max() <= tolerance:
            return fdi
        require(
            KDTree(scan.centres).query(vtp_mesh.centres)[0].max() <= tolerance, "its faces are not those of the scan"
        )
    except UserError as error:
        if overwrite:
            return None
        cause = str(error).removeprefix(f"{vtp_path}: ")
        raise UserError(f"{vtp_path}: {cause}; --overwrite would move it to a backup") from None
    distances, indices = KDTree(vtp_mesh.centres).query(scan.centres)
    return np.where(distances <= tolerance, fdi[indices], labels)


def _get_vtp_path(path: Path) -> Path:
    return get_output_path(path.with_suffix(""), "vtp")


def _include_modified_vtp(formats: Collection[str], path: Path, result: Segmentation) -> list[str]:
    """Add "vtp" to `formats` if that file was modified: stale labels in it would be read as a new correction."""
    return [*formats, "vtp"] if _has_modified_vtp(path, result) else list(formats)


def _has_modified_vtp(path: Path, result: Segmentation) -> bool:
    vtp_path = _get_vtp_path(path)
    return not result.classes and vtp_path.exists() and not has_valid_checksum(vtp_path)


def _get_metadata(label_file: LabelFile | None) -> dict[str, Any]:
    return {key: value for key, value in label_file.fields.items() if key not in DERIVED_KEYS} if label_file else {}
