"""TLA, TSA and TIR, matching the evaluation program of the 3DTeethSeg'22 challenge, including its edge cases."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from dentaljax.labels.conversion import VertexLabels
from dentaljax.teeth import GINGIVA, IGNORE_LABEL

MISSED_TOOTH_PENALTY = 5  # multiplies the tooth's size
MAX_MATCH_DISTANCE = 0.5  # relative to the tooth's size
MIN_TOOTH_SIZE = 1e-9  # avoids the reference program's division by zero


@dataclass(frozen=True)
class _ToothInstances:
    fdi: Int[np.ndarray, " teeth"]
    centres: Float[np.ndarray, "teeth 3"]
    sizes: Float[np.ndarray, "teeth 3"]  # the root of a sum over vertices, not of a mean
    vertex_mask: Bool[np.ndarray, " vertices"]


def compute_challenge_metrics(
    vertices: Float[np.ndarray, "vertices 3"], truth: VertexLabels, predicted: VertexLabels
) -> tuple[float, float, float]:
    """Return TLA, TSA and TIR for one scan. TLA is a distance, scored as exp(-TLA); the others are fractions."""
    is_labelled = truth.fdi != IGNORE_LABEL
    actual, detected = (
        _measure_instances(vertices[is_labelled].astype(float), labels.fdi[is_labelled], labels.instances[is_labelled])
        for labels in (truth, predicted)
    )
    tsa = float((actual.vertex_mask == detected.vertex_mask).mean())
    if not len(actual.fdi):
        return 0.0, tsa, float(not len(detected.fdi))
    rows, columns = linear_sum_assignment(cdist(actual.centres, detected.centres))
    distances = np.linalg.norm((actual.centres[rows] - detected.centres[columns]) / actual.sizes[rows], axis=1)
    penalties = MISSED_TOOTH_PENALTY * np.linalg.norm(np.delete(actual.sizes, rows, axis=0), axis=1)
    is_identified = (distances < MAX_MATCH_DISTANCE) & (actual.fdi[rows] == detected.fdi[columns])
    return (
        float((distances.sum() + penalties.sum()) / len(actual.fdi)),
        tsa,
        float(is_identified.sum() / max(len(rows), 1)),
    )


def _measure_instances(
    vertices: Float[np.ndarray, "vertices 3"],
    fdi: Int[np.ndarray, " vertices"],
    instances: Int[np.ndarray, " vertices"],
) -> _ToothInstances:
    """Return the tooth instances. An instance with more than one label counts as gingiva."""
    _, first_indices, instance_indices, counts = np.unique(
        instances, return_index=True, return_inverse=True, return_counts=True
    )

    def sum_per_instance(values: Float[np.ndarray, "vertices 3"]) -> Float[np.ndarray, "instances 3"]:
        return np.stack([np.bincount(instance_indices, axis) for axis in values.T], axis=1)

    is_tooth = (
        (instances[first_indices] != GINGIVA)
        & (fdi[first_indices] != IGNORE_LABEL)
        & (np.bincount(instance_indices, fdi != fdi[first_indices][instance_indices]) == 0)
    )
    centres = sum_per_instance(vertices) / counts[:, None]
    sizes = np.maximum(np.sqrt(sum_per_instance((vertices - centres[instance_indices]) ** 2)), MIN_TOOTH_SIZE)
    return _ToothInstances(fdi[first_indices][is_tooth], centres[is_tooth], sizes[is_tooth], is_tooth[instance_indices])
