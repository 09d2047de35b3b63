"""Per-face network predictions, from one view of a mesh or averaged over several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import find_face_neighbours, label_regions
from dentaljax.segmentation.predictor import Predictor
from dentaljax.teeth import GINGIVA, MIRRORED_CLASS

X_REFLECTION = np.diag([-1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class FacePredictions:
    probabilities: Float[np.ndarray, "faces classes"]
    votes: Float[np.ndarray, "faces 3"]  # the predicted centre of each face's tooth
    upper_jaw_logit: float = 0.0

    @property
    def tooth_probabilities(self) -> Float[np.ndarray, " faces"]:
        return 1 - self.probabilities[:, GINGIVA]


def average_predictions(views: Sequence[FacePredictions]) -> FacePredictions:
    return FacePredictions(
        np.mean([view.probabilities for view in views], 0),
        np.mean([view.votes for view in views], 0),
        float(np.mean([view.upper_jaw_logit for view in views])),
    )


class MultiViewPredictor:
    """Predicts on rotations and reflections of `mesh`. Its face groupings are pose-invariant and computed once."""

    def __init__(self, predictor: Predictor, mesh: Mesh) -> None:
        self.mesh, self._predictor = mesh, predictor
        self._inputs = predictor.prepare_inputs(mesh)
        self._centres = self._inputs.mesh.centres

    def predict_view(self, rotation: Float[np.ndarray, "3 3"], is_mirrored: bool = False) -> FacePredictions:
        """Return the predictions for the transformed mesh, mapped back to the frame and classes of `mesh`."""
        arrays, _, face_indices = self._inputs
        transform = (X_REFLECTION @ rotation if is_mirrored else rotation).astype(np.float32)
        corners = (arrays["corners"].reshape(-1, 3) @ transform.T).reshape(-1, 3, 3)
        handedness = np.array(-1 if is_mirrored else 1, np.float32)
        outputs = self._predictor.predict_outputs(arrays | {"corners": corners, "handedness": handedness})
        probabilities = softmax(outputs["logits"][:, MIRRORED_CLASS] if is_mirrored else outputs["logits"], 1)
        votes = self._centres + outputs["offsets"] @ transform
        return FacePredictions(probabilities[face_indices], votes[face_indices], float(outputs["upper"]))


def predict_with_centroid_votes(predictor: Predictor, mesh: Mesh) -> FacePredictions:
    """Return predictions for a network without offsets: each connected region of one class votes for its centroid."""
    inputs = predictor.prepare_inputs(mesh)
    probabilities = softmax(predictor.predict_outputs(inputs.arrays)["logits"], 1)[inputs.face_indices]
    regions = label_regions(find_face_neighbours(mesh), probabilities.argmax(1))
    sums = np.column_stack([np.bincount(regions, coordinates) for coordinates in mesh.centres.T])
    return FacePredictions(probabilities, (sums / np.bincount(regions)[:, None])[regions])
