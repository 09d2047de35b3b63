"""Selects the implementations for the current device type. No other module inspects the device type."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import jax

from dentaljax.backend.common import folding
from dentaljax.backend.common import neighbours as common_neighbours
from dentaljax.backend.common import primitives as common_primitives
from dentaljax.backend.cpu import attention as cpu_attention
from dentaljax.backend.cpu import chunking, matmul, pooling, radius_search, sine
from dentaljax.backend.gpu import attention as gpu_attention
from dentaljax.backend.gpu import layers as gpu_layers
from dentaljax.backend.gpu import primitives as gpu_primitives
from dentaljax.backend.interface import Backend
from dentaljax.backend.reference import attention, layers, neighbours, primitives

MIN_FUSED_ATTENTION_CAPABILITY = 8.0  # Ampere

REFERENCE = Backend(
    activation_dtype="float32",
    compiler_options={},
    max_distance_pairs=2**27,
    unroll_loops=False,
    uses_host_memory=False,
    gather_rows=primitives.gather_rows,
    apply_projection=primitives.apply_projection,
    compute_gram_matrix=primitives.compute_gram_matrix,
    compute_moments=primitives.compute_moments,
    compute_gelu=primitives.compute_gelu,
    compute_sine=primitives.compute_sine,
    find_maximum=primitives.find_maximum,
    compute_attention=attention.compute_attention,
    compute_squared_distances=neighbours.compute_squared_distances,
    find_smallest=neighbours.find_smallest,
    blend_features=neighbours.blend_features,
    map_rows=primitives.map_rows,
    insert_layout_barrier=primitives.insert_layout_barrier,
    project_and_pool=layers.project_and_pool,
    project_with_offsets=layers.project_with_offsets,
    blend_and_project=layers.blend_and_project,
    find_within_radius=neighbours.find_within_radius,
    sum_within_radius=neighbours.sum_within_radius,
    embed_patches=layers.embed_patches,
    propagate_features=layers.propagate_features,
)
_COMMON = replace(
    REFERENCE,
    gather_rows=common_primitives.gather_rows,
    compute_moments=common_primitives.compute_moments,
    compute_gelu=common_primitives.compute_gelu,
    compute_squared_distances=common_neighbours.compute_squared_distances,
    find_smallest=common_neighbours.find_smallest,
    blend_features=common_neighbours.blend_features,
    find_within_radius=common_neighbours.find_within_radius,
    embed_patches=folding.embed_patches,
    propagate_features=folding.propagate_features,
)
CPU = replace(
    _COMMON,
    # The default scheduler starts many operations long before their use, and needs a third more memory.
    compiler_options={"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"},
    max_distance_pairs=2**21,  # fits in the cache
    uses_host_memory=True,
    apply_projection=matmul.apply_projection,
    compute_gram_matrix=matmul.compute_gram_matrix,
    compute_sine=sine.compute_sine,
    find_maximum=pooling.find_maximum,
    compute_attention=cpu_attention.compute_attention,
    map_rows=chunking.map_rows,
    insert_layout_barrier=jax.lax.optimization_barrier,
    project_and_pool=pooling.project_and_pool,
    sum_within_radius=radius_search.sum_within_radius,
)
ACCELERATOR = replace(
    _COMMON,
    activation_dtype="bfloat16",
    unroll_loops=True,
    apply_projection=gpu_primitives.apply_projection,
    compute_gram_matrix=gpu_primitives.compute_gram_matrix,
    blend_features=gpu_primitives.blend_features,
    compute_attention=gpu_attention.compute_rematerialised_attention,
    project_with_offsets=gpu_layers.project_with_offsets,
    blend_and_project=gpu_layers.blend_and_project,
    sum_within_radius=gpu_primitives.sum_within_radius,
)
CUDNN = replace(ACCELERATOR, compute_attention=gpu_attention.compute_attention)

_overrides: list[Backend] = []


@contextmanager
def override_backend(backend: Backend) -> Iterator[None]:
    """Trace with `backend` on any device, for example to compile a GPU's step on a machine without one."""
    _overrides.append(backend)
    jax.clear_caches()  # traces do not record the backend
    try:
        yield
    finally:
        _overrides.pop()
        jax.clear_caches()


def get_backend() -> Backend:
    """Return the implementations for JAX's default device type."""
    if _overrides:
        return _overrides[-1]
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return CPU
    is_cuda = "cuda" in device.client.platform_version
    return CUDNN if is_cuda and float(device.compute_capability) >= MIN_FUSED_ATTENTION_CAPABILITY else ACCELERATOR
