"""Sums over a radius, one pair of tiles at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dentaljax.backend.common.tiling import find_close_tiles, merge_tiles, split_into_tiles
from dentaljax.backend.interface import Backend
from dentaljax.backend.reference.neighbours import Points, Values

TILE_SIZE = 128


def sum_within_radius(backend: Backend, values: Values, points: Points, radius: float) -> Values:
    tiles = split_into_tiles(values, points, TILE_SIZE)
    is_close = find_close_tiles(tiles.points, radius)
    pairs = jnp.argwhere(is_close, size=is_close.size)

    def add_pair(pair_index: Array, sums: Array) -> Array:
        scan, target, source = pairs[pair_index]
        within = backend.compute_squared_distances(tiles.points[scan, target], tiles.points[scan, source]) < radius**2
        total = sums[scan, target] + within.astype(values.dtype) @ tiles.values[scan, source]
        return jax.lax.dynamic_update_slice(sums, total[None, None], (scan, target, 0, 0))

    sums = jax.lax.fori_loop(0, is_close.sum(), add_pair, jnp.zeros(tiles.values.shape))
    return merge_tiles(sums, tiles.order).astype(values.dtype)
