"""Scores that need a mesh, and evaluation on source files."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from repository import PARITY_DIRECTORY
from runs import read_error_line
from scan_files import compute_arch_fdi, encode_obj, make_arch_mesh, write_file
from segmentations import segment_ridge

from dentaljax.cli import main
from dentaljax.config import Data
from dentaljax.evaluation.borders import compute_border_distance, compute_border_iou
from dentaljax.evaluation.challenge import compute_challenge_metrics
from dentaljax.evaluation.scorecard import MESH_SCORES
from dentaljax.geometry.mesh import Mesh
from dentaljax.labels.conversion import VertexLabels
from dentaljax.outputs import save as results
from dentaljax.scans.prepare import prepare_record
from dentaljax.teeth import CLASS_NAMES

SCORES = ("accuracy", "miou", "tooth_iou", "all_teeth_right", *MESH_SCORES, "jaw_right")
MESHES = {name: make_arch_mesh(seed) for seed, name in enumerate(("ann/upper", "bob/upper", "eve"))}
TRUE_LABELS = {name: compute_arch_fdi(mesh.centres, (21, 22)) for name, mesh in MESHES.items()}


def test_challenge_metrics_match_reference_vectors(pytestconfig):
    directories = (pytestconfig.getoption("--parity-dir"), PARITY_DIRECTORY)
    stored = np.load(
        next(path for directory in filter(None, directories) for path in directory.glob("challenge_metrics.npz"))
    )
    truth = VertexLabels(stored["true_labels"].astype(int), stored["true_instances"])
    predictions = map(VertexLabels, stored["labels"].astype(int), stored["instances"])
    scores = [compute_challenge_metrics(stored["vertices"], truth, predicted) for predicted in predictions]
    np.testing.assert_allclose(scores, stored["tla_tsa_tir"], rtol=1e-6, atol=1e-9)


def test_challenge_metrics_are_defined_for_degenerate_inputs():
    points, tooth, gingiva = np.eye(3), VertexLabels(*np.array([[11, 11, 0]] * 2)), VertexLabels(*np.zeros((2, 3), int))
    assert (
        compute_challenge_metrics(points, tooth, tooth)
        == compute_challenge_metrics(points, gingiva, gingiva)
        == (0, 1, 1)
    )
    assert compute_challenge_metrics(points, tooth, gingiva) == pytest.approx((5, 1 / 3, 0))
    assert compute_challenge_metrics(points, gingiva, tooth) == pytest.approx((0, 1 / 3, 0))


@pytest.mark.parametrize(("shift", "expected"), [(0, 100), (2, 100 * 8 / 12), (10, 0), (99, 0)])
def test_border_iou_matches_overlap_on_a_row_of_faces(shift, expected):
    face_indices = np.arange(100)
    truth = np.where(face_indices < 5, -1, 11 * (face_indices >= 50))  # its border is the five faces on each side of 50
    assert compute_border_iou(
        face_indices[:, None] * np.ones(3), truth, 12 * (face_indices >= 50 + shift)
    ) == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1, 0.001], ids=["millimetres", "metres"])
@pytest.mark.parametrize(("shift", "expected"), [(0, 0), (2, 2), (9, 5), (99, 5)])
def test_border_distance_matches_shift_on_unwelded_triangles(shift, expected, unit):
    square = np.array([(0, 0, 0), (1, 0, 0), (0, 9, 0), (1, 0, 0), (1, 9, 0), (0, 9, 0)])
    corners = np.concatenate([square + np.array([x, 0, 0]) for x in range(60)])
    strip, face_indices = Mesh(np.float32(unit * corners), np.arange(360).reshape(-1, 3)), np.arange(120) // 2
    truth = np.where(face_indices < 5, -1, 11 * (face_indices >= 30))
    assert compute_border_distance(strip, truth, 12 * (face_indices >= 30 + shift)) == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def labelled_scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mesh in MESHES.items():
        write_file(Path(f"lab/test/{name}.obj"), encode_obj(mesh.vertices, mesh.faces))
        write_file(Path(f"lab/test/{name}.json"), {"face_labels": TRUE_LABELS[name].tolist(), "numbering": "fdi"})
    write_file(Path("lab/test/unlabelled.obj"), encode_obj(mesh.vertices + 1, mesh.faces))


def run_evaluate(arguments):
    assert main(["evaluate", *arguments.split(), "--source", "lab", "--out", "scores.json"]) == 0
    return json.loads(Path("scores.json").read_bytes())


@pytest.fixture
def perfect_predictions(labelled_scans):
    for name, mesh in MESHES.items():
        results.save(segment_ridge(mesh), f"labels/{name}.json")


def test_true_labels_score_100_in_any_subdirectory(perfect_predictions):
    Path("labels/batch 2").mkdir()
    Path("labels/eve.json").rename("labels/batch 2/eve.obj.json")
    scores = run_evaluate("--labels labels")
    assert {scores[name] for name in SCORES} == {100}
    assert (scores["scored"], scores["scans"], scores["failures"]) == ("labels", 3, {})


def test_missing_and_unreadable_predictions_are_reported_and_score_zero(perfect_predictions, capsys):
    Path("labels/bob/upper.json").unlink()
    write_file(Path("labels/eve.json"), {"labels": [0] * 7})
    scores = run_evaluate("--labels labels")
    assert scores["failures"] == {
        "test/bob/upper": "there is no upper.json for it",
        "test/eve": "eve.json: `labels` has 7 entries, but the scan has 288 vertices",
    }
    assert [{row[name] for name in SCORES} for row in scores["per_scan"]] == [{100}, {0}, {0}]
    assert [row["border_mm"] for row in scores["per_scan"]] == [0, 5, 5]
    assert [scores[name] for name in ("accuracy", "tooth_iou", "challenge_score")] == pytest.approx([100 / 3] * 3)
    assert "test/bob/upper counts as all wrong" in capsys.readouterr().err


def test_labels_hash_changes_with_true_labels(perfect_predictions):
    before = run_evaluate("--labels labels")["labels_hash"]
    write_file(Path("lab/test/eve.json"), {"face_labels": [21, *TRUE_LABELS["eve"][1:].tolist()], "jaw": "upper"})
    assert run_evaluate("--labels labels")["labels_hash"] != before


@pytest.mark.parametrize(
    "name", ["lab/test/eve.json", "lab/test/eve.obj.json", "lab/test/eve.obj", "run/metrics.json", "lab"]
)
def test_out_replaces_only_its_own_earlier_output(name, perfect_predictions, capsys):
    assert run_evaluate("--labels labels") == run_evaluate("--labels labels")
    write_file(Path("run/run.json"), {}), write_file(Path("run/metrics.json"), Path("scores.json").read_bytes())
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main(["evaluate", "--labels", "labels", "--source", "lab", "--out", name]) == 1
    assert f"error: --out {name}" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_predictions_are_ground_truth_only_after_acceptance(perfect_predictions, capsys):
    for name, mesh in MESHES.items():
        results.save(segment_ridge(mesh), f"lab/test/{name}.json", overwrite=True)
    assert main(["evaluate", "--labels", "labels", "--source", "lab"]) == 1
    assert "uncorrected prediction" in read_error_line(capsys)
    assert main(["accept", "lab/test/eve.obj"]) == 0
    assert [row["scan"] for row in run_evaluate("--labels labels")["per_scan"]] == ["test/eve"]


def test_teeth_of_the_other_jaw_are_wrong_on_gingiva(perfect_predictions):
    write_file(
        Path("labels/eve.json"), {"face_labels": np.where(TRUE_LABELS["eve"], TRUE_LABELS["eve"] + 20, 31).tolist()}
    )
    row = run_evaluate("--labels labels")["per_scan"][2]
    assert [row[name] for name in ("accuracy", "tooth_iou", "tir", "jaw_right")] == [0, 0, 0, 0]


def test_stored_vertex_labels_and_instances_are_scored(perfect_predictions):
    mesh = MESHES["eve"]
    labels = compute_arch_fdi(mesh.vertices, (21, 22))
    labels[0] = 21  # a lone vertex, which no face would show
    write_file(Path("lab/test/eve.json"), {"labels": labels.tolist(), "jaw": "upper"})
    write_file(Path("labels/eve.json"), {"labels": labels.tolist(), "instances": np.where(labels, 7, 0).tolist()})
    row = run_evaluate("--labels labels")["per_scan"][2]
    assert (row["tooth_iou"], row["tir"]) == (100, 0)  # one instance with two labels is gingiva
    assert row["tsa"] == pytest.approx(100 * (labels == 0).mean())


@pytest.fixture
def stub_metadata(labelled_scans, monkeypatch):
    config, method = SimpleNamespace(data=Data("iosseg"), preset="tiny"), SimpleNamespace(name="stub")
    info = SimpleNamespace(stage="finetune", config=config, method=method, step=1, trained_on=[], seen_scans=[])
    info.classes, info.seen_shapes = CLASS_NAMES, []
    monkeypatch.setattr("dentaljax.inference.jax_predictor.load", lambda _: SimpleNamespace(info=info))
    return info


def test_pipeline_is_scored_on_its_predicted_jaw(stub_metadata, monkeypatch):
    jaws = iter(["upper", "upper", "lower"])
    monkeypatch.setattr(
        "dentaljax.pipeline.evaluate_files.segment", lambda mesh, _: segment_ridge(mesh, jaw=next(jaws))
    )
    scores = run_evaluate("--pipeline")
    assert [scores[name] for name in ("jaw_right", "tooth_iou", "tsa")] == pytest.approx([200 / 3, 200 / 3, 100])
    assert (scores["scored"], scores["model"], scores["per_scan"][0]["status"]) == ("pipeline", "stub", "ok")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--pipeline --source lab", "data leakage: 1 test scans (test/eve)"),
        ("--pipeline", "name no data"),
        ("--pipeline --built lab", "lacks the original meshes"),
        ("--labels lab", "give --source"),
        ("--labels nowhere --source lab", "nowhere: No such file"),
        ("run --labels lab --source lab", "takes no WORKDIR"),
    ],
)
def test_invalid_arguments_give_one_error_line(arguments, message, stub_metadata, capsys):
    if "leakage" in message:
        stub_metadata.seen_scans = [prepare_record(MESHES["eve"], pose=np.eye(4)).geometry_hash]
    assert main(["evaluate", *arguments.split()]) == 1
    assert message in read_error_line(capsys)
