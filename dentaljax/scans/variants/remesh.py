"""Subdivision, resampling and smoothing of labelled meshes."""

import numpy as np
from jaxtyping import Bool

from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import compute_edge_keys
from dentaljax.scans.variants.labelled_mesh import LabelledMesh


def subdivide_faces(jaw: LabelledMesh, rounding: float = 0.0) -> LabelledMesh:
    """Split each face into four. With `rounding=1`, new vertices lie on the curve implied by the vertex normals."""
    mesh = jaw.mesh
    keys, face_edges = np.unique(compute_edge_keys(mesh), return_inverse=True)
    start, end = np.divmod(keys, len(mesh.vertices))
    normals = mesh.vertex_normals.astype(mesh.vertices.dtype)
    edge_vectors = mesh.vertices[end] - mesh.vertices[start]
    curvature_offsets = (
        sum(sign * np.vecdot(edge_vectors, n)[:, None] * n for sign, n in ((-1, normals[start]), (1, normals[end]))) / 8
    )
    vertices = np.concatenate([mesh.vertices, mesh.vertices[start] + edge_vectors / 2 + rounding * curvature_offsets])

    (a, b, c), (ab, bc, ca) = mesh.faces.T, face_edges.T + len(mesh.vertices)
    faces = np.array([(a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca)], np.int32).transpose(2, 0, 1)
    return LabelledMesh(Mesh(vertices, faces.reshape(-1, 3)), np.repeat(jaw.classes, 4))


def resize_labelled_mesh(jaw: LabelledMesh, face_count: int, reference: LabelledMesh | None = None) -> LabelledMesh:
    """Resample `jaw` to `face_count` faces, labelled from the nearest face of `reference` (default: `jaw`)."""
    mesh, source = resample_mesh(jaw.mesh, face_count), reference or jaw
    return LabelledMesh(mesh, source.classes[find_nearest_faces(source.mesh, mesh)])


def smooth_surface(jaw: LabelledMesh, selected: Bool[np.ndarray, " vertices"], iterations: int) -> LabelledMesh:
    """Apply Laplacian smoothing to the `selected` vertices."""
    face_counts = np.bincount(jaw.mesh.faces.ravel(), minlength=len(selected))[:, None]
    for _ in range(iterations):
        means = jaw.mesh.sum_at_vertices(jaw.mesh.centres) / np.maximum(face_counts, 1)
        jaw = jaw.replace_vertices(np.where(selected[:, None] & (face_counts > 0), means, jaw.mesh.vertices))
    return jaw
