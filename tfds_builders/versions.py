"""The version directories of one dataset, in TFDS's layout.

TFDS reuses whatever a version's directory contains. Here each state of the source has its own patch version (1.0.0,
1.0.1, ...), the latest is checked against the source before use, and none is ever overwritten.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from dentaljax.errors import UserError
from dentaljax.system.files import write_files_atomically
from tfds_builders.dataset import require_array_record
from tfds_builders.index import FILE_NAME, Index
from tfds_builders.plan import BuildPlan, compute_source_key

logger = logging.getLogger(__name__)

VERSION_PREFIX = "1.0."
SOURCE_FILE_NAME = ".source"  # beside the versions, so that a copy of one contains no path
INCOMPLETE_PATTERN = "incomplete*"  # TFDS's temporary directories

type VersionWriter = Callable[[str, BuildPlan, str], None]  # takes the version, the plan and the source key


@dataclass(frozen=True)
class VersionStore:
    data_dir: Path
    name: str
    config_name: str | None = None

    @property
    def directory(self) -> Path:
        return self.data_dir / self.name / (self.config_name or "")

    def find_latest_version(self) -> str:
        """Return the highest existing version, or 1.0.0 if there is none."""
        patches = [path.name.removeprefix(VERSION_PREFIX) for path in self.directory.glob(f"{VERSION_PREFIX}*")]
        return f"{VERSION_PREFIX}{max(map(int, filter(str.isdecimal, patches)), default=0)}"

    def is_current(self, version: str, plan: BuildPlan, source_key: str) -> bool:
        directory = self.directory / version
        return (directory / FILE_NAME).exists() and not plan.problems and Index.read(directory).source_key == source_key

    def read_source_path(self) -> Path | None:
        """Return the previous build's source directory, if it still exists."""
        path = self.directory / SOURCE_FILE_NAME
        source = Path(os.fsdecode(path.read_bytes())) if path.exists() else None
        return source if source and source.is_dir() else None

    def prepare_version(
        self, plan: BuildPlan, source: Path | None, write_version: VersionWriter, force: bool = False
    ) -> Path:
        """Return the directory of the version that matches `plan`. Call `write_version` if the latest does not."""
        source_key, version = compute_source_key(plan, source), self.find_latest_version()
        if force or not self.is_current(version, plan, source_key):
            require_array_record()
            try:
                with self._acquire_lock():
                    version = self.find_latest_version()  # another process may have built it in the meantime
                    if force or not self.is_current(version, plan, source_key):
                        if (self.directory / version).exists():
                            version = f"{VERSION_PREFIX}{int(version.removeprefix(VERSION_PREFIX)) + 1}"
                        write_version(version, plan, source_key)
            except OSError as error:
                raise UserError(f"cannot write the dataset to {self.data_dir}: {error.strerror or error}") from error
        if source and source != self.read_source_path():
            with suppress(OSError):  # a current dataset is usable on a read-only file system
                write_files_atomically({self.directory / SOURCE_FILE_NAME: os.fsencode(source)})
        for note in Index.read(self.directory / version).notes:
            logger.warning("%s: %s", self.name, note)
        return self.directory / version

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """The lock is released when its process exits, and the next holder deletes that process's partial output."""
        self.directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.directory / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            logger.warning("%s: waiting for another build of the same dataset", self.name)
            lock.acquire()
        try:
            for directory in self.directory.glob(INCOMPLETE_PATTERN):
                shutil.rmtree(directory)
            yield
        finally:
            lock.release()
