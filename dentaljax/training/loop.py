"""The training loop, shared by all stages and methods."""

import functools
import logging
import math
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.errors import UserError
from dentaljax.models.method import Batch, Example, Variables
from dentaljax.system.signals import handle_stop_signals
from dentaljax.teeth import are_tooth_classes
from dentaljax.training import distributed
from dentaljax.training.batching import (
    BatchLayout,
    compute_batch_layout,
    compute_step_count,
    fit_layout_to_memory,
    get_memory_budget,
)
from dentaljax.training.checkpointing import CheckpointManager
from dentaljax.training.data_loader import load_batches
from dentaljax.training.log import StageLog
from dentaljax.training.step import TrainState, compile_step, make_initial_state, make_step
from dentaljax.training.validation import Scorer, get_validation_score, make_validator

logger = logging.getLogger(__name__)

HOST_SYNC_INTERVAL_STEPS = 20  # each synchronisation of several hosts leaves the devices briefly idle
_make_cached_step = functools.lru_cache(maxsize=4)(make_step)  # a study's runs that differ only in seed share a trace


def train_stage(
    directory: Path,
    info: CheckpointMetadata,
    initialise_variables: Callable[[], Variables],
    training_examples: Sequence[Example],
    validation_examples: Sequence[Example],
    auxiliary_evaluators: Mapping[str, Scorer],
) -> None:
    """Train the stage that `info` describes to its last step, resuming from the latest checkpoint in `directory`.

    The scores of `auxiliary_evaluators` are logged under their keys, and have no other effect.
    """
    resumed = Checkpoint.find_newest(directory, "latest")
    info = replace(resumed.info, config=info.config) if resumed else _plan_stage(info, len(training_examples))
    state = make_initial_state(resumed.load_variables() if resumed else initialise_variables(), info.recipe, info.steps)
    if resumed:
        state = state._replace(optimiser=resumed.restore_item("optimiser", state.optimiser))
    stop_requested = threading.Event()

    with ExitStack() as stack:
        checkpoints = stack.enter_context(closing(CheckpointManager(directory)))
        # The stored form omits paths, which may differ between hosts.
        distributed.require_equal_on_hosts(repr(info.to_json()), "the hosts differ in settings, scans or checkpoints")
        if resumed:
            logger.info("%s: resuming from step %d of %d", info.stage, info.step, info.steps)
            if distributed.is_primary_host():
                checkpoints.update_best_checkpoint(info, state)  # a kill may have occurred between the two saves
        if info.step == info.steps:
            return
        is_layout_fixed = bool(resumed or info.recipe.accumulate)
        layout, take_step = _compile_stage_step(info, state, training_examples[0], is_layout_fixed)
        info = replace(info, microbatch_count=layout.microbatch_count)

        recorder = None
        if distributed.is_primary_host():
            log = stack.enter_context(closing(StageLog(directory, info.step, info.steps, info.batch)))
            validate = None
            if validation_examples:
                validate = make_validator(info.objective, validation_examples, layout.device_microbatch_size)
            recorder = _StageRecorder(info, log, checkpoints, validate, auxiliary_evaluators)
        stack.enter_context(handle_stop_signals(lambda *_: stop_requested.set()))  # deferred until a step is saved
        batches = load_batches(training_examples, layout, _derive_stage_seed(info), info.data_position)
        stack.enter_context(closing(batches))
        if recorder and not resumed:
            recorder.run_auxiliary_evaluators(0, state)
        distributed.wait_for_hosts()
        _run_steps(info, state, take_step, batches, recorder, stop_requested)
    if distributed.gather_values(stop_requested.is_set()).any():  # a signal during the last validation
        raise KeyboardInterrupt


@dataclass(frozen=True)
class _StageRecorder:
    """The work that only the primary host does: logging, validation and checkpoints."""

    info: CheckpointMetadata
    log: StageLog
    checkpoints: CheckpointManager
    validate: Scorer | None
    auxiliary_evaluators: Mapping[str, Scorer]

    def save_checkpoint(self, step: int, state: TrainState, should_validate: bool) -> None:
        state, validation_score = jax.device_get(state), None
        largest_weight = np.max([np.abs(leaf).max() for leaf in jax.tree.leaves(state.variables)])
        _fetch_finite_metrics({"largest weight": largest_weight}, self.info, step)
        if should_validate:
            if self.validate:
                metrics = _fetch_finite_metrics(self.validate(jax.device_put(state.variables)), self.info, step)
                self.log.record_validation(step, metrics)
                validation_score = get_validation_score(metrics)
            self.run_auxiliary_evaluators(step, state)
        self.log.upload_files()
        info = replace(self.info, step=step, data_position=step * self.info.batch, validation_score=validation_score)
        self.checkpoints.save_state(info, state)

    def run_auxiliary_evaluators(self, step: int, state: TrainState) -> None:
        for name, evaluate in self.auxiliary_evaluators.items():
            self.log.record_validation(step, evaluate(jax.device_put(state.variables)), name)


def _run_steps(
    info: CheckpointMetadata,
    state: TrainState,
    take_step: Any,
    batches: Iterator[Batch],
    recorder: _StageRecorder | None,
    stop_requested: threading.Event,
) -> None:
    """Run the steps after `info.step`. If any host sets `stop_requested`, save and raise `KeyboardInterrupt`."""
    key, validation_count = jax.random.key(_derive_stage_seed(info)), info.recipe.validations
    validation_steps = {-(-info.steps * (index + 1) // validation_count) for index in range(validation_count)}
    pending_metrics: dict[int, Any] = {}
    next_save_time = time.monotonic() + info.config.checkpoint_seconds
    for step in range(info.step + 1, info.steps + 1):
        state, pending_metrics[step] = take_step(state, next(batches), key, step - 1)
        should_validate = step in validation_steps
        should_sync = jax.process_count() == 1 or step % HOST_SYNC_INTERVAL_STEPS == 0 or should_validate
        should_stop = should_sync and distributed.gather_values(stop_requested.is_set()).any()
        is_save_due = should_sync and distributed.gather_values(time.monotonic() >= next_save_time).any()
        should_save = should_stop or is_save_due or should_validate
        # Metrics are fetched one step late, so that the device never waits for the host.
        for completed_step in [pending for pending in pending_metrics if should_save or pending < step]:
            metrics = _fetch_finite_metrics(pending_metrics.pop(completed_step), info, completed_step)
            if recorder:
                recorder.log.record_training_step(completed_step, metrics)
        if should_save:
            if recorder:
                recorder.save_checkpoint(step, state, should_validate)
            distributed.wait_for_hosts()
            next_save_time = time.monotonic() + info.config.checkpoint_seconds
        if should_stop:
            if recorder:
                recorder.checkpoints.wait_for_saves()
                recorder.log.log_progress(step, "saved; the same command resumes")
            raise KeyboardInterrupt


def _derive_stage_seed(info: CheckpointMetadata) -> int:
    return zlib.crc32(f"{info.config.seed} {info.stage}".encode()) % 2**31


def _plan_stage(info: CheckpointMetadata, scan_count: int) -> CheckpointMetadata:
    """Return `info` with the step count and batch layout for `scan_count` training scans."""
    layout, step_count = compute_batch_layout(info.recipe), compute_step_count(info.recipe, scan_count)
    batch_size = layout.batch_size
    if batch_size != info.recipe.batch:
        logger.info("%s: batch %d is rounded to %d for even division", info.stage, info.recipe.batch, batch_size)
    logger.info("%s: %d steps of %d on %d scans, from %s", info.stage, step_count, batch_size, scan_count, info.origin)
    return replace(info, steps=step_count, batch=batch_size, microbatch_count=layout.microbatch_count)


def _compile_stage_step(
    info: CheckpointMetadata, state: TrainState, example: Example, is_layout_fixed: bool
) -> tuple[BatchLayout, Any]:
    """Return the layout and compiled step. Unless `is_layout_fixed`, add microbatches until the step fits in memory."""
    layout = BatchLayout(info.batch, info.microbatch_count)
    if (microbatch_size := layout.batch_size // layout.microbatch_count) % jax.device_count():
        raise UserError(
            f"the microbatch size of this run is {microbatch_size}; "
            f"expected a multiple of the device count, {jax.device_count()}"
        )
    step = _make_cached_step(info.objective, info.recipe, info.steps, are_tooth_classes(info.classes))
    compile_for_layout = functools.partial(compile_step, step, state, example)
    if is_layout_fixed:
        return layout, compile_for_layout(layout)
    budget_bytes = distributed.gather_values(get_memory_budget()).min()
    layout, compiled = fit_layout_to_memory(layout, compile_for_layout, budget_bytes)
    if (count := layout.microbatch_count) > 1:
        logger.info("%s: to fit in memory, accumulating gradients over %d microbatches", info.stage, count)
    return layout, compiled


def _fetch_finite_metrics(metrics: dict[str, Any], info: CheckpointMetadata, step: int) -> dict[str, float]:
    """Return `metrics` as host floats. Raise `UserError` if one is not finite, checking the loss first."""
    values = {name: float(value) for name, value in jax.device_get(metrics).items()}
    for name in sorted(values, key=lambda name: name != "loss"):
        if not math.isfinite(values[name]):
            raise UserError(
                f"{info.stage} stopped: its {name} is {values[name]} at step {step}. Earlier checkpoints "
                f"are kept; try a lower {info.stage}.learning_rate in a new workdir"
            )
    return values
