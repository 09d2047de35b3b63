"""Neighbour searches and interpolation, in memory that is linear in the number of points."""

from collections.abc import Callable
from functools import partial

import jax
from jaxtyping import Array, Float, Int, Shaped

from dentaljax.backend.dispatch import get_backend
from dentaljax.backend.reference import neighbours as reference


def gather_rows(
    values: Shaped[Array, "scans items *channels"], index: Int[Array, "scans *indices"]
) -> Shaped[Array, "scans ..."]:
    """Return `values[scan, index[scan]]` for each scan. `index` must be in bounds."""
    return get_backend().gather_rows(values, index)


def compute_squared_distances(
    a: Float[Array, "*batch a dims"], b: Float[Array, "*batch b dims"]
) -> Float[Array, "*batch a b"]:
    """Return the squared distance between every pair of points, in float32."""
    return get_backend().compute_squared_distances(a, b)


def map_distances(
    function: Callable[[Float[Array, "scans chunk sources"]], Shaped[Array, "scans chunk out"]],
    queries: Float[Array, "scans queries dims"],
    sources: Float[Array, "scans sources dims"],
) -> Shaped[Array, "scans queries out"]:
    """Apply `function` to the squared distances of one chunk of `queries` at a time. No gradient reaches the points."""
    return reference.map_distances(get_backend(), function, queries, sources)


@partial(jax.jit, static_argnames="k")
def find_nearest_indices(
    queries: Float[Array, "scans queries dims"], sources: Float[Array, "scans sources dims"], k: int
) -> Int[Array, "scans queries k"]:
    """Return the indices of the `k` nearest sources of each query, nearest first."""
    return map_distances(partial(get_backend().find_smallest, k=k), queries, sources)


@partial(jax.jit, static_argnames="power")
def interpolate_inverse_distance(
    features: Float[Array, "scans sources channels"],
    sources: Float[Array, "scans sources 3"],
    queries: Float[Array, "scans queries 3"],
    index: Int[Array, "scans queries neighbours"] | None = None,
    power: int = 2,
) -> Float[Array, "scans queries channels"]:
    """Return the inverse-distance weighted mean over the sources in `index`, by default the three nearest."""
    if index is None:
        index = find_nearest_indices(queries, sources, 3)
    return get_backend().blend_features(
        features, index, compute_inverse_distance_weights(sources, queries, index, power)
    )


def compute_inverse_distance_weights(
    sources: Float[Array, "scans sources 3"],
    queries: Float[Array, "scans queries 3"],
    index: Int[Array, "scans queries neighbours"],
    power: int = 2,
) -> Float[Array, "scans queries neighbours"]:
    """Return weights proportional to distance ** -`power`, which sum to 1 for each query."""
    squared_distances = ((gather_rows(sources, index) - queries[:, :, None]) ** 2).sum(-1)
    weights = 1 / (jax.lax.stop_gradient(squared_distances) ** (power / 2) + 1e-8)
    return weights / weights.sum(-1, keepdims=True)
