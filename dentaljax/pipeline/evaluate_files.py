"""Evaluation on a dataset's source files, of the whole `segment` pipeline or of label files from any tool."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dentaljax.config import Data
from dentaljax.datasets import UNCORRECTED_NOTE, SourceEntry
from dentaljax.datasets.leakage import TEST_SPLITS, check_test_leakage, identify_scan
from dentaljax.datasets.sources import Source, SourceScan, iterate_labelled_scans
from dentaljax.errors import UserError, require
from dentaljax.evaluation.scorecard import (
    MISSING_PREDICTION_SCORES,
    ScanScores,
    aggregate_scores,
    compute_fdi_confusion_matrix,
    compute_mesh_scores,
)
from dentaljax.geometry.hashing import hash_integers
from dentaljax.inference.jax_predictor import JaxPredictor
from dentaljax.inference.segment import segment
from dentaljax.io.discovery import list_files
from dentaljax.io.names import normalise_name
from dentaljax.io.output_files import KEYPOINT_SUFFIX
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.conversion import FaceLabels
from dentaljax.labels.label_file import read_label_file
from dentaljax.pipeline.evaluate import describe_data, describe_model
from dentaljax.pipeline.evaluate_landmarks import LandmarkScorer
from dentaljax.teeth import IGNORE_LABEL, are_tooth_classes, convert_fdi_to_classes, infer_jaw

LabelProvider = Callable[[SourceScan], tuple[FaceLabels, dict[str, Any]]]  # labels and annotations


def evaluate_pipeline(predictor: JaxPredictor, data: Data, split: str) -> dict[str, Any]:
    """Score `segment` on `split`. It receives only the mesh: no pose, jaw or file name."""
    require(are_tooth_classes(predictor.info.classes), "--pipeline scores teeth: for other classes, leave it out")
    source = Source.open(data)
    entries = source.select_entries(data, split)
    if split in TEST_SPLITS:
        scans = iterate_labelled_scans(entries, "check")
        check_test_leakage(
            predictor.info.seen_scans,
            predictor.info.seen_shapes,
            (identify_scan(scan.entry.scan_id, scan.mesh) for scan in scans),
        )

    landmarks = LandmarkScorer(data.dir, entries)

    def predict_labels(scan: SourceScan) -> tuple[FaceLabels, dict[str, Any]]:
        result = segment(scan.mesh, predictor)
        landmarks.add_segmentation(scan.entry, result)
        return FaceLabels(result.face_labels), {"status": result.status, "review": list(result.review)}

    scores = _score_entries(source, entries, split, predict_labels)
    return {"scored": "pipeline"} | describe_model(predictor.info) | scores | landmarks.compute_scores()


def evaluate_labels(directory: Path, data: Data, split: str) -> dict[str, Any]:
    """Score the label files under `directory`. A missing or invalid file scores as entirely wrong."""
    source = Source.open(data)
    entries = source.select_entries(data, split)
    find_label_file, landmarks = _make_label_file_finder(directory, source), LandmarkScorer(data.dir, entries)

    def predict_labels(scan: SourceScan) -> tuple[FaceLabels, dict[str, Any]]:
        path = find_label_file(scan.entry)
        try:
            landmarks.add_file(scan.entry, path.with_name(path.stem + KEYPOINT_SUFFIX))
            return read_label_file(path, scan.mesh), {}
        except UserError as error:
            raise UserError(str(error).replace(str(path), path.relative_to(directory).as_posix())) from None

    return {"scored": "labels"} | _score_entries(source, entries, split, predict_labels) | landmarks.compute_scores()


def _score_entries(
    source: Source, entries: list[SourceEntry], split: str, predict_labels: LabelProvider
) -> dict[str, Any]:
    scores, label_hashes, failures, counts = [], [], {}, Counter[str]()
    for scan in iterate_labelled_scans(entries, "evaluate", counts):
        name, true_fdi = scan.entry.scan_id, scan.ground_truth.fdi
        label_hashes.append(hash_integers(convert_fdi_to_classes(true_fdi, scan.jaw)))
        try:
            predicted, annotations = predict_labels(scan)
        except UserError as error:
            failures[name] = str(error)
            predicted, annotations = FaceLabels(np.full(len(true_fdi), IGNORE_LABEL)), {"status": "failed"}
            mesh_scores = MISSING_PREDICTION_SCORES
        else:
            jaw_right = 100.0 * (infer_jaw(predicted.fdi) == infer_jaw(true_fdi))
            mesh_scores = compute_mesh_scores(scan.mesh, scan.ground_truth, predicted) | {"jaw_right": jaw_right}
        scores.append(
            ScanScores(name, compute_fdi_confusion_matrix(true_fdi, predicted.fdi, scan.jaw), mesh_scores, annotations)
        )
    hint = (
        f"{UNCORRECTED_NOTE}: {counts[UNCORRECTED_NOTE]:,}"
        if counts[UNCORRECTED_NOTE]
        else "--split all takes every one"
    )
    require(scores, f"the data has no labelled scans in its {split} split: {hint}")
    notes = [*source.plan.notes, *(f"{note}: {count:,}" for note, count in counts.items() if count)]
    return (
        describe_data(source.name, split, label_hashes)
        | {"notes": notes, "failures": failures}
        | aggregate_scores(scores)
    )


def _make_label_file_finder(directory: Path, source: Source) -> Callable[[SourceEntry], Path]:
    """Return a function that finds a scan's label file by name, using parent directories to resolve duplicates."""
    paths_by_stem = defaultdict(list)
    for path in list_files(directory):
        if path.suffix.lower() == ".json":
            paths_by_stem[normalise_name(path.stem)].append(path)

    def get_scan_path(entry: SourceEntry) -> Path:
        return entry.files[0] if entry.files else Path(entry.scan_id)

    stem_counts = Counter(normalise_name(remove_scan_suffix(get_scan_path(entry)).name) for entry in source.plan.items)

    def find_label_file(entry: SourceEntry) -> Path:
        scan = get_scan_path(entry)
        stem = remove_scan_suffix(scan).name
        candidates = paths_by_stem[normalise_name(scan.name)] + paths_by_stem[normalise_name(stem)]
        same_directory = [
            path for path in candidates if _has_path_suffix(scan.parent, path.parent.relative_to(directory))
        ]
        if same_directory:
            return max(same_directory, key=lambda path: len(path.parts))
        require(candidates and stem_counts[normalise_name(stem)] == 1, f"there is no {stem}.json for it")
        require(len(candidates) == 1, f"{len(candidates)} files are called {stem}.json")
        return candidates[0]

    return find_label_file


def _has_path_suffix(directory: Path, suffix: Path) -> bool:
    return not suffix.parts or _normalise_parts(directory)[-len(suffix.parts) :] == _normalise_parts(suffix)


def _normalise_parts(path: Path) -> list[str]:
    return [normalise_name(part) for part in path.parts]
