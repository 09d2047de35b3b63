"""Selects a scan's labels from its label files, its `.fdi.vtp` copy and its own mesh file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import Int

from dentaljax.errors import UserError, require
from dentaljax.geometry.hashing import hash_integers
from dentaljax.io.output_files import PREDICTION_ARRAY, has_valid_checksum, is_predicted_mesh
from dentaljax.io.read import read_scan
from dentaljax.io.scan import Scan
from dentaljax.labels.conversion import FaceLabels
from dentaljax.labels.label_file import LabelFile
from dentaljax.labels.schema import NUMBERINGS, LabelSchema


def select_labels(
    scan_path: Path, label_paths: Sequence[Path], copy_path: Path | None, schema: LabelSchema
) -> tuple[Scan, FaceLabels | None, bool]:
    """Return the scan, its ground truth if it has any, and whether it has only a prediction instead.

    `label_paths` is in order of precedence. `copy_path` equals `scan_path` if the copy is the only mesh file.
    """
    label_files = [LabelFile.read(path) for path in label_paths]
    verified_file = next((file for file in label_files if not file.is_prediction), None)
    if copy_path and (edited := read_edited_copy(copy_path, label_files)):
        copy, fdi = edited  # with its own faces, which an editor may have trimmed
        if verified_file and verified_file.changed_keys:
            check_corrections_agree(copy_path, fdi, verified_file, verified_file.get_labels(read_scan(scan_path)).fdi)
        return copy, FaceLabels(fdi), False
    scan = read_scan(scan_path)
    if verified_file:
        return scan, verified_file.get_labels(scan, schema), False
    if copy_path == scan_path and label_files:
        return scan, None, True
    if is_predicted_mesh(scan_path) or _equals_prediction_array(scan):
        return scan, None, True
    embedded = None
    # Beside a prediction, a cell array that is not readable as labels is not an error.
    with suppress(*([UserError] if label_files else [])):
        embedded = _get_copy_labels(scan_path, scan) if copy_path == scan_path else schema.extract_embedded_labels(scan)
    if embedded is None or _matches_stored_hash(embedded, label_files):
        return scan, None, bool(label_files or copy_path)
    return scan, FaceLabels(embedded), False


def read_edited_copy(path: Path, label_files: Sequence[LabelFile]) -> tuple[Scan, Int[np.ndarray, " faces"]] | None:
    """Return the `.fdi.vtp` file at `path` and its FDI numbers, or None if they are as `segment` wrote them."""
    if has_valid_checksum(path):
        return None
    copy = read_scan(path)
    fdi = _get_copy_labels(path, copy)
    return None if _equals_prediction_array(copy) or _matches_stored_hash(fdi, label_files) else (copy, fdi)


def check_corrections_agree(
    copy_path: Path, copy_fdi: Int[np.ndarray, " faces"], label_file: LabelFile, file_fdi: Int[np.ndarray, " faces"]
) -> None:
    require(
        np.array_equal(copy_fdi, file_fdi),
        f"{copy_path.name} and {label_file.path.name} were both edited: delete the one that is out of date",
    )


def _matches_stored_hash(labels: Int[np.ndarray, " faces"], label_files: Sequence[LabelFile]) -> bool:
    return hash_integers(labels) in [file.stored_hashes.get("face_labels") for file in label_files]


def _equals_prediction_array(scan: Scan) -> bool:
    arrays = scan.cell_arrays
    return PREDICTION_ARRAY in arrays and np.array_equal(arrays[PREDICTION_ARRAY], arrays.get("Label", ()))


def _get_copy_labels(path: Path, copy: Scan) -> Int[np.ndarray, " faces"]:
    if (fdi := LabelSchema(NUMBERINGS["fdi"], "Label").extract_embedded_labels(copy)) is None:
        raise UserError(f"{path.name} has no cell array 'Label'")
    return fdi
