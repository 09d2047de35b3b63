"""Times whole training steps at the paper's size, and Point-MAE's beside a plain PyTorch baseline.

python benchmarks/train_step.py --json FILE [--only point_mae]
"""

import argparse
import importlib.util
import itertools
import json
import os
import sys
import time
from concurrent.futures import wait
from functools import cache
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))  # a checkout need not be installed
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share the GPU

import hardware
from workers import Clock, Worker

from dentaljax.config import STAGES
from dentaljax.models.method import get_method_class
from dentaljax.pipeline.configs import CONFIG_DIRECTORY

Result = dict[str, Any]

REFERENCE_KEY = "yardstick"  # in the JSON
CPU_BATCH_SIZE = 2
TIMEOUT_FACTOR = 10  # without bfloat16 instructions, a CPU can take minutes for PyTorch's autocast step
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
# Whether each baseline uses bfloat16 autocast and torch.compile.
BASELINES = {"torch_float32": (False, False), "torch_bfloat16": (True, False), "torch_compile": (True, True)}
RATIO_SUFFIXES = {"torch_float32": "", "torch_bfloat16": "_bfloat16", "torch_compile": "_compile"}
# The originals' forward and backward time on one CPU core, over that of their Point-MAE pre-training.
ORIGINAL_COSTS = {
    "point_gpt": {"pretrain": 1.0, "finetune": 3.9},
    "point_m2ae": {"pretrain": 0.5, "finetune": 6.3},
    "point_bert": {"dvae": 1.8, "pretrain": 2.4, "finetune": 1.9},
}


@cache
def get_reference_worker(batch_size: int) -> Worker:
    """Return the worker whose step time is the unit of `ORIGINAL_COSTS`. All benchmarks share it."""
    return Worker("torch_trainer", "point_mae:paper", {"pretrain.batch": str(batch_size)}, "pretrain", False, False)


def start_workers(
    name: str, stage: str, batch_size: int, precision: str, baselines: list[str], is_cpu: bool
) -> dict[str, Worker]:
    overrides = {f"{stage}.precision": precision} | ({f"{stage}.batch": str(batch_size)} if batch_size else {})
    workers = {"dentaljax": Worker("jax_trainer", f"{name}:paper", overrides, stage)}
    if not importlib.util.find_spec("torch"):
        return workers
    if name == "point_mae":
        for baseline in baselines:
            workers[baseline] = Worker("torch_trainer", "point_mae:paper", overrides, stage, *BASELINES[baseline])
    elif name in ORIGINAL_COSTS and is_cpu:
        workers[REFERENCE_KEY] = get_reference_worker(batch_size)
    return workers


def run_benchmark(workers: dict[str, Worker], round_count: int, is_cpu: bool, clock: Clock) -> dict[str, Result]:
    """Time the workers alternately, so that changes in the machine's load affect all of them."""
    for _ in range(round_count):
        for name, worker in workers.items():
            jax_times = workers["dentaljax"].step_times
            timeout = TIMEOUT_FACTOR * jax_times[0] if jax_times and is_cpu and name == "torch_bfloat16" else None
            worker.measure_round(min_seconds=0.2, should_warm_up=not is_cpu, clock=clock, timeout=timeout)
    results = {name: worker.collect_result() for name, worker in workers.items()}
    for name in workers.keys() - {REFERENCE_KEY}:
        workers[name].close()
    return results


def compute_ratios(name: str, stage: str, results: dict[str, Result]) -> dict[str, float]:
    """Return each baseline's time and memory divided by dentaljax's. After a timeout, the ratio is a lower bound."""
    succeeded = {worker_name: result for worker_name, result in results.items() if "error" not in result}
    if not (measured := succeeded.pop("dentaljax", None)):
        return {}
    ratios = {}
    for worker_name, baseline in succeeded.items():
        key = stage + RATIO_SUFFIXES.get(worker_name, "")
        if "given_up_after_seconds" in baseline:
            ratios[key] = baseline["given_up_after_seconds"] / measured["step_seconds"]
            continue
        speedup = measured["scans_per_second"] / baseline["scans_per_second"]
        if worker_name == REFERENCE_KEY:
            ratios[f"{name}_{stage}_estimate"] = ORIGINAL_COSTS[name][stage] * speedup
        else:
            ratios[key] = speedup
            ratios[f"{key}_memory"] = baseline["memory_per_scan_gb"] / measured["memory_per_scan_gb"]
    return ratios


def format_result(result: Result) -> str:
    if timeout := result.get("given_up_after_seconds"):
        return f"its first step timed out after {timeout:.0f} s, so its ratio is a lower bound"
    return result.get("error") or (
        f"batch {result['batch']:2}  {1000 * result['step_seconds']:8.1f} ms  {result['scans_per_second']:8.2f} scans/s"
        f"  {result['peak_memory_gb']:5.2f} GB  compiled in {result.get('compile_seconds', 0):.0f} s"
    )


def main() -> int:
    names = sorted((path.stem for path in CONFIG_DIRECTORY.glob("*.py")), key=lambda name: (name != "point_mae", name))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the results, after every benchmark")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--stages", nargs="+", choices=STAGES[:-1], default=STAGES)
    parser.add_argument("--against", nargs="+", choices=BASELINES, help="default: all, except torch_compile on a CPU")
    parser.add_argument("--batch", type=int, default=0, help=f"default: the recipe's, or {CPU_BATCH_SIZE} on a CPU")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto", help="of the JAX step")
    parser.add_argument("--rounds", type=int, default=3, help="measurements per worker; the median is reported")
    parser.add_argument("--jobs", type=int, default=1, help="benchmarks that compile at once, before any is timed")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu: for one core that other programs share")
    options = parser.parse_args()
    if min(options.rounds, options.jobs) < 1 or options.batch < 0:
        parser.error("--batch, --rounds and --jobs must be positive")

    report: dict[str, Any] = {
        "hardware": hardware.describe_hardware(),
        "clock": options.clock,
        "precision": options.precision,
    }
    report |= {"ratios": {}, "steps": {}}
    print(report["hardware"], flush=True)
    is_cpu = report["hardware"]["platform"] == "cpu"
    batch_size = options.batch or (CPU_BATCH_SIZE if is_cpu else 0)
    baselines = options.against or [name for name in BASELINES if not (is_cpu and name == "torch_compile")]
    cases = [
        (name, stage) for name in options.only for stage in get_method_class(name).stages if stage in options.stages
    ]
    for group in itertools.batched(cases, options.jobs):
        workers_by_case = {
            case: start_workers(*case, batch_size, options.precision, baselines, is_cpu) for case in group
        }
        wait([worker.created for workers in workers_by_case.values() for worker in workers.values()])
        for (name, stage), workers in workers_by_case.items():
            results = run_benchmark(workers, options.rounds, is_cpu, CLOCKS[options.clock])
            report["steps"][f"{name}/{stage}"] = results
            report["ratios"] |= compute_ratios(name, stage, results)
            for worker_name, result in results.items():
                print(f"{name:22}{stage:10}{worker_name:16}{format_result(result)}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(report, indent=2) + "\n")
    if get_reference_worker.cache_info().currsize:
        get_reference_worker(batch_size).close()
    for name, ratio in report["ratios"].items():
        print(f"{name:32}{ratio:5.2f}")
    return any("error" in result for results in report["steps"].values() for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
