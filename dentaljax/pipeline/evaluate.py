"""Evaluation of a network, without post-processing, on a split of a built dataset."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from dentaljax.checkpoints.store import CheckpointMetadata
from dentaljax.config import Data, override_settings
from dentaljax.datasets import SourceEntry, is_synthetic
from dentaljax.datasets.leakage import TEST_SPLITS, check_test_leakage
from dentaljax.datasets.sources import Source, load_source_scan
from dentaljax.datasets.splits import RecordReference, Splits, compute_digest
from dentaljax.errors import UserError, require
from dentaljax.evaluation.metrics import compute_confusion_matrix
from dentaljax.evaluation.scorecard import ScanScores, aggregate_scores, compute_face_scores, compute_mesh_scores
from dentaljax.inference.jax_predictor import JaxPredictor
from dentaljax.labels.conversion import FaceLabels
from dentaljax.pipeline.workdir import read_recorded_data
from dentaljax.scans.record import Record
from dentaljax.system.progress import make_progress_bar
from dentaljax.teeth import are_tooth_classes, convert_classes_to_fdi, convert_fdi_to_classes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # the content of metrics.json
    items: list[RecordReference]
    predictions: list[np.ndarray]  # classes, on each item's decimated mesh


def evaluate_network(predictor: JaxPredictor, splits: Splits, split: str, source: Data) -> Evaluation:
    """Score `predictor` on `split`. `source` locates the original meshes, for the challenge and border scores."""
    labelled = splits.train + splits.validation + splits.test
    items: list[RecordReference] = labelled if split == "all" else getattr(splits, split)
    require(items, f"the data has no labelled scans in its {split} split")
    info = predictor.info
    class_descriptions = [
        "teeth" if are_tooth_classes(classes) else ", ".join(classes)
        for classes in (info.classes, splits.dataset.classes)
    ]
    require(
        info.classes == splits.dataset.classes,
        "the network finds {}, and the data's labels are {}".format(*class_descriptions),
    )
    if split in TEST_SPLITS:
        check_test_leakage(
            info.seen_scans,
            info.seen_shapes,
            ((item.entry.scan_id, item.entry.geometry_hash, item.shape) for item in items),
        )

    predictions, scores, decimated_matrices, mesh_scorer = (
        [],
        [],
        [],
        _SourceMeshScorer(source, are_tooth_classes(info.classes)),
    )
    for item in make_progress_bar(items, "evaluate", unit="scan"):
        record = item.record
        predicted = predictor.classify_faces(record).astype(np.int8)
        predictions.append(predicted)
        original_predictions = predicted[record.original_to_face]
        matrix = compute_confusion_matrix(record.original_labels, original_predictions, len(info.classes))
        scores.append(ScanScores(record.scan_id, matrix, mesh_scorer.compute_scores(record, original_predictions)))
        decimated_matrices.append(compute_confusion_matrix(record.labels, predicted, len(info.classes)))

    metrics = {
        "scored": "network",
        **describe_model(info),
        **describe_data(splits.dataset.name, split, [item.entry.labels_hash for item in items]),
        "decimated": compute_face_scores(np.stack(decimated_matrices), info.classes),
        **aggregate_scores(scores, info.classes),
    }
    return Evaluation(metrics, items, predictions)


class _SourceMeshScorer:
    """Computes scores on the source meshes. If one is missing or changed, it warns once and omits these scores."""

    def __init__(self, data: Data, is_enabled: bool) -> None:
        self.data, self.is_enabled = data, is_enabled

    @cached_property
    def entries_by_scan_id(self) -> dict[str, SourceEntry]:
        return {item.scan_id: item for item in Source.open(self.data).plan.items}

    def compute_scores(self, record: Record, predicted: Int[np.ndarray, " original_faces"]) -> dict[str, float]:
        if not self.is_enabled:
            return {}
        try:
            scan = (
                load_source_scan(self.entries_by_scan_id[record.scan_id])
                if record.scan_id in self.entries_by_scan_id
                else None
            )
            if not scan or not np.array_equal(
                convert_fdi_to_classes(scan.ground_truth.fdi, scan.jaw), record.original_labels
            ):
                raise UserError(f"{record.scan_id} is missing or has changed since the dataset was built")
        except UserError as error:
            logger.warning("no challenge or border scores: %s", error)
            self.is_enabled = False
            return {}
        return compute_mesh_scores(
            scan.mesh, scan.ground_truth, FaceLabels(convert_classes_to_fdi(predicted, scan.jaw))
        )


def describe_model(info: CheckpointMetadata) -> dict[str, Any]:
    return {"model": info.method.name, "preset": info.config.preset, "step": info.step, "trained_on": info.trained_on}


def describe_data(name: str, split: str, label_hashes: list[str]) -> dict[str, Any]:
    return {
        "dataset": name,
        "synthetic": is_synthetic(name),
        "split": split,
        "scans": len(label_hashes),
        "labels_hash": compute_digest(sorted(label_hashes)),
    }


def choose_data(info: CheckpointMetadata, workdir: Path | None, data_overrides: dict[str, str]) -> tuple[Data, Data]:
    """Return the data as (source files, built dataset): that of the run, unless `data_overrides` selects other data."""
    stored_data = info.config.data
    if data_overrides in ({}, {"name": stored_data.name}) and workdir and workdir.is_dir():
        return read_recorded_data(workdir)
    require(data_overrides, "these weights name no data: give --source, or --data synthetic")
    # The run's other data settings still hold, such as which Teeth3DS split it used.
    data = override_settings(
        stored_data,
        dict.fromkeys(("name", "dir", "built", "unlabelled_dir"), "") | {"extra_synthetic": 0} | data_overrides,
    )
    return data, data
