"""cuDNN's fused attention, verified on the device before its first use at each shape."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dentaljax.backend.reference import attention as reference
from dentaljax.backend.reference.attention import Bias, Keys, Mask, Queries

logger = logging.getLogger(__name__)

MAX_RELATIVE_ERROR = 0.02  # against float32; rounding to bfloat16 accounts for about 0.005
MAX_HEAD_CHANNELS = 128


class AttentionSignature(NamedTuple):
    query_shape: tuple[int, ...]
    key_shape: tuple[int, ...]
    mask_shape: tuple[int, ...] | None
    bias_shape: tuple[int, ...] | None
    causal: bool


def compute_attention(
    queries: Queries, keys: Keys, values: Keys, mask: Mask | None, bias: Bias | None, causal: bool
) -> Queries:
    """Use the fused kernel for bfloat16, unless it fails verification or DENTALJAX_FUSED_ATTENTION is 0."""
    channels = keys.shape[-1]
    is_supported = queries.dtype == jnp.bfloat16 and channels % 8 == 0 and channels <= MAX_HEAD_CHANNELS
    mask_shape, bias_shape = (None if term is None else term.shape for term in (mask, bias))
    signature = AttentionSignature(queries.shape, keys.shape, mask_shape, bias_shape, causal)
    if is_supported and os.environ.get("DENTALJAX_FUSED_ATTENTION") != "0" and verify_fused_attention(signature):
        return compute_fused_attention(queries, keys, values, mask, bias, causal)
    return compute_rematerialised_attention(queries, keys, values, mask, bias, causal)


def compute_rematerialised_attention(
    queries: Queries, keys: Keys, values: Keys, mask: Mask | None, bias: Bias | None, causal: bool
) -> Queries:
    """Run the reference without storing its weight matrix for the backward pass."""
    return jax.checkpoint(partial(reference.compute_attention, causal=causal))(queries, keys, values, mask, bias)


def compute_fused_attention(
    queries: Queries, keys: Keys, values: Keys, mask: Mask | None, bias: Bias | None, causal: bool
) -> Queries:
    """JAX rejects odd sequence lengths in the backward pass, so they are padded, and a padded key is masked out."""
    (scan_count, query_count), key_count = queries.shape[:2], keys.shape[1]

    def pad_tokens(x: Array) -> Array:
        return jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)))

    def pad_pairs(x: Array) -> Array:
        return jnp.pad(x, ((0, 0), (0, 0), (0, query_count % 2), (0, key_count % 2)), mode="edge")

    # A causal mask already excludes the padded key.
    key_counts = jnp.full(scan_count, key_count, jnp.int32) if key_count % 2 and not causal else None
    return jax.nn.dot_product_attention(
        pad_tokens(queries),
        pad_tokens(keys),
        pad_tokens(values),
        bias=None if bias is None else pad_pairs(bias.astype(queries.dtype)),
        mask=None if mask is None else pad_pairs(mask),
        is_causal=causal,
        key_value_seq_lengths=key_counts,
        implementation="cudnn",
    )[:, :query_count]


@cache
def verify_fused_attention(signature: AttentionSignature) -> bool:
    """Return whether the fused output and gradients match the reference on this device, and log the cause if not."""
    try:
        with ThreadPoolExecutor(1) as executor:  # a new thread is outside the caller's trace
            error = executor.submit(measure_fused_error, signature).result()
    except Exception as exception:  # JAX and cuDNN raise many types for an unsupported version or shape
        cause = " ".join(f"{type(exception).__name__}: {exception}".split())[:300]
    else:
        if error < MAX_RELATIVE_ERROR:
            logger.debug("fused attention has a relative error of %.4f for %s", error, signature)
            return True
        cause = f"its relative error is {error:.3g}; expected less than {MAX_RELATIVE_ERROR}"
    logger.warning("using reference attention for %s, because fused attention failed: %s", signature, cause)
    return False


def measure_fused_error(signature: AttentionSignature) -> float:
    """Return the largest relative error of the output and the three gradients, for random inputs."""
    query_shape, key_shape, mask_shape, bias_shape, causal = signature
    rng = np.random.default_rng(0)

    def sample_normal(shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32).astype(jnp.bfloat16)

    # Every query keeps its first key, because a fully masked row is undefined.
    mask = (rng.random(mask_shape) < 0.7) | (np.arange(key_shape[1]) == 0) if mask_shape else None
    bias = sample_normal(bias_shape) if bias_shape else None

    @jax.jit
    def compute_errors(arrays: list[Array], mask: Mask | None, bias: Bias | None) -> Array:
        def compute_results(function: Callable[..., Array], *arrays: Array) -> tuple[Array, ...]:
            output, backward = jax.vjp(lambda *inputs: function(*inputs, mask, bias, causal), *arrays[:3])
            return output, *backward(arrays[3])

        actual = compute_results(compute_fused_attention, *arrays)
        expected = compute_results(reference.compute_attention, *(array.astype(jnp.float32) for array in arrays))
        return jnp.stack([jnp.linalg.norm(a - b) / jnp.linalg.norm(b) for a, b in zip(actual, expected, strict=True)])

    arrays = [sample_normal(shape) for shape in (query_shape, key_shape, key_shape, query_shape)]
    return float(np.max(np.asarray(compute_errors(arrays, mask, bias))))
