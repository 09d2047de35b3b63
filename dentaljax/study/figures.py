"""Figures of a training study: the paper's figures 6 to 12, and the pre-training curves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dentaljax.io.names import escape_control_characters
from dentaljax.pipeline.run import PREDICTIONS_FILE
from dentaljax.rendering.colours import get_class_colours
from dentaljax.reports.figures import CAMERA_TILT_RADIANS, downsample_curve, encode_png, plot_mesh
from dentaljax.study.plan import StudyPlan
from dentaljax.study.results import Result, ResultNamer, format_label_fraction, group_results
from dentaljax.training.log import read_log

Curve = Float[np.ndarray, "points 2"]
Panels = dict[str, dict[str, list[Curve]]]  # a curve per seed, by panel title and line label


@dataclass(frozen=True)
class RenderedFigure:
    name: str
    caption: str
    png: bytes


def render_figure(name: str, caption: str, figure: Figure, source: str) -> RenderedFigure:
    """Encode `figure` with `source` printed in it, so that a copied image still names its data."""
    figure.supxlabel(source, x=0.995, ha="right", fontsize=8, color="#4a5568", parse_math=False)
    return RenderedFigure(name, caption, encode_png(figure))


def make_figures(plan: StudyPlan, results: list[Result]) -> Iterator[RenderedFigure]:
    namer, source = ResultNamer(results), f"{plan.splits.dataset.name}, {plan.preset} preset"
    split = "validation" if plan.splits.validation else "test"
    for score in ("accuracy", "miou_paper"):
        panels: Panels = defaultdict(lambda: defaultdict(list))
        for result in results:
            if plan.design.table_columns == "model":
                panel, line = result.title, namer.format_settings(result)
            else:
                panel = format_label_fraction(result) if namer.shows_fraction else ""
                line = namer.format_name(result, include_fraction=False)
            panels[panel][line].append(_drop_initial_step(_read_curve(result.directory / "finetune", split, score)))
        caption = f"{score} on the {split} scans during fine-tuning, on each network's own faces."
        yield render_figure(score, caption, _plot_curves(panels, "step", f"{split} {score}"), source)
    if len(group_results(results, format_label_fraction)) > 1:
        yield render_figure(
            "labels", "miou_paper by the number of labelled scans.", _plot_label_fractions(results, namer), source
        )
    if plan.design.plots_predictions:
        caption = "The test scans with the best, median and worst mean score, with the first seed."
        yield render_figure("predictions", caption, _plot_predictions(plan, results, namer), source)
    yield from _make_pretraining_figures(plan, results)


def _read_curve(stage_directory: Path, split: str, name: str) -> Curve:
    rows = [(row["step"], row[name]) for row in read_log(stage_directory) if row["split"] == split and name in row]
    return downsample_curve(np.array(rows)) if rows else np.empty((0, 2))


def _drop_initial_step(curve: Curve) -> Curve:
    """Remove step 0, whose untrained score would compress the y axis."""
    return curve[curve[:, 0] > 0]


def _plot_curves(panels: Panels, x_label: str, y_label: str, share_y_axis: bool = True) -> Figure:
    """Plot each line as the mean over its seeds, in a band from their minimum to their maximum."""
    labels = list(dict.fromkeys(label for lines in panels.values() for label in lines))
    figure = Figure((2.6 + max(4.6, 2.9 * len(panels)), 3.2), layout="constrained")
    handles = {}
    for axes, (title, lines) in zip(
        figure.subplots(1, len(panels), sharey=share_y_axis, squeeze=False)[0], panels.items(), strict=True
    ):
        for label, curves in lines.items():
            points, colour = np.concatenate(curves), f"C{labels.index(label) % 10}"
            x_values = np.unique(points[:, 0])
            seed_values = [points[points[:, 0] == x, 1] for x in x_values]
            style = "--" if "scratch" in label else "-"
            marker = "o" if len(x_values) < 12 else ""
            (handles[label],) = axes.plot(
                x_values, [*map(np.mean, seed_values)], style, color=colour, marker=marker, ms=3
            )
            axes.fill_between(
                x_values, [*map(min, seed_values)], [*map(max, seed_values)], color=colour, alpha=0.15, linewidth=0
            )
        axes.set(title=title, xlabel=x_label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#edf2f7")
    figure.axes[0].set_ylabel(y_label)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False, fontsize=8)
    return figure


def _plot_label_fractions(results: list[Result], namer: ResultNamer) -> Figure:
    groups = group_results(results, lambda result: namer.format_name(result, include_fraction=False))
    lines = {
        label: [np.array([(run.parameters["labelled_scans"], run.scores["decimated_miou_paper"]) for run in runs])]
        for label, runs in groups.items()
    }
    return _plot_curves({"": lines}, "labelled scans", "test miou_paper")


def _plot_predictions(plan: StudyPlan, results: list[Result], namer: ResultNamer) -> Figure:
    first_runs = {label: runs[0] for label, runs in group_results(results, namer.format_name).items()}
    scores = np.mean([[scan["miou_paper"] for scan in run.metrics["per_scan"]] for run in first_runs.values()], 0)
    order = np.argsort(-scores)
    scan_indices = list(dict.fromkeys(order[[0, len(order) // 2, -1]]))
    predictions = {label: _read_predictions(run, scan_indices) for label, run in first_runs.items()}
    tilt = plan.design.camera_tilt_radians or CAMERA_TILT_RADIANS
    figure = Figure((2.3 * (len(first_runs) + 1), 2.3 * len(scan_indices) + 0.5), layout="constrained")
    for row_index, panels in enumerate(figure.subplots(len(scan_indices), len(first_runs) + 1, squeeze=False)):
        record = plan.splits.test[scan_indices[row_index]].record
        face_classes = {"truth": record.labels} | {label: classes[row_index] for label, classes in predictions.items()}
        for axes, (label, classes) in zip(panels, face_classes.items(), strict=True):
            title = "" if row_index else label.replace(", ", "\n", 1)
            plot_mesh(axes, record.mesh, get_class_colours(classes), title, 300, tilt)
        panels[0].set_ylabel(escape_control_characters(record.scan_id), fontsize=8, parse_math=False)
    return figure


def _read_predictions(result: Result, scan_indices: Sequence[int]) -> np.ndarray:
    with (result.directory / PREDICTIONS_FILE).open("rb") as file, np.load(file) as stored:
        return stored["classes"][scan_indices]


def _make_pretraining_figures(plan: StudyPlan, results: list[Result]) -> Iterator[RenderedFigure]:
    for name, split, caption in (
        ("loss", "train", "The loss of each pre-training."),
        ("accuracy", "probe", "The token accuracy of a linear probe. Step 0 has random weights."),
    ):
        panels: Panels = defaultdict(dict)
        for result in filter(lambda result: result.parameters["pretrained"], results):
            model, patching, mask_ratio = (result.parameters[key] for key in ("model", "patching", "mask_ratio"))
            line = f"{patching} patches, m={mask_ratio:g}"
            if line not in panels.get(result.title, ()):
                curve = _read_curve(
                    plan.get_pretraining_directory(model, patching, mask_ratio) / "pretrain", split, name
                )
                if len(curve):
                    panels[result.title][line] = [curve]
        if panels:
            figure = _plot_curves(panels, "pre-training step", f"{split} {name}", share_y_axis=name != "loss")
            for axes in figure.axes:
                axes.set_yscale("log" if name == "loss" else "linear")
            yield render_figure(
                f"pretraining_{split}", caption, figure, f"{plan.splits.dataset.builder_name}, {plan.preset} preset"
            )
