"""The patch embedding and feature propagation, with batch norm folded into the preceding linear map.

The statistics of a linear map's wide output follow from the covariance of its narrow input, so that output is
computed once, already normalised.
"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from dentaljax.backend.interface import (
    Backend,
    LinearWeights,
    Moments,
    Normaliser,
    PatchEmbeddingWeights,
    PropagationWeights,
)
from dentaljax.backend.reference.primitives import add_in_float32


def embed_patches(
    backend: Backend,
    patches: Float[Array, "scans patches points channels"],
    weights: PatchEmbeddingWeights,
    dtype: DTypeLike,
) -> Float[Array, "scans patches features"]:
    first, first_norm, middle, joint, joint_norm, out = weights
    scan_count, patch_count, point_count, channels = patches.shape
    x = patches.reshape(1, -1, point_count, channels)
    width = point_count * len(joint.bias)

    first_kernel, first_bias = _fold_norm(backend, x[0], first.kernel, first.bias[None], first_norm)
    x = jax.nn.relu(add_in_float32(backend.apply_projection(x, first_kernel), first_bias[0]).astype(dtype))
    pooled = backend.map_rows(lambda x: backend.project_and_pool(backend, x, middle.kernel), (x,), width=width)[0]

    # The joint layer reads [pooled, middle]. Its first half is applied once per patch. Its second half merges with
    # the middle layer, because no activation lies between them.
    pooled_kernel, point_kernel = jnp.split(joint.kernel, 2)
    offsets = backend.apply_projection(pooled + middle.bias, pooled_kernel) + (middle.bias @ point_kernel + joint.bias)
    joint_kernel, offsets = _fold_norm(backend, x[0], middle.kernel @ point_kernel, offsets, joint_norm)

    def compute_tokens(x: Array, offsets: Array) -> Array:
        hidden = backend.project_with_offsets(backend, x, joint_kernel, offsets)
        return backend.project_and_pool(backend, hidden, out.kernel)

    tokens = backend.map_rows(compute_tokens, (x, offsets[None]), width=width)
    return add_in_float32(tokens, out.bias).reshape(scan_count, patch_count, -1)


def _fold_norm(
    backend: Backend,
    x: Float[Array, "patches points inputs"],
    kernel: Float[Array, "inputs channels"],
    offsets: Float[Array, "#patches channels"],
    norm: Normaliser,
) -> tuple[Float[Array, "inputs channels"], Float[Array, "#patches channels"]]:
    """Return the kernel and offsets that give the batch norm of `x @ kernel + offsets[:, None]` directly."""
    patch_means = x.mean(1, jnp.float32)
    deviations = (x - patch_means[:, None]).astype(x.dtype).reshape(-1, x.shape[-1])
    covariance = backend.compute_gram_matrix(deviations) / len(deviations)
    mean, between_variance = backend.compute_moments(patch_means @ kernel + offsets)
    within_variance = jnp.maximum((covariance @ kernel * kernel).sum(0), 0)
    scale, shift = norm(Moments(mean, between_variance + within_variance), len(deviations))
    return kernel * scale, offsets * scale + shift


def propagate_features(
    backend: Backend,
    features: Float[Array, "scans sources channels"],
    queries: Float[Array, "scans queries 3"],
    index: Int[Array, "scans queries 3"],
    interpolation_weights: Float[Array, "scans queries 3"],
    weights: PropagationWeights,
) -> Float[Array, "scans queries features"]:
    """Apply the first layer and its batch norm to the few sources, since both commute with interpolation."""
    first, first_norm, second = weights
    position_kernel, feature_kernel = jnp.split(first.kernel, [3])
    scan_count, query_count, _ = queries.shape

    table = backend.apply_projection(features, feature_kernel).astype(jnp.float32)
    table_mean = jax.lax.stop_gradient(table.mean((0, 1)))  # subtracted, or rounding would dominate the variance
    table, bias = table - table_mean, first.bias + table_mean
    mean, variance = _compute_blended_moments(
        backend,
        jnp.concatenate([jnp.broadcast_to(position_kernel, (scan_count, *position_kernel.shape)), table], 1),
        jnp.concatenate([jnp.broadcast_to(jnp.arange(3), index.shape), index.astype(int) + 3], -1),
        jnp.concatenate([queries, interpolation_weights], -1),
    )
    scale, shift = first_norm(Moments(mean + bias, variance), scan_count * query_count)
    table = (table * scale).astype(features.dtype)
    position_layer = LinearWeights(position_kernel * scale, bias * scale + shift)

    def apply_layers(table: Array, index: Array, interpolation_weights: Array, queries: Array) -> Array:
        hidden = backend.blend_and_project(backend, table, index, interpolation_weights, queries, position_layer)
        return add_in_float32(backend.apply_projection(hidden, second.kernel), second.bias)

    return backend.map_rows(apply_layers, (index, interpolation_weights, queries), table, width=len(bias))


def _compute_blended_moments(
    backend: Backend,
    table: Float[Array, "scans rows channels"],
    index: Int[Array, "scans queries terms"],
    weights: Float[Array, "scans queries terms"],
) -> Moments:
    """Return the moments of each query's weighted sum of rows of `table`, from the covariance of the weights."""

    def compute_scan_moments(table: Array, index: Array, weights: Array) -> Moments:
        row_count, fractions = len(table), weights / len(weights)
        mean_weights = jnp.zeros(row_count).at[index].add(fractions)
        pairs = index[:, :, None], index[:, None]
        products = jnp.zeros((row_count, row_count)).at[pairs].add(fractions[:, :, None] * weights[:, None])
        covariance = products - jnp.outer(mean_weights, mean_weights)
        return Moments(mean_weights @ table, (covariance @ table * table).sum(0))

    scans = jax.vmap(compute_scan_moments)(table, index, weights)
    mean, between_variance = backend.compute_moments(scans.mean)
    return Moments(mean, between_variance + jnp.maximum(scans.variance.mean(0), 0))
