import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from analysed_cases import assert_same_measurements, get_analysis, get_known_case

from dentaljax.cli import main
from dentaljax.io.write import encode_stl

NAME = "=A&B <i>"


def write_jaw(path, jaw, offset=0.0):
    scan = getattr(get_known_case(), jaw).scan
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_stl(replace(scan, vertices=scan.vertices + offset), ""))


def segment_known_jaw(mesh, model=None, jaw=None):
    (known,) = (
        result
        for result in (get_known_case().upper, get_known_case().lower)
        if len(result.scan.faces) == len(mesh.faces)
    )
    review = ("uncertain numbers: 37",) if known.jaw == "lower" else ()
    return replace(
        known, scan=mesh, accepted=False, predicted_jaw=known.jaw, predicted_teeth=known.teeth, review=review
    )


def run_analyse(*arguments, segment=segment_known_jaw):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dentaljax.inference.analyse.segment", segment)
        return main(["analyse", *map(str, arguments)])


def read_table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def read_json(path):
    return json.loads(path.read_bytes())


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("analyse")
    for jaw in ("upper", "lower"):
        write_jaw(directory / f"scans/{NAME}_{jaw}.stl", jaw)
    (directory / "scans/0_upper.stl").write_bytes(b"not a mesh")
    assert run_analyse(directory / "scans", "--out", directory / "out") == 1
    return directory


def test_json_holds_the_teeth_and_measurements(directory):
    stored, expected = read_json(directory / f"out/{NAME}.analysis.json"), get_analysis()
    assert stored["status"] == "review" and stored["in_occlusion"] and stored["scans"]["lower"] == f"{NAME}_lower.stl"
    assert_same_measurements(stored["measurements"])
    for tooth, expected_tooth in zip(stored["teeth"], expected.teeth, strict=True):
        assert {"mesial", "distal", "facial", "inner", "outer", "cusps"} <= set(tooth["landmarks"])
        np.testing.assert_allclose(tooth["landmarks"]["distal"], expected_tooth.landmarks.distal, atol=0.01)
        np.testing.assert_allclose(tooth["frame"], expected_tooth.frame, atol=0.01)


def test_tables_list_every_case_and_keep_names_as_text(directory):
    failed, case = read_table(directory / "out/cases.csv")
    assert (failed["case"], failed["status"]) == ("0", "failed") and failed["notes"].startswith("0_upper.stl: ")
    assert case["case"] == f"'{NAME}" and float(case["overjet_mm"]) == pytest.approx(3, abs=0.2)
    assert [int(row["fdi"]) for row in read_table(directory / "out/teeth.csv")] == [t.fdi for t in get_analysis().teeth]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_shows_the_page_in_clinical_orientation(directory, tmp_path):
    flags = "headless no-sandbox disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    page = subprocess.check_output(
        [*command, (directory / f"out/{NAME}.analysis.html").as_uri()], text=True, timeout=120
    )
    assert (
        "<h1>=A&amp;B &lt;i&gt;</h1>" in page
        and "uncertain numbers: 37" in page
        and "http" not in re.sub('data:[^"]*', "", page)
    )
    x, y = (
        {text: float(row[axis]) for *row, text in re.findall(r'x="([-\d.]+)" y="([-\d.]+)"[^>]*>(\w+)<', page)}
        for axis in (0, 1)
    )
    assert x["R"] < x["16"] < x["26"] < x["L"] and x["46"] < x["36"] and y["11"] < y["16"] and y["41"] > y["46"]
    assert page.count("<image ") == 7


def test_corrections_are_used_without_the_network_and_edited_tables_are_backed_up(directory, tmp_path):
    output_directory = shutil.copytree(directory / "out", tmp_path / "out")
    label_path, scan_path = output_directory / f"{NAME}_lower.json", directory / f"scans/{NAME}_lower.stl"
    fields, facial = read_json(label_path), get_analysis().jaws["lower"].teeth[36].landmarks.outer.round(3).tolist()
    fields |= {
        "face_labels": [0 if fdi == 37 else fdi for fdi in fields["face_labels"]],
        "landmarks": {"36": {"facial": facial}},
    }
    label_path.write_text(json.dumps(fields))
    (output_directory / "cases.csv").write_text("my notes")
    annotation_path = output_directory / f"{NAME}_lower__kpt.json"
    annotation_path.write_text("{}")

    assert run_analyse(scan_path, "--out", output_directory, segment=None) == 0
    stored = read_json(output_directory / f"{NAME}.analysis.json")
    teeth = {tooth["fdi"]: tooth for tooth in stored["teeth"]}
    assert stored["status"] == "ok" and 37 not in teeth and teeth[36]["landmarks"]["facial"] == pytest.approx(facial)
    assert [path.read_text() for path in output_directory.glob("*.bak")] == ["my notes"]
    assert annotation_path.read_text() == "{}"


def test_unrelated_names_out_of_occlusion_are_separate_cases(tmp_path):
    write_jaw(tmp_path / "smith.stl", "upper", offset=30)
    write_jaw(tmp_path / "jones.stl", "lower")
    assert run_analyse(tmp_path, "--out", tmp_path / "out") == 0
    rows = read_table(tmp_path / "out/cases.csv")
    assert [(row["case"], row["bolton_anterior_percent"]) for row in rows] == [("jones", ""), ("smith", "")]


def test_evaluate_scores_keypoints_against_annotations(directory, tmp_path):
    source, scores_path = tmp_path / "source", tmp_path / "scores.json"
    write_jaw(source / f"{NAME}_lower.stl", "lower")
    labels = {"numbering": "fdi", "face_labels": get_known_case().lower.face_labels.tolist()}
    (source / f"{NAME}_lower.json").write_text(json.dumps(labels))
    keypoints = read_json(directory / f"out/{NAME}_lower__kpt.json")
    objects = [
        keypoint | {"coord": np.add(keypoint["coord"], (0, 0, 0.25)).tolist()} for keypoint in keypoints["objects"]
    ]
    (source / "annotations").mkdir()
    Path(source, f"annotations/{NAME}_lower__kpt.json").write_text(json.dumps({"objects": objects}))

    arguments = ["--labels", directory / "out", "--source", source, "--split", "all", "--out", scores_path]
    assert not main(["evaluate", *map(str, arguments)])
    scores = read_json(scores_path)
    assert (scores["landmark_map"], scores["landmark_mar"]) == pytest.approx((27 / 30, np.exp(-0.3)))
    assert len(scores["landmark_classes"]) == 6
