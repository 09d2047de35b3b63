"""Indexing, matrix products, statistics and element-wise functions."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int, Shaped

from dentaljax.backend.interface import Moments

ARGMAX_RESIDUAL = "argmax"  # names the indices that a rematerialised backward pass loads instead of recomputing


def gather_rows(values: Shaped[Array, "scans items *channels"], index: Int[Array, "scans *indices"]) -> Array:
    return jax.vmap(lambda rows, row_index: rows[row_index])(values, index)


def apply_projection(
    x: Float[Array, "*items inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*items outputs"]:
    return x @ kernel.astype(x.dtype)


def add_in_float32(*terms: Array) -> Array:
    """Return the sum in the narrowest of the terms' dtypes. A broadcast term's gradient accumulates in float32."""
    first, *rest = (term.astype(jnp.float32) for term in terms)
    return sum(rest, first).astype(min((term.dtype for term in terms), key=lambda dtype: dtype.itemsize))


def compute_gram_matrix(x: Float[Array, "rows channels"]) -> Float[Array, "channels channels"]:
    return jnp.matmul(x.T, x, preferred_element_type=jnp.float32)


def compute_moments(rows: Float[Array, "rows channels"]) -> Moments:
    return Moments(rows.mean(0, jnp.float32), rows.astype(jnp.float32).var(0))


def compute_gelu(x: Array) -> Array:
    return jax.nn.gelu(x.astype(jnp.float32), approximate=False).astype(x.dtype)


def compute_sine(angles: Array) -> Array:
    return jnp.sin(angles)


def find_maximum(x: Array, axis: int) -> tuple[Array, Array]:
    """Return the maximum along `axis` and its index."""
    return x.max(axis), x.argmax(axis)


@partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def compute_maximum(find: Callable[[Array, int], tuple[Array, Array]], x: Array, axis: int) -> Array:
    """Return `x.max(axis)`, with a gradient that goes to the index that `find` returns.

    JAX's own gradient tests `x == x.max()`. XLA may recompute that `x` with different rounding, and the gradient is
    then silently lost.
    """
    return x.max(axis)


@compute_maximum.defjvp
def _differentiate_maximum(
    find: Callable[[Array, int], tuple[Array, Array]], axis: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    maximum, index = find(x, axis)
    index = jnp.expand_dims(checkpoint_name(index, ARGMAX_RESIDUAL), axis)
    return maximum, jnp.where(jax.lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim) == index, tangent, 0).sum(
        axis
    )


def map_rows(
    function: Callable[..., Array], arrays: tuple[Shaped[Array, "scans rows ..."], ...], *shared: Array, width: int
) -> Array:
    """Return `function(*shared, *arrays)`.

    `function` treats each row of `arrays` independently, and its widest intermediate result has `width` values per
    row. `shared` arrays have only the leading axis in common with `arrays`.
    """
    return function(*shared, *arrays)


def insert_layout_barrier(x: Array) -> Array:
    """The identity. Tuned implementations also keep the compiler from merging the reshapes on its two sides."""
    return x
