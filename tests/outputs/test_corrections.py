"""Correcting and accepting predictions, and running `segment` again."""

import json
from pathlib import Path

import numpy as np
import pytest
from scan_files import encode_binary_stl, encode_obj, encode_polydata, write_file
from segment_command import (
    FDI,
    MESH,
    correct_label_file,
    load_training_labels,
    read_summary,
    run_segment,
    stub_network,
    write_relabelled_vtp,
    write_scan,
)

from dentaljax.cli import main
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.output_files import is_predicted_mesh
from dentaljax.io.read import read_scan
from dentaljax.outputs.corrections import save_corrected_labels
from dentaljax.rendering.colours import FDI_COLOURS

__all__ = ["stub_network"]

CORRECTED = np.where(FDI == 22, 23, FDI)


def read_fields(path="in/a.json"):
    return json.loads(Path(path).read_bytes())


def read_directory(directory="in"):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def list_tooth_meshes():
    return sorted(path.name for path in Path("in/a.fdi").iterdir())


def resave_vtp(path, order=slice(None), labels=None):
    cell_arrays = dict(read_scan("in/a.fdi.vtp").cell_arrays) | ({} if labels is None else {"Label": labels})
    reordered = {name: values[order] for name, values in cell_arrays.items()}
    write_file(Path(path), encode_polydata(MESH.vertices, MESH.faces[order], cell_arrays=reordered))


@pytest.fixture
def segmented():
    write_scan("in/a.obj")
    assert run_segment("in --out in --write ply,vtp,stl") == 0


@pytest.mark.parametrize(("key", "options"), [("labels", ""), ("face_labels", "--overwrite")])
def test_correction_updates_every_output(key, options):
    write_scan("in/a.obj")
    assert run_segment("in --out in --write ply,vtp,stl,png,html") == 0
    before = read_directory()
    correct_label_file("in/a.json", key)
    edited = read_fields() | {"comment": "geprüft"}
    write_file(Path("in/a.json"), json.dumps(edited).encode("utf-16"))
    assert run_segment(f"in/a.obj --out in {options}") == 0

    fields, after = read_fields(), read_directory()
    assert fields["face_labels"] == CORRECTED.tolist() and fields[key] == edited[key]
    assert [tooth["fdi"] for tooth in fields["teeth"]] == [21, 23] and fields["comment"] == "geprüft"
    assert [tooth["confidence"] for tooth in fields["teeth"]][1] == 1
    assert list_tooth_meshes() == ["21.stl", "23.stl"]
    assert np.array_equal(read_scan("in/a.fdi.vtp").cell_arrays["Label"], CORRECTED)
    assert np.array_equal(read_scan("in/a.fdi.ply").face_colours, FDI_COLOURS[CORRECTED])
    assert b'data-fdi="23"' in after[Path("in/a.fdi.html")]
    assert after[Path("in/a.fdi.png")] != before[Path("in/a.fdi.png")]
    assert read_summary("in")["a.obj"]["notes"] == "corrected labels retained"
    assert load_training_labels("in") == {"a": {0, 21, 23}}
    assert run_segment("in --out in --overwrite --jaw lower") == 0 and read_directory() == after


def test_json_and_vtp_corrections_accumulate(segmented):
    correct_label_file("in/a.json")
    assert run_segment("in --out in") == 0
    labels = np.where(CORRECTED == 21, 11, CORRECTED)
    resave_vtp("in/a.fdi.vtp", slice(None, 40, -1), labels)  # reordered and trimmed
    edited_vtp = Path("in/a.fdi.vtp").read_bytes()
    assert run_segment("in --out in") == 0
    assert read_fields()["face_labels"] == [*CORRECTED[:41], *labels[41:]]
    assert [path.read_bytes() for path in Path("in").glob("*.bak")] == [edited_vtp]


@pytest.mark.parametrize("fault", ["conflicting_vtp", "unknown_number"])
def test_invalid_correction_changes_no_file_even_with_overwrite(fault, segmented):
    correct_label_file("in/a.json")
    if fault == "conflicting_vtp":
        write_relabelled_vtp("in/a.fdi.vtp")
    else:
        write_file(Path("in/a.json"), read_fields() | {"face_labels": np.where(FDI, 99, 0).tolist()})
    before = {path: content for path, content in read_directory().items() if "summary" not in path.name}
    assert run_segment("in --out in --overwrite") == 1
    assert read_directory().items() > before.items() and read_summary("in")["a.obj"]["status"] == "kept"


def test_corrections_are_not_applied_to_reordered_scan(capsys):
    write_scan("in/a.stl")
    assert run_segment("in --out in") == 0
    content = correct_label_file("in/a.json").read_bytes()
    write_file(Path("in/a.stl"), encode_binary_stl(Mesh(MESH.vertices, MESH.faces[::-1])))
    assert run_segment("in --out in") == 1 and "another mesh" in capsys.readouterr().err
    assert run_segment("in --out in --overwrite") == 0
    assert [path.read_bytes() for path in Path("in").glob("*.bak")] == [content]
    assert load_training_labels("in") == {"a": None}


def test_deleting_scan_hash_applies_correction_to_translated_scan(segmented):
    fields = json.loads(correct_label_file("in/a.json").read_bytes())
    write_file(Path("in/a.obj"), encode_obj(MESH.vertices + 5, MESH.faces))
    assert run_segment("in --out in") == 1
    write_file(Path("in/a.json"), {key: value for key, value in fields.items() if key != "scan_hash"})
    assert run_segment("in --out in") == 0
    assert read_fields()["face_labels"] == CORRECTED.tolist() and read_fields()["scan_hash"] != fields["scan_hash"]


@pytest.mark.parametrize("path", ["in", "in/a.json", "in/a.obj", "in/a.fdi.vtp"])
def test_accepted_labels_are_ground_truth_and_are_not_overwritten(path, segmented):
    assert load_training_labels("in") == {"a": None}
    assert main(["accept", path]) == 0
    assert load_training_labels("in") == {"a": {0, 21, 22}}
    assert run_segment("in --out in --overwrite --jaw lower") == 0
    assert load_training_labels("in") == {"a": {0, 21, 22}} and read_fields()["accepted"]
    assert not is_predicted_mesh(Path("in/a.fdi/21.stl"))


def test_accept_rejects_files_not_from_segment(capsys):
    write_file(Path("in/a.json"), {"face_labels": [0]})
    assert main(["accept", "in"]) == main(["accept", "in/a.json"]) == main(["accept", "missing"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_renamed_or_resaved_prediction_is_not_ground_truth(segmented):
    palette = {",".join(map(str, FDI_COLOURS[number])): number for number in (0, 21, 22)}
    write_file(Path("lab/labelling.json"), {"palette": palette, "numbering": "fdi"})
    for name in ("renamed_ply.ply", "renamed_vtp.vtp"):
        write_file(Path("lab", name), Path("in/a.fdi" + name[-4:]).read_bytes())
    resave_vtp("lab/resaved.vtp", slice(None, 40, -1))
    resave_vtp("lab/resaved_copy.fdi.vtp")
    resave_vtp("lab/corrected.vtp", labels=CORRECTED)
    labels = load_training_labels("lab")
    assert labels.pop("corrected") == {0, 21, 23} and list(labels.values()) == [None] * 4


def test_prediction_does_not_shadow_another_label_file(segmented):
    Path("in/a.json").rename("in/a.obj.json")
    Path("in/a.fdi.vtp").rename("in/a.obj.fdi.vtp")
    write_file(Path("in/a.json"), {"face_labels": CORRECTED.tolist(), "numbering": "fdi"})
    assert load_training_labels("in") == {"a": {0, 21, 23}}


def test_save_corrected_labels_accepts_labels_and_rebuilds_outputs(segmented):
    for labels in (FDI, CORRECTED):
        saved = save_corrected_labels(Path("in/a.json"), read_scan("in/a.obj"), labels)
        assert load_training_labels("in") == {"a": set(labels)} and not saved.backup_paths
    assert list_tooth_meshes() == ["21.stl", "23.stl"] and read_fields()["accepted"]
