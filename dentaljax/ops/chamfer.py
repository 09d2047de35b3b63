"""Chamfer distances between pairs of patches."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dentaljax.ops.neighbours import compute_squared_distances
from dentaljax.ops.pooling import maximum


@jax.jit
def compute_chamfer_losses(
    predicted: Float[Array, "*patches a 3"], target: Float[Array, "*patches b 3"]
) -> tuple[Float[Array, " *patches"], Float[Array, " *patches"]]:
    """Return the L1 and L2 distances. As in the original code, L1 averages the two directions and L2 sums them."""
    squared_distances = compute_squared_distances(predicted, target)
    to_target, to_predicted = -maximum(-squared_distances, -1), -maximum(-squared_distances, -2)
    # The constant keeps the root's gradient finite where two points coincide.
    l1 = (jnp.sqrt(to_target + 1e-12).mean(-1) + jnp.sqrt(to_predicted + 1e-12).mean(-1)) / 2
    return l1, to_target.mean(-1) + to_predicted.mean(-1)
