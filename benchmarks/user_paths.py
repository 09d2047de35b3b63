"""Times commands and API calls on small and large synthetic inputs. Caches start empty.

python benchmarks/user_paths.py --json FILE [--only build segment] [--scans 100 1000] [--faces 200000 2000000]
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parent.parent))  # a checkout need not be installed
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the commands share the GPU

import hardware
import jax
import numpy as np
from commands import time_command
from synthetic_inputs import make_example

from dentaljax.backend import runtime
from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.writer import CheckpointWriter
from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.read import read_scan
from dentaljax.io.write import encode_stl
from dentaljax.pipeline.configs import load_config
from dentaljax.scans.prepare import prepare_record
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.teeth import CLASS_NAMES
from dentaljax.training.batching import compute_batch_layout
from dentaljax.training.data_loader import load_batches
from dentaljax.training.step import make_initial_state

BENCHMARK_NAMES = ("start", "read", "segment", "build", "train", "checkpoint", "stream")
DATASET_FACES = 20_000
STREAM_SCANS = 1000  # more than any cache holds

Results = Iterator[tuple[str, dict[str, float]]]


def time_call(function: Callable[[], object], repeat_count: int = 1) -> dict[str, float]:
    """Return the fastest of `repeat_count` measurements."""

    def time_once() -> dict[str, float]:
        start, cpu_start = time.perf_counter(), time.process_time()
        function()
        return {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}

    return min((time_once() for _ in range(repeat_count)), key=lambda result: result["seconds"])


def make_untrained_metadata(spec: str) -> CheckpointMetadata:
    return CheckpointMetadata(
        load_config(spec, {})[1], "finetune", list(CLASS_NAMES), "scratch", "", [], [], step=1, steps=1
    )


class Benchmarks:
    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory, self.options = directory, options
        self.time_command = partial(time_command, directory / "cache")

    @cached_property
    def jaw(self) -> tuple[Mesh, np.ndarray]:
        return generate_jaw(0, "lower")

    def write_scan_file(self, faces: int, suffix: str) -> Path:
        if not (path := self.directory / f"{faces}.{suffix}").exists():
            mesh = resample_mesh(self.jaw[0], faces)
            path.with_suffix(".stl").write_bytes(encode_stl(mesh, "benchmark"))
            with path.with_suffix(".obj").open("w") as file:
                np.savetxt(file, mesh.vertices, "v %.6f %.6f %.6f")
                np.savetxt(file, mesh.faces + 1, "f %d %d %d")
        return path

    def write_scan_directory(self, scans: int) -> Path:
        """Write labelled copies of one jaw, each with a different anisotropic scale."""
        if not (directory := self.directory / f"{scans} scans").exists():
            directory.mkdir()
            mesh = resample_mesh(self.jaw[0], DATASET_FACES)
            labels = json.dumps({"face_labels": self.jaw[1][find_nearest_faces(self.jaw[0], mesh)].tolist()})
            for index, stretch in enumerate(np.random.default_rng(0).uniform(0.9, 1.1, (scans, 3))):
                stretched = Mesh(mesh.vertices * stretch.astype(np.float32), mesh.faces)
                (directory / f"patient{index}_lower.stl").write_bytes(encode_stl(stretched, "benchmark"))
                (directory / f"patient{index}_lower.json").write_text(labels)
        return directory

    def time_start(self) -> Results:
        yield "--help", self.time_command("--help")

    def time_read(self) -> Results:
        for faces, suffix in itertools.product(self.options.faces, ("stl", "obj")):
            yield (
                f"{faces} faces, {suffix}",
                time_call(partial(read_scan, self.write_scan_file(faces, suffix)), repeat_count=3),
            )
        path = self.write_scan_file(250_000, "obj")
        yield (
            "250000 faces, obj, and prepare for training",
            time_call(lambda: prepare_record(read_scan(path)), repeat_count=3),
        )

    def time_segment(self) -> Results:
        model = ["--model", self.options.model.resolve()] if self.options.model else []
        for run_index, faces in enumerate([self.options.faces[0], *self.options.faces]):
            arguments = self.write_scan_file(faces, "stl"), "--out", self.directory / f"segmented {run_index}", *model
            yield f"{faces} faces" + ("" if run_index else ", first use"), self.time_command("segment", *arguments)

    def time_build(self) -> Results:
        for scans in self.options.scans:
            yield (
                f"{scans} scans",
                self.time_command("build", "scan_folder", "--source", self.write_scan_directory(scans)),
            )

    def time_train(self) -> Results:
        """Time a fine-tuning epoch with its groupings, compilation, validation and checkpoint, then `evaluate`."""
        for scans in self.options.scans:
            source, workdir = self.write_scan_directory(scans), self.directory / f"run on {scans}"
            self.time_command("build", "scan_folder", "--source", source)
            settings = f"data.dir={source}", "stages=finetune", "finetune.epochs=1", "finetune.validations=1"
            run = "train", f"--config={self.options.config}", f"--workdir={workdir}"
            yield f"{scans} scans, one epoch", self.time_command(*run, *(f"--config.{each}" for each in settings))
            yield f"{scans} scans, evaluate the test split", self.time_command("evaluate", workdir)

    def time_checkpoint(self) -> Results:
        for preset in ("small", "paper"):
            metadata, directory = make_untrained_metadata(f"point_mae:{preset}"), self.directory / preset
            variables = metadata.objective.initialise_variables(jax.random.key(0), metadata.method.dummy_batch)
            moments = make_initial_state(variables, metadata.config.finetune, 1).optimiser
            optimiser_state = jax.tree.map(
                lambda zeros: np.random.default_rng(0).normal(size=zeros.shape).astype("f4"), moments
            )
            writer = CheckpointWriter(directory, "latest")
            yield (
                f"{preset}, training waits",
                time_call(partial(writer.save_step, metadata, variables=variables, moments=optimiser_state)),
            )
            yield f"{preset}, written in the background", time_call(writer.wait_for_save)
            saved = Checkpoint.find_newest(directory, "latest")
            assert saved
            yield f"{preset}, load the weights", time_call(saved.load_variables)

    def time_stream(self) -> Results:
        """Time Point-MAE's batches at the paper's size, from memory-mapped files as in a run, with no step."""
        metadata, mapped = make_untrained_metadata("point_mae:paper"), {}
        for name, array in make_example(metadata.method, 0).items():
            np.save(self.directory / f"{name}.npy", np.broadcast_to(array, (STREAM_SCANS, *array.shape)))
            mapped[name] = np.asarray(np.load(self.directory / f"{name}.npy", mmap_mode="r"))
        examples = [{name: array[row] for name, array in mapped.items()} for row in range(STREAM_SCANS)]
        layout, steps = compute_batch_layout(metadata.config.pretrain), 200
        with closing(load_batches(examples, layout, seed=0, position=0)) as stream:
            result = time_call(lambda: all(map(jax.block_until_ready, itertools.islice(stream, steps))), repeat_count=3)
        yield f"{steps} batches", result | {"scans_per_second": steps * layout.batch_size / result["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the results, as they come")
    parser.add_argument("--only", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES)
    parser.add_argument("--scans", nargs="+", type=int, default=[100, 1000], help="sizes of datasets")
    parser.add_argument("--faces", nargs="+", type=int, default=[200_000, 2_000_000], help="sizes of scans")
    parser.add_argument("--config", default="point_mae:small", help="what to train")
    parser.add_argument("--model", type=Path, help="what to segment with; default: the weights that ship")
    options = parser.parse_args()

    runtime.configure_runtime()
    report: dict[str, Any] = {"hardware": hardware.describe_hardware()}
    print(report["hardware"], flush=True)
    with tempfile.TemporaryDirectory() as directory:
        benchmarks = Benchmarks(Path(directory), options)
        for benchmark_name in options.only:
            for case, result in getattr(benchmarks, f"time_{benchmark_name}")():
                report.setdefault(benchmark_name, {})[case] = result
                print(
                    f"{benchmark_name:12}{case:46}",
                    *(f"{name} {value:.4g} " for name, value in result.items()),
                    flush=True,
                )
                if options.json:
                    options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
