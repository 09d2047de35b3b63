"""A triangle mesh."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from dentaljax.errors import UserError


@dataclass(frozen=True, eq=False)
class Mesh:
    """Vertices in millimetres, and triangles wound counter-clockwise as seen from outside."""

    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]

    def __post_init__(self) -> None:
        """Convert sequences to arrays. Values are validated by `io.scan_arguments.load_scan`."""
        for name in ("vertices", "faces"):
            try:
                object.__setattr__(self, name, np.asarray(getattr(self, name)))
            except ValueError:
                raise UserError(f"{name} must have shape (n, 3), but its rows differ in length") from None

    @property
    def corners(self) -> Float[np.ndarray, "faces 3 3"]:
        return self.vertices.take(self.faces, axis=0)  # several times faster than indexing

    @property
    def centres(self) -> Float[np.ndarray, "faces 3"]:
        a, b, c = self.vertices.take(self.faces.T, axis=0)
        return (a + b + c) / np.float32(3)

    @property
    def area_vectors(self) -> Float[np.ndarray, "faces 3"]:
        """Each face's unit normal multiplied by its area."""
        a, b, c = self.vertices.take(self.faces.T, axis=0)
        return np.cross(b - a, c - a) / 2

    @property
    def areas(self) -> Float[np.ndarray, " faces"]:
        vectors = self.area_vectors
        return np.sqrt(np.einsum("fx,fx->f", vectors, vectors))

    @property
    def vertex_normals(self) -> Float[np.ndarray, "vertices 3"]:
        """The area-weighted unit normal of each vertex."""
        sums = self.sum_at_vertices(self.area_vectors)
        return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-30)

    def sum_at_vertices(self, values: Float[np.ndarray, "faces 3"]) -> Float[np.ndarray, "vertices 3"]:
        """Return, for each vertex, the sum of `values` over its adjacent faces."""
        corners = self.faces.ravel()
        return np.column_stack(
            [np.bincount(corners, component.repeat(3), len(self.vertices)) for component in values.T]
        )

    def apply_transform(self, transform: Float[np.ndarray, "4 4"]) -> "Mesh":
        """Return the mesh under the affine `transform`, which may include scaling."""
        return Mesh(self.vertices @ transform[:3, :3].T + transform[:3, 3], self.faces)
