"""Compiles the `paper` training steps for an H100 on any machine, and estimates their times from the kernels.

python benchmarks/gpu_estimate.py [--only point_mae] [--json FILE]

It needs the `cuda` extra but no GPU. cuDNN cannot be compiled without one, so attention is the unfused fallback.
"""

import argparse
import importlib.metadata
import json
import mmap
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))  # a checkout need not be installed
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from hlo_cost import parse_kernels
from jax.experimental.topologies import get_topology_desc

from dentaljax.backend.dispatch import ACCELERATOR, override_backend
from dentaljax.config import STAGES, Config, Stage
from dentaljax.models.method import Method, get_method_class
from dentaljax.pipeline.configs import CONFIG_DIRECTORY, load_config
from dentaljax.teeth import CLASS_NAMES
from dentaljax.training.batching import BatchLayout
from dentaljax.training.optimiser import make_optimiser
from dentaljax.training.step import AXIS, TrainState, make_device_step

H100_DESCRIPTION = b'device_description_str: "NVIDIA H100 80GB HBM3"'
STEP_COUNT = 10_000  # only the schedule depends on it
REPORTED_LAYER_COUNT = 8


def create_h100_device() -> Any:
    """Return a compile-only device, from the target description that XLA's CUDA plugin embeds."""
    files = importlib.metadata.files("jax-cuda13-pjrt") or ()
    (plugin,) = (Path(str(file.locate())) for file in files if file.suffix == ".so")
    with plugin.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        index = content.find(H100_DESCRIPTION)
        target = content[content.rfind(b"\0", 0, index) + 1 : content.find(b"\0", index)].decode()
    return get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]


def compile_for_device(device: Any, config: Config, stage: Stage, layout: BatchLayout) -> Any:
    method, recipe = config.model, getattr(config, stage)
    assert isinstance(method, Method)
    variables = method.compute_variable_shapes(stage, len(CLASS_NAMES))
    batch = {
        name: jax.ShapeDtypeStruct(
            (layout.microbatch_count, layout.batch_size // layout.microbatch_count, *array.shape[1:]), array.dtype
        )
        for name, array in method.dummy_batch.items()
    }
    mesh = jax.sharding.Mesh(np.array([device]), AXIS)
    with override_backend(ACCELERATOR):
        state = TrainState(variables, jax.eval_shape(make_optimiser(recipe, STEP_COUNT).init, variables["params"]))
        arguments = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=jax.NamedSharding(mesh, jax.P())),
            (state, batch, jax.random.key(0), np.int32(0)),
        )
        step = make_device_step(method.objective(stage, len(CLASS_NAMES)), recipe, STEP_COUNT)
        sharded = jax.shard_map(step, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
        return jax.jit(sharded, donate_argnums=0).lower(*arguments).compile(dict(ACCELERATOR.compiler_options))


def estimate_step(device: Any, config: Config, stage: Stage) -> dict[str, Any]:
    recipe, start = getattr(config, stage), time.process_time()
    compiled = compile_for_device(device, config, stage, BatchLayout(recipe.batch, recipe.accumulate or 1))
    compile_seconds = time.process_time() - start
    kernels, memory = parse_kernels(compiled.as_text()), compiled.memory_analysis()
    layers: dict[str, float] = defaultdict(float)
    for kernel in kernels:
        layers[kernel.layer] += kernel.estimated_ms
    return {
        "batch": recipe.batch,
        "estimated_ms": sum(layers.values()),
        "attention_ms": sum(ms for layer, ms in layers.items() if "attention" in layer.split("/")),
        "gigabytes_moved": sum(kernel.byte_count * kernel.launch_count for kernel in kernels) / 1e9,
        "teraflop": sum(kernel.flop_count * kernel.launch_count for kernel in kernels) / 1e12,
        "kernel_count": sum(kernel.launch_count for kernel in kernels),
        "scratch_gigabytes": memory.temp_size_in_bytes / 1e9,
        "argument_gigabytes": memory.argument_size_in_bytes / 1e9,
        "compile_cpu_seconds": compile_seconds,
        "estimated_ms_by_layer": dict(sorted(layers.items(), key=lambda item: -item[1])),
        "costliest_kernels": [
            {
                "name": kernel.name,
                "layer": kernel.layer,
                "result": kernel.result_type,
                "estimated_ms": kernel.estimated_ms,
            }
            for kernel in sorted(kernels, key=lambda kernel: -kernel.estimated_ms)[:60]
        ],
    }


def format_estimate(name: str, step: dict[str, Any]) -> str:
    layers = list(step["estimated_ms_by_layer"].items())[:REPORTED_LAYER_COUNT]
    return (
        f"{name}: estimated {step['estimated_ms']:.1f} ms, of which attention {step['attention_ms']:.1f};"
        f" {step['gigabytes_moved']:.0f} GB moved, {step['teraflop']:.1f} TFLOP, {step['kernel_count']} kernels,"
        f" {step['scratch_gigabytes']:.1f} GB of scratch, compiled in {step['compile_cpu_seconds']:.0f} CPU seconds"
    ) + "".join(f"\n  {ms:6.2f} ms estimated  {layer}" for layer, ms in layers)


def main() -> None:
    names = sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--stages", nargs="+", choices=STAGES[:-1], default=STAGES)
    parser.add_argument("--set", nargs="+", default=[], metavar="A.B=VALUE", help="config overrides")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        device = create_h100_device()
    except importlib.metadata.PackageNotFoundError:
        parser.error("XLA's CUDA plugin is not installed: install the cuda extra")

    steps = {}
    for name in options.only:
        config = load_config(f"{name}:paper", dict(setting.split("=", 1) for setting in options.set))[1]
        for stage in (stage for stage in get_method_class(name).stages if stage in options.stages):
            steps[f"{name}/{stage}"] = step = estimate_step(device, config, stage)
            print(format_estimate(f"{name}/{stage}", step), flush=True)
            if options.json:
                options.json.write_text(json.dumps({"device": "H100, estimated", "steps": steps}, indent=2) + "\n")


if __name__ == "__main__":
    main()
