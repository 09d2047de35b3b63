"""Per-scan scores, and their aggregation into metrics.json."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Int

from dentaljax.evaluation.borders import MAX_BORDER_DISTANCE_MM, compute_border_distance, compute_border_iou
from dentaljax.evaluation.challenge import compute_challenge_metrics
from dentaljax.evaluation.metrics import (
    Confusions,
    compute_class_metrics,
    compute_confusion_matrix,
    compute_summary_metrics,
)
from dentaljax.geometry.mesh import Mesh
from dentaljax.labels.conversion import FaceLabels
from dentaljax.teeth import CLASS_NAMES, FDI_BY_CLASS, IGNORE_LABEL, Jaw, are_tooth_classes, convert_fdi_to_classes

MESH_SCORES = ("tla", "tsa", "tir", "challenge_score", "border_iou")
MISSING_PREDICTION_SCORES = dict.fromkeys((*MESH_SCORES, "jaw_right"), 0.0) | {
    "border_mm": MAX_BORDER_DISTANCE_MM
}  # for a scan with no prediction


@dataclass(frozen=True, eq=False)
class ScanScores:
    scan: str
    confusion: Int[np.ndarray, "true predicted"]
    metrics: dict[str, float] = field(default_factory=dict)  # averaged over the scans of a dataset
    annotations: dict[str, Any] = field(default_factory=dict)


def compute_fdi_confusion_matrix(
    truth: Int[np.ndarray, " faces"], predicted: Int[np.ndarray, " faces"], jaw: Jaw
) -> Int[np.ndarray, "true predicted"]:
    """Return the confusion matrix, with an extra column for predictions that are unlabelled or in the other jaw."""
    class_count = len(CLASS_NAMES)
    predicted_classes = convert_fdi_to_classes(
        np.where(np.isin(predicted, FDI_BY_CLASS[jaw]), predicted, IGNORE_LABEL), jaw
    )
    return compute_confusion_matrix(
        convert_fdi_to_classes(truth, jaw),
        np.where(predicted_classes == IGNORE_LABEL, class_count, predicted_classes),
        class_count + 1,
    )[:class_count]


def compute_mesh_scores(mesh: Mesh, truth: FaceLabels, predicted: FaceLabels) -> dict[str, float]:
    distance, tsa, tir = compute_challenge_metrics(
        mesh.vertices, truth.get_vertex_labels(mesh), predicted.get_vertex_labels(mesh)
    )
    challenge = (100 * np.array([np.exp(-distance), tsa, tir])).tolist()
    scores = (*challenge, sum(challenge) / 3, compute_border_iou(mesh.centres, truth.fdi, predicted.fdi))
    return dict(zip(MESH_SCORES, scores, strict=True)) | {
        "border_mm": compute_border_distance(mesh, truth.fdi, predicted.fdi)
    }


def compute_face_scores(confusions: Confusions, classes: Sequence[str]) -> dict[str, Any]:
    return compute_summary_metrics(confusions, are_tooth_classes(classes)) | {
        "per_class": compute_class_metrics(confusions, classes)
    }


def aggregate_scores(scans: Sequence[ScanScores], classes: Sequence[str] = CLASS_NAMES) -> dict[str, Any]:
    """Return the metrics of `scans`. A metric that any scan lacks is omitted, since its mean would be biased."""
    names = [name for name in scans[0].metrics if all(name in scan.metrics for scan in scans)]
    return {
        **{name: float(np.mean([scan.metrics[name] for scan in scans])) for name in names},
        **compute_face_scores(np.stack([scan.confusion for scan in scans]), classes),
        "per_scan": [
            {"scan": scan.scan}
            | compute_summary_metrics(scan.confusion[None], are_tooth_classes(classes))
            | scan.metrics
            | scan.annotations
            for scan in scans
        ],
    }


def format_summary(metrics: dict[str, Any]) -> str:
    names = ("accuracy", "miou", "miou_paper", "tooth_iou", "all_teeth_right", *MESH_SCORES, "jaw_right")
    scores = ", ".join(f"{name} {metrics[name]:.1f}" for name in names if name in metrics)
    scores += f", border_mm {metrics['border_mm']:.2f}" if "border_mm" in metrics else ""
    scores += "".join(f", {name} {metrics[name]:.3f}" for name in ("landmark_map", "landmark_mar") if name in metrics)
    return f"{metrics['dataset']} {metrics['split']}, {metrics['scans']} scans: {scores}"
