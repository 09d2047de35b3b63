"""Gathers, moments and GELU in forms that make fewer passes over memory."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from dentaljax.backend.interface import Moments


def gather_rows(values: Shaped[Array, "scans items *channels"], index: Int[Array, "scans *indices"]) -> Array:
    """Use one flat gather of whole rows, which XLA runs fastest, as it does the matching scatter."""
    scan_count, item_count, *channels = values.shape
    offsets = jnp.arange(scan_count).reshape(-1, *(1,) * (index.ndim - 1)) * item_count
    rows = jnp.asarray(values).reshape(scan_count * item_count, *channels)
    # The gradients of a row's many copies must accumulate in float32.
    promoted = rows.astype(jnp.float32) if rows.dtype == jnp.bfloat16 else rows
    return promoted.at[offsets + index].get(mode="promise_in_bounds", wrap_negative_indices=False).astype(rows.dtype)


@jax.custom_jvp
def compute_moments(rows: Float[Array, "rows channels"]) -> Moments:
    """Make one pass: squares about a sampled mean avoid cancellation and do not depend on the exact mean."""
    sample_mean = rows[:: max(len(rows) // 16, 1)].mean(0, jnp.float32)
    mean, mean_square = rows.mean(0, jnp.float32), ((rows - sample_mean) ** 2).mean(0)
    return Moments(mean, jnp.maximum(mean_square - (mean - sample_mean) ** 2, 0))


@compute_moments.defjvp
def _differentiate_moments(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Moments, Moments]:
    """The gradient of this form is `a * rows + b`, which fuses with the rest of a norm's gradient."""
    (rows,), tangent = primals, tangents[0].astype(jnp.float32)
    moments, mean_tangent = compute_moments(rows), tangent.mean(0)
    return moments, Moments(mean_tangent, 2 * ((rows * tangent).mean(0) - moments.mean * mean_tangent))


@jax.custom_jvp
def compute_gelu(x: Array) -> Array:
    """Save only `x` for the backward pass."""
    promoted = x.astype(jnp.float32)
    return (0.5 * promoted * (1 + jax.lax.erf(promoted / math.sqrt(2)))).astype(x.dtype)


@compute_gelu.defjvp
def _differentiate_gelu(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    x, (tangent,) = primals[0].astype(jnp.float32), tangents
    # The negated argument stops the compiler from reusing, and so storing, the forward pass's erf.
    slope = 0.5 * (1 - jax.lax.erf(x / -math.sqrt(2))) + x * jnp.exp(-0.5 * x**2) / math.sqrt(2 * math.pi)
    return compute_gelu(*primals), (slope * tangent.astype(jnp.float32)).astype(tangent.dtype)
