"""Layers whose additive terms are extra columns of their matrix product, which saves passes over the wide result."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dentaljax.backend.gpu.primitives import make_weight_matrix, should_blend_densely
from dentaljax.backend.interface import Backend, LinearWeights
from dentaljax.backend.reference import layers as reference

MAX_GROUP_PATCHES = 32


def project_with_offsets(
    backend: Backend,
    x: Float[Array, "scans patches points inputs"],
    kernel: Float[Array, "inputs outputs"],
    offsets: Float[Array, "scans patches outputs"],
) -> Float[Array, "scans patches points outputs"]:
    """Give each point a one-hot code of its patch within a group, and each group a kernel with its offsets appended."""
    scan_count, patch_count, point_count, input_count = x.shape
    group_size = max(size for size in range(1, MAX_GROUP_PATCHES + 1) if scan_count * patch_count % size == 0)
    group_count, code_width = scan_count * patch_count // group_size, group_size + -group_size % 16
    codes = jax.nn.one_hot(jnp.arange(group_size * point_count) // point_count, code_width, dtype=x.dtype)
    rows = jnp.concatenate([x.reshape(group_count, -1, input_count), jnp.tile(codes, (group_count, 1, 1))], -1)
    offsets = jnp.pad(offsets.reshape(group_count, group_size, -1), ((0, 0), (0, code_width - group_size), (0, 0)))
    kernels = jnp.concatenate([jnp.tile(kernel, (group_count, 1, 1)), offsets], 1)
    return jax.nn.relu(rows @ kernels.astype(x.dtype)).reshape(*x.shape[:3], -1)


def blend_and_project(
    backend: Backend,
    table: Float[Array, "scans sources channels"],
    index: Int[Array, "scans queries terms"],
    weights: Float[Array, "scans queries terms"],
    queries: Float[Array, "scans queries 3"],
    linear: LinearWeights,
) -> Float[Array, "scans queries channels"]:
    if not should_blend_densely(table):
        return reference.blend_and_project(backend, table, index, weights, queries, linear)
    # Each coordinate takes two columns, its rounded value and the remainder, because bfloat16 has only 8 bits.
    homogeneous = jnp.pad(queries, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    rounded = jax.lax.reduce_precision(homogeneous, 8, jnp.finfo(table.dtype).nmant)
    columns = jnp.concatenate([make_weight_matrix(index, weights, table.shape[1]), rounded, homogeneous - rounded], -1)
    linear_rows = jnp.tile(jnp.vstack(linear), (len(table), 2, 1))
    return jax.nn.relu(columns.astype(table.dtype) @ jnp.concatenate([table, linear_rows.astype(table.dtype)], 1))
