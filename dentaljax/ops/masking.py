"""Patch masks: true where masked, with the same number of masked patches in every scan."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from dentaljax.ops.neighbours import gather_rows


def count_masked(patch_count: int, ratio: float) -> int:
    return int(patch_count * ratio)


def _mask_lowest_scores(scores: Float[Array, "scans patches"], count: int) -> Bool[Array, "scans patches"]:
    return scores.argsort(-1).argsort(-1) < count


@partial(jax.jit, static_argnames=("patch_count", "ratio"))
def sample_random_mask(keys: Key[Array, " scans"], patch_count: int, ratio: float) -> Bool[Array, "scans patches"]:
    scores = jax.vmap(lambda key: jax.random.uniform(key, (patch_count,)))(keys)
    return _mask_lowest_scores(scores, count_masked(patch_count, ratio))


@partial(jax.jit, static_argnames="ratio")
def sample_block_mask(
    keys: Key[Array, " scans"], centres: Float[Array, "scans patches 3"], ratio: float
) -> Bool[Array, "scans patches"]:
    """Mask the fraction `ratio` of `centres` that is nearest to a randomly chosen one."""
    patch_count = centres.shape[1]
    block_centre = gather_rows(centres, jax.vmap(lambda key: jax.random.randint(key, (1,), 0, patch_count))(keys))
    return _mask_lowest_scores(((centres - block_centre) ** 2).sum(-1), count_masked(patch_count, ratio))


def argsort_visible_first(mask: Bool[Array, "scans patches"]) -> Int[Array, "scans patches"]:
    """Return the indices of the visible patches, then of the masked ones, each in ascending order."""
    return jnp.argsort(mask, axis=-1, stable=True)


def back_project_mask(
    mask: Bool[Array, "scans patches"], members: Int[Array, "scans patches size"], count: int
) -> Bool[Array, "scans count"]:
    """Return the mask of the next finer scale, where a token is visible if it belongs to any visible patch."""

    def project_scan_mask(mask: Array, members: Array) -> Array:
        return jnp.ones(count, bool).at[members].min(jnp.broadcast_to(mask[:, None], members.shape))

    return jax.vmap(project_scan_mask)(mask, members)
