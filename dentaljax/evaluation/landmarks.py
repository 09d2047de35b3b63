"""The scores of the 3DTeethLand challenge: mean average precision and recall over distance thresholds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from dentaljax.errors import UserError

LANDMARK_CLASSES = ("Mesial", "Distal", "Cusp", "InnerPoint", "OuterPoint", "FacialPoint")
THRESHOLDS_MM = np.arange(30) / 10

type Keypoints = Mapping[str, Float[np.ndarray, "points 4"]]  # by class: x, y, z and score


class ScanKeypoints(NamedTuple):
    truth: Keypoints
    predicted: Keypoints


def parse_keypoints(content: Mapping[str, Any]) -> Keypoints:
    """Return the points in the JSON object of a `__kpt.json` file. A point without a score has the score 1."""
    rows = defaultdict(list)
    try:
        for keypoint in content["objects"]:
            x, y, z = keypoint["coord"]
            rows[keypoint["class"]].append([x, y, z, keypoint.get("score", 1)])
        keypoints = {name: np.array(values, float) for name, values in rows.items()}
    except (KeyError, TypeError, ValueError):
        raise UserError("expected `objects`, each with a `class` and a `coord` of three numbers") from None
    if not all(np.isfinite(points).all() for points in keypoints.values()):
        raise UserError("expected finite numbers in `coord` and `score`")
    return keypoints


def compute_landmark_scores(scans: Sequence[ScanKeypoints]) -> dict[str, Any]:
    """Return scores from 0 to 1. No distance is below the first threshold, so the maxima are 0.967 and 0.905."""
    per_class = {
        name: _score_class(scans, name) for name in LANDMARK_CLASSES if any(name in scan.truth for scan in scans)
    }
    means = {f"landmark_m{key}": float(np.mean([row[key] for row in per_class.values()])) for key in ("ap", "ar")}
    return means | {"landmark_scans": len(scans), "landmark_classes": per_class}


def _score_class(scans: Sequence[ScanKeypoints], name: str) -> dict[str, float]:
    matches, truth_count = [np.empty((0, 3))], 0  # the score, distance and index of each prediction's nearest point
    for scan in scans:
        truth, predicted = (keypoints.get(name, np.empty((0, 4))) for keypoints in scan)
        distances = np.column_stack([cdist(predicted[:, :3], truth[:, :3]), np.full(len(predicted), np.inf)])
        matches.append(np.column_stack([predicted[:, 3], distances.min(1), truth_count + distances.argmin(1)]))
        truth_count += len(truth)
    pooled = np.concatenate(matches)
    _, nearest_distances, truth_indices = pooled[np.argsort(-pooled[:, 0], kind="stable")].T
    precisions, recalls = [], []
    for threshold in THRESHOLDS_MM:
        candidates = np.flatnonzero(nearest_distances < threshold)
        hits = np.sort(candidates[np.unique(truth_indices[candidates], return_index=True)[1]])  # the first claim
        precision_at_hits = np.arange(1, len(hits) + 1) / (hits + 1)
        precisions.append(np.maximum.accumulate(precision_at_hits[::-1]).sum() / truth_count)
        recalls.append(len(hits) / truth_count)
    return {"ap": float(np.mean(precisions)), "ar": float(-np.diff(np.exp(-THRESHOLDS_MM), append=0) @ recalls)}
