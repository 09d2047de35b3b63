"""Run time estimates from operation counts and measured throughput, without compiling any network."""

import math
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dentaljax.backend.dispatch import get_backend
from dentaljax.config import Recipe, Stage
from dentaljax.layers.mode import Mode
from dentaljax.models.method import Method, apply_objective
from dentaljax.study.plan import Run, StudyPlan
from dentaljax.training.optimiser import get_compute_dtype

FORWARD_PASSES_PER_STEP = 3  # the gradient costs about two forward passes
UNFUSED_FRACTION = 0.5  # of intermediate values, which the compiler must materialise
COMPILATION_SECONDS, DISPATCH_SECONDS = 30.0, 0.003

OperationCounts = Float[np.ndarray, "2"]  # matrix product FLOPs, and elements written to memory


def format_run_list(plan: StudyPlan, runs: Sequence[Run]) -> list[str]:
    """Return a line for each of `runs` and their dependencies, followed by a total."""
    required_runs = plan.expand_dependencies(runs)
    correction = _compute_correction_factor(plan)
    seconds = {run: correction * _estimate_run_seconds(plan, run) for run in required_runs if not run.is_finished}
    width = max((len(run.directory.name) for run in required_runs), default=0)
    lines = []
    for run in required_runs:
        steps = ", ".join(f"{stage} {plan.count_steps(run.config, stage):,} steps" for stage in run.stages)
        state = "finished" if run.is_finished else f"about {_format_duration(seconds[run])}"
        lines.append(f"{run.directory.name:{width}}  {state:16}  {steps}")
    parent_count = sum(run in required_runs for run in plan.parents)
    counts = {"runs": len(runs), "pre-trainings": parent_count, "trials": len(required_runs) - len(runs) - parent_count}
    total = "".join(f"{name}: {count}, " for name, count in counts.items() if count) + f"unfinished: {len(seconds)}"
    return [*lines, f"{total}; estimated time here: about {_format_duration(sum(seconds.values()))}"]


def _format_duration(seconds: float) -> str:
    if seconds < 2 * 3600:
        return f"{math.ceil(seconds / 60)} min"
    return f"{seconds / 3600:.0f} hours" if seconds < 3 * 86_400 else f"{seconds / 86_400:,.0f} days"


def _compute_correction_factor(plan: StudyPlan) -> float:
    """Return the ratio of the finished runs' measured time to their estimated time."""
    timed_runs = [run for run in plan.expand_dependencies(plan.runs) if run.is_finished and run.result.get("seconds")]
    if not timed_runs:
        return 1.0
    measured_seconds = sum(run.result["seconds"] for run in timed_runs)
    return measured_seconds / sum(_estimate_run_seconds(plan, run) for run in timed_runs)


def _estimate_run_seconds(plan: StudyPlan, run: Run) -> float:
    total = 0.0
    for stage in run.stages:
        recipe, step_count = getattr(run.config, stage), plan.count_steps(run.config, stage)
        counts = _count_forward_operations(run.method, stage, len(plan.splits.dataset.classes))
        scan_seconds = FORWARD_PASSES_PER_STEP * (counts / _measure_throughput(recipe)).sum()
        step_seconds = DISPATCH_SECONDS + scan_seconds * recipe.batch / jax.device_count()
        total += COMPILATION_SECONDS + plan.estimate_stage_seconds(step_count, step_seconds)
    return total


@cache
def _count_forward_operations(method: Method, stage: Stage, class_count: int) -> OperationCounts:
    """Return the operation counts of one scan's forward pass."""

    def apply_forward_pass(variables: Any, batch: Any, key: Array) -> Any:
        mode = Mode(train=True, key=key)
        return apply_objective(method.objective(stage, class_count), variables, batch, mode, jnp.float32(0))

    program = jax.make_jaxpr(apply_forward_pass)(
        method.compute_variable_shapes(stage, class_count), method.dummy_batch, jax.random.key(0)
    )
    return np.sum(list(_iterate_operation_counts(program)), 0) * (1, UNFUSED_FRACTION)


def _iterate_operation_counts(program: Any) -> Iterator[OperationCounts]:
    for equation in program.eqns:
        output_size = sum(variable.aval.size for variable in equation.outvars)
        if nested_programs := [value for value in equation.params.values() if hasattr(value, "eqns")]:
            yield from (
                equation.params.get("length", 1) * counts for counts in _iterate_operation_counts(nested_programs[0])
            )
        elif equation.primitive.name == "dot_general":
            (contracted_axes, _), _ = equation.params["dimension_numbers"]
            contracted_size = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted_axes)
            yield np.array([2.0 * output_size * contracted_size, output_size])
        elif equation.primitive.name not in ("reshape", "broadcast_in_dim", "squeeze", "convert_element_type"):
            yield np.array([0.0, output_size])


@cache
def _measure_throughput(recipe: Recipe) -> OperationCounts:
    """Return the device's rate per second for both kinds of operation."""
    size = 512 if get_backend().uses_host_memory else 4096
    matrix = jnp.ones((16 * size, size), get_compute_dtype(recipe))

    def measure_best_time(function: Callable[[Array], Array]) -> float:
        compiled = jax.jit(function)
        return min(timeit.repeat(lambda: compiled(matrix).block_until_ready(), number=1, repeat=5))

    return matrix.size * np.array(
        [2 * size / measure_best_time(lambda x: x @ x[:size]), 1 / measure_best_time(lambda x: x * x + 1)]
    )
