"""Metrics in percent, computed from one confusion matrix per scan."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from dentaljax.teeth import GINGIVA, IGNORE_LABEL

MIN_TOOTH_FACE_COUNT = 30  # smaller regions are labelling noise

Confusions = Int[np.ndarray, "scans true predicted"]  # extra columns count predictions with no valid class


def compute_confusion_matrix(
    truth: Int[np.ndarray, " faces"], predicted: Int[np.ndarray, " faces"], class_count: int
) -> Int[np.ndarray, "true predicted"]:
    pairs = (truth.astype(np.int64) * class_count + predicted)[truth != IGNORE_LABEL]
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


def compute_class_iou(confusions: Int[np.ndarray, "*scans true predicted"]) -> Float[np.ndarray, "*scans classes"]:
    """Return each class's IoU, or NaN if it occurs in neither the ground truth nor the prediction."""
    intersection = np.diagonal(confusions, axis1=-2, axis2=-1)
    union = confusions.sum(-1) + confusions.sum(-2)[..., : intersection.shape[-1]] - intersection
    return np.where(union > 0, 100 * intersection / np.maximum(union, 1), np.nan)


def find_present_teeth(confusions: Confusions) -> Bool[np.ndarray, "scans classes"]:
    return (confusions.sum(-1) >= MIN_TOOTH_FACE_COUNT) & (np.arange(confusions.shape[-2]) != GINGIVA)


def _compute_mean_or_zero(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else 0.0


def compute_summary_metrics(confusions: Confusions, include_tooth_metrics: bool = True) -> dict[str, float]:
    pooled = confusions.sum(0)
    pooled_iou, iou, teeth = compute_class_iou(pooled), compute_class_iou(confusions), find_present_teeth(confusions)
    scores = {
        "accuracy": float(100 * np.trace(pooled) / max(pooled.sum(), 1)),
        "miou": _compute_mean_or_zero(pooled_iou[~np.isnan(pooled_iou)]),
        "miou_paper": _compute_mean_or_zero(np.nan_to_num(iou, nan=100)),
    }
    if include_tooth_metrics:
        scores |= {
            "tooth_iou": _compute_mean_or_zero(iou[teeth]),
            "all_teeth_right": 100 * _compute_mean_or_zero(((iou > 50) | ~teeth).all(-1)),
        }
    return scores


def compute_class_metrics(confusions: Confusions, names: Sequence[str]) -> dict[str, dict[str, float | None]]:
    """Return each class's metrics, pooled over the scans. An undefined metric is None."""
    pooled = confusions.sum(0)
    face_counts, scan_counts = pooled.sum(-1), (confusions.sum(-1) >= MIN_TOOTH_FACE_COUNT).sum(0)
    return {
        name: {
            "accuracy": float(100 * pooled[index, index] / face_counts[index]) if face_counts[index] else None,
            "iou": None if np.isnan(iou) else float(iou),
            "faces": int(face_counts[index]),
            "scans": int(scan_counts[index]),
        }
        for index, (name, iou) in enumerate(zip(names, compute_class_iou(pooled), strict=True))
    }
