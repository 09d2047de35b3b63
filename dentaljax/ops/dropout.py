"""Hash-based dropout masks, cheap enough to recompute instead of storing."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Key, UInt32


def _mix_bits(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Apply MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def sample_dropout_mask(
    keys: Key[Array, " scans"], keep_probability: float, shape: tuple[int, ...]
) -> Bool[Array, "scans ..."]:
    """Return true for kept elements. A keyed hash of the index needs a tenth of the arithmetic of
    `jax.random.bernoulli`.
    """
    offset, salt = jax.random.key_data(keys).T.reshape(2, -1, *(1,) * len(shape))
    indices = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(1, *shape)
    return _mix_bits(_mix_bits(indices + offset) ^ salt) < jnp.uint32(min(keep_probability * 2**32, 2**32 - 1))
