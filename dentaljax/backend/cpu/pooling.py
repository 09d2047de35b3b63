"""Max pooling with a vectorised argmax and a sparse backward pass."""

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from dentaljax.backend.cpu.matmul import apply_projection
from dentaljax.backend.interface import Backend
from dentaljax.backend.reference import layers, primitives

Points = Float[Array, "patches points inputs"]
Kernel = Float[Array, "inputs outputs"]
Pooled = Float[Array, "patches outputs"]

MAX_TAGGED_LENGTH = 256  # the longest axis whose indices fit in the low mantissa bits of a float32
MIN_SPARSE_MULTIPLY_ADDS = 2**21  # per patch; below it the dense backward pass is as fast


def find_maximum(x: Array, axis: int) -> tuple[Array, Array]:
    """Return the maximum, and the index of a value within 1e-4 of it, relatively.

    A maximum over values that carry their index in their low bits is several times faster than an argmax.
    """
    axis %= x.ndim
    length = x.shape[axis]
    if length > MAX_TAGGED_LENGTH:
        if length % MAX_TAGGED_LENGTH:
            return primitives.find_maximum(x, axis)
        blocks = x.reshape(*x.shape[:axis], -1, MAX_TAGGED_LENGTH, *x.shape[axis + 1 :])
        block_maxima, offsets = find_maximum(blocks, axis + 1)
        maximum, block = find_maximum(block_maxima, axis)
        offset = jnp.take_along_axis(offsets, jnp.expand_dims(block, axis), axis).squeeze(axis)
        return maximum, MAX_TAGGED_LENGTH * block + offset
    index_mask = (1 << (length - 1).bit_length()) - 1
    normal = jnp.clip(x.astype(jnp.float32) + 1e-30, -1e38, 1e38)  # zeros and infinities would lose the index bits
    tagged = (normal.view(jnp.int32) & ~index_mask) | jax.lax.broadcasted_iota(jnp.int32, x.shape, axis)
    return x.max(axis), tagged.view(jnp.float32).max(axis).view(jnp.int32) & index_mask


def project_and_pool(
    backend: Backend, x: Float[Array, "*patches points inputs"], kernel: Kernel
) -> Float[Array, "*patches outputs"]:
    *patches, point_count, input_count = x.shape
    if point_count * kernel.size < MIN_SPARSE_MULTIPLY_ADDS:
        return layers.project_and_pool(backend, x, kernel)
    return _pool_sparsely(x.reshape(-1, point_count, input_count), kernel.astype(x.dtype)).reshape(*patches, -1)


@jax.custom_vjp
def _pool_sparsely(x: Points, kernel: Kernel) -> Pooled:
    return apply_projection(x, kernel).max(1)


def _run_forward(x: Points, kernel: Kernel) -> tuple[Pooled, tuple[Array, ...]]:
    pooled, index = find_maximum(apply_projection(x, kernel), 1)
    return pooled, (x, kernel, checkpoint_name(index, primitives.ARGMAX_RESIDUAL))


def _run_backward(residuals: tuple[Array, ...], gradient: Pooled) -> tuple[Points, Kernel]:
    """Each output depends on one point, so a patch needs 1/points of the arithmetic of the dense products."""
    x, kernel, index = residuals
    columns, gradient = kernel.T.astype(jnp.float32), gradient.astype(jnp.float32)

    def process_patch(total: Array, patch: tuple[Array, ...]) -> tuple[Array, Array]:
        points, rows, scale = patch
        point_gradient = jnp.zeros_like(points).at[rows].add(scale * columns, mode="promise_in_bounds")
        return total + scale * points.at[rows].get(mode="promise_in_bounds"), point_gradient

    column_gradient, x_gradient = jax.lax.scan(
        process_patch, jnp.zeros_like(columns), (x.astype(jnp.float32), index, gradient[..., None])
    )
    return x_gradient.astype(x.dtype), column_gradient.T.astype(kernel.dtype)


_pool_sparsely.defvjp(_run_forward, _run_backward)
