"""AdamW as configured in the original frameworks, or Muon, with warm-up and cosine decay."""

from collections import defaultdict

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from dentaljax.backend.dispatch import get_backend
from dentaljax.config import Recipe
from dentaljax.teeth import CLASS_NAMES

MIN_LEARNING_RATE = 1e-6
# The original frameworks exempt every such parameter: learned tokens, and also Point-M2AE's `token_embed` layers.
NO_DECAY_PATH_SUBSTRING = "token"


def get_compute_dtype(recipe: Recipe) -> jnp.dtype:
    """Return the dtype of activations and of Muon's matrix products."""
    return jnp.dtype(get_backend().activation_dtype if recipe.precision == "auto" else recipe.precision)


def compute_learning_rate(recipe: Recipe, progress: Array) -> Array:
    """Return the rate at `progress` in [0, 1]. The cosine spans the whole stage, including the warm-up."""
    warmup_fraction = progress / max(recipe.warmup, 1e-9)
    factor = jnp.where(progress < recipe.warmup, warmup_fraction, (1 + jnp.cos(jnp.pi * progress)) / 2)
    minimum = min(MIN_LEARNING_RATE, recipe.learning_rate)
    return minimum + (recipe.learning_rate - minimum) * factor


def make_weight_decay_mask(params: PyTree) -> PyTree:
    """Return True for each matrix in `params` whose path does not contain `NO_DECAY_PATH_SUBSTRING`."""
    return jax.tree.map_with_path(
        lambda path, value: value.ndim > 1 and NO_DECAY_PATH_SUBSTRING not in jax.tree_util.keystr(path), params
    )


def make_optimiser(recipe: Recipe, step_count: int) -> optax.GradientTransformation:
    direction = optax.scale_by_adam(b2=recipe.beta2)
    if recipe.optimiser == "muon":
        direction = optax.partition(
            {True: _make_muon_transform(get_compute_dtype(recipe)), False: direction}, _make_muon_mask
        )
    return optax.chain(
        optax.clip_by_global_norm(recipe.clip) if recipe.clip else optax.identity(),
        direction,
        optax.add_decayed_weights(recipe.weight_decay, make_weight_decay_mask),
        optax.scale_by_learning_rate(lambda step: compute_learning_rate(recipe, jnp.asarray(step / step_count))),
    )


def _make_muon_mask(params: PyTree) -> PyTree:
    """Return True for hidden matrices. The narrow ones that read coordinates or output logits use Adam."""
    return jax.tree.map(lambda value: value.ndim == 2 and min(value.shape) > len(CLASS_NAMES), params)


def _make_muon_transform(dtype: jnp.dtype) -> optax.GradientTransformation:
    """Return orthogonalised momentum, scaled to the size of Adam's updates so that both use one learning rate."""

    def orthogonalise_updates(updates: PyTree, _: object) -> PyTree:
        matrices, structure = jax.tree.flatten(updates)
        # Matrices of one shape are stacked, which replaces hundreds of small kernels with a few large ones.
        groups = defaultdict(list)
        for index, matrix in enumerate(matrices):
            groups[tuple(sorted(matrix.shape))].append(index)
        for shape, indices in groups.items():
            wide_matrices = jnp.stack([matrices[i] if matrices[i].shape == shape else matrices[i].T for i in indices])
            for i, result in zip(
                indices, 0.2 * max(shape) ** 0.5 * _apply_newton_schulz(wide_matrices, dtype), strict=True
            ):
                matrices[i] = result if matrices[i].shape == shape else result.T
        return jax.tree.unflatten(structure, matrices)

    return optax.chain(optax.trace(0.9, nesterov=True), optax.stateless(orthogonalise_updates))


def _apply_newton_schulz(
    wide_matrices: Float[Array, "matrices rows columns"], dtype: jnp.dtype
) -> Float[Array, "matrices rows columns"]:
    """Return `wide_matrices` with all singular values close to 1."""

    def apply_iteration(_: int, x: Array) -> Array:
        gram = x @ x.mT
        return 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x

    normalised = wide_matrices / (jnp.linalg.norm(wide_matrices, axis=(1, 2), keepdims=True) + 1e-12)
    return jax.lax.fori_loop(0, 5, apply_iteration, normalised.astype(dtype), unroll=get_backend().unroll_loops).astype(
        jnp.float32
    )
