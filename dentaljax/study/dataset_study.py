"""The paper's figure 4: tooth counts and frequencies in each split of a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.figure import Figure

from dentaljax.datasets import Dataset
from dentaljax.errors import require
from dentaljax.evaluation.metrics import MIN_TOOTH_FACE_COUNT
from dentaljax.reports.tables import Cell, Table
from dentaljax.scans.record import Record
from dentaljax.study.figures import RenderedFigure, render_figure
from dentaljax.study.plan import Run, StudyPlan
from dentaljax.study.report import Report, write_report_files
from dentaljax.study.tables import format_mean
from dentaljax.study.workdir import record_study
from dentaljax.teeth import CLASS_NAMES, FDI_BY_CLASS, GINGIVA, are_tooth_classes

TOOTH_CLASS_NAMES = CLASS_NAMES[1:]

type PresenceBySplit = Mapping[str, Bool[np.ndarray, "jaws teeth"]]


class DatasetStudy(StudyPlan):
    def write_report(self) -> str:
        dataset = self.splits.dataset
        splits = {split: records for split, records in dataset.splits.items() if split != "unlabelled"}
        require(splits and are_tooth_classes(dataset.classes), "the dataset study needs scans with tooth labels")
        rows, presence = [], {}
        for split, records in splits.items():
            presence[split] = np.zeros((len(records), len(TOOTH_CLASS_NAMES)), bool)
            for index, record in enumerate(records):
                presence[split][index] = is_present = _find_present_teeth(record)
                rows.append(_make_row(record, split, is_present))
        record_study(self)
        tables, figures = _make_tables(dataset, presence), _make_figures(dataset.name, presence)
        return write_report_files(self, Report(rows, tables, figures, f"Data: {dataset.name}."))

    def _plan_runs(self) -> list[Run]:
        return []


def _find_present_teeth(record: Record) -> Bool[np.ndarray, " teeth"]:
    labels = record.original_labels
    return np.bincount(labels[labels > GINGIVA], minlength=len(CLASS_NAMES))[1:] >= MIN_TOOTH_FACE_COUNT


def _make_row(record: Record, split: str, is_present: Bool[np.ndarray, " teeth"]) -> dict[str, Any]:
    fdi = np.array(FDI_BY_CLASS["lower" if record.jaw == "lower" else "upper"][1:])
    return {
        "scan": record.scan_id,
        "patient": record.patient_id,
        "split": split,
        "jaw": record.jaw,
        "teeth": int(is_present.sum()),
        "missing": " ".join(map(str, fdi[~is_present])),
    }


def _make_tables(dataset: Dataset, presence: PresenceBySplit) -> list[Table]:
    split_rows = []
    for split, is_present in presence.items():
        patient_count, counts = len({entry.patient_id for entry in dataset.index[split]}), is_present.sum(1).tolist()
        values = (split, len(is_present), patient_count, format_mean(counts), min(counts), max(counts))
        split_rows.append([Cell(str(value)) for value in values])
    tooth_rows = [
        [Cell(name), *(Cell(f"{100 * is_present[:, index].mean():.1f}") for is_present in presence.values())]
        for index, name in enumerate(TOOTH_CLASS_NAMES)
    ]
    caption = f"A tooth has at least {MIN_TOOTH_FACE_COUNT} faces. ± is the standard deviation over jaws."
    return [
        Table("Teeth per jaw", caption, ["split", "jaws", "patients", "teeth", "fewest", "most"], split_rows),
        Table("Each tooth", "The percentage of jaws that have it.", ["FDI, upper/lower", *presence], tooth_rows),
    ]


def _make_figures(source: str, presence: PresenceBySplit) -> list[RenderedFigure]:
    counts = {split: is_present.sum(1) for split, is_present in presence.items()}
    count_range = np.arange(min(map(min, counts.values())), len(TOOTH_CLASS_NAMES) + 1)
    histograms = {split: (values[:, None] == count_range).mean(0) for split, values in counts.items()}
    count_figure = _plot_bars(histograms, list(map(str, count_range)), "teeth in the jaw")
    frequencies = {split: is_present.mean(0) for split, is_present in presence.items()}
    tooth_figure = _plot_bars(frequencies, [name.split()[0] for name in TOOTH_CLASS_NAMES], "FDI, upper/lower")
    return [
        render_figure("teeth_per_jaw", "The distribution of the tooth count per jaw.", count_figure, source),
        render_figure("each_tooth", "The percentage of jaws that have each tooth.", tooth_figure, source),
    ]


def _plot_bars(fractions: Mapping[str, Float[np.ndarray, " bars"]], tick_labels: list[str], x_label: str) -> Figure:
    figure, width = Figure((9.5, 3.1), layout="constrained"), 0.8 / len(fractions)
    axes, positions = figure.subplots(), np.arange(len(tick_labels))
    for index, (split, heights) in enumerate(fractions.items()):
        axes.bar(positions - 0.4 + (index + 0.5) * width, 100 * heights, width, label=split)
    axes.set_xticks(positions, tick_labels, fontsize=9)
    axes.set(xlabel=x_label, ylabel="percent of jaws")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure
