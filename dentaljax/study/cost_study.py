"""The paper's table 1: the time and memory of each stage's training step."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax

from dentaljax.config import override_settings
from dentaljax.datasets.splits import Splits
from dentaljax.errors import require
from dentaljax.models.inputs import make_network_example
from dentaljax.study.plan import Run, StudyPlan, make_run_parameters
from dentaljax.study.report import Report, list_protocol_differences, make_run_report, write_run_report
from dentaljax.study.results import Result, describe_seed_statistics, format_devices
from dentaljax.study.tables import make_cost_table
from dentaljax.training.batching import compute_batch_layout, fit_layout_to_memory, get_memory_budget
from dentaljax.training.data_loader import load_batches
from dentaljax.training.step import compile_step, make_initial_state, make_step

SAMPLE_SCAN_COUNT = 2  # a step's cost is independent of the scans' content
MAX_TIMED_STEP_COUNT, MAX_TIMED_SECONDS = 100, 10.0
WARM_UP_STEP_COUNT = 2  # for the time estimate


class CostStudy(StudyPlan):
    def execute_run(self, run: Run) -> dict[str, Any]:
        (stage,) = run.stages
        return {"scores": measure_cost(run, self.get_splits(run.config.data), self.count_steps(run.config, stage))}

    def estimate_stage_seconds(self, step_count: int, step_seconds: float) -> float:
        return WARM_UP_STEP_COUNT * step_seconds + min(MAX_TIMED_STEP_COUNT * step_seconds, MAX_TIMED_SECONDS)

    def write_report(self) -> str:
        return write_run_report(self, self._make_report)

    def _make_report(self, results: list[Result]) -> Report:
        differences = list_protocol_differences(self, self.splits)
        if "3090" not in (devices := format_devices(results)):
            differences.append(f"the device is {devices}, not an RTX 3090")
        table = make_cost_table(results).append_note(describe_seed_statistics(results))
        return make_run_report(self, results, [table], [], differences)

    def _plan_runs(self) -> list[Run]:
        return [run for model, patching in self._iterate_networks() for run in self._plan_timings(model, patching)]

    def _plan_timings(self, model: str, patching: str) -> Iterator[Run]:
        """Yield a run for each seed and pre-training stage, or for fine-tuning if `model` has no other stage."""
        fine_tuning_config = override_settings(self.settings.resolve_config(model, patching), {"stages": "finetune"})
        fine_tuning = Run(Path(Path(model).stem), fine_tuning_config, {"mask_ratio": None})
        for template in list(self._plan_pretrainings(model, patching)) or [fine_tuning]:
            for stage, seed in product(template.stages, range(self.request.seed_count)):
                config = override_settings(template.config, {"stages": stage, "seed": seed})
                require(self.get_splits(config.data).get_stage_scans(stage), f"the data has no scans for {stage}")
                parameters = make_run_parameters(model, patching, config, template.parameters["mask_ratio"])
                directory = self.workdir / "runs" / f"{template.directory.name}-{stage}-seed{seed}"
                yield Run(directory, config, parameters | {"stage": stage})


def measure_cost(run: Run, splits: Splits, step_count: int) -> dict[str, float]:
    """Time the steps of `run`. `hours` extrapolates to `step_count` steps, without compilation, validation or saves."""
    (stage,), method, key = run.stages, run.method, jax.random.key(run.config.seed)
    recipe, objective = getattr(run.config, stage), method.objective(stage, len(splits.dataset.classes))
    examples = [
        make_network_example(item.record, method)[0] for item in splits.get_stage_scans(stage)[:SAMPLE_SCAN_COUNT]
    ]
    state = make_initial_state(objective.initialise_variables(key, method.dummy_batch), recipe, step_count)
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"]))
    step = make_step(objective, recipe, step_count)
    layout, compiled_step = fit_layout_to_memory(
        compute_batch_layout(recipe), partial(compile_step, step, state, examples[0]), get_memory_budget()
    )

    with closing(load_batches(examples, layout, run.config.seed, 0)) as batches:
        state, pending_metrics = jax.block_until_ready(compiled_step(state, next(batches), key, 0))
        start_time, step_index = time.perf_counter(), 0
        while (
            step_index < min(step_count, MAX_TIMED_STEP_COUNT) and time.perf_counter() - start_time < MAX_TIMED_SECONDS
        ):
            state, metrics = compiled_step(state, next(batches), key, step_index)
            jax.device_get(pending_metrics)  # fetched one step late, as in training
            step_index, pending_metrics = step_index + 1, metrics
        jax.block_until_ready(state)
        step_seconds = (time.perf_counter() - start_time) / step_index
    memory = compiled_step.memory_analysis()
    return {
        "batch": layout.batch_size,
        "batch_parts": layout.microbatch_count,
        "steps": step_count,
        "parameters": parameter_count,
        "memory_gb": (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e9,
        "scans_per_second": layout.batch_size / step_seconds,
        "hours": step_count * step_seconds / 3600,
    }
