"""Processes rows in chunks, so that wide intermediate results stay in the cache."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from dentaljax.backend.reference.primitives import ARGMAX_RESIDUAL

CHUNK_BYTES = 2**23
MIN_CHUNKED_BYTES = 2**25  # smaller intermediate results are faster to store than to recompute


def map_rows(
    function: Callable[..., Array], arrays: tuple[Shaped[Array, "scans rows ..."], ...], *shared: Array, width: int
) -> Array:
    """The backward pass recomputes each chunk's intermediate results."""
    scan_count, row_count = arrays[0].shape[:2]
    if 4 * scan_count * row_count * width < MIN_CHUNKED_BYTES:
        return function(*shared, *arrays)
    chunk_size = min(row_count, 1 << max(CHUNK_BYTES // (4 * width), 1).bit_length() - 1)
    rematerialised = jax.checkpoint(function, policy=jax.checkpoint_policies.save_only_these_names(ARGMAX_RESIDUAL))

    def process_scan(scan: tuple[tuple[Array, ...], tuple[Array, ...]]) -> Array:
        scan_shared, scan_arrays = scan
        padded = (jnp.pad(x, [(0, -row_count % chunk_size)] + [(0, 0)] * (x.ndim - 1)) for x in scan_arrays)
        chunks = [x.reshape(-1, chunk_size, *x.shape[1:]) for x in padded]
        results = jax.lax.map(lambda chunk: rematerialised(*(x[None] for x in (*scan_shared, *chunk)))[0], chunks)
        return results.reshape(-1, *results.shape[2:])[:row_count]

    if scan_count == 1:  # a loop would copy the residuals
        return process_scan(jax.tree.map(lambda x: x[0], (shared, arrays)))[None]
    return jax.lax.map(process_scan, (shared, arrays))
