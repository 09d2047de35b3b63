"""Classification losses. Optax has them too, but importing it would add 0.1 s to every `segment` command."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def compute_cross_entropy(
    logits: Float[Array, "*items classes"], labels: Int[Array, " *items"]
) -> Float[Array, " *items"]:
    """The loss is 0 where the label is negative."""
    return -(jax.nn.one_hot(labels, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1)


def compute_binary_cross_entropy(
    logits: Float[Array, " *items"], labels: Bool[Array, " *items"]
) -> Float[Array, " *items"]:
    return -jax.nn.log_sigmoid(jnp.where(labels, logits, -logits))
