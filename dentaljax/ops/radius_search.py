"""Searches and sums over the points within a radius."""

from functools import partial

import jax
from jaxtyping import Array, Float, Int

from dentaljax.backend.dispatch import get_backend
from dentaljax.backend.reference.neighbours import Points, Values


@partial(jax.jit, static_argnames="k")
def find_within_radius(
    queries: Float[Array, "scans queries 3"], sources: Points, radius: float, k: int
) -> Int[Array, "scans queries k"]:
    """Return the first `k` sources within `radius`, in index order, padded with the first of them."""
    backend = get_backend()
    return backend.find_within_radius(backend, queries, sources, radius, k)


@jax.jit
def sum_within_radius(values: Values, points: Points, radius: float) -> Values:
    """Return, for each point, the sum of `values` over all points within `radius`, itself included."""
    return _sum_symmetrically(values, jax.lax.stop_gradient(points), radius)


@jax.custom_vjp
def _sum_symmetrically(values: Values, points: Points, radius: float) -> Values:
    backend = get_backend()
    return backend.sum_within_radius(backend, values, points, radius)


# The adjacency matrix is symmetric, so the gradient is the same sum.
_sum_symmetrically.defvjp(
    lambda values, *residuals: (_sum_symmetrically(values, *residuals), residuals),
    lambda residuals, gradient: (_sum_symmetrically(gradient, *residuals), None, None),
)
