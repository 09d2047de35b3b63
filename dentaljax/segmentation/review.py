"""Tooth confidences, and the reasons to flag a prediction for review. Lengths are in millimetres."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from dentaljax.segmentation.arch import TOOTH_WIDTHS_MM
from dentaljax.segmentation.instances import Crowns
from dentaljax.segmentation.tooth import Tooth, get_arch_index
from dentaljax.teeth import GINGIVA, Jaw

REVIEW_CONFIDENCE_THRESHOLD = 0.8
JAW_CONFIDENCE_THRESHOLD = 0.9
MAX_RELATIVE_TOOTH_WIDTH = 1.7  # times the template width
MIN_TOOTH_COUNT = 6
MAX_UNASSIGNED_CROWN_AREA_MM2 = 15.0
MIN_EXTRACTION_GAP_MM = 2.0


def compute_class_confidences(crowns: Crowns, classes: Int[np.ndarray, " crowns"]) -> Float[np.ndarray, " classes"]:
    """Return each class's area-weighted mean probability over the crowns that `classes` assigns to it."""
    class_count = crowns.probabilities.shape[1]
    weighted_probabilities = crowns.probabilities[np.arange(len(classes)), classes] * crowns.areas
    class_areas = np.bincount(classes, crowns.areas, class_count)
    return np.bincount(classes, weighted_probabilities, class_count) / (class_areas + 1e-9)


def select_jaw(upper_jaw_probability: float, requested_jaw: Jaw | None) -> tuple[Jaw, list[str]]:
    """Return `requested_jaw`, or else the predicted jaw, and the reasons to review it."""
    predicted_jaw: Jaw = "upper" if upper_jaw_probability > 0.5 else "lower"
    is_confident = max(upper_jaw_probability, 1 - upper_jaw_probability) >= JAW_CONFIDENCE_THRESHOLD
    if not requested_jaw:
        return predicted_jaw, [] if is_confident else ["it is unclear which jaw this is"]
    if is_confident and requested_jaw != predicted_jaw:
        return requested_jaw, [f"it is numbered as {requested_jaw}, as asked, but looks {predicted_jaw}"]
    return requested_jaw, []


def collect_review_reasons(teeth: tuple[Tooth, ...], crowns: Crowns, classes: Int[np.ndarray, " crowns"]) -> list[str]:
    reasons = []
    if uncertain_numbers := [str(tooth.fdi) for tooth in teeth if tooth.confidence < REVIEW_CONFIDENCE_THRESHOLD]:
        reasons.append(f"uncertain numbers: {', '.join(uncertain_numbers)}")
    if oversized_numbers := [str(tooth.fdi) for tooth in teeth if _is_oversized(tooth)]:
        reasons.append(f"too wide for one tooth: {', '.join(oversized_numbers)}")
    if pairs := [f"{first.fdi} and {second.fdi}" for first, second in pairwise(teeth) if _is_closed_gap(first, second)]:
        reasons.append(f"a number is skipped with no gap, so these may be one off: {', '.join(pairs)}")
    if (crowns.areas[classes == GINGIVA] > MAX_UNASSIGNED_CROWN_AREA_MM2).any():
        reasons.append("something like a tooth got no number")
    if len(teeth) < MIN_TOOTH_COUNT:
        reasons.append("too few teeth to be sure of their numbers")
    return reasons


def _is_oversized(tooth: Tooth) -> bool:
    return bool(tooth.width > MAX_RELATIVE_TOOTH_WIDTH * TOOTH_WIDTHS_MM[tooth.fdi % 10 - 1])


def _is_closed_gap(first: Tooth, second: Tooth) -> bool:
    """Return whether two adjacent crowns have non-consecutive numbers.

    Only crown shape then identifies the missing tooth, and the network is overconfident about it.
    """
    gap = np.linalg.norm(np.subtract(first.centre, second.centre)) - (first.width + second.width) / 2
    return abs(get_arch_index(first.fdi) - get_arch_index(second.fdi)) > 1 and bool(gap < MIN_EXTRACTION_GAP_MM)
