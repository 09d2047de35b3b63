"""Exclusive write access to a workdir."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dentaljax.checkpoints.integrity import list_committed_steps
from dentaljax.errors import require
from dentaljax.system.locks import lock_directory


@contextmanager
def lock_workdir(workdir: Path) -> Iterator[None]:
    """Lock `workdir`. Raise `UserError` if another process holds it, or if it is a stage directory."""
    is_stage_directory = bool(list_committed_steps(workdir / "latest"))
    require(not is_stage_directory, f"{workdir} is one stage of a run: pass it as init_from, with a new --workdir")
    with lock_directory(workdir):
        yield
