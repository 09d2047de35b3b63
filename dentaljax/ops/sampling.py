"""Farthest point sampling, nearest-neighbour chain order and Morton order."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dentaljax.backend.common.tiling import compute_morton_order


def _compute_squared_distances_from(axes: Float[Array, "3 points"], index: Int[Array, ""]) -> Float[Array, " points"]:
    x, y, z = (axis - axis[index] for axis in axes)
    return x * x + y * y + z * z


@partial(jax.jit, static_argnames="count")
def sample_farthest_indices(points: Float[Array, "scans points 3"], count: int) -> Int[Array, "scans count"]:
    """Return `count` indices, starting at 0, so a shorter sample is a prefix of a longer one."""

    def sample_scan(axes: Array) -> Array:
        def select_farthest(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            last, min_distances = carry
            min_distances = jnp.minimum(min_distances, _compute_squared_distances_from(axes, last))
            return (min_distances.argmax(), min_distances), last

        return jax.lax.scan(select_farthest, (jnp.int32(0), jnp.full(axes.shape[1], jnp.inf)), length=count)[1]

    return jax.vmap(sample_scan)(points.swapaxes(1, 2))


@jax.jit
def compute_chain_order(points: Float[Array, "scans points 3"]) -> Int[Array, "scans points"]:
    """Return the greedy path that starts at point 0 and always moves to the nearest unvisited point."""

    def order_scan(axes: Array) -> Array:
        def visit_nearest(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            current, visited = carry
            visited = visited.at[current].set(True)
            scores = jnp.where(visited, -jnp.inf, -_compute_squared_distances_from(axes, current))
            return (scores.argmax(), visited), current

        count = axes.shape[1]
        return jax.lax.scan(visit_nearest, (jnp.int32(0), jnp.zeros(count, bool)), length=count)[1]

    return jax.vmap(order_scan)(points.swapaxes(1, 2))


@jax.jit
def argsort_morton(points: Float[Array, "scans points 3"]) -> Int[Array, "scans points"]:
    """Return the order along the Z-order curve through each scan's bounding cube, with x in the lowest bit."""
    return compute_morton_order(points)
