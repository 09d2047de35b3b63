"""Asynchronous saving of checkpoints."""

import logging
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from dentaljax.checkpoints import arrays
from dentaljax.checkpoints.integrity import (
    find_checkpoint_corruption,
    is_committed,
    list_committed_steps,
    list_step_directories,
)
from dentaljax.checkpoints.store import CheckpointKind, CheckpointMetadata
from dentaljax.errors import UserError
from dentaljax.system.leases import check_leases
from dentaljax.system.paths import create_directory, get_remote_filesystem, is_remote, resolve_path

logger = logging.getLogger(__name__)

# Left by a kill or a failed save. Version 0.3.0 wrote its steps to `.unfinished`.
TEMPORARY_PATTERNS = (f"*{arrays.TEMPORARY_SUFFIX}*", arrays.DISCARDED_DIRECTORY, ".unfinished")

_SAVE_EXECUTOR = ThreadPoolExecutor(1)  # shared, so that saves complete in the order of submission


class CheckpointWriter:
    """Saves in the background. The previous intact step is retained, in case the newest becomes corrupt."""

    def __init__(self, stage_directory: Path, kind: CheckpointKind) -> None:
        self.directory = resolve_path(stage_directory / kind)
        create_directory(self.directory)
        self.pending_save: Future[None] | None = None

    def save_step(self, info: CheckpointMetadata, **items: PyTree) -> None:
        self.wait_for_save()
        # Copied first, because the next step reuses these buffers.
        self.pending_save = _SAVE_EXECUTOR.submit(self._write_step, info, jax.tree.map(np.array, items))

    def wait_for_save(self) -> None:
        """Block until the last save is committed. Raise `UserError` if it failed."""
        pending_save, self.pending_save = self.pending_save, None
        if pending_save:
            pending_save.result()

    close = wait_for_save

    def _write_step(self, info: CheckpointMetadata, items: dict[str, PyTree]) -> None:
        check_leases()
        earlier_steps = (step for step in list_committed_steps(self.directory) if int(step.name) < info.step)
        previous = next((step for step in earlier_steps if not find_checkpoint_corruption(step)), None)
        try:
            self._delete_incomplete_steps()
            arrays.save_step(self.directory, info.step, info.to_json(), items, [int(previous.name)] if previous else [])
            logger.debug("saved %s", self.directory / str(info.step))
        except Exception as error:
            # The clients of a bucket raise many exception types, and a local disk only `OSError`.
            if not isinstance(error, OSError) and not is_remote(self.directory):
                raise
            cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:300]
            recovery = (
                f"step {previous.name} is intact, and the same command resumes" if previous else "nothing is saved"
            )
            raise UserError(f"cannot save {self.directory / str(info.step)} ({cause}): {recovery}") from None
        finally:
            if not is_remote(self.directory):
                self._delete_incomplete_steps()

    def _delete_incomplete_steps(self) -> None:
        if is_remote(self.directory):
            for step in list_step_directories(self.directory):
                if not is_committed(step):
                    get_remote_filesystem().rm(str(step), recursive=True)
            return
        for pattern in TEMPORARY_PATTERNS:
            for path in self.directory.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)
