"""Measurements that need no occlusion. Each takes a `Dentition` in the frame of the jaw that it measures."""

from itertools import pairwise

import numpy as np

from dentaljax.analysis.dentition import QUADRANTS, Dentition, list_arch_numbers
from dentaljax.analysis.jaw import fit_arch_curve, project_onto_curve
from dentaljax.segmentation.crown_axes import normalise_vector
from dentaljax.teeth import Jaw

BOLTON_MEAN_PERCENT = {3: 77.2, 6: 91.3}  # by the last tooth position


def measure_arch_width(dentition: Dentition, jaw: Jaw, position: int) -> float:
    """Return the distance between the mesiobuccal, or only buccal, cusp tips of the two teeth at `position`."""
    right, left = dentition.get_teeth(quadrant + position for quadrant in QUADRANTS[jaw])
    return float(np.linalg.norm(right.buccal_tips[0] - left.buccal_tips[0]))


def measure_arch_depth(dentition: Dentition, jaw: Jaw) -> float:
    """Return the distance from the central incisors' contact to the line through the first molars' mesial points."""
    numbers = (quadrant + position for position in (1, 6) for quadrant in QUADRANTS[jaw])
    *incisors, right, left = (tooth.landmarks.mesial * (1, 1, 0) for tooth in dentition.get_teeth(numbers))
    return float(np.linalg.norm(np.cross(np.mean(incisors, axis=0) - right, normalise_vector(left - right))))


def measure_arch_length(dentition: Dentition, jaw: Jaw) -> float:
    """Return the length of the arch curve between the mesial points of the first molars.

    The curve runs outside the contact areas, so it is a little too long. A space between two teeth therefore counts
    only up to the distance between their crowns.
    """
    dentition.get_teeth(quadrant + position for position in (1, 6) for quadrant in QUADRANTS[jaw])
    teeth = [tooth for tooth in dentition.get_jaw_teeth(jaw) if tooth.fdi % 10 < 7]
    curve = fit_arch_curve(teeth)
    positions, widths = [], []  # of each tooth's centre on the curve; a molar is only its mesial point
    for tooth in teeth:
        mesial, distal, is_molar = tooth.landmarks.mesial, tooth.landmarks.distal, tooth.fdi % 10 == 6
        positions.append(project_onto_curve(mesial if is_molar else (mesial + distal) / 2, curve)[0])
        widths.append(0 if is_molar else tooth.mesiodistal_width_mm)
    spaces = np.diff(positions) - np.convolve(widths, (0.5, 0.5), "valid")
    clearances = [dentition.jaws[jaw].clearances[first.fdi, second.fdi] for first, second in pairwise(teeth)]
    return float(sum(widths) + np.minimum(spaces, clearances).sum())


def sum_tooth_widths(dentition: Dentition, jaw: Jaw, last_position: int) -> float:
    return sum(tooth.mesiodistal_width_mm for tooth in dentition.get_teeth(list_arch_numbers(jaw, last_position)))


def measure_space_discrepancy(dentition: Dentition, jaw: Jaw) -> float:
    """Return the available minus the required space: negative for crowding."""
    dentition.get_teeth(list_arch_numbers(jaw, 6))
    return measure_arch_length(dentition, jaw) - sum_tooth_widths(dentition, jaw, 5)


def measure_irregularity_index(dentition: Dentition, jaw: Jaw) -> float:
    """Return Little's index: the sum of the five horizontal distances between adjacent anterior contact points."""
    landmarks = [tooth.landmarks for tooth in dentition.get_teeth(list_arch_numbers(jaw, 3))]
    ends = [(tooth.distal, tooth.mesial) for tooth in landmarks[:3]] + [(t.mesial, t.distal) for t in landmarks[3:]]
    return float(sum(np.linalg.norm((first[1] - second[0])[:2]) for first, second in pairwise(ends)))


def measure_spee_depth(dentition: Dentition) -> float:
    """Return the two sides' mean depth of the lowest buccal cusp below the incisor-to-second-molar plane."""
    numbers = (quadrant + position for position in (1, 7) for quadrant in QUADRANTS["lower"])
    *incisors, right, left = dentition.get_teeth(numbers)
    apex = np.mean([tooth.buccal_tips[0] for tooth in incisors], axis=0)
    normal = normalise_vector(np.cross(right.buccal_tips[-1] - apex, left.buccal_tips[-1] - apex))
    normal *= np.sign(normal[2])
    depths = []
    for quadrant in QUADRANTS["lower"]:
        # One premolar is enough, as after an extraction.
        premolars = [fdi for fdi in (quadrant + 4, quadrant + 5) if fdi in dentition.teeth] or [quadrant + 5]
        teeth = dentition.get_teeth([*premolars, quadrant + 6])
        depths.append(max(((apex - tooth.buccal_tips) @ normal).min() for tooth in teeth))
    return float(np.mean(depths))


def measure_bolton_ratio(dentition: Dentition, last_position: int) -> float:
    upper, lower = _sum_bolton_widths(dentition, last_position)
    return 100 * lower / upper


def measure_bolton_excess(dentition: Dentition, last_position: int) -> float:
    """Return the excess width of the lower teeth if positive, or minus that of the upper teeth."""
    (upper, lower), ratio = _sum_bolton_widths(dentition, last_position), BOLTON_MEAN_PERCENT[last_position] / 100
    return lower - ratio * upper if lower > ratio * upper else lower / ratio - upper


def _sum_bolton_widths(dentition: Dentition, last_position: int) -> tuple[float, float]:
    dentition.get_teeth(list_arch_numbers("upper", last_position) + list_arch_numbers("lower", last_position))
    return sum_tooth_widths(dentition, "upper", last_position), sum_tooth_widths(dentition, "lower", last_position)
