"""Matrix products, statistics and element-wise functions."""

from jaxtyping import Array, Float

from dentaljax.backend.dispatch import get_backend
from dentaljax.backend.interface import Moments


def apply_projection(
    x: Float[Array, "*items inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*items outputs"]:
    """Return `x @ kernel` in the dtype of `x`."""
    return get_backend().apply_projection(x, kernel)


def compute_moments(rows: Float[Array, "rows channels"]) -> Moments:
    """Return each channel's mean and variance in float32."""
    return get_backend().compute_moments(rows)


def flatten_rows(x: Float[Array, "*items channels"]) -> Float[Array, "rows channels"]:
    return get_backend().insert_layout_barrier(x.reshape(-1, x.shape[-1]))


def gelu(x: Array) -> Array:
    """Return the exact GELU, as in PyTorch."""
    return get_backend().compute_gelu(x)


def compute_sine(angles: Array) -> Array:
    """Return the sine, with an absolute error of up to 0.002."""
    return get_backend().compute_sine(angles)
