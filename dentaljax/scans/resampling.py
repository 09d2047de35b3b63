"""Resampling to a network's fixed face count."""

import numpy as np
from jaxtyping import Int

from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh


def resample_to_face_count(mesh: Mesh, face_count: int) -> tuple[Mesh, Int[np.ndarray, " faces"]]:
    """Return `mesh` with `face_count` faces, and the index of the new face nearest to each original face."""
    if len(mesh.faces) == face_count:
        return mesh, np.arange(face_count)
    resampled = resample_mesh(mesh, face_count)
    return resampled, find_nearest_faces(resampled, mesh)
