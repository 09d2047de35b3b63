"""Array trees in Orbax's format. This is the only module that imports Orbax, which takes a second."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import absl.logging
import jax
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from dentaljax.checkpoints.integrity import (
    COMMIT_FILE,
    METADATA_PATH,
    STEP_METADATA_FILE,
    compute_checksums,
    is_committed,
)
from dentaljax.errors import require
from dentaljax.system.paths import is_remote

# A local step is moved here before deletion, so that a kill leaves no partial checkpoint under a step's number.
DISCARDED_DIRECTORY = ".discarded"
TEMPORARY_SUFFIX = ocp.path.atomicity_types.TMP_DIR_SUFFIX


def save_step(
    directory: Path, step: int, metadata: dict[str, Any], items: Mapping[str, PyTree], retained_steps: Sequence[int]
) -> None:
    """Commit `step`, then delete all other steps except `retained_steps`. Raise `OSError` if a write fails."""
    process_options = _get_process_options()
    # Orbax restores its OCDBT format only from absolute paths. In a bucket, OCDBT saves a request for each array.
    handlers: dict[str, Any] = {
        name: ocp.StandardCheckpointHandler(use_ocdbt=is_remote(directory), multiprocessing_options=process_options)
        for name in items
    }
    handlers[METADATA_PATH.parent.name] = ocp.JsonCheckpointHandler(
        METADATA_PATH.name, multiprocessing_options=process_options
    )
    arguments: dict[str, Any] = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
    arguments[METADATA_PATH.parent.name] = ocp.args.JsonSave(metadata)
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.CustomSteps([*retained_steps, step]),
        todelete_subdir=DISCARDED_DIRECTORY,
        temporary_path_class=_RemoteTemporaryPath if is_remote(directory) else _LocalTemporaryPath,
        multiprocessing_options=process_options,
        enable_async_checkpointing=False,  # the caller runs in a background thread
        lightweight_initialize=True,  # the metadata of existing steps may be corrupt
        create=False,
    )
    try:
        with (
            _suppress_orbax_logs(),
            ocp.CheckpointManager(_convert_path(directory), options=options, item_handlers=handlers) as manager,
        ):
            if step in manager.all_steps():  # corrupt, so the run resumed from an earlier step
                manager.delete(step)
            manager.save(step, args=ocp.args.Composite(**arguments), force=True)
    except ValueError as error:
        if code := re.search(r"os_error_code='(\d+)'", str(error)):  # as TensorStore reports a full disk
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        raise


def restore_item(path: Path, template: PyTree) -> PyTree:
    """Restore one item. Unlike a manager, this also reads the steps of version 0.3.0 and earlier."""
    sharding = jax.sharding.make_single_device_sharding(jax.local_devices()[0])
    target = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), template)
    options = _get_process_options()
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
    with _suppress_orbax_logs(), ocp.Checkpointer(handler, multiprocessing_options=options) as checkpointer:
        return jax.device_get(checkpointer.restore(_convert_path(path), target))


def _get_process_options() -> ocp.options.MultiprocessingOptions:
    """Restrict Orbax's barriers to this process."""
    return ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})


def _convert_path(path: Path) -> epath.Path:
    """Return `path` as an epath. Reject local paths under /gs, /s3, /az and /hf, which epath maps to cloud storage."""
    converted = epath.Path(path)
    require(
        is_remote(path) or "://" not in str(converted),
        f"Orbax would treat the local path {path} as {converted}; expected a workdir under another root directory",
    )
    return converted


@contextmanager
def _suppress_orbax_logs() -> Iterator[None]:
    """Filter out Orbax's records, which repeat each error that it raises with a traceback."""

    def is_from_other_library(record: logging.LogRecord) -> bool:
        return "orbax" not in Path(record.pathname).parts

    logger = absl.logging.get_absl_logger()
    logger.addFilter(is_from_other_library)
    try:
        yield
    finally:
        logger.removeFilter(is_from_other_library)


def _write_commit_files(directory: Path, is_step: bool) -> None:
    """Commit `directory` with checksums. Orbax's commit has none, and stores a path that can name a patient."""
    if is_step:
        step_metadata = json.loads((directory / STEP_METADATA_FILE).read_bytes())
        step_metadata["commit_timestamp_nsecs"] = time.time_ns()
        (directory / STEP_METADATA_FILE).write_text(json.dumps(step_metadata))
        file_checksums = compute_checksums(directory)
        del file_checksums[METADATA_PATH.as_posix()]
        metadata = json.loads((directory / METADATA_PATH).read_bytes())
        (directory / METADATA_PATH).write_text(json.dumps(metadata | {"checksums": file_checksums}, indent=2))
    (directory / COMMIT_FILE).write_text("committed\n")


class _LocalTemporaryPath(ocp.path.atomicity.AtomicRenameTemporaryPath):
    """Orbax finalises each item with this class, and then the step."""

    async def finalize(self) -> None:
        _write_commit_files(Path(self.get()), is_step=self.get_final().name.isdecimal())
        self.get().rename(self.get_final())


class _RemoteTemporaryPath(ocp.path.atomicity.CommitFileTemporaryPath):
    async def finalize(self) -> None:
        _write_commit_files(self.get(), is_step=self.get_final().name.isdecimal())

    @classmethod
    async def validate_final(cls, final_path: Any) -> None:
        """Also accept the steps of version 0.3.0 and earlier, so that retention deletes them in turn."""
        if not is_committed(final_path):
            await super().validate_final(final_path)
