"""The public point-cloud operations: argument validation around the batched kernels.

Each takes NumPy or JAX arrays shaped (points, dimensions) or (batch, points, dimensions), computes in float32, and
composes with `jax.jit` and `jax.vmap`. Memory is linear in the number of points.
"""

from collections.abc import Callable
from functools import partial
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from dentaljax.errors import UserError
from dentaljax.ops.neighbours import find_nearest_indices, gather_rows, interpolate_inverse_distance
from dentaljax.ops.sampling import sample_farthest_indices

INTERPOLATION_NEIGHBOUR_COUNT = 3


class ArgumentError(UserError, ValueError):
    """An argument has an invalid shape, dtype or value."""


def sample_farthest_points(points: Float[ArrayLike, "*batch points 3"], count: int) -> Int[Array, "*batch count"]:
    """Return the indices of `count` distinct rows of `points`, each the farthest from those before it.

    The first is 0, so a smaller sample is a prefix of a larger one. `count` must be static under `jax.jit`.
    """
    points = _convert_points("points", points, 3)
    count = _convert_count("count", count, points)
    return _apply_batched(partial(_sample_distinct_indices, count=count), points=points)


def find_nearest_neighbours(
    queries: Float[ArrayLike, "*batch queries dimensions"], points: Float[ArrayLike, "*batch points dimensions"], k: int
) -> Int[Array, "*batch queries k"]:
    """Return the indices of the `k` rows of `points` nearest to each query, nearest first.

    `k` must be static under `jax.jit`.
    """
    points = _convert_points("points", points)
    queries = _convert_points("queries", queries, points.shape[-1])
    return _apply_batched(
        partial(find_nearest_indices, k=_convert_count("k", k, points)), queries=queries, points=points
    )


def interpolate_features(
    features: Float[ArrayLike, "*batch points channels"],
    points: Float[ArrayLike, "*batch points 3"],
    queries: Float[ArrayLike, "*batch queries 3"],
) -> Float[Array, "*batch queries channels"]:
    """Return the mean of the features of each query's three nearest points, weighted by inverse squared distance.

    This is PointNet++'s feature propagation. Gradients flow to `features`; the weights are treated as constants.
    """
    features = _convert_array("features", features)
    points, queries = _convert_points("points", points, 3), _convert_points("queries", queries, 3)
    if features.shape[:-1] != points.shape[:-1]:
        raise ArgumentError(
            f"features must have one row per point: its shape is {features.shape}, points {points.shape}"
        )
    if points.shape[-2] < INTERPOLATION_NEIGHBOUR_COUNT:
        raise ArgumentError(f"points must have at least {INTERPOLATION_NEIGHBOUR_COUNT} rows, not {points.shape[-2]}")
    return _apply_batched(interpolate_inverse_distance, features=features, points=points, queries=queries)


def compute_chamfer_distance(
    a: Float[ArrayLike, "*batch a dimensions"], b: Float[ArrayLike, "*batch b dimensions"]
) -> Float[Array, " *batch"]:
    """Return the mean squared distance from each point of `a` to its nearest in `b`, plus the same from `b` to `a`.

    It is differentiable in both arguments, and the gradient also takes linear memory.
    """
    a = _convert_points("a", a)
    return _apply_batched(_compute_batched_chamfer_distance, a=a, b=_convert_points("b", b, a.shape[-1]))


@partial(jax.jit, static_argnames="count")
def _sample_distinct_indices(points: Float[Array, "batch points 3"], count: int) -> Int[Array, "batch count"]:
    """Replace with unused indices those that the kernel repeats once only duplicate points remain."""
    indices = sample_farthest_indices(jax.lax.stop_gradient(points), count)
    rows = jnp.arange(len(points))[:, None]
    ranks = jnp.full(points.shape[:2], count).at[rows, indices].min(jnp.arange(count))
    has_repeats = (ranks < count).sum() < indices.size
    return jax.lax.cond(has_repeats, lambda: ranks.argsort()[:, :count].astype(indices.dtype), lambda: indices)


@jax.jit
def _compute_batched_chamfer_distance(a: Array, b: Array) -> Float[Array, " batch"]:
    """Return the distances without differentiating the search, so the backward pass stores one index per point."""

    def compute_directed_distance(queries: Array, points: Array) -> Array:
        return ((queries - gather_rows(points, find_nearest_indices(queries, points, 1)[..., 0])) ** 2).sum(-1).mean(-1)

    return compute_directed_distance(a, b) + compute_directed_distance(b, a)


def _apply_batched(kernel: Callable[..., Array], **arrays: Array) -> Array:
    """Call `kernel` on `arrays` in order, adding and removing the batch axis for a single cloud."""
    if len({array.shape[:-2] for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ArgumentError(f"expected single clouds or batches of equal size, but {shapes}")
    if all(array.ndim == 3 for array in arrays.values()):
        return kernel(*arrays.values())
    return kernel(*(array[None] for array in arrays.values()))[0]


def _convert_array(name: str, value: ArrayLike) -> Array:
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be an array of real numbers: {error}") from None
    if array.ndim not in (2, 3) or not array.size:
        raise ArgumentError(f"{name} must have a non-empty shape (n, d) or (batch, n, d), not {array.shape}")
    if jnp.iscomplexobj(array):
        raise ArgumentError(f"{name} must be an array of real numbers, not {array.dtype}")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(jnp.float32)


def _convert_points(name: str, value: ArrayLike, dimension_count: int | None = None) -> Array:
    points = _convert_array(name, value)
    if dimension_count not in (None, points.shape[-1]):
        raise ArgumentError(
            f"{name} must have {dimension_count} coordinates per point, but its shape is {points.shape}"
        )
    # Checking a JAX array's values would block on the device, and is impossible under `jax.jit`.
    if isinstance(value, np.ndarray) and not np.isfinite(value).all():
        raise ArgumentError(f"{name} must be finite, but contains NaN or infinity")
    return points.astype(jnp.float32)


def _convert_count(name: str, count: int, points: Array) -> int:
    if isinstance(count, jax.core.Tracer):
        raise ArgumentError(f"{name} must be static under jax.jit: pass static_argnames={name!r}")
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= count <= points.shape[-2]:
        raise ArgumentError(f"{name} must be an integer from 1 to the {points.shape[-2]} points given, not {count!r}")
    return int(count)
