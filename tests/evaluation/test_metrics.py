import numpy as np
import pytest

from dentaljax.evaluation.metrics import compute_class_metrics, compute_confusion_matrix, compute_summary_metrics


def make_confusion_matrices(*scans):
    """Return one matrix per scan, each given as a list of (true class, predicted class, face count)."""
    return np.stack(
        [
            compute_confusion_matrix(*np.repeat([run[:2] for run in scan], [run[2] for run in scan], 0).T, 4)
            for scan in scans
        ]
    )


def test_metrics_match_worked_example():
    first = [(0, 0, 100), (1, 1, 60), (1, 0, 20), (2, 2, 10), (-1, 3, 500)]
    second = [(0, 0, 50), (1, 2, 40), (2, 2, 40)]
    assert compute_summary_metrics(make_confusion_matrices(first, second)) == pytest.approx(
        {
            "accuracy": 100 * 260 / 320,
            "miou": 100 * np.mean([150 / 170, 60 / 120, 50 / 90]),
            "miou_paper": 100 * np.mean([100 / 120, 0.75, 1, 1, 1, 0, 0.5, 1]),
            "tooth_iou": 100 * np.mean([0.75, 0, 0.5]),  # the tooth of 10 faces does not count
            "all_teeth_right": 50,
        }
    )
    table = compute_class_metrics(make_confusion_matrices(first, second), "abcd")
    assert table["b"] == {"accuracy": 50, "iou": 50, "faces": 120, "scans": 2}
    assert table["d"] == {"accuracy": None, "iou": None, "faces": 0, "scans": 0}


def test_false_negative_and_false_positive_teeth_lower_scores():
    perfect = [(0, 0, 100), (1, 1, 50), (2, 2, 50)]
    assert set(compute_summary_metrics(make_confusion_matrices(perfect)).values()) == {100}
    missed = compute_summary_metrics(make_confusion_matrices([(0, 0, 100), (1, 1, 50), (2, 0, 50)]))
    assert (missed["tooth_iou"], missed["all_teeth_right"]) == (50, 0)
    assert compute_summary_metrics(make_confusion_matrices([*perfect, (0, 3, 40)]))["miou_paper"] < 75
