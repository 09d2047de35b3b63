"""Operations that trade redundant matrix arithmetic for less memory traffic."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dentaljax.backend.common import neighbours as common_neighbours
from dentaljax.backend.common.primitives import gather_rows
from dentaljax.backend.common.tiling import find_close_tiles, merge_tiles, split_into_tiles
from dentaljax.backend.interface import Backend
from dentaljax.backend.reference import primitives as reference
from dentaljax.backend.reference.neighbours import Points, Values

TILE_SIZE = 256
TILES_PER_ITERATION = 8


def apply_projection(
    x: Float[Array, "*items inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*items outputs"]:
    if len(kernel) <= 3:
        # Matrix units would round coordinates, and this form fuses with its consumer.
        terms = (x[..., axis, None] * row for axis, row in enumerate(kernel))
        return reference.add_in_float32(*terms).astype(jnp.result_type(x))
    return reference.apply_projection(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def compute_gram_matrix(x: Float[Array, "rows channels"]) -> Float[Array, "channels channels"]:
    """The result is symmetric, so its gradient takes one product instead of two."""
    return reference.compute_gram_matrix(x)


compute_gram_matrix.defvjp(
    lambda x: (compute_gram_matrix(x), x), lambda x, gradient: (reference.apply_projection(x, gradient + gradient.T),)
)


def blend_features(
    features: Float[Array, "scans sources channels"],
    index: Int[Array, "scans queries terms"],
    weights: Float[Array, "scans queries terms"],
) -> Float[Array, "scans queries channels"]:
    """Multiply by a dense weight matrix if there are few sources: it is faster than the gradient's scatter."""
    if not should_blend_densely(features):
        return common_neighbours.blend_features(features, index, weights)
    return make_weight_matrix(index, weights, features.shape[1]).astype(features.dtype) @ features


def should_blend_densely(features: Float[Array, "scans sources channels"]) -> bool:
    return features.shape[1] <= 2 * features.shape[2]


def make_weight_matrix(
    index: Int[Array, "scans queries terms"], weights: Float[Array, "scans queries terms"], source_count: int
) -> Float[Array, "scans queries sources"]:
    sources = jnp.arange(source_count)
    first, *rest = (weights[..., term, None] * (index[..., term, None] == sources) for term in range(index.shape[-1]))
    return sum(rest, first)


def sum_within_radius(backend: Backend, values: Values, points: Points, radius: float) -> Values:
    """Multiply all tiles at once, each by a few of its close tiles per iteration, until none has any left."""
    tiles = split_into_tiles(values, points, TILE_SIZE)
    is_close = find_close_tiles(tiles.points, radius)
    scan_count, tile_count, _ = is_close.shape
    is_close = jnp.pad(is_close, ((0, 0), (0, 0), (0, -tile_count % TILES_PER_ITERATION)))
    close_first = jnp.argsort(~is_close, axis=-1)

    def add_tiles(iteration: Array, sums: Array) -> Array:
        index = jax.lax.dynamic_slice_in_dim(close_first, iteration * TILES_PER_ITERATION, TILES_PER_ITERATION, -1)
        is_padding, index = index >= tile_count, jnp.minimum(index, tile_count - 1)
        sources = jnp.where(is_padding[..., None, None], jnp.inf, gather_rows(tiles.points, index))
        distances = backend.compute_squared_distances(tiles.points, sources.reshape(scan_count, tile_count, -1, 3))
        source_values = gather_rows(tiles.values, index).reshape(scan_count, tile_count, -1, values.shape[-1])
        within = (distances < radius**2).astype(values.dtype)
        return sums + jnp.matmul(within, source_values, preferred_element_type=jnp.float32)

    iteration_count = -(-is_close.sum(-1).max() // TILES_PER_ITERATION)
    sums = jax.lax.fori_loop(0, iteration_count, add_tiles, jnp.zeros_like(tiles.values, jnp.float32))
    return merge_tiles(sums.astype(values.dtype), tiles.order)
