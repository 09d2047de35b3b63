"""One run, from mesh files to an evaluated checkpoint."""

import io
import logging
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from dentaljax.checkpoints.locking import lock_workdir
from dentaljax.checkpoints.weights import resolve_checkpoint
from dentaljax.config import Config, flatten_settings, override_settings
from dentaljax.datasets.splits import open_splits
from dentaljax.errors import require
from dentaljax.evaluation.scorecard import format_summary
from dentaljax.inference.jax_predictor import JaxPredictor
from dentaljax.models.method import Method
from dentaljax.pipeline.evaluate import Evaluation, evaluate_network
from dentaljax.pipeline.report import write_report
from dentaljax.pipeline.stages import choose_stages, run_stage
from dentaljax.pipeline.workdir import check_resumable, write_run_record
from dentaljax.system.files import write_files_atomically, write_json
from dentaljax.system.progress import RESULT_LEVEL
from dentaljax.training import distributed

logger = logging.getLogger(__name__)

PREDICTIONS_FILE = "predictions.npz"


def run_pipeline(name: str, config: Config, workdir: Path | None = None, should_write_report: bool = True) -> Path:
    """Start or resume the run of `config`, and return its workdir."""
    method = config.model
    assert isinstance(method, Method)
    initial_checkpoint = resolve_checkpoint(config.init_from) if config.init_from else None

    splits = open_splits(config.data)
    config = override_settings(config, {"data.name": config.data.name or splits.dataset.builder_name})
    logger.info("scans of %s", splits)
    stages = choose_stages(config, method, splits, initial_checkpoint)
    workdir = workdir or Path("runs", f"{name}-{config.preset}-{splits.dataset.name}")
    logger.info("%s in %s", ", ".join(stages), workdir)
    logger.debug("dataset directory: %s", splits.dataset.directory)
    logger.debug("settings: %s", flatten_settings(config))
    if "finetune" in stages and not splits.test:
        logger.info("the data has no test scans, so nothing will be scored")

    with lock_workdir(workdir) if distributed.is_primary_host() else nullcontext():
        check_resumable(workdir, config, splits)
        if distributed.is_primary_host():
            write_run_record(workdir, config, splits.dataset.directory)
        distributed.wait_for_hosts()
        require((workdir / "run.json").exists(), f"{workdir} must be one directory that all hosts share")
        for stage in stages:
            if stage != "evaluate":
                run_stage(workdir, config, method, stage, splits, initial_checkpoint)
                distributed.wait_for_hosts()  # for the checkpoint that the next stage starts from
        if not distributed.is_primary_host():
            return workdir
        evaluation = None
        if "evaluate" in stages:
            checkpoint = None if (workdir / "finetune").exists() else initial_checkpoint
            predictor = JaxPredictor.from_checkpoint(checkpoint or resolve_checkpoint(workdir))
            evaluation = evaluate_network(predictor, splits, "test", config.data)
            config, method = predictor.info.config, predictor.info.method
            _save_predictions(workdir, evaluation)
            write_json(workdir / "metrics.json", evaluation.metrics)
            logger.log(RESULT_LEVEL, "%s", format_summary(evaluation.metrics))
        if should_write_report and (evaluation or not (workdir / "metrics.json").exists()):
            report_path = write_report(workdir, config, method, splits, evaluation)
            logger.log(RESULT_LEVEL, "report: %s", report_path)
    return workdir


def _save_predictions(workdir: Path, evaluation: Evaluation) -> None:
    file = io.BytesIO()
    np.savez_compressed(file, scans=[item.entry.scan_id for item in evaluation.items], classes=evaluation.predictions)
    write_files_atomically({workdir / PREDICTIONS_FILE: file.getvalue()})
