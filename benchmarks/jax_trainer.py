"""This project's training step, fed by its data loader as in a real run."""

import time

import jax
from synthetic_inputs import make_example

from dentaljax.backend import runtime
from dentaljax.config import Config, Stage
from dentaljax.models.method import Method
from dentaljax.teeth import CLASS_NAMES
from dentaljax.training.batching import compute_batch_layout
from dentaljax.training.data_loader import load_batches
from dentaljax.training.step import compile_step, make_initial_state, make_step

STEP_COUNT = 10_000  # only the schedule depends on it


class Trainer:
    def __init__(self, config: Config, stage: Stage) -> None:
        jax.config.update("jax_enable_compilation_cache", False)
        runtime.configure_runtime()
        method, recipe = config.model, getattr(config, stage)
        assert isinstance(method, Method)
        example = make_example(method, 0)
        start = time.perf_counter()
        examples = [example, make_example(method, 1)]
        self.setup_times = {"grouping_seconds": time.perf_counter() - start}

        objective, layout = method.objective(stage, len(CLASS_NAMES)), compute_batch_layout(recipe)
        self.key, self.step_index, self.batch_size = jax.random.key(0), 0, layout.batch_size
        variables = objective.initialise_variables(self.key, method.dummy_batch)
        self.state = make_initial_state(variables, recipe, STEP_COUNT)
        start, cpu_start = time.perf_counter(), time.process_time()
        self.step = compile_step(make_step(objective, recipe, STEP_COUNT), self.state, example, layout)
        self.setup_times["compile_seconds"] = time.perf_counter() - start
        self.setup_times["compile_cpu_seconds"] = time.process_time() - cpu_start
        self.batches = load_batches(examples, layout, seed=0, position=0)

    def run_steps(self, step_count: int) -> float:
        """Return the last loss. As in the training loop, each step's metrics are read during the next step."""
        pending_metrics = None
        for _ in range(step_count):
            self.state, metrics = self.step(self.state, next(self.batches), self.key, self.step_index)
            jax.device_get(pending_metrics)
            self.step_index, pending_metrics = self.step_index + 1, metrics
        return float(metrics["loss"])

    def release_memory(self) -> None:
        """XLA's allocator cannot return memory."""

    def measure_memory(self) -> tuple[int, int]:
        """Return the bytes of the weights, optimiser state and batch, and the step's peak scratch bytes."""
        analysis = self.step.memory_analysis()
        assert analysis
        return analysis.argument_size_in_bytes, analysis.temp_size_in_bytes

    def close(self) -> None:
        self.batches.close()  # joins the loader's threads, which is an error once the interpreter is finalising
