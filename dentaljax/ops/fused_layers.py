"""Sequences of layers that backends compute as one operation. `backend.reference.layers` defines them."""

from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from dentaljax.backend.dispatch import get_backend
from dentaljax.backend.interface import PatchEmbeddingWeights, PropagationWeights


def embed_patches(
    patches: Float[Array, "scans patches points channels"], weights: PatchEmbeddingWeights, dtype: DTypeLike
) -> Float[Array, "scans patches features"]:
    """Apply a shared MLP, append its maximum over the patch to each point, apply a second MLP, and pool again."""
    backend = get_backend()
    return backend.embed_patches(backend, patches, weights, dtype)


def propagate_features(
    features: Float[Array, "scans sources channels"],
    queries: Float[Array, "scans queries 3"],
    index: Int[Array, "scans queries 3"],
    interpolation_weights: Float[Array, "scans queries 3"],
    weights: PropagationWeights,
) -> Float[Array, "scans queries features"]:
    """Apply a linear map, batch norm, ReLU and a second linear map to [position, interpolated features]."""
    backend = get_backend()
    return backend.propagate_features(backend, features, queries, index, interpolation_weights, weights)
