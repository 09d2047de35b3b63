"""The types that variant generation reads and returns."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from dentaljax.geometry.mesh import Mesh
from dentaljax.teeth import CLASS_NAMES, GINGIVA, Jaw

SUPERNUMERARY = len(CLASS_NAMES)  # a temporary class, which becomes an attribute of the finished variant


class LabelledMesh(NamedTuple):
    """A welded mesh in the standard frame, with a class for each face."""

    mesh: Mesh
    classes: Int[np.ndarray, " faces"]

    @property
    def teeth(self) -> list[int]:
        return np.unique(self.classes[self.classes > GINGIVA]).tolist()

    def get_vertex_mask(self, face_mask: Bool[np.ndarray, " faces"]) -> Bool[np.ndarray, " vertices"]:
        """Return which vertices belong to a face in `face_mask`."""
        return np.bincount(self.mesh.faces[face_mask].ravel(), minlength=len(self.mesh.vertices)) > 0

    def get_vertices(self, face_mask: Bool[np.ndarray, " faces"]) -> Float[np.ndarray, "points 3"]:
        return self.mesh.vertices[self.get_vertex_mask(face_mask)]

    def compute_centroid(self, tooth: int) -> Float[np.ndarray, " 3"]:
        return self.get_vertices(self.classes == tooth).mean(0)

    def compute_distances(
        self, face_mask: Bool[np.ndarray, " faces"], limit: float = 1e3
    ) -> Float[np.ndarray, " vertices"]:
        """Return each vertex's distance to the nearest vertex of the faces in `face_mask`, clipped to `limit`."""
        tree = KDTree(self.get_vertices(face_mask), balanced_tree=False)
        return np.minimum(tree.query(self.mesh.vertices, distance_upper_bound=limit)[0], limit)

    def select_faces(self, face_mask: Bool[np.ndarray, " faces"]) -> "LabelledMesh":
        is_used = self.get_vertex_mask(face_mask)
        new_indices = np.cumsum(is_used, dtype=np.int32) - 1
        return LabelledMesh(
            Mesh(self.mesh.vertices[is_used], new_indices[self.mesh.faces[face_mask]]), self.classes[face_mask]
        )

    def replace_vertices(self, vertices: Float[np.ndarray, "vertices 3"]) -> "LabelledMesh":
        return LabelledMesh(Mesh(vertices.astype(np.float32), self.mesh.faces), self.classes)

    def extend_with_gingiva(self, extended_mesh: Mesh) -> "LabelledMesh":
        """Return `extended_mesh`, which must start with this mesh's faces, with the added faces labelled as gingiva."""
        return LabelledMesh(extended_mesh, np.pad(self.classes, (0, len(extended_mesh.faces) - len(self.classes))))


class VariantSource(NamedTuple):
    """A training jaw from which variants are sampled."""

    labelled: LabelledMesh
    jaw: Jaw | Literal[""]
    primary_classes: tuple[int, ...] = ()
    is_braces_free: bool = False  # otherwise it may have real braces, which have no labels


class Variant(NamedTuple):
    mesh: Mesh
    classes: Int[np.ndarray, " faces"]
    attributes: Int[np.ndarray, "faces attributes"]  # `FACE_ATTRIBUTES`: 0, 1, or IGNORE_LABEL where unknown
    jaw: Jaw | Literal["", "both"]
