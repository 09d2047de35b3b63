"""An approximate sine. XLA does not vectorise the exact one."""

import jax.numpy as jnp
from jaxtyping import Array


def compute_sine(angles: Array) -> Array:
    """The absolute error is below 0.002."""
    phase = angles / (2 * jnp.pi)
    phase -= jnp.floor(phase + 0.5)
    parabola = 8 * phase * (1 - 2 * jnp.abs(phase))
    return parabola * (0.775 + 0.225 * jnp.abs(parabola))
