"""Division of a batch among devices, and into microbatches that fit in device memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from dentaljax.config import Recipe
from dentaljax.errors import UserError
from dentaljax.system.allocator import release_memory

CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class BatchLayout:
    """Batch norm statistics span one microbatch on all devices, so the layout is fixed for a stage."""

    batch_size: int
    microbatch_count: int

    @property
    def device_microbatch_size(self) -> int:
        """The number of scans that one device trains on at once."""
        return self.batch_size // self.microbatch_count // jax.device_count()

    def shard_array(self, array: np.ndarray) -> np.ndarray:
        """Reshape `array` from (scans, ...) to (devices, microbatches, scans, ...)."""
        return array.reshape(self.microbatch_count, jax.device_count(), -1, *array.shape[1:]).swapaxes(0, 1)

    def select_local_shards(self, array: np.ndarray) -> np.ndarray:
        """Return the rows of `shard_array(array)` that belong to this host's devices."""
        return self.shard_array(array)[[device.process_index == jax.process_index() for device in jax.devices()]]


def compute_batch_layout(recipe: Recipe) -> BatchLayout:
    """Return the layout with `recipe.batch` rounded to a multiple of the device and microbatch counts."""
    microbatch_count = recipe.accumulate or 1
    divisor = microbatch_count * jax.device_count()
    return BatchLayout(max(1, int(recipe.batch / divisor + 0.5)) * divisor, microbatch_count)


def compute_step_count(recipe: Recipe, scan_count: int) -> int:
    return recipe.steps or math.ceil(recipe.epochs * scan_count / compute_batch_layout(recipe).batch_size)


def get_memory_budget() -> float:
    """Return the number of bytes that a step may use on one device."""
    if statistics := jax.local_devices()[0].memory_stats():
        return 0.9 * statistics["bytes_limit"]
    release_memory()
    memory = psutil.virtual_memory().available
    if CGROUP_MEMORY_LIMIT_PATH.exists() and (limit := CGROUP_MEMORY_LIMIT_PATH.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    # The host also holds the compiler, a checkpoint being written and the user's other programs.
    return 0.6 * memory / jax.local_device_count()


def fit_layout_to_memory(
    layout: BatchLayout, compile_step: Callable[[BatchLayout], Any], budget_bytes: float
) -> tuple[BatchLayout, Any]:
    """Return the layout with the fewest microbatches whose step fits in `budget_bytes`, and the compiled step."""
    scans_per_device = layout.batch_size // jax.device_count()
    while True:
        compiled = compile_step(layout)
        memory = compiled.memory_analysis()
        available_bytes = budget_bytes - memory.argument_size_in_bytes
        if memory.temp_size_in_bytes <= available_bytes:
            return layout, compiled
        if layout.microbatch_count == scans_per_device:
            required_bytes = memory.argument_size_in_bytes + memory.temp_size_in_bytes
            raise UserError(
                f"one scan needs {required_bytes / 1e9:.1f} GB; the memory budget is {budget_bytes / 1e9:.1f} GB"
            )
        minimum_count = min(
            layout.microbatch_count * memory.temp_size_in_bytes / max(available_bytes, 1), scans_per_device
        )
        microbatch_count = next(
            count for count in range(math.ceil(minimum_count), scans_per_device + 1) if scans_per_device % count == 0
        )
        layout = BatchLayout(layout.batch_size, microbatch_count)
