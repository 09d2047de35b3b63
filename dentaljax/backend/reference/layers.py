"""The patch embedding and the feature propagation layer, as their papers define them."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from dentaljax.backend.interface import Backend, LinearWeights, Normaliser, PatchEmbeddingWeights, PropagationWeights
from dentaljax.backend.reference.primitives import add_in_float32, compute_maximum


def project_and_pool(
    backend: Backend, x: Float[Array, "*patches points inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*patches outputs"]:
    return compute_maximum(backend.find_maximum, backend.apply_projection(x, kernel), -2)


def project_with_offsets(
    backend: Backend,
    x: Float[Array, "scans patches points inputs"],
    kernel: Float[Array, "inputs outputs"],
    offsets: Float[Array, "scans patches outputs"],
) -> Float[Array, "scans patches points outputs"]:
    """Return `relu(x @ kernel + offsets)`, with one offset per patch."""
    return jax.nn.relu(add_in_float32(backend.apply_projection(x, kernel), offsets[:, :, None]))


def blend_and_project(
    backend: Backend,
    table: Float[Array, "scans sources channels"],
    index: Int[Array, "scans queries terms"],
    weights: Float[Array, "scans queries terms"],
    queries: Float[Array, "scans queries 3"],
    linear: LinearWeights,
) -> Float[Array, "scans queries channels"]:
    """Return the ReLU of each query's weighted sum of rows of `table`, plus a linear map of its position."""
    blended = backend.blend_features(table, index, weights)
    return jax.nn.relu(add_in_float32(blended, backend.apply_projection(queries, linear.kernel), linear.bias))


def embed_patches(
    backend: Backend,
    patches: Float[Array, "scans patches points channels"],
    weights: PatchEmbeddingWeights,
    dtype: DTypeLike,
) -> Float[Array, "scans patches features"]:
    x = _apply_hidden_layer(backend, patches, weights.first, weights.first_norm).astype(dtype)
    x = _apply_linear(backend, x, weights.middle)
    pooled = compute_maximum(backend.find_maximum, x, 2)
    x = jnp.concatenate([jnp.broadcast_to(pooled[:, :, None], x.shape), x], -1)
    x = _apply_hidden_layer(backend, x, weights.joint, weights.joint_norm)
    return compute_maximum(backend.find_maximum, _apply_linear(backend, x, weights.out), 2)


def propagate_features(
    backend: Backend,
    features: Float[Array, "scans sources channels"],
    queries: Float[Array, "scans queries 3"],
    index: Int[Array, "scans queries 3"],
    interpolation_weights: Float[Array, "scans queries 3"],
    weights: PropagationWeights,
) -> Float[Array, "scans queries features"]:
    x = jnp.concatenate([queries, backend.blend_features(features, index, interpolation_weights)], -1)
    x = _apply_hidden_layer(backend, x, weights.first, weights.first_norm).astype(features.dtype)
    return _apply_linear(backend, x, weights.second)


def _apply_linear(backend: Backend, x: Float[Array, "*items inputs"], weights: LinearWeights) -> Array:
    return (backend.apply_projection(x, weights.kernel) + weights.bias).astype(x.dtype)


def _apply_hidden_layer(
    backend: Backend, x: Float[Array, "*items inputs"], weights: LinearWeights, norm: Normaliser
) -> Array:
    """Apply a linear map, batch norm and ReLU."""
    x = _apply_linear(backend, x, weights)
    rows = x.reshape(-1, x.shape[-1])
    scale, shift = norm(backend.compute_moments(rows), len(rows))
    return jax.nn.relu(x * scale + shift).astype(x.dtype)
