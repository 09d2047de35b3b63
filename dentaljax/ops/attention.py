"""Scaled dot-product attention."""

import jax

from dentaljax.backend.dispatch import get_backend
from dentaljax.backend.reference.attention import Bias, Keys, Mask, Queries


def compute_attention(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: Mask | None = None,
    bias: Bias | None = None,
    causal: bool = False,
) -> Queries:
    """Attend where `mask` is true and, if `causal`, to no later key. `bias` is added to the logits as a constant."""
    if causal and queries.shape[1] != keys.shape[1]:
        raise ValueError(
            f"causal attention expects as many queries as keys, got {queries.shape[1]} and {keys.shape[1]}"
        )
    return get_backend().compute_attention(queries, keys, values, mask, jax.lax.stop_gradient(bias), causal)
