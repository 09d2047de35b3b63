"""Joins the parts of a scene format."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan import Scan, build_scan_from_triangles

type Transform = Float[np.ndarray, "4 4"]

MAX_INSTANCES = 100_000


def join_instances(instances: Sequence[tuple[Mesh, Transform]]) -> Scan:
    """Return the transformed meshes of `instances`, concatenated in order."""
    vertices, faces, vertex_count = [], [], 0
    for mesh, transform in instances:
        _check_indices(mesh)
        vertices.append(mesh.vertices if (transform == np.eye(4)).all() else mesh.apply_transform(transform).vertices)
        is_mirrored = np.linalg.det(transform) < 0
        faces.append((mesh.faces[:, [0, 2, 1]] if is_mirrored else mesh.faces) + vertex_count)
        vertex_count += len(mesh.vertices)
    require(faces, "it has no faces: is it a mesh?")
    return build_scan_from_triangles(Mesh(np.concatenate(vertices), np.concatenate(faces)))


def _check_indices(mesh: Mesh) -> None:
    """Reject an index out of range in `mesh`, which after concatenation would refer to another part."""
    is_in_range = not mesh.faces.size or 0 <= mesh.faces.min() <= mesh.faces.max() < len(mesh.vertices)
    require(is_in_range, f"a face refers to a vertex out of range: its part has {len(mesh.vertices):,}")


def check_instance_count(count: int) -> None:
    require(count <= MAX_INSTANCES, f"it has {count:,} parts, over the limit of {MAX_INSTANCES:,}")
