"""A study's results, in the layouts of the paper's tables 1 to 5."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from dentaljax.reports.tables import Cell, Table
from dentaljax.study import published
from dentaljax.study.designs import Design
from dentaljax.study.published import ScorePair
from dentaljax.study.results import Result, ResultNamer, format_label_fraction, group_results
from dentaljax.teeth import CLASS_NAMES, TOOTH_TYPES, are_tooth_classes

MISSING_VALUE = "-"
PAPER_METRICS = ("decimated_accuracy", "decimated_miou_paper")
ORIGINAL_MESH_METRICS = ("accuracy", "miou", "miou_paper", "tooth_iou", "all_teeth_right")
SCORE_CAPTION = "Accuracy / miou_paper in percent, on 16,384 faces as the paper scores them."


def format_mean(values: Sequence[float], format_spec: str = ".1f") -> str:
    """Format the mean of `values`, with the sample standard deviation if there are several."""
    if not values:
        return MISSING_VALUE
    deviation = f" ± {np.std(values, ddof=1):{format_spec.lstrip('+')}}" if len(values) > 1 else ""
    return f"{np.mean(values):{format_spec}}{deviation}"


def make_score_tables(design: Design, results: list[Result], classes: Sequence[str], note: str = "") -> list[Table]:
    """Return the non-empty tables of a training study. `note` is appended to the captions of test scores."""
    namer = ResultNamer(results)
    if design.table_columns == "class":
        main_table = _make_class_table(design, results, namer, classes)
    elif design.table_columns == "model":
        main_table = _make_pivot_table(design, results, namer.format_settings, lambda result: result.title)
    else:
        format_row = partial(namer.format_name, include_fraction=False)
        main_table = _make_pivot_table(design, results, format_row, format_label_fraction)
    test_tables = (main_table, _make_gain_table(design, results, namer), _make_metric_table(results, namer))
    tables = [*(table.append_note(note) for table in test_tables), _make_tuning_table(results, namer)]
    return [table for table in tables if table.rows]


def _collect_scores(results: Iterable[Result], name: str) -> list[float]:
    return [result.scores[name] for result in results if name in result.scores]


def _make_pair_cell(
    measured: Iterable[Sequence[float]], published_scores: ScorePair | None, format_spec: str = ".1f"
) -> Cell:
    text = " / ".join(format_mean(values, format_spec) for values in measured)
    return Cell(text, " / ".join(f"{score:{format_spec}}" for score in published_scores or ()))


def _make_overall_cell(design: Design, runs: list[Result]) -> Cell:
    measured = (_collect_scores(runs, name) for name in PAPER_METRICS)
    return _make_pair_cell(measured, design.get_published_scores(runs[0].parameters))


def _make_pivot_table(
    design: Design, results: list[Result], format_row: Callable[[Result], str], format_column: Callable[[Result], str]
) -> Table:
    by_fraction = sorted(results, key=lambda result: result.parameters["label_fraction"])
    columns = list(group_results(by_fraction, format_column))
    rows = []
    for name, runs in group_results(results, format_row).items():
        groups = group_results(runs, format_column)
        cells = {column: _make_overall_cell(design, seed_runs) for column, seed_runs in groups.items()}
        rows.append([Cell(name), *(cells.get(column, Cell(MISSING_VALUE)) for column in columns)])
    return Table(design.table_title, SCORE_CAPTION + _describe_patchings(results), ["", *columns], rows)


def _describe_patchings(results: list[Result]) -> str:
    patchings = dict.fromkeys(
        (result.parameters["patching"], result.parameters["patches"], result.parameters["patch_size"])
        for result in results
        if result.parameters["patches"]
    )
    if all(name != "coarse" for name, _, _ in patchings):
        return ""
    return f" Patches: {'; '.join(f'{name} is n={count}, k={size}' for name, count, size in patchings)}."


def _make_class_table(design: Design, results: list[Result], namer: ResultNamer, classes: Sequence[str]) -> Table:
    class_groups = {name: [name] for name in classes}
    if are_tooth_classes(classes):
        class_groups = {"gum": ["gum"]} | {
            tooth_type: [name for name in CLASS_NAMES if tooth_type in name] for tooth_type in TOOTH_TYPES[::-1]
        }
    rows = []
    for name, runs in group_results(results, namer.format_name).items():
        cells = [Cell(name), _make_overall_cell(design, runs)]
        for group_name, class_names in class_groups.items():
            scores = [merged for run in runs if (merged := merge_class_scores(run, class_names))]
            published_scores = published.get_segmentation_scores(runs[0].parameters, group_name)
            cells.append(
                _make_pair_cell(zip(*scores, strict=True), published_scores) if scores else Cell(MISSING_VALUE)
            )
        rows.append(cells)
    caption = f"{SCORE_CAPTION} Each type has its pooled accuracy / IoU, with left and right weighted by their faces."
    return Table(design.table_title, caption, ["", "overall", *class_groups], rows)


def merge_class_scores(result: Result, classes: list[str]) -> ScorePair | None:
    """Return the face-weighted accuracy and IoU of `classes`, or None if the test scans have none of their faces."""
    present = [row for name in classes if (row := result.metrics["decimated"]["per_class"][name])["faces"]]
    if not present:
        return None
    accuracy, iou = np.average([(row["accuracy"], row["iou"]) for row in present], 0, [row["faces"] for row in present])
    return accuracy, iou


def _make_gain_table(design: Design, results: list[Result], namer: ResultNamer) -> Table:
    def get_pairing_key(result: Result) -> tuple[object, ...]:
        return tuple(result.parameters[name] for name in ("model", "patching", "label_fraction", "seed"))

    scratch = {get_pairing_key(result): result for result in results if not result.parameters["pretrained"]}
    paired = [result for result in results if result.parameters["pretrained"] and get_pairing_key(result) in scratch]
    extra_metrics = [name for name in ("miou", "tooth_iou") if _collect_scores(results, name)]
    rows = []
    for label, runs in group_results(paired, namer.format_name).items():
        gains = {
            name: [run.scores[name] - scratch[get_pairing_key(run)].scores[name] for run in runs]
            for name in (*PAPER_METRICS, *extra_metrics)
        }
        pretrained_scores, scratch_scores = (
            design.get_published_scores(run.parameters) for run in (runs[0], scratch[get_pairing_key(runs[0])])
        )
        published_scores = (
            (pretrained_scores[0] - scratch_scores[0], pretrained_scores[1] - scratch_scores[1])
            if pretrained_scores and scratch_scores
            else None
        )
        overall = _make_pair_cell(map(gains.__getitem__, PAPER_METRICS), published_scores, "+.1f")
        extra_cells = [Cell(format_mean(gains[name], "+.1f")) for name in extra_metrics]
        rows.append([Cell(label), Cell(str(len(runs))), overall, *extra_cells])
    caption = (
        "Points gained over the run from scratch with the same seed; miou and tooth_iou are on the original faces."
    )
    return Table("Gain from pre-training", caption, ["", "seeds", "accuracy / miou_paper", *extra_metrics], rows)


def _make_metric_table(results: list[Result], namer: ResultNamer) -> Table:
    scores = [name for name in ORIGINAL_MESH_METRICS if _collect_scores(results, name)]
    rows = [
        [Cell(label), Cell(str(len(runs))), *(Cell(format_mean(_collect_scores(runs, name))) for name in scores)]
        for label, runs in group_results(results, namer.format_name).items()
    ]
    return Table("All metrics", "In percent, on each scan's original faces.", ["", "seeds", *scores], rows)


def _make_tuning_table(results: list[Result], namer: ResultNamer) -> Table:
    tuned = {label: runs[0] for label, runs in group_results(results, namer.format_name).items() if runs[0].tuning}
    multipliers = sorted({multiplier for run in tuned.values() for multiplier in run.tuning}, key=float)
    rows = []
    for label, run in tuned.items():
        scores = (
            f"{run.tuning[multiplier]:.1f}" if multiplier in run.tuning else "failed" for multiplier in multipliers
        )
        rows.append([Cell(label), *map(Cell, scores), Cell(f"{run.scores['learning_rate']:g}")])
    caption = "Validation miou_paper of one trial at each multiple of the network's own fine-tuning rate."
    return Table(
        "Learning rates", caption, ["", *(f"x{multiplier}" for multiplier in multipliers), "chosen rate"], rows
    )


def make_cost_table(results: list[Result]) -> Table:
    def format_row_name(result: Result) -> str:
        parameters = result.parameters
        sizes = {"n": parameters["patches"], "k": parameters["patch_size"], "m": parameters["mask_ratio"]}
        stage = {"dvae": " dVAE", "finetune": " fine-tuning"}.get(parameters["stage"], "")
        return result.title + stage + "".join(f", {name}={value:g}" for name, value in sizes.items() if value)

    columns = {  # heading, unit, and whether the value varies between seeds
        "batch": ("batch", 1, False),
        "parameters": ("parameters, M", 1e6, False),
        "memory_gb": ("GB", 1, False),
        "scans_per_second": ("scans a second", 1, True),
        "hours": ("hours", 1, True),
    }
    rows = []
    for name, runs in group_results(results, format_row_name).items():
        cells, published_scores = [Cell(name)], published.get_cost(runs[0].parameters)
        for score, (_, unit, varies) in columns.items():
            measured = [value / unit for value in _collect_scores(runs if varies else runs[:1], score)]
            format_spec = ".3g" if measured[0] < 1000 else ".0f"
            published_value = f"{published_scores[score] / unit:g}" if score in published_scores else ""
            cells.append(Cell(format_mean(measured, format_spec), published_value))
        rows.append(cells)
    caption = "GB is the compiled step's memory on one device. Hours are for a whole stage, at the measured step rate."
    return Table("Cost (the paper's table 1)", caption, ["", *(heading for heading, *_ in columns.values())], rows)
