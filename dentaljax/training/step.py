"""The data-parallel training step."""

import logging
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from dentaljax.backend.dispatch import get_backend
from dentaljax.config import Recipe
from dentaljax.layers.mode import Mode
from dentaljax.models.method import Batch, Example, Objective, Variables, apply_objective
from dentaljax.ops.augment import augment_batch
from dentaljax.system.allocator import set_large_block_retention
from dentaljax.training.batching import BatchLayout, get_memory_budget
from dentaljax.training.optimiser import compute_learning_rate, get_compute_dtype, make_optimiser

logger = logging.getLogger(__name__)

AXIS = "devices"
Measurements = dict[str, Array]


class TrainState(NamedTuple):
    variables: Variables
    optimiser: optax.OptState


def make_step(objective: Objective, recipe: Recipe, step_count: int, has_tooth_classes: bool = True) -> Any:
    """Map `make_device_step` over the devices, for a batch shaped (devices, microbatches, scans, ...)."""
    step = make_device_step(objective, recipe, step_count, has_tooth_classes)
    return jax.pmap(step, AXIS, in_axes=(None, 0, None, None), out_axes=None, donate_argnums=0)


def make_device_step(objective: Objective, recipe: Recipe, step_count: int, has_tooth_classes: bool = True) -> Any:
    """Return `take_step(state, batch, key, step_index)`, for a batch shaped (microbatches, scans, ...).

    Microbatch gradients are accumulated into one update. All randomness derives from `key` and `step_index`.
    Mirroring swaps labels only if `has_tooth_classes`.
    """
    optimiser = make_optimiser(recipe, step_count)
    dtype = get_compute_dtype(recipe)

    def compute_loss(params: PyTree, state: Variables, batch: Batch, key: Array, progress: Array) -> tuple[Array, Any]:
        mode = Mode(train=True, key=key, axis=AXIS, dtype=dtype)
        keys = mode.derive_scan_keys("augment", len(jax.tree.leaves(batch)[0]))
        batch = augment_batch(keys, batch, recipe.augment, has_tooth_classes)
        output, new_state = apply_objective(objective, state | {"params": params}, batch, mode, progress)
        return output.loss, (new_state, output.measurements | {"loss": output.loss})

    def take_step(
        train_state: TrainState, batch: Batch, key: Array, step_index: Array
    ) -> tuple[TrainState, Measurements]:
        state = dict(train_state.variables)
        params = state.pop("params")
        progress = step_index / step_count
        microbatch_count = len(jax.tree.leaves(batch)[0])
        keys = jax.random.split(jax.random.fold_in(key, step_index), microbatch_count)

        def accumulate_microbatch(
            carry: tuple[PyTree, Variables], microbatch: tuple[Batch, Array]
        ) -> tuple[Any, Measurements]:
            gradient_sum, state = carry
            gradients, (state, metrics) = jax.grad(compute_loss, has_aux=True)(params, state, *microbatch, progress)
            return (optax.tree.add_scale(gradient_sum, 1 / microbatch_count, gradients), state), metrics

        initial_carry = (optax.tree.zeros_like(params), state)
        (gradients, state), metrics = jax.lax.scan(
            accumulate_microbatch, initial_carry, (batch, keys), unroll=microbatch_count == 1
        )
        gradients, metrics = jax.lax.pmean((gradients, jax.tree.map(jnp.mean, metrics)), AXIS)
        updates, optimiser_state = optimiser.update(gradients, train_state.optimiser, params)
        metrics |= {
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": compute_learning_rate(recipe, progress),
        }
        return TrainState(state | {"params": optax.apply_updates(params, updates)}, optimiser_state), metrics

    return take_step


def make_initial_state(variables: Variables, recipe: Recipe, step_count: int) -> TrainState:
    """Return a state in host memory, with `variables` and a zeroed optimiser state."""
    optimiser_state = jax.eval_shape(make_optimiser(recipe, step_count).init, variables["params"])
    return TrainState(
        jax.device_get(variables), jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), optimiser_state)
    )


def compile_step(step: Any, state: TrainState, example: Example, layout: BatchLayout) -> Any:
    """Compile `step` for batches of arrays shaped like `example`. The result skips the dispatch of `jax.pmap`."""
    batch = {name: layout.select_local_shards(np.stack([array] * layout.batch_size)) for name, array in example.items()}
    backend, start_time = get_backend(), time.monotonic()
    compiled = step.lower(state, batch, jax.random.key(0), 0).compile(dict(backend.compiler_options))
    temporary_bytes, seconds = compiled.memory_analysis().temp_size_in_bytes, time.monotonic() - start_time
    logger.debug("compiled the step for %s in %.1f s; working memory: %.3f GB", layout, seconds, temporary_bytes / 1e9)
    set_large_block_retention(backend.uses_host_memory and 2 * temporary_bytes < get_memory_budget())
    return compiled
