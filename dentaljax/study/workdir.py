"""A study's workdir, which is bound to one set of settings and scans. Runs can be added to it later."""

import json
from typing import Any

from dentaljax.datasets.splits import compute_digest
from dentaljax.errors import UserError, require
from dentaljax.pipeline.workdir import FREE_TO_CHANGE
from dentaljax.study.plan import RESULT_FILE_NAME, StudyPlan
from dentaljax.system.files import write_json

IDENTITY_FILE_NAME = "study.json"
CSV_FILE_NAME = "results.csv"
MARKDOWN_FILE_NAME = "tables.md"
LATEX_FILE_NAME = "tables.tex"
HTML_FILE_NAME = "report.html"
FIGURES_DIRECTORY_NAME = "figures"
OUTPUT_NAMES = (CSV_FILE_NAME, MARKDOWN_FILE_NAME, LATEX_FILE_NAME, HTML_FILE_NAME, FIGURES_DIRECTORY_NAME)


def get_user_settings(plan: StudyPlan) -> dict[str, str]:
    """Return the user's overrides, excluding paths, which can contain patient names."""
    return {name: value for name, value in plan.request.overrides.items() if name not in (*FREE_TO_CHANGE, "data.name")}


def _compute_identity(plan: StudyPlan) -> dict[str, Any]:
    splits = plan.splits
    digests = [
        splits.compute_stage_digest("pretrain"),
        splits.compute_stage_digest("finetune"),
        *(item.entry.labels_hash for item in splits.test),
    ]
    multipliers = ",".join(f"{multiplier:g}" for multiplier in plan.request.learning_rate_multipliers)
    tuning = {"--tune": multipliers} if multipliers else {}
    identity = {"the study": plan.request.name, "the preset": plan.preset, "the scans": compute_digest(digests)}
    return identity | tuning | get_user_settings(plan)


def check_workdir(plan: StudyPlan) -> None:
    """Raise `UserError` if the workdir holds another study, or files that this one would overwrite."""
    workdir = plan.workdir
    require(workdir.is_dir() or not workdir.exists(), f"{workdir} is a file, but --workdir must be a directory")
    if not (workdir / IDENTITY_FILE_NAME).exists():
        for name in filter(lambda name: (workdir / name).exists(), OUTPUT_NAMES):
            raise UserError(f"{workdir} holds no study, and its {name} would be overwritten: choose a new --workdir")
        return
    try:
        stored, current = dict(json.loads((workdir / IDENTITY_FILE_NAME).read_bytes())), _compute_identity(plan)
    except (ValueError, TypeError):
        raise UserError(f"{workdir / IDENTITY_FILE_NAME} is corrupt") from None
    changes = [
        "the scans or labels have changed"
        if name == "the scans"
        else f"{name} was {stored.get(name, 'not set')} and is now {current.get(name, 'not set')}"
        for name in stored | current
        if stored.get(name) != current.get(name)
    ]
    # Without a result or a checkpoint, the settings may change, such as to correct a mistyped one.
    has_progress = any(workdir.glob(f"*/*/{RESULT_FILE_NAME}")) or any(workdir.glob("*/*/*/latest/*"))
    require(
        not (changes and has_progress), f"{workdir} holds another study ({'; '.join(changes)}): choose a new --workdir"
    )


def record_study(plan: StudyPlan) -> None:
    write_json(plan.workdir / IDENTITY_FILE_NAME, _compute_identity(plan))
