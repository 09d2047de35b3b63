"""Spatially coherent tiles of points, so that radius searches can skip distant pairs of tiles."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dentaljax.backend.common.primitives import gather_rows
from dentaljax.backend.reference.neighbours import Points, Values

MORTON_BITS = 21


class Tiles(NamedTuple):
    points: Float[Array, "scans tiles size 3"]
    values: Float[Array, "scans tiles size channels"]  # zero in the padding
    order: Int[Array, "scans points"]


def compute_morton_order(points: Points) -> Int[Array, "scans points"]:
    """Return the order along the Z-order curve through each scan's bounding cube, with x in the lowest bit."""
    offsets = points - points.min(1, keepdims=True)
    side = jnp.maximum(offsets.max((1, 2), keepdims=True), 1e-20)
    cells = (offsets / side * (2**MORTON_BITS - 1)).astype(jnp.int32)
    # The 63-bit code is sorted as three words, because JAX has no 64-bit integers by default.
    bits = jnp.arange(MORTON_BITS // 3)
    shifts = 3 * bits + jnp.arange(3)[:, None]
    words = [(((cells[..., None] >> (low + bits)) & 1) << shifts).sum((-2, -1)) for low in (0, 7, 14)]
    return jnp.lexsort(words, axis=-1)


def split_into_tiles(values: Values, points: Points, size: int) -> Tiles:
    scan_count, point_count, _ = points.shape
    order, padding = compute_morton_order(points), ((0, 0), (0, -point_count % size), (0, 0))
    tile_points = jnp.pad(gather_rows(points, order), padding, mode="edge").reshape(scan_count, -1, size, 3)
    return Tiles(tile_points, jnp.pad(gather_rows(values, order), padding).reshape(*tile_points.shape[:3], -1), order)


def merge_tiles(values: Float[Array, "scans tiles size channels"], order: Int[Array, "scans points"]) -> Values:
    return gather_rows(values.reshape(len(values), -1, values.shape[-1]), order.argsort(-1))


def find_close_tiles(points: Float[Array, "scans tiles size 3"], radius: float) -> Bool[Array, "scans tiles tiles"]:
    """Return which pairs of tiles have bounding boxes within `radius` of each other."""
    low, high = points.min(2), points.max(2)
    gaps = jnp.maximum(low[:, :, None] - high[:, None], low[:, None] - high[:, :, None]).clip(0)
    return (gaps**2).sum(-1) <= radius**2
