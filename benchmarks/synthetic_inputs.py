"""Benchmark inputs that need only NumPy, for machines without a mesh library."""

import numpy as np

from dentaljax.geometry.mesh import Mesh
from dentaljax.models.method import Example, Method, make_targets
from dentaljax.teeth import CLASS_NAMES


def make_arch_mesh(face_count: int, seed: int = 0) -> Mesh:
    """Return a corrugated half torus of a jaw's size, with shuffled faces as in a record."""
    rng = np.random.default_rng(seed)
    rows = round((face_count / 8) ** 0.5)
    columns = -(-face_count // (2 * rows))
    grid = np.indices((columns + 1, rows + 1)) + rng.uniform(-0.3, 0.3, (2, columns + 1, rows + 1))
    arch_angle, section_angle = np.pi * grid[0] / columns, np.pi * grid[1] / rows
    radius, height = 24 + 6 * np.cos(section_angle), np.sin(section_angle) * (7 + 3 * np.abs(np.sin(14 * arch_angle)))
    vertices = np.stack([radius * np.cos(arch_angle), -1.5 * radius * np.sin(arch_angle), height], -1).reshape(-1, 3)
    corners = np.arange(len(vertices)).reshape(columns + 1, rows + 1)[:-1, :-1].reshape(-1, 1, 1)
    triangles = corners + np.array([[0, 1, rows + 1], [1, rows + 2, rows + 1]])
    return Mesh(vertices.astype(np.float32), rng.permutation(triangles.reshape(-1, 3)[:face_count]).astype(np.int32))


def make_example(method: Method, seed: int) -> Example:
    labels = np.arange(method.faces) * len(CLASS_NAMES) // method.faces
    return method.inputs(make_arch_mesh(method.faces, seed)) | make_targets(labels, "lower")
