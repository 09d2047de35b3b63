"""Execution of a study's runs, by any number of concurrent processes in one workdir."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jax
from filelock import Timeout

from dentaljax.backend import runtime
from dentaljax.errors import UserError
from dentaljax.models.method import Method
from dentaljax.pipeline.workdir import check_resumable
from dentaljax.study.plan import RESULT_FILE_NAME, Run, StudyPlan
from dentaljax.study.workdir import record_study
from dentaljax.system import allocator
from dentaljax.system.files import write_json
from dentaljax.system.locks import acquire_lock

logger = logging.getLogger(__name__)


def execute_runs(plan: StudyPlan, runs: Sequence[Run]) -> dict[str, str]:
    """Return the error message of each failed run, by run name. A failure skips only the dependent runs."""
    for parent in filter(lambda parent: parent.is_finished, plan.parents):  # another study may have written it
        check_resumable(parent.directory, parent.config, plan.get_splits(parent.config.data))
    record_study(plan)
    failures: dict[str, str] = {}
    # The first pass skips runs that another process has locked, and the second waits for them.
    for blocking in (False, True):
        for run in runs:
            _execute_with_dependencies(plan, run, blocking, failures)
    return failures


def _execute_with_dependencies(plan: StudyPlan, run: Run, blocking: bool, failures: dict[str, str]) -> bool:
    """Execute `run` after its dependencies, and return whether it is finished. A failed trial is only excluded."""
    name = run.directory.name
    if (
        run.is_finished
        or name in failures
        or (run.parent and not _execute_with_dependencies(plan, run.parent, blocking, failures))
    ):
        return run.is_finished
    trials_ended = [
        _execute_with_dependencies(plan, trial, blocking, failures) or trial.directory.name in failures
        for trial in run.trials
    ]
    if trials_ended and not (all(trials_ended) and any(trial.is_finished for trial in run.trials)):
        return False
    if blocking:
        logger.info("waiting for the lock on %s", name)
    with suppress(Timeout), acquire_lock(run.directory / ".study.lock", blocking=blocking):
        if not run.is_finished:
            finished_count = sum(other.is_finished for other in plan.runs)
            logger.info("\n%s (%d of %d runs finished)", name, finished_count, len(plan.runs))
            try:
                write_json(run.directory / RESULT_FILE_NAME, _execute_run(plan, run))
            except (UserError, RuntimeError) as error:  # such as a non-finite loss, or out of memory
                failures[name] = str(error).partition("\n")[0]
                logger.info("%s failed: %s", name, failures[name])
            allocator.release_memory()
    return run.is_finished


@lru_cache(maxsize=1)  # consecutive runs of one `method` share compiled code
def _clear_compilation_caches(method: Method) -> None:
    """Free compiled code, whose memory mappings would reach Linux's limit of 65,530 and crash the process."""
    jax.clear_caches()


def _execute_run(plan: StudyPlan, run: Run) -> dict[str, Any]:
    _clear_compilation_caches(run.method)
    metadata = {"title": run.method.title, "device": runtime.describe_devices(), "facts": run.parameters}
    return metadata | plan.execute_run(run)
