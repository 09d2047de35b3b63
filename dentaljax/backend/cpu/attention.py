"""Attention that stores no weight matrix for the backward pass, and skips most causally masked pairs."""

from itertools import pairwise

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from dentaljax.backend.cpu.matmul import multiply_matrices, multiply_transposed
from dentaljax.backend.reference.attention import MASKED_LOGIT, Bias, Keys, Mask, Queries, add_causal_mask

CAUSAL_BLOCK_SIZE = 256  # queries

Heads = Float[Array, "scans heads _ channels"]


def compute_attention(
    queries: Queries, keys: Keys, values: Keys, mask: Mask | None, bias: Bias | None, causal: bool
) -> Queries:
    queries, keys, values = (x.swapaxes(1, 2) for x in (queries * keys.shape[-1] ** -0.5, keys, values))
    query_count = queries.shape[2]
    if causal:
        mask = add_causal_mask(mask, query_count)
    if not causal or query_count < 2 * CAUSAL_BLOCK_SIZE:
        return _compute_block(queries, keys, values, mask, bias).swapaxes(1, 2)
    blocks = []
    for start, end in pairwise([*range(0, query_count - CAUSAL_BLOCK_SIZE + 1, CAUSAL_BLOCK_SIZE), query_count]):
        pair_terms = (None if term is None else term[:, :, start:end, :end] for term in (mask, bias))
        blocks.append(_compute_block(queries[:, :, start:end], keys[:, :, :end], values[:, :, :end], *pair_terms))
    return jnp.concatenate(blocks, 2).swapaxes(1, 2)


def _compute_logits(
    a: Heads, b: Heads, mask: Mask | None = None, bias: Bias | None = None
) -> Float[Array, "scans heads queries keys"]:
    logits = jnp.matmul(a, b.mT, preferred_element_type=jnp.float32)
    if bias is not None:
        logits += bias
    return optimization_barrier(logits if mask is None else jnp.where(mask, logits, MASKED_LOGIT))


def _run_forward(
    queries: Heads, keys: Heads, values: Heads, mask: Mask | None, bias: Bias | None
) -> tuple[Heads, tuple]:
    logits = _compute_logits(queries, keys, mask, bias)
    maximum = logits.max(-1, keepdims=True)
    exponentials = optimization_barrier(jnp.exp(logits - maximum))
    total = exponentials.sum(-1, keepdims=True)
    output = (multiply_matrices(exponentials.astype(values.dtype), values) / total).astype(values.dtype)
    return output, (queries, keys, values, mask, bias, output, maximum + jnp.log(total))


def _run_backward(residuals: tuple, gradient: Heads) -> tuple[Heads, Heads, Heads, None, None]:
    # The barrier stops the compiler from reusing, and so storing, the forward pass's logits.
    (queries, keys, values, mask, bias, output, log_total), gradient = optimization_barrier((residuals, gradient))
    weights = optimization_barrier(jnp.exp(_compute_logits(queries, keys, mask, bias) - log_total))
    expectation = (output.astype(jnp.float32) * gradient).sum(-1, keepdims=True)
    logit_gradient = optimization_barrier(weights * (_compute_logits(gradient, values) - expectation)).astype(
        keys.dtype
    )
    return (
        multiply_matrices(logit_gradient, keys),
        multiply_transposed(logit_gradient, queries),
        multiply_transposed(weights.astype(keys.dtype), gradient),
        None,
        None,
    )


_compute_block = jax.custom_vjp(lambda *arguments: _run_forward(*arguments)[0])
_compute_block.defvjp(_run_forward, _run_backward)
