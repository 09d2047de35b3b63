"""Scaled dot-product attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Queries = Float[Array, "scans queries heads channels"]
Keys = Float[Array, "scans keys heads channels"]
Mask = Bool[Array, "#scans 1 queries keys"]  # true where a query may attend to a key
Bias = Float[Array, "#scans heads queries keys"]

MASKED_LOGIT = -1e30


def add_causal_mask(mask: Mask | None, token_count: int) -> Mask:
    causal_mask = jnp.tri(token_count, dtype=bool)[None, None]
    return causal_mask if mask is None else mask & causal_mask


def compute_attention_weights(
    queries: Queries, keys: Keys, mask: Mask | None, bias: Bias | None, causal: bool
) -> Float[Array, "scans heads queries keys"]:
    logits = jnp.einsum("sqhc,skhc->shqk", queries, keys, preferred_element_type=jnp.float32) * keys.shape[-1] ** -0.5
    if bias is not None:
        logits += bias
    if causal:
        mask = add_causal_mask(mask, keys.shape[1])
    return jax.nn.softmax(logits if mask is None else jnp.where(mask, logits, MASKED_LOGIT))


def compute_attention(
    queries: Queries, keys: Keys, values: Keys, mask: Mask | None, bias: Bias | None, causal: bool
) -> Queries:
    weights = compute_attention_weights(queries, keys, mask, bias, causal)
    return jnp.einsum("shqk,skhc->sqhc", weights.astype(values.dtype), values)
