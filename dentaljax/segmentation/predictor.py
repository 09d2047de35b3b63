"""The interface between post-processing and a trained network. Every array is a NumPy array."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.record import Record


class NetworkInputs(NamedTuple):
    arrays: dict[str, np.ndarray]
    mesh: Mesh  # resampled to the network's face count
    face_indices: Int[np.ndarray, " faces"]  # for each face of the source mesh, the nearest face of `mesh`


class Predictor(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    @property
    def estimates_pose(self) -> bool:
        """Whether the network accepts `corners` in any rotation and `handedness`, and outputs `offsets` and `upper`."""

    def prepare_inputs(self, mesh: Mesh) -> NetworkInputs: ...

    def predict_outputs(self, inputs: dict[str, np.ndarray], /) -> dict[str, np.ndarray]:
        """Return `logits` for each face of the resampled mesh, and the network's other outputs."""

    def classify_faces(self, record: Record) -> Int[np.ndarray, " faces"]:
        """Return the class index of each face of `record.mesh`."""

    def start_compilation(self) -> None:
        """Start any one-time initialisation in the background."""
