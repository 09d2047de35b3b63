import numpy as np
import pytest

from dentaljax.errors import UserError
from dentaljax.evaluation.landmarks import ScanKeypoints, compute_landmark_scores, parse_keypoints


def compute_reference_scores(scans):
    """Follow the challenge's description, one prediction at a time."""
    predictions = sorted(
        ((point, index) for index, scan in enumerate(scans) for point in scan.predicted["Cusp"]),
        key=lambda row: -row[0][3],
    )
    truth_count, precisions, recalls = sum(len(scan.truth["Cusp"]) for scan in scans), [], []
    for step in range(30):
        claimed, curve = set(), []
        for rank, (point, index) in enumerate(predictions, 1):
            distances = np.linalg.norm(scans[index].truth["Cusp"][:, :3] - point[:3], axis=1)
            if distances.min() < step / 10:
                claimed.add((index, distances.argmin()))
            curve.append((len(claimed) / truth_count, len(claimed) / rank))
        gains = np.diff([0, *(recall for recall, _ in curve)])
        precisions.append(sum(gain * max(p for _, p in curve[index:]) for index, gain in enumerate(gains)))
        recalls.append(curve[-1][0])
    weights = [np.exp(-step / 10) - np.exp(-(step + 1) / 10) for step in range(29)] + [np.exp(-2.9)]
    return np.mean(precisions), np.dot(weights, recalls)


def test_scores_match_the_reference():
    rng = np.random.default_rng(0)
    scans = [ScanKeypoints(*({"Cusp": rng.uniform(0, 5, (count, 4))} for count in (8, 11))) for _ in range(3)]
    scores = compute_landmark_scores(scans)
    assert (scores["landmark_map"], scores["landmark_mar"]) == pytest.approx(compute_reference_scores(scans))


def test_exact_class_has_the_challenge_maximum_and_missing_class_has_zero():
    points = np.arange(12.0).reshape(3, 4)
    scores = compute_landmark_scores([ScanKeypoints({"Mesial": points, "Cusp": points}, {"Mesial": points})])
    assert scores["landmark_classes"]["Mesial"] == pytest.approx({"ap": 0.9667, "ar": 0.9048}, abs=1e-4)
    assert scores["landmark_map"] == pytest.approx(0.9667 / 2, abs=1e-4)


@pytest.mark.parametrize("content", [{}, {"objects": [1]}, {"objects": [{"class": "Cusp", "coord": [0, 0, None]}]}])
def test_malformed_keypoints_are_rejected(content):
    with pytest.raises(UserError, match="coord"):
        parse_keypoints(content)
