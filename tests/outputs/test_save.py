"""The output files of `save`."""

import base64
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scan_files import compute_arch_fdi, make_arch_mesh
from scipy.spatial.transform import Rotation
from segmentations import make_segmentation

import dentaljax
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.output_files import OUTPUT_FORMATS, has_valid_checksum
from dentaljax.io.read import read_scan
from dentaljax.io.scan import Scan
from dentaljax.labels.conversion import convert_face_to_vertex_labels
from dentaljax.labels.label_file import read_label_file
from dentaljax.outputs.save import save
from dentaljax.rendering.colours import FDI_COLOURS

HTML_INJECTION = "<img src=x onerror=alert(1)>"
POSE = np.eye(4)
POSE[:3] = np.c_[25.4 * Rotation.random(rng=0).as_matrix(), (100, -50, 7)]
FDI = compute_arch_fdi(make_arch_mesh().centres, (21, 11))
SCAN = Mesh(
    make_arch_mesh().apply_transform(np.linalg.inv(POSE)).vertices.astype(np.float32), make_arch_mesh().faces
)  # in inches, and rotated
RESULT = make_segmentation(SCAN, FDI, POSE, review=(HTML_INJECTION,))


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    save(RESULT, directory / "P7_upper.json", OUTPUT_FORMATS)
    return directory


@pytest.fixture
def output_directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "copy")


def read_directory(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_label_file_has_challenge_fields_and_teeth(saved_directory):
    fields = json.loads((saved_directory / "P7_upper.json").read_bytes())
    assert [fields[key] for key in ("id_patient", "jaw", "status", "review")] == [
        "P7",
        "upper",
        "review",
        [HTML_INJECTION],
    ]
    assert fields["face_labels"] == FDI.tolist() and fields["pose"] == POSE.tolist()
    assert len(fields["labels"]) == len(SCAN.vertices)
    assert set(zip(fields["labels"], fields["instances"], strict=True)) == {(0, 0), (11, 1), (21, 2)}
    assert [(tooth["fdi"], tooth["universal"], tooth["instance"]) for tooth in fields["teeth"]] == [
        (11, 8, 1),
        (21, 9, 2),
    ]
    assert fields["teeth"][0]["centre"] == pytest.approx(SCAN.centres[FDI == 11].mean(0))
    assert read_label_file(saved_directory / "P7_upper.json", SCAN).is_prediction


def test_output_is_independent_of_directory(saved_directory, tmp_path):
    written_paths = save(RESULT, tmp_path / "P7_upper.json", OUTPUT_FORMATS)
    assert read_directory(tmp_path) == read_directory(saved_directory) and len(written_paths) == 12


def test_meshes_preserve_coordinates_and_face_order(saved_directory):
    ply, vtp = (
        trimesh.load(saved_directory / "P7_upper.fdi.ply", process=False),
        read_scan(saved_directory / "P7_upper.fdi.vtp"),
    )
    for mesh in (ply, vtp):
        assert np.array_equal(mesh.vertices, SCAN.vertices) and np.array_equal(mesh.faces, SCAN.faces)
    assert np.array_equal(read_scan(saved_directory / "P7_upper.fdi.ply").face_colours, FDI_COLOURS[FDI])
    assert np.array_equal(vtp.cell_arrays["Label"], FDI)
    tooth = trimesh.load(saved_directory / "P7_upper.fdi" / "21.stl", process=False)
    assert np.array_equal(tooth.triangles, SCAN.corners[FDI == 21])


def test_png_shows_occlusal_view_with_tooth_numbers(saved_directory):
    pixels = np.asarray(Image.open(saved_directory / "P7_upper.fdi.png"))[:800].astype(int)
    left, right = pixels[:, :400], pixels[:, 400:]
    for half in (left, right):
        assert (half == (0x1A, 0x20, 0x2C)).all(-1).sum() > 30
    dark_blue_counts = [((half[..., 2] > 2.5 * half[..., 0]) & (half[..., 2] > 100)).sum() for half in (left, right)]
    assert dark_blue_counts[0] > 10_000 > 5 * dark_blue_counts[1]  # 11 is on the left


def test_html_page_embeds_scan_and_escapes_text(saved_directory):
    page = (saved_directory / "P7_upper.fdi.html").read_text(encoding="utf-8")
    assert HTML_INJECTION not in page and "Review: &lt;img" in page and not re.search(r"https?:|href=|src=[\"']", page)
    labels = base64.b64decode(json.loads(re.search(r"ARRAYS = (.*);", page)[1])["labels"])
    assert sorted(labels) == sorted(FDI)
    assert f"<td>{np.ptp(SCAN.centres[FDI == 11, 0]) * 25.4:.1f}</td>" in page


@pytest.mark.parametrize(("name", "title"), [("ann/upper", "ann: upper"), ("all/Ann_upper", "Ann_upper")])
def test_html_page_names_its_case(name, title, tmp_path):
    save(RESULT, tmp_path / f"{name}.json", ["html"])
    page = (tmp_path / f"{name}.fdi.html").read_text(encoding="utf-8")
    assert re.search(rf"<h1>(\w*_)?{title}</h1>", page)


@pytest.mark.parametrize("name", [".json", ".fdi.ply", ".fdi.vtp", ".fdi/11.stl", ".fdi.png", ".fdi.html"])
def test_edited_file_is_replaced_only_with_overwrite(name, output_directory):
    edited = output_directory / f"P7_upper{name}"
    content = bytearray(edited.read_bytes())
    content[len(content) // 2] ^= 1
    edited.write_bytes(content)
    before, other = read_directory(output_directory), make_segmentation(SCAN, np.where(FDI == 11, 0, FDI), POSE)
    with pytest.raises(dentaljax.UserError, match=re.escape(edited.name)):
        save(other, output_directory / "P7_upper.json", OUTPUT_FORMATS)
    assert read_directory(output_directory) == before
    save(other, output_directory / "P7_upper.json", [edited.suffix[1:]], overwrite=True)
    assert all(has_valid_checksum(output_directory / path) for path in read_directory(output_directory))


def test_unmodified_outputs_are_updated_and_edited_outputs_are_preserved(output_directory):
    (output_directory / "P7_upper.fdi.ply").write_bytes(b"repainted")
    save(make_segmentation(SCAN, 0 * FDI, POSE), output_directory / "P7_upper.json")
    assert not read_scan(output_directory / "P7_upper.fdi.vtp").cell_arrays["Label"].any()
    assert not list((output_directory / "P7_upper.fdi").iterdir())
    assert "No teeth found" in (output_directory / "P7_upper.fdi.html").read_text(encoding="utf-8")
    assert (output_directory / "P7_upper.fdi.ply").read_bytes() == b"repainted"


def test_full_disk_leaves_existing_files_unchanged(output_directory, monkeypatch):
    def write_until_disk_full(path, content, write=Path.write_bytes):
        write(path, content[:100] if content.startswith(b"<?xml") else content)
        if content.startswith(b"<?xml"):
            raise OSError(28, "No space left on device")

    before = read_directory(output_directory)
    monkeypatch.setattr(Path, "write_bytes", write_until_disk_full)
    with pytest.raises(OSError, match=r"No space.*fdi\.vtp"):
        save(make_segmentation(SCAN, 0 * FDI, POSE), output_directory / "P7_upper.json")
    assert read_directory(output_directory) == before


def test_teeth_follow_labels_edited_in_place(output_directory):
    result = make_segmentation(SCAN, FDI.copy(), POSE, review=("uncertain numbers: 11",))
    result.face_labels[result.face_labels == 11] = 12
    assert [(tooth.fdi, tooth.faces) for tooth in result.teeth] == [(12, (FDI == 11).sum()), (21, (FDI == 21).sum())]
    save(result, output_directory / "P7_upper.json")
    assert sorted(path.name for path in (output_directory / "P7_upper.fdi").iterdir()) == ["12.stl", "21.stl"]
    assert np.array_equal(read_scan(output_directory / "P7_upper.fdi/12.stl").corners, SCAN.corners[FDI == 11])
    fields = json.loads((output_directory / "P7_upper.json").read_bytes())
    assert set(zip(fields["labels"], fields["instances"], strict=True)) == {(0, 0), (12, 1), (21, 2)}
    assert (fields["status"], fields["review"], fields["teeth"][0]["confidence"]) == ("ok", [], 1)
    assert not read_label_file(output_directory / "P7_upper.json", SCAN).is_prediction

    result.face_labels[result.face_labels > 0] += 20
    assert (result.jaw, [tooth.fdi for tooth in result.teeth]) == ("lower", [32, 41])
    save(result, output_directory / "P7_upper.json")
    with pytest.raises(dentaljax.UserError, match="overwrite=True"):
        save(RESULT, output_directory / "P7_upper.json")
    assert replace(result, face_labels=0 * FDI).status == "no teeth found"


def test_tooth_width_is_in_scan_units():
    (tooth,) = replace(RESULT, face_labels=np.where(FDI == 11, 11, 0)).teeth
    (expected,) = replace(RESULT, scan=make_arch_mesh(), pose=np.eye(4), face_labels=np.where(FDI == 11, 11, 0)).teeth
    assert 25.4 * tooth.width == pytest.approx(expected.width, abs=1e-3)


def test_primary_teeth_and_ignored_faces_are_saved_in_every_format(tmp_path):
    labels = np.select([FDI == 11, FDI == 21], [55, -1], 0)
    save(replace(RESULT, face_labels=labels), tmp_path / "a.json", OUTPUT_FORMATS)
    (tooth,) = json.loads((tmp_path / "a.json").read_bytes())["teeth"]
    assert (tooth["fdi"], tooth["universal"], tooth["name"]) == (55, "A", "upper right primary second molar")
    assert np.array_equal(read_label_file(tmp_path / "a.json", SCAN).fdi, labels)
    assert [path.name for path in (tmp_path / "a.fdi").iterdir()] == ["55.stl"]


@pytest.mark.parametrize("labels", [FDI + 1, FDI[1:], FDI / 2], ids=["unknown", "short", "float"])
def test_invalid_labels_are_rejected_before_writing(labels, tmp_path):
    with pytest.raises(dentaljax.UserError, match="face_labels must be"):
        save(replace(RESULT, face_labels=labels), tmp_path / "a.json")
    assert not read_directory(tmp_path)


@pytest.mark.parametrize("coordinate_system", ["RAS", "LPS", ""])
def test_mesh_outputs_preserve_coordinate_system(coordinate_system, tmp_path):
    result = replace(RESULT, scan=Scan(SCAN.vertices, SCAN.faces, coordinate_system=coordinate_system))
    _, *mesh_paths = save(result, tmp_path / "a.json", ["ply", "vtp", "stl"])
    assert [read_scan(path).coordinate_system for path in mesh_paths] == [coordinate_system] * 4


@given(st.integers(0, 2**31))
def test_vertex_label_is_majority_of_face_labels(seed):
    rng = np.random.default_rng(seed)
    mesh, labels = Mesh(np.zeros((30, 3)), rng.integers(0, 30, (25, 3))), rng.choice([0, 11, 12, 48], 25)
    votes = [np.repeat(labels, 3)[mesh.faces.ravel() == vertex] for vertex in range(30)]
    assert convert_face_to_vertex_labels(mesh, labels).tolist() == [
        np.bincount(vertex_votes, minlength=1).argmax() for vertex_votes in votes
    ]
