"""Process-wide settings that make JAX start and run faster."""

import os

import jax

from dentaljax.backend.compilation_cache import install_checksummed_cache
from dentaljax.system.allocator import retain_freed_memory
from dentaljax.system.cache import get_cache_directory

MAX_COMPILATION_CACHE_BYTES = 2**30


def configure_runtime() -> None:
    """Set up the compilation cache and the allocator. Call it before the first JAX computation."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", MAX_COMPILATION_CACHE_BYTES)
    install_checksummed_cache()
    retain_freed_memory()


def describe_devices() -> str:
    count, kind = jax.device_count(), jax.devices()[0].device_kind
    return kind if count == 1 else f"{count} x {kind}"
