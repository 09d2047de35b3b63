import csv
import io
import json
from pathlib import Path

import pytest

from dentaljax import study
from dentaljax.rendering.templates import render_template
from dentaljax.reports.tables import Cell, Table, format_csv
from dentaljax.study.designs import DESIGNS
from dentaljax.study.results import Result
from dentaljax.study.tables import make_score_tables, merge_class_scores
from dentaljax.teeth import CLASS_NAMES

MARKUP_TEXT = r"=<img src=x> | 50% & $a_b$ \input{x}"


def make_result(directory, seed, score, mask_ratio=None, fraction=0.1):
    parameters = {"model": "point_mae", "pretrained": bool(mask_ratio), "label_fraction": fraction, "seed": seed}
    parameters |= {"mask_ratio": mask_ratio, "patching": "fine", "patches": 512, "patch_size": 64}
    parameters["labelled_scans"] = round(120 * fraction)
    return Result(
        directory, "Point-MAE", "cpu", parameters, {"decimated_accuracy": score + 10, "decimated_miou_paper": score}
    )


def test_cells_show_mean_and_deviation_and_gains_are_paired_by_seed(tmp_path):
    scratch = [make_result(tmp_path, seed, score) for seed, score in enumerate((50.0, 60.0, 70.0))]
    pretrained = [make_result(tmp_path, seed, score, mask_ratio=0.3) for seed, score in ((0, 55.0), (2, 77.0))]
    results = [*scratch, make_result(tmp_path, 0, 80.0, fraction=0.3), *pretrained]
    main, gains, _ = make_score_tables(DESIGNS["limited-labels"], results, CLASS_NAMES)
    assert main.header == ["", "10% (12 scans)", "30% (36 scans)"]
    assert main.rows == [
        [Cell("Point-MAE, scratch"), ("70.0 ± 10.0 / 60.0 ± 10.0", "84.9 / 77.0"), ("90.0 / 80.0", "88.8 / 82.3")],
        [Cell("Point-MAE, pre-trained"), ("76.0 ± 15.6 / 66.0 ± 15.6", "89.9 / 84.0"), Cell("-")],
    ]
    assert [row[1:] for row in gains.rows] == [[Cell("2"), ("+6.0 ± 1.4 / +6.0 ± 1.4", "+5.0 / +7.0")]]


def test_merged_class_scores_are_weighted_by_face_count(tmp_path):
    per_class = {
        "left": {"accuracy": 90.0, "iou": 80.0, "faces": 300},
        "right": {"accuracy": 50.0, "iou": 40.0, "faces": 100},
        "absent": {"accuracy": None, "iou": 0.0, "faces": 0},
    }
    (tmp_path / "metrics.json").write_text(json.dumps({"decimated": {"per_class": per_class}}))
    run = make_result(tmp_path, 0, 0.0)
    assert merge_class_scores(run, list(per_class)) == pytest.approx((80, 70))
    assert merge_class_scores(run, ["absent"]) is None


def test_user_text_is_escaped_in_every_format():
    table = Table("Title", "", ["", MARKUP_TEXT], [[Cell(MARKUP_TEXT), Cell("1 ± 2")]])
    assert r"| =\<img src=x\> \| 50% \& \$a_b\$ \\input{x} | 1 ± 2 |" in table.to_markdown()
    escaped = r"=\textless{}img src=x\textgreater{} \textbar{} 50\% \& \$a\_b\$ \textbackslash{}input\{x\}"
    assert escaped + r" & 1 $\pm$ 2 \\" in table.to_latex()
    assert list(csv.reader(io.StringIO(format_csv([{"a": MARKUP_TEXT}, {"b": -1.5}])))) == [
        ["a", "b"],
        ["'" + MARKUP_TEXT, ""],
        ["", "-1.5"],
    ]
    texts = {"title": MARKUP_TEXT, "context": MARKUP_TEXT, "notes": [MARKUP_TEXT], "differences": [MARKUP_TEXT]}
    page = render_template(
        Path(study.__file__).with_name("study.html.jinja"),
        **texts,
        tables=[table],
        figures=[],
        settings={MARKUP_TEXT: MARKUP_TEXT},
    )
    assert "<img" not in page and "&lt;img" in page
