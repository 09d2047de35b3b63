"""Joint assignment of classes to crowns, such that class indices increase along the arch."""

from operator import itemgetter

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist
from scipy.special import softmax

from dentaljax.scans.pose import Pose, transform_points
from dentaljax.segmentation.arch import TOOTH_WIDTHS_MM, project_onto_arch
from dentaljax.segmentation.instances import Crowns
from dentaljax.segmentation.predictions import FacePredictions
from dentaljax.teeth import GINGIVA

FULL_WEIGHT_AREA_MM2 = 40.0  # a smaller crown has proportionally less weight, so a fragment cannot shift the numbers
UNASSIGNED_CROWN_COST = 9.0  # in log-odds, at full weight
CLASS_WIDTHS_MM = np.r_[0, TOOTH_WIDTHS_MM[::-1], TOOTH_WIDTHS_MM]
VOTE_STANDARD_DEVIATION_MM = 2.0
MAX_ASSIGNMENT_DISTANCE_MM = 7.0  # from a face's vote to the nearest crown centre


def number_crowns(crowns: Crowns, pose: Pose) -> Int[np.ndarray, " crowns"]:
    """Return the class of each crown, by dynamic programming.

    Fragments of one tooth get the same class, and an unassigned crown gets `GINGIVA`.
    """
    # Crowded teeth can project onto the arch out of order, so the sort key includes the predicted class.
    order = np.argsort(project_onto_arch(transform_points(crowns.centres, pose)) + crowns.mean_classes)
    distances = cdist(crowns.centres, crowns.centres)
    # By last class: the minimum cost, and its assignment from crown index to class.
    states: dict[int, tuple[float, dict[int, int]]] = {GINGIVA: (0.0, {})}
    for crown_index in order:
        area_weight = min(crowns.areas[crown_index] / FULL_WEIGHT_AREA_MM2, 1)
        class_costs = -area_weight * np.log(crowns.probabilities[crown_index] + 1e-4)
        skip_cost = min(area_weight * UNASSIGNED_CROWN_COST, class_costs[GINGIVA])
        candidates = {last_class: [(cost + skip_cost, assignment)] for last_class, (cost, assignment) in states.items()}
        for last_class, (cost, assignment) in states.items():
            for class_index in range(max(last_class, 1), len(class_costs)):
                transition_cost = 0.0
                if assignment:
                    distance = distances[crown_index, next(reversed(assignment))]
                    transition_cost = area_weight * _compute_transition_cost(last_class, class_index, distance)
                total_cost = cost + class_costs[class_index] + transition_cost
                candidates.setdefault(class_index, []).append((total_cost, assignment | {crown_index: class_index}))
        states = {last_class: min(options, key=itemgetter(0)) for last_class, options in candidates.items()}
    assignment = min(states.values(), key=itemgetter(0))[1]
    return np.array([assignment.get(crown_index, GINGIVA) for crown_index in range(len(order))], int)


def _compute_transition_cost(last_class: int, class_index: int, distance_mm: float) -> float:
    """Return the cost of these classes for two consecutive crowns whose centres are `distance_mm` apart."""
    if class_index == last_class:
        return 6 * (distance_mm / (0.8 * CLASS_WIDTHS_MM[class_index])) ** 4
    # Orthodontic treatment closes the gap of one extracted tooth, but rarely that of two.
    space_deficit = min(CLASS_WIDTHS_MM[last_class + 1 : class_index].sum(), 21) - distance_mm
    return 0.3 * max(space_deficit, 0) * (class_index > last_class + 2)


def compute_face_probabilities(
    predictions: FacePredictions, crowns: Crowns, classes: Int[np.ndarray, " crowns"]
) -> Float[np.ndarray, "faces classes"]:
    """Distribute each face's tooth probability over the crowns' `classes`, by vote distance and class similarity."""
    squared_distances = cdist(predictions.votes, crowns.centres, "sqeuclidean")
    similarities = predictions.probabilities[:, 1:] @ (crowns.probabilities[:, 1:] / crowns.confidences[:, None]).T
    weights = softmax(np.log(similarities + 1e-3) - squared_distances / (2 * VOTE_STANDARD_DEVIATION_MM**2), 1)
    tooth_probabilities = predictions.tooth_probabilities * (squared_distances.min(1) < MAX_ASSIGNMENT_DISTANCE_MM**2)
    probabilities = tooth_probabilities[:, None] * weights @ np.eye(predictions.probabilities.shape[1])[classes]
    probabilities[:, GINGIVA] += 1 - tooth_probabilities
    return probabilities.astype(np.float32)
