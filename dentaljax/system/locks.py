"""Exclusive locks between threads and processes.

`filelock` is imported lazily, because it is slow to import and `segment` needs only `flock`.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dentaljax.errors import UserError
from dentaljax.system.paths import create_directory, is_remote

LOCK_FILE_NAME = ".dentaljax.lock"


@contextmanager
def acquire_lock(path: Path, blocking: bool) -> Iterator[None]:
    """Lock the local or remote `path`. Raise `filelock.Timeout` if it is held and `blocking` is false.

    A local lock file is never deleted, because that can race with the attribute caches of a network file system.
    """
    from filelock import FileLock

    from dentaljax.system.leases import hold_lease

    create_directory(path.parent)
    with hold_lease(str(path), blocking) if is_remote(path) else FileLock(path, timeout=-1 if blocking else 0):
        yield


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock the local or remote `directory`. Raise `UserError` if another process holds its lock."""
    from filelock import Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_lock(directory / ".lock", blocking=False))
        except Timeout:
            raise UserError(f"another run is using {directory}") from None
        yield


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and wait for exclusive access to it. The lock is not reentrant, and leaves no file behind."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if not _acquire_flock(directory / LOCK_FILE_NAME, stack):
            from filelock import SoftFileLock

            stack.enter_context(SoftFileLock(directory / f"{LOCK_FILE_NAME}.soft"))
        yield


def _acquire_flock(path: Path, stack: ExitStack) -> bool:
    """Return False if the platform or the file system has no `flock`."""
    if sys.platform == "win32":
        return False
    import fcntl

    while True:
        with ExitStack() as attempt:
            file = attempt.enter_context(path.open("ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:
                path.unlink(missing_ok=True)
                return False
            with suppress(FileNotFoundError):  # the previous holder removed the file that this descriptor refers to
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    attempt.callback(path.unlink, missing_ok=True)
                    stack.push(attempt.pop_all())
                    return True
