"""The base class of studies: a grid of runs, and the pre-trainings that they share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from dentaljax.config import Config, Stage, flatten_settings, override_settings
from dentaljax.datasets.splits import Splits, open_splits
from dentaljax.errors import UserError
from dentaljax.models.method import Method
from dentaljax.pipeline.stages import count_stage_steps
from dentaljax.study.request import StudyRequest
from dentaljax.study.settings import StudySettings, get_method
from dentaljax.system.paths import resolve_path

RESULT_FILE_NAME = "result.json"  # written last, so it marks a finished run
# Pre-training ignores these overrides, so that studies can share it.
_FINE_TUNING_PREFIXES = ("finetune.", "data.add_braces", "data.braces_scans")


@dataclass(frozen=True, eq=False)
class Run:
    directory: Path
    config: Config
    parameters: dict[str, Any]  # the run's coordinates in the grid: the first columns of results.csv
    parent: "Run | None" = None  # the pre-training that initialises it
    trials: tuple["Run", ...] = ()  # the runs that select its learning rate

    @property
    def method(self) -> Method:
        return get_method(self.config)

    @property
    def stages(self) -> list[Stage]:
        """The training stages, without evaluation."""
        return [stage for stage in self.config.stages if stage in self.method.stages]

    @property
    def is_finished(self) -> bool:
        return (self.directory / RESULT_FILE_NAME).exists()

    @property
    def result(self) -> dict[str, Any]:
        return read_result(self.directory)


def read_result(directory: Path) -> dict[str, Any]:
    path = directory / RESULT_FILE_NAME
    with suppress(ValueError, TypeError):
        if (result := dict(json.loads(path.read_bytes()))).keys() >= {"title", "device", "facts"}:
            return result
    raise UserError(f"{path} is corrupt: delete it, and repeat the command to regenerate it")


class StudyPlan(ABC):
    """A study's runs. Construction builds the datasets and validates every config, before any training."""

    def __init__(self, request: StudyRequest, workdir: Path, pretraining_root: Path | None = None) -> None:
        self.request, self.design = request, request.design
        self.workdir = resolve_path(workdir)
        self.pretraining_root = resolve_path(pretraining_root or workdir / "pretraining")
        self.get_splits = cache(open_splits)
        self.settings = StudySettings(request)
        reference_config = self.settings.reference_config
        self.preset = reference_config.preset
        self.splits: Splits = self.get_splits(override_settings(reference_config, self.design.fixed_settings).data)
        self.runs = self._plan_runs()

    @abstractmethod
    def _plan_runs(self) -> list[Run]: ...

    @abstractmethod
    def write_report(self) -> str:
        """Write the tables and figures to the workdir, and return a summary for the console."""

    def execute_run(self, run: Run) -> dict[str, Any]:
        """Execute `run`, and return the fields of its result file. A study that has runs overrides this."""
        raise NotImplementedError

    def estimate_stage_seconds(self, step_count: int, step_seconds: float) -> float:
        """Return the time that `execute_run` spends in the steps of one stage."""
        return step_count * step_seconds

    @property
    def parents(self) -> list[Run]:
        return list(dict.fromkeys(run.parent for run in self.runs if run.parent))

    @staticmethod
    def expand_dependencies(runs: Iterable[Run]) -> list[Run]:
        """Return `runs` with their pre-trainings and trials, in topological order."""
        return list(dict.fromkeys(node for run in runs for node in (run.parent, *run.trials, run) if node))

    def select_shard(self, shard_number: int, shard_count: int) -> list[Run]:
        """Return a contiguous slice of the runs, so that few shards depend on the same pre-training."""
        run_count = len(self.runs)
        return self.runs[run_count * (shard_number - 1) // shard_count : run_count * shard_number // shard_count]

    def get_pretraining_directory(self, model: str, patching: str, mask_ratio: float) -> Path:
        return self.pretraining_root / f"{Path(model).stem}-{patching}-m{mask_ratio:g}"

    def count_steps(self, config: Config, stage: Stage) -> int:
        return count_stage_steps(config, stage, self.get_splits(config.data))

    def _iterate_networks(self) -> Iterator[tuple[str, str]]:
        """Yield each pair of model and patching. A model without patches has only "fine"."""
        for model in self.design.models:
            has_patches = hasattr(self.settings.resolve_config(model).model, "patches")
            yield from ((model, patching) for patching in (self.design.patchings if has_patches else ["fine"]))

    def _plan_pretrainings(self, model: str, patching: str) -> Iterator[Run]:
        """Yield a pre-training for each mask ratio. Variants are disabled, because they derive from labels."""
        config = self.settings.resolve_config(model, patching, _FINE_TUNING_PREFIXES)
        stages = get_method(config).stages
        if "pretrain" not in stages:
            return
        settings = {"stages": stages[:-1], "data.variants": 0, "data.add_braces": False}
        config = override_settings(config, settings | {"data.name": self.splits.dataset.builder_name})
        for mask_ratio in self.design.mask_ratios or [flatten_settings(config)["model.mask_ratio"]]:
            run_config = override_settings(config, {"model.mask_ratio": mask_ratio})
            get_method(run_config).validate_settings()
            parameters = make_run_parameters(model, patching, run_config, mask_ratio)
            yield Run(self.get_pretraining_directory(model, patching, mask_ratio), run_config, parameters)


def make_run_parameters(
    model: str, patching: str, config: Config, mask_ratio: float | None, is_pretrained: bool = False
) -> dict[str, Any]:
    return {
        "model": Path(model).stem,
        "pretrained": is_pretrained,
        "label_fraction": config.data.label_fraction,
        "seed": config.seed,
        "mask_ratio": mask_ratio,
        "patching": patching,
        "patches": getattr(config.model, "patches", None),
        "patch_size": getattr(config.model, "patch_size", None),
    }
