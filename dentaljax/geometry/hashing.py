"""Short hashes of meshes and label arrays."""

import hashlib

import numpy as np
from jaxtyping import Int

from dentaljax.geometry.mesh import Mesh


def hash_geometry(mesh: Mesh) -> str:
    """Hash the welded `mesh`'s area (to 1 mm²) and standard deviations along its principal axes (to 1 µm).

    The hash is invariant to format, element order, winding and pose. Rarely, rounding gives different hashes to two
    copies whose coordinates differ in their last digits.
    """
    mesh = Mesh(mesh.vertices - mesh.vertices.mean(axis=0, dtype=np.float64), mesh.faces)
    areas, centres = np.linalg.norm(mesh.area_vectors, axis=1), mesh.centres
    weights = areas / areas.sum()
    vertex_weights = np.bincount(mesh.faces.ravel(), np.repeat(weights, 3), len(mesh.vertices))
    # The exact second moment of a triangle is that of its corners plus nine times its centre's, over 12.
    moment = (mesh.vertices.T * vertex_weights @ mesh.vertices + 9 * centres.T * weights @ centres) / 12
    mean = weights @ centres
    standard_deviations = np.sqrt(np.abs(np.linalg.eigvalsh(moment - np.outer(mean, mean))))
    return hash_integers(np.rint([areas.sum(), *(1000 * standard_deviations)]))


def hash_mesh(mesh: Mesh) -> str:
    """Hash the vertex and face arrays. Unlike `hash_geometry`, this depends on pose and order, as label files do."""
    digest = hashlib.sha256(np.ascontiguousarray(mesh.vertices, "<f4").data)
    digest.update(np.ascontiguousarray(mesh.faces, "<i4").data)
    return digest.hexdigest()[:16]


def hash_integers(values: Int[np.ndarray, " values"]) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, "<i8").data).hexdigest()[:16]
