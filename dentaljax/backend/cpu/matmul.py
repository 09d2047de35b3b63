"""Matrix products in the layouts that XLA's fastest CPU kernels accept."""

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jax.typing import DTypeLike
from jaxtyping import Array, Float

MIN_TRANSPOSED_WIDTH = 128  # in narrower products a transposed copy costs more than it saves
GRADIENT_CHUNK_ROWS = 2048

Rows = Float[Array, "*batch rows a"]
Kernel = Float[Array, "*batch a b"]
Products = Float[Array, "*batch rows b"]


def multiply_matrices(x: Rows, kernel: Kernel, dtype: DTypeLike | None = None) -> Products:
    """Return `x @ kernel`. XLA uses a CPU's bfloat16 instructions only for a product with a float32 result."""
    return jnp.matmul(x, kernel, preferred_element_type=jnp.float32).astype(dtype or jnp.result_type(x, kernel))


def multiply_transposed(x: Rows, y: Products, dtype: DTypeLike | None = None) -> Kernel:
    """Return `x.mT @ y`. That layout gets a kernel half as fast, so the narrower operand is transposed first."""
    if max(x.shape[-1], y.shape[-1]) < MIN_TRANSPOSED_WIDTH:
        return multiply_matrices(x.mT, y, dtype)
    if x.shape[-1] > y.shape[-1]:
        return optimization_barrier(multiply_transposed(y, x, dtype)).mT
    return multiply_matrices(_copy_transposed(x), y, dtype)


def _copy_transposed(x: Kernel) -> Float[Array, "*batch b a"]:
    """A bfloat16 copy is also flattened, or the product that reads it falls back to float32."""
    transposed = optimization_barrier(x).mT
    if x.dtype == jnp.bfloat16:
        return optimization_barrier(transposed.ravel()).reshape(transposed.shape)
    return optimization_barrier(transposed)


@jax.custom_vjp
def compute_gram_matrix(x: Float[Array, "rows channels"]) -> Float[Array, "channels channels"]:
    """The result is symmetric, so its gradient takes one product instead of two."""
    return multiply_transposed(x, x, jnp.float32)


compute_gram_matrix.defvjp(
    lambda x: (compute_gram_matrix(x), x),
    lambda x, gradient: (multiply_matrices(x, (gradient + gradient.T).astype(x.dtype)),),
)


def apply_projection(
    x: Float[Array, "*items inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*items outputs"]:
    """Use one two-dimensional product, whose gradients need no batched transposes."""
    function = _multiply_wide if max(kernel.shape) >= MIN_TRANSPOSED_WIDTH else multiply_matrices
    return function(x.reshape(-1, x.shape[-1]), kernel.astype(jnp.result_type(x))).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _multiply_wide(x: Rows, kernel: Kernel) -> Products:
    return multiply_matrices(x, kernel)


def _compute_gradients(residuals: tuple[Rows, Kernel], gradient: Products) -> tuple[Rows, Kernel]:
    x, kernel = residuals
    x_gradient = multiply_matrices(gradient, _copy_transposed(kernel) if kernel.dtype == jnp.bfloat16 else kernel.T)
    if len(x) % GRADIENT_CHUNK_ROWS or len(x) < 4 * GRADIENT_CHUNK_ROWS:
        return x_gradient, multiply_transposed(x, gradient)

    # In a loop the transposed copy is small, and is not fused into a strided pass over its producer.
    def add_chunk(total: Kernel, chunk: list[Array]) -> tuple[Kernel, None]:
        return total + multiply_transposed(chunk[0], chunk[1], jnp.float32), None

    chunks = [rows.reshape(-1, GRADIENT_CHUNK_ROWS, rows.shape[1]) for rows in (x, gradient)]
    return x_gradient, jax.lax.scan(add_chunk, jnp.zeros(kernel.shape), chunks)[0].astype(kernel.dtype)


_multiply_wide.defvjp(lambda x, kernel: (multiply_matrices(x, kernel), (x, kernel)), _compute_gradients)
