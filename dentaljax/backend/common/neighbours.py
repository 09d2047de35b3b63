"""Neighbour searches that sort and count less."""

from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from dentaljax.backend.common.primitives import gather_rows
from dentaljax.backend.interface import Backend
from dentaljax.backend.reference import neighbours as reference

GROUP_SIZE = 16  # values per group in the first stage of `find_smallest`
WORD_BITS = 32


def compute_squared_distances(
    a: Float[Array, "*batch a dims"], b: Float[Array, "*batch b dims"]
) -> Float[Array, "*batch a b"]:
    """Use differences for coordinates, where points can coincide, and a matrix product for wider features."""
    a, b = a.astype(jnp.float32), b.astype(jnp.float32)
    if a.shape[-1] <= 3:
        squares = [(a[..., :, None, axis] - b[..., None, :, axis]) ** 2 for axis in range(a.shape[-1])]
        return sum(squares[1:], squares[0])
    products = jnp.einsum("...ad,...bd->...ab", a, b, precision="highest")
    return (a * a).sum(-1)[..., :, None] + (b * b).sum(-1)[..., None, :] - 2 * products


def find_smallest(values: Float[Array, "*rows values"], k: int) -> Int[Array, "*rows k"]:
    """Search only the k groups with the smallest minima, which contain the k smallest values."""
    *rows, value_count = values.shape
    group_count = -(-value_count // GROUP_SIZE)
    if group_count < 4 * k:
        return reference.find_smallest(values, k)
    values = jnp.pad(values, [(0, 0)] * len(rows) + [(0, -value_count % GROUP_SIZE)], constant_values=jnp.inf)
    groups = reference.find_smallest(values.reshape(*rows, GROUP_SIZE, group_count).min(-2), k)
    candidates = (groups[..., None, :] + group_count * jnp.arange(GROUP_SIZE)[:, None]).reshape(*rows, -1)
    selected = reference.find_smallest(jnp.take_along_axis(values, candidates, -1, mode="promise_in_bounds"), k)
    return jnp.take_along_axis(candidates, selected, -1, mode="promise_in_bounds")


def find_within_radius(
    backend: Backend, queries: Float[Array, "scans queries 3"], sources: reference.Points, radius: float, k: int
) -> Int[Array, "scans queries k"]:
    """Pack the matches into bits, because a cumulative sum over single matches dominates the reference's time."""
    scan_count, source_count, _ = sources.shape
    padded = jnp.pad(sources, ((0, 0), (0, -source_count % WORD_BITS), (0, 0)), constant_values=jnp.inf)
    bit_major = padded.reshape(scan_count, -1, WORD_BITS, 3).swapaxes(1, 2).reshape(padded.shape)

    def find_first(distances: Float[Array, "scans chunk sources"]) -> Int[Array, "scans chunk k"]:
        within = (distances < radius**2).reshape(*distances.shape[:2], WORD_BITS, -1)
        words = (within << jnp.arange(WORD_BITS, dtype=jnp.uint32)[:, None]).sum(2, jnp.uint32)
        find_bits = jnp.vectorize(partial(_find_set_bits, k=k), signature="(words)->(k)")
        return reference.pad_with_first_match(find_bits(backend.insert_layout_barrier(words)), source_count)

    return reference.map_distances(backend, find_first, queries, bit_major)


def _find_set_bits(words: UInt32[Array, " words"], k: int) -> Int[Array, " k"]:
    """Return the indices of the first k set bits. Missing ones get indices past the end."""
    counts = jnp.bitwise_count(words).astype(jnp.int32)
    preceding_counts, ranks = jnp.cumsum(counts) - counts, jnp.arange(k)
    word_index = jnp.searchsorted(preceding_counts, ranks, "right") - 1
    prefixes = words[word_index, None] << jnp.arange(WORD_BITS, dtype=jnp.uint32)[::-1]
    bit_index = (jnp.bitwise_count(prefixes) <= (ranks - preceding_counts[word_index])[:, None]).sum(1)
    return WORD_BITS * word_index + bit_index


def blend_features(
    features: Float[Array, "scans sources channels"],
    index: Int[Array, "scans queries terms"],
    weights: Float[Array, "scans queries terms"],
) -> Float[Array, "scans queries channels"]:
    """Gather one term at a time, so that the sum fuses with the gathers."""
    first, *rest = (
        weights[..., term, None] * gather_rows(features, index[..., term]) for term in range(index.shape[-1])
    )
    return sum(rest, first).astype(features.dtype)
