"""Metrics of the borders between labels."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import find_border_vertices
from dentaljax.geometry.units import MM_PER_UNIT, infer_units
from dentaljax.geometry.welding import weld_mesh
from dentaljax.teeth import IGNORE_LABEL

NEIGHBOUR_COUNT = 10
MAX_BORDER_DISTANCE_MM = 5.0  # larger distances, and those to a missing border, are clipped to this


def compute_border_iou(
    centres: Float[np.ndarray, "faces 3"], truth: Int[np.ndarray, " faces"], predicted: Int[np.ndarray, " faces"]
) -> float:
    """Return the IoU, in percent, of the faces that have a different label among their nearest neighbours."""
    is_labelled = truth != IGNORE_LABEL
    centres = centres[is_labelled]
    _, neighbours = KDTree(centres).query(centres, range(1, min(NEIGHBOUR_COUNT + 1, len(centres)) + 1))
    true_border, predicted_border = (
        (labels[neighbours] != labels[:, None]).any(1) for labels in (truth[is_labelled], predicted[is_labelled])
    )
    return (
        float(100 * (true_border & predicted_border).sum() / (true_border | predicted_border).sum())
        if (true_border | predicted_border).any()
        else 100.0
    )


def compute_border_distance(
    mesh: Mesh, truth: Int[np.ndarray, " faces"], predicted: Int[np.ndarray, " faces"]
) -> float:
    """Return the symmetric mean distance, in millimetres, between the true and the predicted border vertices."""
    is_labelled = truth != IGNORE_LABEL
    welded, face_indices = weld_mesh(Mesh(mesh.vertices, mesh.faces[is_labelled]))
    vertices = welded.vertices * MM_PER_UNIT[infer_units(mesh)]
    true_border, predicted_border = (
        vertices[find_border_vertices(welded, labels[is_labelled][face_indices])] for labels in (truth, predicted)
    )
    distances = np.concatenate(
        [KDTree(true_border).query(predicted_border)[0], KDTree(predicted_border).query(true_border)[0]]
    )
    return float(np.minimum(distances, MAX_BORDER_DISTANCE_MM).mean()) if len(distances) else 0.0
