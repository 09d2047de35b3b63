"""Distances, neighbour searches and interpolation."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from dentaljax.backend.interface import Backend
from dentaljax.backend.reference.primitives import gather_rows

Points = Float[Array, "scans points 3"]
Values = Float[Array, "scans points channels"]


def compute_squared_distances(
    a: Float[Array, "*batch a dims"], b: Float[Array, "*batch b dims"]
) -> Float[Array, "*batch a b"]:
    return ((a[..., :, None, :].astype(jnp.float32) - b[..., None, :, :]) ** 2).sum(-1)


def map_distances(
    backend: Backend,
    function: Callable[[Float[Array, "scans chunk sources"]], Shaped[Array, "scans chunk out"]],
    queries: Float[Array, "scans queries dims"],
    sources: Float[Array, "scans sources dims"],
) -> Shaped[Array, "scans queries out"]:
    """Apply `function` to the squared distances of one chunk of `queries` at a time, to bound memory."""
    queries, sources = jax.lax.stop_gradient((queries, sources))
    scan_count, query_count, dims = queries.shape
    chunk_count = min(query_count, -(-scan_count * query_count * sources.shape[1] // backend.max_distance_pairs))
    if chunk_count == 1:
        return function(backend.compute_squared_distances(queries, sources))
    padded = jnp.pad(queries, ((0, 0), (0, -query_count % chunk_count), (0, 0)), mode="edge")
    chunks = padded.reshape(scan_count, chunk_count, -1, dims).swapaxes(0, 1)
    results = jax.lax.map(lambda chunk: function(backend.compute_squared_distances(chunk, sources)), chunks)
    return results.swapaxes(0, 1).reshape(scan_count, padded.shape[1], -1)[:, :query_count]


def find_smallest(values: Float[Array, "*rows values"], k: int) -> Int[Array, "*rows k"]:
    return jax.lax.top_k(-values, k)[1]


def find_within_radius(
    backend: Backend, queries: Float[Array, "scans queries 3"], sources: Points, radius: float, k: int
) -> Int[Array, "scans queries k"]:
    source_count = sources.shape[1]

    def find_first(distances: Float[Array, "scans chunk sources"]) -> Int[Array, "scans chunk k"]:
        matches = jnp.where(distances < radius**2, jnp.arange(source_count), source_count)
        matches = jnp.pad(matches, ((0, 0), (0, 0), (0, k)), constant_values=source_count).sort()[..., :k]
        return pad_with_first_match(matches, source_count)

    return map_distances(backend, find_first, queries, sources)


def pad_with_first_match(matches: Int[Array, "*queries k"], source_count: int) -> Int[Array, "*queries k"]:
    """Replace indices past the end with each query's first match, or with 0 if it has none."""
    first_match = jnp.where(matches[..., :1] < source_count, matches[..., :1], 0)
    return jnp.where(matches < source_count, matches, first_match)


def sum_within_radius(backend: Backend, values: Values, points: Points, radius: float) -> Values:
    return map_distances(
        backend, lambda distances: (distances < radius**2).astype(values.dtype) @ values, points, points
    )


def blend_features(
    features: Float[Array, "scans sources channels"],
    index: Int[Array, "scans queries terms"],
    weights: Float[Array, "scans queries terms"],
) -> Float[Array, "scans queries channels"]:
    return (weights[..., None] * gather_rows(features, index)).sum(2).astype(features.dtype)
