"""Checks that a label file was written for a given mesh, which may since have been saved in another format."""

import hashlib
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from dentaljax.geometry.hashing import hash_integers, hash_mesh
from dentaljax.geometry.mesh import Mesh

RELATIVE_TOLERANCE = 6e-4  # of the RMS radius: about 0.015 mm on a jaw, which admits rounding to two decimals
BYTE_SIGNS = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0) - 1


def compute_identity_fields(mesh: Mesh) -> dict[str, Any]:
    signature = [float(f"{value:.8g}") for value in _compute_face_signature(mesh)]
    return {"scan_hash": hash_mesh(mesh), "face_signature": signature, "topology_hash": _hash_topology(mesh)}


def find_original_indexing(fields: dict[str, Any], mesh: Mesh) -> Mesh | None:
    """Return `mesh` with the vertex order that `fields` was written for, or None if that order is unknown."""
    if not fields.get("scan_hash") or fields["scan_hash"] == hash_mesh(mesh):
        return mesh
    unwelded = Mesh(mesh.corners.reshape(-1, 3), np.arange(mesh.faces.size).reshape(-1, 3))  # as in STL
    if fields["scan_hash"] == hash_mesh(unwelded):
        return unwelded
    if not matches_face_signature(fields, mesh):
        return None
    return next(
        (candidate for candidate in (mesh, unwelded) if _hash_topology(candidate) == fields.get("topology_hash")), None
    )


def matches_face_signature(fields: dict[str, Any], mesh: Mesh) -> bool:
    actual = _compute_face_signature(mesh)
    try:
        return bool(np.abs(actual - np.array(fields["face_signature"], float)).max() <= compute_tolerance(mesh))
    except (KeyError, TypeError, ValueError):
        return False


def compute_matching_tooth_fraction(fields: dict[str, Any], mesh: Mesh, labels: Int[np.ndarray, " faces"]) -> float:
    """Return the fraction of the stored `teeth` whose centre is the centroid of one label's faces in `mesh`."""
    try:
        expected = np.array([tooth["centre"] for tooth in fields["teeth"]], float).reshape(-1, 1, 3)
    except (KeyError, TypeError, ValueError):
        return 0.0
    if not len(expected) or len(labels) != len(mesh.faces):
        return 0.0
    indices, areas = np.unique(labels, return_inverse=True)[1], mesh.areas.astype(float) + 1e-20
    actual = np.column_stack([np.bincount(indices, areas * axis) for axis in mesh.centres.T])
    distances = np.linalg.norm(actual / np.bincount(indices, areas)[:, None] - expected, axis=2)
    return float(np.mean(distances.min(axis=1) <= compute_tolerance(mesh)))


def compute_tolerance(mesh: Mesh) -> float:
    """Return the distance, in the mesh's units, within which two positions differ only by rounding."""
    return RELATIVE_TOLERANCE * float(np.linalg.norm(mesh.centres.std(axis=0, dtype=float)))


def _compute_face_signature(mesh: Mesh) -> Float[np.ndarray, "24"]:
    """Return eight sums of the face centroids, with pseudo-random signs that depend on the face index.

    Each value changes by about the RMS displacement of the centroids: little under rounding, much under reordering.
    """
    face_count = len(mesh.faces)
    buckets = np.frombuffer(hashlib.shake_128(b"face_signature").digest(face_count), np.uint8)
    sums = np.column_stack([np.bincount(buckets, axis, 256) for axis in mesh.centres.T])
    return (BYTE_SIGNS @ sums).ravel() / np.sqrt(face_count)


def _hash_topology(mesh: Mesh) -> str:
    return hash_integers(mesh.faces.ravel())
