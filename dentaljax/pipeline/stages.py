"""Selection of a run's stages, and of the initial weights and data of each."""

import logging
from pathlib import Path

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.transfer import make_initial_variables
from dentaljax.config import STAGES, Config, Stage
from dentaljax.datasets.leakage import check_test_leakage
from dentaljax.datasets.splits import RecordReference, Splits, compute_digest
from dentaljax.errors import UserError, require
from dentaljax.models.method import Example, Method
from dentaljax.pipeline.variant_sources import derive_training_variants
from dentaljax.training.batching import compute_step_count
from dentaljax.training.examples import derive_examples
from dentaljax.training.loop import train_stage
from dentaljax.training.probe import choose_probe_scans, make_probe
from dentaljax.training.validation import Scorer, make_validator

logger = logging.getLogger(__name__)

REQUIRED_SCANS = {"finetune": "labelled training scans", "evaluate": "labelled test scans"}


def choose_stages(config: Config, method: Method, splits: Splits, initial_checkpoint: Checkpoint | None) -> list[Stage]:
    """Return the stages to run, in order. Raise `UserError` for any that would fail later."""
    requested = set(config.stages) or _choose_default_stages(config, method, splits, initial_checkpoint)
    if "pretrain" in requested and not initial_checkpoint:
        requested.add("dvae")
    supported = (*method.stages, "evaluate")
    stages = [stage for stage in STAGES if stage in requested and stage in supported]
    require(stages, f"there is nothing to do: {method.title}'s stages are {', '.join(supported)}")
    for stage in stages:
        require(
            splits.get_stage_scans(stage), f"{stage} needs {REQUIRED_SCANS.get(stage, 'scans')}, and the data has none"
        )
        if recipe := getattr(config, stage, None):
            require(recipe.steps or recipe.epochs, f"{stage} needs {stage}.steps or {stage}.epochs")
    if initial_checkpoint:
        scans = ((item.entry.scan_id, item.entry.geometry_hash, item.shape) for item in splits.test)
        check_test_leakage(
            initial_checkpoint.info.seen_scans,
            initial_checkpoint.info.seen_shapes,
            scans,
            f"the weights in {config.init_from}",
        )
    return stages


def _choose_default_stages(
    config: Config, method: Method, splits: Splits, initial_checkpoint: Checkpoint | None
) -> set[Stage]:
    stages: set[Stage] = set()
    # Weights from `init_from` are pre-trained further only if `data.unlabelled_dir` is set.
    if (
        not initial_checkpoint
        or initial_checkpoint.info.stage == "dvae"
        or config.data.unlabelled_dir
        or not splits.train
    ):
        stages.add("pretrain")
    if splits.train or "pretrain" not in method.stages:
        stages.add("finetune")
        if splits.test:
            stages.add("evaluate")
    return stages


def run_stage(
    workdir: Path, config: Config, method: Method, stage: Stage, splits: Splits, initial_checkpoint: Checkpoint | None
) -> None:
    """Train `stage` from the previous stage in `workdir`, or else from `initial_checkpoint` or from scratch."""
    stage_index = method.stages.index(stage)
    previous = _find_first_checkpoint(workdir, method.stages[:stage_index][::-1])
    existing = _find_first_checkpoint(workdir, method.stages[stage_index:])  # this stage, or else a later one
    parent = previous or initial_checkpoint
    info = _make_stage_metadata(config, stage, splits, parent)

    if existing and existing.info.is_imported:
        require(stage != "finetune", f"to train these weights, use a new workdir and --config.init_from={workdir}")
        logger.info("%s: skipped, because its weights are imported", stage)
        return
    if previous and previous.info.step < previous.info.steps:
        raise UserError(f"{previous.info.stage} stopped at step {previous.info.step}: finish it first")
    if existing and (existing.info.stage, existing.info.origin) != (stage, info.origin):
        raise UserError(f"{existing.info.stage} has already begun from {existing.info.origin}: choose a new --workdir")

    items = splits.get_stage_scans(stage)
    examples = _load_examples(items + splits.validation, method)
    training, validation = examples[: len(items)], examples[len(items) :]
    if count := splits.get_variant_count(config.data):
        training += derive_training_variants(splits.train, count, config.data, method)
    train_stage(
        workdir / stage,
        info,
        lambda: make_initial_variables(info, parent),
        training,
        validation,
        _make_auxiliary_evaluators(info, splits),
    )


def count_stage_steps(config: Config, stage: Stage, splits: Splits) -> int:
    """Return the number of steps that `run_stage` trains for."""
    example_count = len(splits.get_stage_scans(stage)) + splits.get_variant_count(config.data)
    return compute_step_count(getattr(config, stage), example_count)


def _make_stage_metadata(config: Config, stage: Stage, splits: Splits, parent: Checkpoint | None) -> CheckpointMetadata:
    """Return metadata that records the training and validation scans of `stage`, and those of `parent`."""
    items = splits.get_stage_scans(stage) + splits.validation
    geometry_hashes = {item.entry.geometry_hash for item in items}
    signatures = {item.shape.signature for item in items}
    dataset_names = {item.dataset.name for item in items}
    if parent:
        geometry_hashes.update(parent.info.seen_scans)
        signatures.update(parent.info.seen_shapes)
        dataset_names.update(parent.info.trained_on)
    return CheckpointMetadata(
        config,
        stage,
        splits.dataset.classes,
        origin=parent.info.format_origin_key() if parent else "scratch",
        data_digest=splits.compute_stage_digest(stage),
        seen_scans=sorted(geometry_hashes),
        trained_on=sorted(dataset_names),
        seen_shapes=sorted(signatures),
    )


def _make_auxiliary_evaluators(info: CheckpointMetadata, splits: Splits) -> dict[str, Scorer]:
    """Return the test-set scorer for `watch_test`, or the linear probe for pre-training."""
    if info.stage == "finetune" and info.config.watch_test and splits.test:
        return {"test": make_validator(info.objective, _load_examples(splits.test, info.method))}
    if info.stage == "pretrain":
        rows = choose_probe_scans([item.entry.patient_id for item in splits.train])
        fit, held_out = (_load_examples([splits.train[row] for row in indices], info.method) for indices in rows)
        return {"probe": make_probe(info, fit, held_out)} if held_out else {}
    return {}


def _find_first_checkpoint(workdir: Path, stages: tuple[Stage, ...]) -> Checkpoint | None:
    return next(filter(None, (Checkpoint.find_newest(workdir / stage, "latest") for stage in stages)), None)


def _load_examples(items: list[RecordReference], method: Method) -> list[Example]:
    derived = {}
    for item in items:
        if (item.dataset.directory, item.split) not in derived:
            dataset = item.dataset
            identity = compute_digest([dataset.source_key, *map(repr, dataset.index[item.split])])
            derived[dataset.directory, item.split] = derive_examples(dataset.splits[item.split], identity, method)
    return [derived[item.dataset.directory, item.split][item.row_index] for item in items]
