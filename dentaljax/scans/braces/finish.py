"""Scanner effects on a remeshed surface, identical for braces and jaw."""

import numpy as np

from dentaljax.geometry.mesh import Mesh

_SHARPENING_GAIN = 0.8
_NOISE_STD_MM = 0.008


def add_scanner_effects(rng: np.random.Generator, mesh: Mesh) -> Mesh:
    """Return `mesh` with scanner noise, and an unsharp mask that restores the creases lost to voxelisation."""
    normals = mesh.vertex_normals
    local_means = mesh.sum_at_vertices(mesh.centres) / np.bincount(mesh.faces.ravel())[:, None]
    laplacian = 1.5 * (mesh.vertices - local_means)  # a vertex has weight 1/3 in each adjacent face centre
    displacements = _SHARPENING_GAIN * (laplacian * normals).sum(1) + rng.normal(0, _NOISE_STD_MM, len(normals))
    return Mesh((mesh.vertices + displacements[:, None] * normals).astype(np.float32), mesh.faces)
