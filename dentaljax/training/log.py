"""A stage's metrics, as JSON lines, TensorBoard events and progress messages."""

import importlib.util
import json
import logging
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from dentaljax.system.files import write_files_atomically
from dentaljax.system.leases import check_leases
from dentaljax.system.paths import is_remote
from dentaljax.system.progress import make_progress_bar

logger = logging.getLogger(__name__)

LOG_FILE = "log.jsonl"
PROGRESS_INTERVAL_SECONDS = 20  # between progress lines, which replace the bar if there is no terminal
FIRST_PROGRESS_DELAY_SECONDS = 2
TENSORBOARD_INTERVAL_SECONDS = 1  # TensorBoard writes are slow, so it receives the mean over this interval

Metrics = dict[str, float]


def read_log(directory: Path) -> list[dict[str, Any]]:
    """Return the rows logged in the stage `directory`, skipping any that a kill or a full disk truncated."""
    path = directory / LOG_FILE
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            rows.append(json.loads(line))
    return rows


class StageLog:
    """The metrics log of one stage. Rows after `start_step` are deleted, because those steps are repeated."""

    def __init__(self, directory: Path, start_step: int, step_count: int, batch_size: int) -> None:
        self.directory, self.step_count, self.batch_size = directory, step_count, batch_size
        retained_rows = [row for row in read_log(directory) if start_step and row["step"] <= start_step]
        # An object in a bucket cannot be appended to, so a remote log is written locally and uploaded.
        self.spool = TemporaryDirectory() if is_remote(directory) else None
        self.local_directory = Path(self.spool.name) if self.spool else directory
        path = self.local_directory / LOG_FILE
        write_files_atomically({path: "".join(json.dumps(row) + "\n" for row in retained_rows).encode()})
        self.file = path.open("a", buffering=1)
        self.tensorboard = _open_tensorboard(self.local_directory, start_step)
        self.pending_scalars: dict[int, Metrics] = {}
        self.bar = make_progress_bar(None, directory.name, initial=start_step, total=step_count, unit="step")
        self.first_step_and_time: tuple[int, float] | None = None
        self.next_progress_time = self.next_tensorboard_time = 0.0

    def record_training_step(self, step: int, metrics: Metrics) -> None:
        now = time.monotonic()
        if self.first_step_and_time is None:
            self.first_step_and_time, self.next_progress_time = (step, now), now + FIRST_PROGRESS_DELAY_SECONDS
        self._write_row("train", step, metrics)
        self.pending_scalars[step] = metrics
        if now >= self.next_tensorboard_time:
            self._write_mean_scalars("train", self.pending_scalars)
            self.pending_scalars, self.next_tensorboard_time = {}, now + TENSORBOARD_INTERVAL_SECONDS
        loss_text = f"loss {metrics['loss']:.4f}"
        self.bar.set_postfix_str(loss_text, refresh=False)
        self.bar.update()
        if self.bar.disable and now >= self.next_progress_time:
            first_step, first_time = self.first_step_and_time
            steps_per_second = (step - first_step) / (now - first_time)
            remaining = tqdm.format_interval((self.step_count - step) / steps_per_second)
            self.log_progress(step, f"{loss_text}, {steps_per_second * self.batch_size:.3g} scans/s, {remaining} left")
            self.next_progress_time = now + PROGRESS_INTERVAL_SECONDS

    def record_validation(self, step: int, metrics: Metrics, split: str = "validation") -> None:
        self._write_row(split, step, metrics)
        self._write_mean_scalars(split, {step: metrics})
        self.log_progress(step, f"{split} " + ", ".join(f"{name} {value:.4g}" for name, value in metrics.items()))

    def log_progress(self, step: int, message: str) -> None:
        logger.info("%s %d/%d: %s", self.directory.name, step, self.step_count, message)

    def upload_files(self) -> None:
        """Upload a remote log. Call before each checkpoint, so that it holds every step that a resumed run skips."""
        if self.spool:
            if self.tensorboard:
                self.tensorboard.flush()
            self._upload_spool()

    def close(self) -> None:
        self.bar.close()
        if self.tensorboard:
            self._write_mean_scalars("train", self.pending_scalars)
            self.tensorboard.close()
        self.file.close()
        if self.spool:
            with self.spool, suppress(Exception):  # a failure loses only steps that a resumed run repeats
                self._upload_spool()

    def _write_row(self, split: str, step: int, metrics: Metrics) -> None:
        self.file.write(json.dumps({"split": split, "step": step} | metrics) + "\n")

    def _write_mean_scalars(self, split: str, metrics_by_step: dict[int, Metrics]) -> None:
        if self.tensorboard and metrics_by_step:
            last_step = max(metrics_by_step)
            for name in metrics_by_step[last_step]:
                mean = sum(metrics[name] for metrics in metrics_by_step.values()) / len(metrics_by_step)
                self.tensorboard.add_scalar(f"{split}/{name}", mean, last_step)

    def _upload_spool(self) -> None:
        check_leases()
        for path in filter(Path.is_file, self.local_directory.rglob("*")):
            remote_path = self.directory / path.relative_to(self.local_directory).as_posix()
            write_files_atomically({remote_path: path.read_bytes()})


def _open_tensorboard(directory: Path, start_step: int) -> Any:
    """Return a `TensorBoardWriter`, or None if tensorboardX is not installed."""
    if not importlib.util.find_spec("tensorboardX"):
        return None
    from dentaljax.training.tensorboard import TensorBoardWriter

    return TensorBoardWriter(directory / "tensorboard", start_step + 1)
