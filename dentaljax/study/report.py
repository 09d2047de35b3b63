"""A study's output files: results.csv, tables in Markdown and LaTeX, figures, and an HTML report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dentaljax.datasets.splits import Splits
from dentaljax.errors import require
from dentaljax.rendering.templates import render_template
from dentaljax.reports.figures import encode_data_uri
from dentaljax.reports.tables import Table, format_csv
from dentaljax.study.figures import RenderedFigure
from dentaljax.study.plan import StudyPlan
from dentaljax.study.published import PRETRAINING_SCAN_COUNT
from dentaljax.study.results import Result, format_devices, read_results
from dentaljax.study.workdir import (
    CSV_FILE_NAME,
    FIGURES_DIRECTORY_NAME,
    HTML_FILE_NAME,
    IDENTITY_FILE_NAME,
    LATEX_FILE_NAME,
    MARKDOWN_FILE_NAME,
    get_user_settings,
)
from dentaljax.system.files import write_files_atomically
from dentaljax.system.locks import acquire_lock

CONSOLE_TABLE_COUNT = 2


@dataclass(frozen=True)
class Report:
    rows: Sequence[Mapping[str, Any]]  # of results.csv
    tables: list[Table]
    figures: list[RenderedFigure]
    context: str
    differences: list[str] | None = None  # from the paper's protocol; None if no published value is shown


def write_run_report(plan: StudyPlan, make_report: Callable[[list[Result]], Report]) -> str:
    """Write the report of the finished runs, and return a summary for the console."""
    require((plan.workdir / IDENTITY_FILE_NAME).exists(), f"{plan.workdir} holds no study")
    # Reading under the lock ensures that the last writer has the newest results.
    with acquire_lock(plan.workdir / ".report.lock", blocking=True):
        results = read_results(plan)
        if not results:
            return "no run has finished, so there are no results"
        return write_report_files(plan, make_report(results))


def make_run_report(
    plan: StudyPlan, results: list[Result], tables: list[Table], figures: list[RenderedFigure], differences: list[str]
) -> Report:
    dataset = plan.splits.dataset
    metadata = {"dataset": dataset.name, "synthetic": dataset.is_synthetic, "preset": plan.preset}
    rows = [
        result.parameters | result.scores | metadata | {"device": result.device, "run": result.directory.name}
        for result in results
    ]
    context = f"Data: {dataset.name}; {plan.preset} preset; device: {format_devices(results)}."
    if unfinished_count := sum(not run.is_finished for run in plan.runs):
        context += f" {unfinished_count} of {len(plan.runs)} runs are not finished."
    return Report(rows, tables, figures, context, differences)


def list_protocol_differences(plan: StudyPlan, pretraining_splits: Splits | None) -> list[str]:
    """Return the differences from the paper's protocol. The results are comparable only if there are none."""
    differences, dataset_name = [], plan.splits.dataset.name
    if plan.design.has_private_data:
        differences.append("the paper's scans are private")
    elif dataset_name != "teeth3ds":
        differences.append(f"the data is {dataset_name}, not Teeth3DS")
    elif plan.request.overrides.get("data.split") != "teeth3ds":
        differences.append("the paper probably used Teeth3DS's other split (data.split=teeth3ds)")
    if plan.preset != "paper":
        differences.append(f"the preset is {plan.preset}, not paper")
    scan_count = len(pretraining_splits.get_stage_scans("pretrain")) if pretraining_splits is not None else 0
    if 0 < scan_count < PRETRAINING_SCAN_COUNT:
        differences.append(f"pre-training has {scan_count:,} scans, not over {PRETRAINING_SCAN_COUNT:,}")
    if plan.design.has_equal_step_counts:
        differences.append("the subsets are not the paper's, and all take the same number of steps")
    if plan.request.learning_rate_multipliers:
        differences.append("learning rates were tuned")
    if changed_settings := sorted(get_user_settings(plan).keys() - {"data.split"}):
        differences.append(f"settings were changed ({', '.join(changed_settings)})")
    return differences


def write_report_files(plan: StudyPlan, report: Report) -> str:
    """Write `report` to the workdir, and return its first tables and the HTML file's path."""
    dataset, warning = plan.splits.dataset, ""
    if dataset.is_synthetic:
        subject = "jaws" if dataset.name == dataset.builder_name else "braces"
        warning = f"The {subject} are synthetic, and figures for them do not predict those for real ones."
    html = render_template(
        Path(__file__).with_name("study.html.jinja"),
        title=plan.design.title,
        context=report.context,
        notes=[note for note in (warning, *dataset.notes) if note],
        differences=report.differences,
        tables=report.tables,
        figures=[(figure.caption, encode_data_uri(figure.png)) for figure in report.figures],
        settings=get_user_settings(plan),
    )
    # Each table repeats the context, because it may be copied into another document.
    tables = [table.append_note(f"{report.context} {warning}") for table in report.tables]
    markdown_tables = [table.to_markdown() for table in tables]
    texts = {
        CSV_FILE_NAME: format_csv(report.rows),
        MARKDOWN_FILE_NAME: "\n".join(markdown_tables),
        LATEX_FILE_NAME: "\n".join(table.to_latex() for table in tables),
        HTML_FILE_NAME: html,
    }
    contents = {plan.workdir / name: text.encode() for name, text in texts.items()}
    contents |= {plan.workdir / FIGURES_DIRECTORY_NAME / f"{figure.name}.png": figure.png for figure in report.figures}
    write_files_atomically(contents)
    return "\n".join(["", *markdown_tables[:CONSOLE_TABLE_COUNT], f"report: {plan.workdir / HTML_FILE_NAME}"])
