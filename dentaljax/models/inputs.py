"""Conversion of a record to a network's input arrays, shared by training, evaluation and inference."""

import numpy as np
from jaxtyping import Int

from dentaljax.geometry.decimation import find_nearest_faces
from dentaljax.models.method import Example, Method, make_targets
from dentaljax.scans.record import Record
from dentaljax.scans.resampling import resample_to_face_count

INPUTS_VERSION = 3  # increment when any method's inputs change, to invalidate cached inputs


def make_network_example(record: Record, method: Method) -> tuple[Example, Int[np.ndarray, " faces"]]:
    """Return the inputs and targets, and the index of the network face nearest to each face of `record`."""
    mesh, network_face_indices = resample_to_face_count(record.mesh, method.faces)
    labels = record.labels if mesh is record.mesh else record.labels[find_nearest_faces(record.mesh, mesh)]
    return method.inputs(mesh) | make_targets(labels, record.jaw), network_face_indices
