"""`dentaljax segment` on files and directories, with a stub network."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from repository import ROOT
from scan_files import encode_binary_stl, write_file
from segment_command import (
    FDI,
    MESH,
    correct_label_file,
    hash_scan_file,
    load_training_labels,
    read_scan_hashes,
    read_summary,
    run_segment,
    stub_network,
    write_relabelled_vtp,
    write_scan,
)
from segmentations import segment_ridge

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh
from dentaljax.inference.batch import THREAD_COUNT, segment_files
from dentaljax.io.input_paths import find_inputs
from dentaljax.scans.synthetic import generate_jaw
from tfds_builders import detect_dataset_name, scan_folder

__all__ = ["stub_network"]


def test_every_file_gets_a_status_and_failures_do_not_stop_the_batch(capsys):
    write_scan("in/good.stl"), write_scan("in/deep/er/=cmd.OBJ", 1)
    write_file(Path("in/cut.stl"), encode_binary_stl(MESH)[:999])
    write_file(Path("in/flat.stl"), encode_binary_stl(Mesh(MESH.vertices / 10, MESH.faces)))
    for ignored_name in ("._good.stl", "__MACOSX/good.stl", "notes.txt"):
        write_file(Path("in", ignored_name), b"junk")
    Path("empty").mkdir()
    write_scan("@bob.stl")
    assert run_segment("in gone.stl empty @bob.stl in/good.stl --out out --jaw lower") == 1

    assert {name: (row["status"], row["jaw"], row["labels"]) for name, row in read_summary().items()} == {
        "'@bob.stl": ("ok", "lower", "'@bob.json"),
        "cut.stl": ("failed", "", ""),
        "deep/er/=cmd.OBJ": ("ok", "lower", "deep/er/=cmd.json"),
        "empty": ("failed", "", ""),
        "flat.stl": ("no teeth found", "", "flat.json"),
        "gone.stl": ("failed", "", ""),
        "good.stl": ("ok", "lower", "good.json"),
    }
    output = capsys.readouterr()
    assert len(output.err.splitlines()) == 3 and "error: cut.stl: failed: it is truncated" in output.err
    assert "3 ok, 3 failed, 1 no teeth found" in output.out
    assert run_segment("in/flat.stl --out out") == 0 and len(read_summary()) == 7


def test_exception_fails_only_its_scan_and_prefetch_is_bounded():
    started = []

    def segment_or_fail(path):
        started.append(path)
        if path.stem == "0":
            raise ZeroDivisionError("a bug")
        return segment_ridge(path)

    rows = segment_files(
        find_inputs([write_scan(f"{number}.stl") for number in range(8)]), segment_or_fail, Path("out")
    )
    assert str(next(rows)) == "0.stl: failed: ZeroDivisionError: a bug"
    assert len(started) <= THREAD_COUNT + 1
    assert [row.labels for row in rows] == [f"{number}.json" for number in range(1, 8)]


@pytest.mark.parametrize(
    "names", ["a.stl a.obj", "x/a.stl y/a.stl z/a.stl", "x/A.stl y/a.stl", "x/a.stl y/a.stl.obj z/a.obj"]
)
@pytest.mark.parametrize("is_one_command", [True, False])
def test_scans_with_equal_stems_do_not_overwrite_each_other(names, is_one_command):
    paths = [write_scan(name, seed) for seed, name in enumerate(names.split())]
    for arguments in [names] if is_one_command else names.split():
        assert run_segment(f"{arguments} --out out") == 0
    first = read_scan_hashes()
    assert sorted(first.values()) == sorted(map(hash_scan_file, paths))
    assert len({name.lower() for name in first}) == len(paths)
    for arguments in [" ".join(names.split()[::-1])] if is_one_command else names.split()[::-1]:
        assert run_segment(f"{arguments} --out out") == 0
    assert read_scan_hashes() == first


def test_unexpanded_glob_keeps_directories_of_equal_names():
    ann, bob = write_scan("clinic/ann/upper.stl"), write_scan("clinic/bob/upper.stl", 1)
    assert run_segment("clinic/*/upper.stl --out out") == 0
    assert read_scan_hashes() == {"ann/upper.json": hash_scan_file(ann), "bob/upper.json": hash_scan_file(bob)}


def test_input_directory_accepts_repeated_output_and_is_trainable():
    write_scan("in/a.stl"), write_scan("in/a.obj", 1), write_scan("in/b.obj", 2)
    assert run_segment("in --out in --write ply,vtp,stl") == 0
    rescanned = write_scan("in/b.obj", 3)
    assert run_segment("in --out in") == 0
    assert [row["labels"] for row in read_summary("in").values()] == ["a.obj.json", "a.stl.json", "b.json"]
    assert read_scan_hashes("in")["b.json"] == hash_scan_file(rescanned)
    correct_label_file("in/a.stl.json", "labels")
    assert load_training_labels("in") == {"a.obj": None, "a.stl": {0, 21, 23}, "b": None}


def test_foreign_labels_are_kept_or_backed_up(capsys):
    for name in ("true.stl", "true.obj", "untouched.stl"):
        write_scan(f"in/{name}")
    truth = write_file(Path("in/true.json"), {"face_labels": FDI.tolist()})
    content = truth.read_bytes()
    assert run_segment("in --out in") == 1
    assert run_segment("in --out in --jaw lower") == 1
    assert [row["status"] for row in read_summary("in").values()] == ["kept", "kept", "ok"]
    assert truth.read_bytes() == content
    assert json.loads(Path("in/untouched.json").read_bytes())["jaw"] == "lower"
    assert "--overwrite" in capsys.readouterr().err
    assert run_segment("in --out in --overwrite") == 0 and b"seal" in truth.read_bytes()
    assert [path.read_bytes() for path in Path("in").glob("true.json.*.bak")] == [content]


def test_id_patient_follows_the_dataset_rule():
    for seed, name in enumerate(("case001/UpperJaw.stl", "case001/LowerJaw.stl", "Case002/UpperJaw.stl")):
        write_scan(f"in/{name}", seed)
    assert run_segment("in --out out") == run_segment("in/Case002/UpperJaw.stl --out out") == 0
    patient_ids = [json.loads(path.read_bytes())["id_patient"] for path in sorted(Path("out").rglob("*.json"))]
    assert patient_ids == ["Case002", "Case002", "case001", "case001"]


def test_prediction_is_not_used_as_labels_of_another_scan():
    write_scan("lab/a.stl"), write_scan("new/a.stl", 1)
    assert run_segment("new --out lab") == 0
    assert scan_folder.plan(Path("lab"), use_labels=True).items[0].load().fdi is None


def test_overwrite_never_replaces_an_input():
    write_scan("a.obj")
    before = write_relabelled_vtp("a.fdi.vtp").read_bytes()
    assert run_segment("a.obj a.fdi.vtp --out . --write vtp --overwrite") == 0
    assert Path("a.fdi.vtp").read_bytes() == before


@pytest.mark.parametrize(("output_directory", "name"), [("in", "a"), ("out", "a.fdi")])
def test_corrected_vtp_or_json_is_used_for_training(output_directory, name):
    write_scan("in/a.obj")
    assert run_segment(f"in --out {output_directory} --write vtp,ply,stl") == 0
    assert detect_dataset_name(Path(output_directory)) == "scan_folder" and load_training_labels(output_directory) == {
        name: None
    }
    write_relabelled_vtp(f"{output_directory}/a.fdi.vtp")
    assert load_training_labels(output_directory) == {name: {0, 21, 24}}
    correct_label_file(f"{output_directory}/a.json")
    with pytest.raises(UserError, match="both edited"):
        load_training_labels(output_directory)
    Path(output_directory, "a.json").unlink()
    assert load_training_labels(output_directory) == {name: {0, 21, 24}}


def test_prediction_does_not_override_embedded_labels():
    write_relabelled_vtp("in/a.vtp", 11)
    assert run_segment("in --out in") == 0
    assert load_training_labels("in") == {"a": {0, 11, 21}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in --out out --write pdf", "choose from ply"),
        ("in --out in/a.stl", "is a file"),
        ("in --out .", "not a summary"),
    ],
)
def test_invalid_options_are_rejected_before_segmenting(arguments, message, capsys):
    write_scan("in/a.stl"), write_file(Path("summary.csv"), b"patient,fee\n")
    assert run_segment(arguments) == 1
    assert message in capsys.readouterr().err and not read_scan_hashes(".")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such names")
def test_undecodable_file_name_is_escaped_on_one_line(capsys):
    write_scan(os.fsdecode(b"in/M\xfcller\n.stl"))
    assert run_segment("in --out out --write html") == 0
    assert capsys.readouterr().out.splitlines()[0].startswith(r"M\udcfcller\n.stl: upper jaw, 2 teeth, ok")


def test_manual_python_example_runs():
    write_scan("jaw.stl")
    manual = (ROOT / "docs" / "segmenting.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    assert sorted(path.name for path in Path("results").iterdir()) == ["jaw.fdi.ply", "jaw.fdi.png", "jaw.json"]


def test_segment_needs_neither_tfds_nor_a_unicode_console():
    write_file(Path("in/歯.stl"), encode_binary_stl(generate_jaw(0, "upper")[0]))
    program = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow_datasets", "tfds_builders", "array_record"]))
import dentaljax.cli
sys.exit(dentaljax.cli.main("segment in --out out --write ply,vtp,stl,png,html".split()))
"""
    settings = {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | settings, text=True)
    assert output.startswith(r"\u6b6f.stl: upper jaw") and list(read_summary()) == ["歯.stl"]
