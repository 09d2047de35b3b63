"""Runs each trainer in its own process, so that they compile in parallel and share no memory, threads or crashes."""

import importlib
import math
import multiprocessing
import os
import resource
import signal
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

from dentaljax.pipeline.configs import load_config

Clock = Callable[[], float]

WARM_UP_STEPS = 2  # the second step can still incur page faults

_trainer: Any = None  # set in a worker process


def _create_trainer(module: str, spec: str, overrides: dict[str, str], *arguments: Any) -> None:
    global _trainer
    _trainer = importlib.import_module(module).Trainer(load_config(spec, overrides)[1], *arguments)


def _run_steps(step_count: int) -> None:
    _trainer.run_steps(step_count)


def _close_trainer() -> None:
    _trainer.close()


def _measure_step_seconds(min_seconds: float, clock: Clock) -> float:
    step_count = 1
    while True:
        start = clock()
        loss = _trainer.run_steps(step_count)
        elapsed = clock() - start
        if not math.isfinite(loss):
            raise FloatingPointError(f"expected a finite loss, got {loss}")
        if elapsed >= min_seconds:
            _trainer.release_memory()
            return elapsed / step_count
        step_count = math.ceil(1.5 * step_count * min_seconds / elapsed)


def _collect_statistics() -> dict[str, float]:
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    persistent_bytes, scratch_bytes = _trainer.measure_memory()
    return _trainer.setup_times | {
        "batch": _trainer.batch_size,
        "peak_memory_gb": (persistent_bytes + scratch_bytes) / 1e9,
        "memory_per_scan_gb": scratch_bytes / _trainer.batch_size / 1e9,
        "host_memory_gb": host_bytes / 1e9,
    }


class Worker:
    """Starts to create its trainer at once. An exception is stored for the result and stops no other worker."""

    def __init__(self, module: str, spec: str, overrides: dict[str, str], *arguments: Any) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.process.submit(os.getpid)
        self.created = self.process.submit(_create_trainer, module, spec, overrides, *arguments)
        self.step_times: list[float] = []
        self.statistics: dict[str, float] = {}
        self.is_warm, self.error, self.expired_timeout = False, "", 0.0

    def _call_function(self, *call: Any) -> Any:
        try:
            self.created.result()
            return None if self.error or self.expired_timeout else self.process.submit(*call).result()
        except Exception as error:
            self.error = f"{type(error).__name__}: {error}"[:2000]
            return None

    def measure_round(
        self, min_seconds: float, should_warm_up: bool, clock: Clock, timeout: float | None = None
    ) -> None:
        """Time steps for at least `min_seconds`. The process is killed if its first step exceeds `timeout`."""
        if timeout and not self.is_warm and not wait([self.process.submit(_run_steps, 1)], timeout).done:
            self.expired_timeout = timeout
            os.kill(self.pid.result(), signal.SIGKILL)
        if should_warm_up or not self.is_warm:
            self._call_function(_run_steps, WARM_UP_STEPS)
        if step_seconds := self._call_function(_measure_step_seconds, min_seconds, clock):
            self.step_times.append(step_seconds)
        self.is_warm = True

    def collect_result(self) -> dict[str, Any]:
        """Return the result of the rounds since the previous call."""
        self.statistics = self.statistics or self._call_function(_collect_statistics)
        if self.expired_timeout:
            return {"given_up_after_seconds": self.expired_timeout}
        if self.error:
            return {"error": self.error}
        step_times, self.step_times = self.step_times, []
        seconds = statistics.median(step_times)
        speed = {"step_seconds": seconds, "scans_per_second": self.statistics["batch"] / seconds, "turns": step_times}
        return speed | self.statistics

    def close(self) -> None:
        self._call_function(_close_trainer)
        self.process.shutdown(wait=False)
