"""Uniform surface samples of a jaw, which make later steps independent of its triangulation."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from dentaljax.geometry.mesh import Mesh

_R2_SEQUENCE_STEPS = np.array([0.7548776662, 0.5698402910])  # any subsequence of R2 covers the unit square uniformly


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    points: Float[np.ndarray, "samples 3"]
    normals: Float[np.ndarray, "samples 3"]
    areas: Float[np.ndarray, " samples"]
    classes: Int[np.ndarray, " samples"]

    @classmethod
    def from_mesh(cls, mesh: Mesh, classes: Int[np.ndarray, " faces"], spacing: float) -> "SurfaceSamples":
        area_vectors = mesh.area_vectors
        areas = np.linalg.norm(area_vectors, axis=1)
        counts = np.ceil(areas / spacing**2).astype(int)
        face_indices = np.repeat(np.arange(len(counts)), counts)
        square = (np.arange(len(face_indices))[:, None] * _R2_SEQUENCE_STEPS % 1).astype(np.float32)
        s, t = np.where(square[:, :1] + square[:, 1:] > 1, 1 - square, square).T[..., None]
        a, b, c = (mesh.vertices.take(corner[face_indices], axis=0) for corner in mesh.faces.T)
        points, normals = a + s * (b - a) + t * (c - a), area_vectors[face_indices] / areas[face_indices, None]
        return cls(
            points.astype(np.float32),
            normals.astype(np.float32),
            areas[face_indices] / counts[face_indices],
            classes[face_indices],
        )

    def __getitem__(self, mask: Bool[np.ndarray, " samples"]) -> "SurfaceSamples":
        indices = np.flatnonzero(mask)
        return SurfaceSamples(*(values.take(indices, axis=0) for values in vars(self).values()))

    def find_nearest_classes(self, mesh: Mesh) -> Int[np.ndarray, " faces"]:
        """Return the class of the sample nearest to each face of `mesh`.

        Vertices are fewer than faces, so a face centre is queried only if its vertices' classes differ.
        """
        tree = KDTree(self.points, leafsize=24, balanced_tree=False, compact_nodes=False)
        is_used = np.bincount(mesh.faces.ravel(), minlength=len(mesh.vertices)) > 0
        vertex_classes = np.zeros(len(is_used), self.classes.dtype)
        vertex_classes[is_used] = self.classes[tree.query(mesh.vertices[is_used])[1]]
        classes, second, third = vertex_classes[mesh.faces.T]
        is_mixed = (classes != second) | (classes != third)
        classes[is_mixed] = self.classes[tree.query(Mesh(mesh.vertices, mesh.faces[is_mixed]).centres)[1]]
        return classes
