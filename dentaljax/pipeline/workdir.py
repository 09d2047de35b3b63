"""A workdir's `run.json`, and the check that a resumed run has the same config and data."""

import json
from dataclasses import replace
from pathlib import Path

from dentaljax.checkpoints.store import REDACTED_SETTINGS, Checkpoint, CheckpointMetadata
from dentaljax.config import STAGES, Config, Data, flatten_settings, override_settings
from dentaljax.datasets.splits import Splits
from dentaljax.errors import UserError, require
from dentaljax.system.files import write_json
from dentaljax.system.paths import resolve_path

# The first three change no weight. Checkpoints omit the others, whose effect is checked through the scans' digest.
FREE_TO_CHANGE = ("stages", "checkpoint_seconds", "watch_test", *REDACTED_SETTINGS)


def check_resumable(workdir: Path, config: Config, splits: Splits) -> None:
    """Raise `UserError` if a checkpoint in `workdir` was trained with another config or other data."""
    for checkpoint in filter(None, (Checkpoint.find_newest(workdir / stage, "latest") for stage in STAGES)):
        if changes := _list_changes(checkpoint.info, config, splits):
            summary = "; ".join(changes[:5]) + (f"; and {len(changes) - 5} more" if len(changes) > 5 else "")
            raise UserError(f"{workdir} holds another run ({summary}): choose a new --workdir")


def _list_changes(info: CheckpointMetadata, config: Config, splits: Splits) -> list[str]:
    if info.method.name != config.model.name:
        return [f"the model was {info.method.name} and is now {config.model.name}"]
    if info.is_imported:
        return []
    stored, current = flatten_settings(info.config), flatten_settings(config)
    changes = [
        f"{name} was {stored[name]!r} and is now {current[name]!r}"
        for name in current
        if stored[name] != current[name] and name not in FREE_TO_CHANGE
    ]
    if not changes and info.data_digest != splits.compute_stage_digest(info.stage):
        return [f"the scans or labels in the data have changed since {info.stage} began"]
    return changes


def write_run_record(workdir: Path, config: Config, dataset: Path) -> None:
    write_json(
        workdir / "run.json", {"model": config.model.name, "dataset": str(dataset), "config": flatten_settings(config)}
    )


def _find_run_directory(path: Path) -> Path:
    """Return RUN for RUN/STAGE, RUN/STAGE/best and RUN/STAGE/best/STEP, and `path` itself otherwise."""
    if (path / "run.json").exists():
        return path
    resolved = resolve_path(path)
    stage_directories = (
        path_or_parent
        for path_or_parent in (resolved, resolved.parent, resolved.parent.parent)
        if path_or_parent.name in STAGES
    )
    return next((directory.parent for directory in stage_directories), path)


def read_recorded_data(workdir: Path) -> tuple[Data, Data]:
    """Return the run's labelled data as configured, and as its built dataset if that still exists."""
    workdir = _find_run_directory(workdir)
    require((workdir / "run.json").exists(), f"{workdir} names no data: give --source")
    try:
        run = json.loads((workdir / "run.json").read_bytes())
        config, dataset = dict(run["config"]), str(run["dataset"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{workdir / 'run.json'} is corrupt: give --source, or repeat the training command") from None
    settings = {name.removeprefix("data."): value for name, value in config.items() if name.startswith("data.")}
    source_data = override_settings(Data(), settings | {"unlabelled_dir": "", "extra_synthetic": 0})
    return source_data, replace(source_data, built=dataset, dir="") if Path(dataset).exists() else source_data
