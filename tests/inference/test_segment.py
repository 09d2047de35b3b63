"""`segment` with the shipped weights, on held-out jaws."""

import functools
import json

import numpy as np
import pytest
from methods import load_test_config
from runs import find_latest_checkpoint, run_training
from scipy.spatial.transform import Rotation

import dentaljax
from dentaljax.checkpoints.export import SHIPPED_WEIGHTS_PATH
from dentaljax.checkpoints.store import find_shape_mismatches
from dentaljax.cli import main
from dentaljax.evaluation.metrics import compute_confusion_matrix, compute_summary_metrics
from dentaljax.geometry.isosurface import extract_isosurface
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import reverse_winding
from dentaljax.io.scan import Scan
from dentaljax.io.write import encode_stl
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.scans.variants.base import add_base
from dentaljax.scans.variants.cropping import trim_gingiva
from dentaljax.scans.variants.dentition import extract_teeth
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import subdivide_faces
from dentaljax.teeth import CLASS_NAMES, FDI_BY_CLASS, FDI_BY_UNIVERSAL, convert_classes_to_fdi, convert_fdi_to_classes

HELD_OUT_SEED = 424_242


@functools.cache
def make_labelled_jaw(jaw):
    mesh, fdi = generate_jaw(HELD_OUT_SEED, jaw)
    return LabelledMesh(mesh, convert_fdi_to_classes(fdi, jaw))


def apply_random_pose(mesh, seed=0):
    rng = np.random.default_rng(seed)
    vertices = Rotation.random(rng=rng).apply(mesh.vertices) + rng.uniform(-500, 500, 3)
    return Mesh(vertices.astype(np.float32), mesh.faces)


@functools.cache
def segment_labelled_jaw(jaw):
    return dentaljax.segment(apply_random_pose(make_labelled_jaw(jaw).mesh))


def compute_scores(result, truth, jaw):
    assert result.jaw == jaw
    return compute_summary_metrics(
        compute_confusion_matrix(truth, convert_fdi_to_classes(result.face_labels, jaw), len(CLASS_NAMES))[None]
    )


def test_shipped_weights_are_small_complete_and_contain_no_paths():
    shipped = dentaljax.load()
    info = shipped.info
    assert not find_shape_mismatches(
        info.method.compute_variable_shapes(info.stage, len(info.classes)), shipped.variables
    )
    assert SHIPPED_WEIGHTS_PATH.stat().st_size < 12e6
    assert info.trained_on == ["iosseg", "synthetic"] and "/" not in json.dumps(info.to_json()["config"])


def test_shipped_weights_match_the_shipped_preset():
    info, expected = dentaljax.load().info, load_test_config("mesh_mae:shipped")
    assert info.method == expected.model
    assert info.config.finetune == expected.finetune


@pytest.mark.parametrize("jaw", ["upper", "lower"])
def test_teeth_are_in_arch_order_and_in_scan_coordinates(jaw):
    result, truth = segment_labelled_jaw(jaw), make_labelled_jaw(jaw)
    assert compute_scores(result, truth.classes, jaw)["tooth_iou"] > 90
    assert [tooth.fdi for tooth in result.teeth] == [FDI_BY_CLASS[jaw][tooth] for tooth in truth.teeth]
    for tooth, true_class in zip(result.teeth, truth.teeth, strict=True):
        crown = Mesh(result.scan.vertices, result.scan.faces[truth.classes == true_class])
        assert np.linalg.norm(tooth.centre - np.average(crown.centres, 0, crown.areas)) < 0.7
        assert 4 < tooth.width < 14 and 0 < tooth.confidence <= 1
    assert np.allclose(result.pose[:3, :3] @ Rotation.random(rng=0).as_matrix(), np.eye(3), atol=0.25)


@pytest.mark.parametrize(
    "transform",
    [
        lambda mesh: apply_random_pose(mesh, 1),
        lambda mesh: apply_random_pose(reverse_winding(mesh), 2),
        lambda mesh: apply_random_pose(reverse_winding(mesh, np.arange(len(mesh.faces)) % 7 == 0), 3),
    ],
    ids=["rotated", "reversed winding", "mixed winding"],
)
def test_labels_are_invariant_to_pose_and_winding(transform):
    result = dentaljax.segment(transform(make_labelled_jaw("upper").mesh))
    assert np.mean(result.face_labels == segment_labelled_jaw("upper").face_labels) > 0.99


def test_metre_units_are_detected_and_preserved():
    first = segment_labelled_jaw("upper")
    result = dentaljax.segment(Mesh(first.scan.vertices / 1000, first.scan.faces))
    assert result.units == "metres" and any("metres" in reason for reason in result.review)
    assert np.mean(result.face_labels == first.face_labels) > 0.99
    assert [1000 * tooth.width for tooth in result.teeth] == pytest.approx([t.width for t in first.teeth], abs=0.7)


@pytest.mark.parametrize(
    "make_variant",
    [
        lambda jaw, rng: add_base(jaw, 15, rng),
        lambda jaw, rng: trim_gingiva(jaw, 2),
        lambda jaw, rng: extract_teeth(jaw, [jaw.teeth[2], jaw.teeth[-5]], rng),
        lambda jaw, rng: subdivide_faces(jaw, 1),
    ],
    ids=["base", "trimmed gingiva", "two extractions", "subdivided"],
)
def test_numbering_is_robust_to_scan_variants(make_variant):
    variant = make_variant(make_labelled_jaw("lower"), np.random.default_rng(0))
    result = dentaljax.segment(apply_random_pose(variant.mesh, 4))
    assert compute_scores(result, variant.classes, "lower")["all_teeth_right"] == 100
    assert len(result.teeth) == len(variant.teeth)


@pytest.mark.parametrize(
    "distance",
    [
        lambda x, y, z: np.sqrt(x**2 + y**2 + z**2) - 25,
        lambda x, y, z: np.hypot(np.hypot(x, y) - 22, z) - 5,
        lambda x, y, z: np.maximum(np.maximum(abs(x) - 26, abs(y) - 20), abs(z) - 8),
        lambda x, y, z: np.sqrt((x % 11 - 5) ** 2 + (y % 11 - 5) ** 2 + z**2) - 4.5,
    ],
    ids=["sphere", "torus", "box", "sphere grid"],
)
def test_geometric_primitive_has_no_teeth(distance):
    shape = extract_isosurface(distance(*np.mgrid[-30:31, -30:31, -30:31].astype(np.float32)) + 0.01)
    result = dentaljax.segment(apply_random_pose(shape))
    assert (result.status, result.jaw, result.teeth) == ("no teeth found", "", ())
    assert not result.face_labels.any()


def test_command_is_deterministic_and_reports_jaw_mismatches(tmp_path):
    scan = tmp_path / "ann_upper.stl"
    scan.write_bytes(encode_stl(segment_labelled_jaw("lower").scan, ""))

    def run_segment(output_directory, *options):
        assert main(["segment", str(scan), "--out", str(tmp_path / output_directory), *options]) == 0
        return json.loads((tmp_path / output_directory / "ann_upper.json").read_bytes())

    first, forced = run_segment("first"), run_segment("forced", "--jaw", "upper")
    assert first == run_segment("second")
    assert first["face_labels"] == segment_labelled_jaw("lower").face_labels.tolist()
    assert "its name says upper, but it is numbered as lower" in first["review"]
    assert (
        forced["face_labels"]
        == convert_classes_to_fdi(
            convert_fdi_to_classes(segment_labelled_jaw("lower").face_labels, "lower"), "upper"
        ).tolist()
    )
    assert "it is numbered as upper, as asked, but looks lower" in forced["review"]

    (tmp_path / "upper").mkdir()
    named_by_directory = dentaljax.segment(scan.rename(tmp_path / "upper" / "0001.stl"))
    assert "its name says upper, but it is numbered as lower" in named_by_directory.review


def test_scan_warnings_become_review_reasons():
    mesh = make_labelled_jaw("upper").mesh
    assert "truncated" in dentaljax.segment(Scan(mesh.vertices, mesh.faces, warnings=("truncated",))).review


def test_real_scan_from_another_scanner_has_high_tooth_iou(real_scans):
    scan = dentaljax.read_scan(real_scans / "other-sources/mesh-labeler/Example_01.vtp")
    fdi = np.array(FDI_BY_UNIVERSAL)[scan.cell_arrays["Label"].astype(int).ravel()]
    assert (
        compute_scores(dentaljax.segment(apply_random_pose(scan)), convert_fdi_to_classes(fdi, "upper"), "upper")[
            "tooth_iou"
        ]
        > 90
    )


@pytest.mark.slow
def test_shipped_weights_fine_tune_on_corrected_results(tmp_path):
    data_directory = tmp_path / "lab"
    data_directory.mkdir()
    for jaw in ("upper", "lower"):
        (data_directory / f"ann_{jaw}.stl").write_bytes(encode_stl(apply_random_pose(make_labelled_jaw(jaw).mesh), ""))
    assert main(["segment", str(data_directory), "--out", str(data_directory)]) == 0
    for jaw in ("upper", "lower"):
        path, corrected = (
            data_directory / f"ann_{jaw}.json",
            convert_classes_to_fdi(make_labelled_jaw(jaw).classes, jaw).tolist(),
        )
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"face_labels": corrected}))
    (data_directory / "splits.csv").write_text("patient,split\nann,train\n")

    settings = (f"data.dir={data_directory}", "init_from=shipped", "data.variants=4", "finetune.steps=4")
    assert run_training(tmp_path / "run", *settings, config="mesh_mae") == 0
    assert find_latest_checkpoint(tmp_path / "run", "finetune").info.trained_on == [
        "iosseg",
        "scan_folder",
        "synthetic",
    ]
    result = dentaljax.segment(data_directory / "ann_lower.stl", model=tmp_path / "run")
    assert compute_scores(result, make_labelled_jaw("lower").classes, "lower")["tooth_iou"] > 85
