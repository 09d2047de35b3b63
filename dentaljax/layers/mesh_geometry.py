"""Mesh-MAE's geometric features, computed on the device after augmentation, always in float32."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dentaljax.ops.neighbours import gather_rows


class Surface(NamedTuple):
    points: Float[Array, "scans faces 3"]  # face centroids, in millimetres
    normals: Float[Array, "scans faces 3"]
    areas: Float[Array, "scans faces"]
    edges: Float[Array, "scans faces 3 channels"]  # channel 0 is twice the dihedral sine, negative in a crease

    @property
    def dihedral_sines(self) -> Float[Array, "scans faces 1"]:
        return self.edges[..., :1].mean(2)


def compute_surface(
    corners_mm: Float[Array, "scans faces 3 3"],
    neighbours: Int[Array, "scans faces 3"],
    handedness: Float[Array, " scans"],
) -> Surface:
    """Return face and edge features. `handedness` is -1 if mirrored. Across a boundary, a face neighbours itself."""
    points = corners_mm.mean(2)
    sides = handedness[:, None, None, None] * (jnp.roll(corners_mm, -1, 2) - corners_mm)
    cross_products = handedness[:, None, None] * jnp.cross(sides[:, :, 0], sides[:, :, 1])
    normals, lengths = cross_products / compute_norm(cross_products), compute_norm(sides)

    adjacent = gather_rows(jnp.concatenate([points, normals], -1), neighbours)
    offsets, adjacent_normals = adjacent[..., :3] - points[:, :, None], adjacent[..., 3:]
    sine = (jnp.cross(normals[:, :, None], adjacent_normals) * sides / lengths).sum(-1, keepdims=True)
    cosine = (normals[:, :, None] * adjacent_normals).sum(-1, keepdims=True)
    is_boundary = (neighbours == jnp.arange(neighbours.shape[1])[:, None])[..., None]
    curvature = jnp.tanh(sine / (compute_norm(offsets) + 0.05))
    angle_features = [2 * sine, 2 * (1 - cosine), 2 * curvature]
    edges = jnp.concatenate([*angle_features, jnp.log(lengths + 0.05), is_boundary, saturate_offsets(2 * offsets)], -1)
    return Surface(points, normals, compute_norm(cross_products)[..., 0] / 2, edges)


def compute_norm(vectors: Float[Array, "*items 3"]) -> Float[Array, "*items 1"]:
    """Return the Euclidean norm, with a finite gradient at zero."""
    return jnp.sqrt((vectors**2).sum(-1, keepdims=True) + 1e-16)


def saturate_offsets(offsets: Float[Array, "*items 3"]) -> Float[Array, "*items 3"]:
    """Limit the norm to 4, almost linearly up to 2, because a base's faces are far larger than a crown's."""
    return offsets * jax.lax.rsqrt(1 + (offsets**2).sum(-1, keepdims=True) / 16)


def split_into_cells(
    values: Float[Array, "scans items *channels"], cell_size: int
) -> Float[Array, "scans cells cell_size *channels"]:
    return values.reshape(len(values), -1, cell_size, *values.shape[2:])
