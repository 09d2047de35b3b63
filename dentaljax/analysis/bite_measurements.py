"""Measurements of two jaws in occlusion. `side` is 0 for the patient's right and 1 for the left."""

from collections.abc import Iterator

import numpy as np

from dentaljax.analysis.dentition import QUADRANTS, Bite, UnavailableError
from dentaljax.analysis.jaw import fit_arch_curve, project_onto_curve
from dentaljax.analysis.tooth import ToothAnalysis
from dentaljax.scans.pose import Points, Vector
from dentaljax.segmentation.crown_axes import get_mesial_sign, normalise_vector

CLASS_ONE_TOLERANCE_MM = 2.0  # about a quarter of a premolar's width
MAX_ANTAGONIST_DISTANCE_MM = 6.0  # along the arch
POSTERIOR_OPEN_BITE_GAP_MM = 2.0
CENTRAL_INCISORS = (11, 21, 41, 31)


def measure_overjet(bite: Bite) -> float:
    return float(-_compute_incisal_offset(bite)[1])


def measure_overbite(bite: Bite) -> float:
    return float(_compute_incisal_offset(bite)[2])


def measure_midline_deviation(bite: Bite) -> float:
    """Return the offset of the lower dental midline from the upper, positive to the patient's right."""
    contacts = np.array([tooth.landmarks.mesial for tooth in bite.dentition.get_teeth(CENTRAL_INCISORS)])
    return float(contacts[2:, 0].mean() - contacts[:2, 0].mean())


def measure_molar_offset(bite: Bite, side: int) -> float:
    """Return how far the upper first molar's mesiobuccal cusp is mesial to the lower one's buccal groove."""
    upper, lower = bite.dentition.get_teeth(quadrants[side] + 6 for quadrants in QUADRANTS.values())
    return _measure_mesial_offset(bite, upper, lower.buccal_tips[:2].mean(0))


def measure_canine_offset(bite: Bite, side: int) -> float:
    """Return how far the upper canine's tip is mesial to the distal contact point of the lower canine."""
    upper, lower = bite.dentition.get_teeth(quadrants[side] + 3 for quadrants in QUADRANTS.values())
    return _measure_mesial_offset(bite, upper, lower.landmarks.distal)


def classify_offset(offset: float) -> str:
    """Return the Angle class of a molar or canine `offset`."""
    return "I" if abs(offset) <= CLASS_ONE_TOLERANCE_MM else "II" if offset > 0 else "III"


def find_crossbite_teeth(bite: Bite, is_anterior: bool) -> list[int]:
    """Return the upper teeth whose incisal edge or buccal cusps are lingual to those of the lower arch."""
    return [tooth.fdi for tooth, overjet, _ in _iterate_overlaps(bite, is_anterior) if overjet < 0]


def find_open_bite_teeth(bite: Bite, is_anterior: bool) -> list[int]:
    """Return the upper anterior teeth with no vertical overlap, or the posterior teeth that are far from contact."""
    return [
        tooth.fdi
        for tooth, _, overbite in _iterate_overlaps(bite, is_anterior)
        if overbite < 0 and bite.occlusion.tooth_gaps[tooth.fdi] > (0.5 if is_anterior else POSTERIOR_OPEN_BITE_GAP_MM)
    ]


def _compute_incisal_offset(bite: Bite) -> Vector:
    """Return the mean vector from the lower central incisors' edges to the upper ones'."""
    edges = np.array([tooth.buccal_tips[0] for tooth in bite.dentition.get_teeth(CENTRAL_INCISORS)])
    return edges[:2].mean(0) - edges[2:].mean(0)


def _measure_mesial_offset(bite: Bite, upper: ToothAnalysis, lower_point: Vector) -> float:
    """Measure along the lower arch curve, which runs from the patient's left to the right."""
    _, tangent = project_onto_curve(lower_point, fit_arch_curve(bite.dentition.get_jaw_teeth("lower")))
    return float(-get_mesial_sign(upper.fdi) * (upper.buccal_tips[0] - lower_point) @ tangent)


def _iterate_overlaps(bite: Bite, is_anterior: bool) -> Iterator[tuple[ToothAnalysis, float, float]]:
    """Yield each permanent upper tooth that has an antagonist, with its horizontal and vertical overlap."""
    teeth = bite.dentition.teeth
    tips = np.array([tooth.buccal_tips.mean(0) for tooth in bite.dentition.get_jaw_teeth("lower")])
    positions = range(1, 4) if is_anterior else range(4, 8)
    has_antagonist = False
    for fdi in (quadrant + position for quadrant in QUADRANTS["upper"] for position in positions):
        if fdi not in teeth or len(tips) < 2:
            continue
        tip = teeth[fdi].buccal_tips.mean(0)
        nearest, tangent = _project_onto_polyline(tip, tips)
        nearest_tip = tips[np.linalg.norm((tips - nearest)[:, :2], axis=1).argmin()]
        if abs((tip - nearest_tip) @ tangent) <= MAX_ANTAGONIST_DISTANCE_MM:
            has_antagonist = True
            # The lower teeth run from the patient's left to the right, which is towards +x at the incisors.
            yield teeth[fdi], float((tip - nearest) @ np.cross(tangent, (0, 0, 1))), float((tip - nearest)[2])
    if not has_antagonist:
        raise UnavailableError(f"no permanent {'anterior' if is_anterior else 'posterior'} teeth oppose each other")


def _project_onto_polyline(point: Vector, polyline: Points) -> tuple[Vector, Vector]:
    """Return the horizontally nearest point of `polyline`, and the horizontal unit tangent there."""
    segments = np.diff(polyline, axis=0)
    horizontal = segments * (1, 1, 0)
    fractions = np.vecdot(point - polyline[:-1], horizontal) / (np.vecdot(horizontal, horizontal) + 1e-12)
    candidates = polyline[:-1] + fractions.clip(0, 1)[:, None] * segments
    index = np.linalg.norm((candidates - point)[:, :2], axis=1).argmin()
    return candidates[index], normalise_vector(horizontal[index])
