"""The record that dataset builders write and networks read."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from dentaljax.geometry.mesh import Mesh

RECORD_FACE_COUNT = 16_384


@dataclass(frozen=True, eq=False)
class Record:
    """A scan with `RECORD_FACE_COUNT` faces in the standard frame: millimetres, crowns to +z, incisors to -y."""

    mesh: Mesh
    labels: Int[np.ndarray, " faces"]  # classes; all IGNORE_LABEL on an unlabelled scan
    jaw: str  # "upper", "lower", or "" if unknown
    scan_id: str
    patient_id: str
    geometry_hash: str
    pose: Float[np.ndarray, "4 4"]  # from the file's coordinates to the standard frame
    original_labels: Int[np.ndarray, " original_faces"]  # classes, in the file's order
    original_to_face: Int[np.ndarray, " original_faces"]  # indices into `mesh.faces`
