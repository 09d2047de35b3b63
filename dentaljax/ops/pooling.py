"""Max pooling."""

from jaxtyping import Array

from dentaljax.backend.dispatch import get_backend
from dentaljax.backend.reference.primitives import compute_maximum


def maximum(x: Array, axis: int) -> Array:
    """Return `x.max(axis)`. Use it wherever the result is differentiated: XLA can lose the gradient of `jnp.max`."""
    return compute_maximum(get_backend().find_maximum, x, axis)
