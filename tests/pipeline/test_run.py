"""Whole runs at the tiny preset, through the command line."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from faults import find_largest_file, flip_bit
from methods import METHOD_NAMES
from repository import ROOT
from runs import assert_trees_equal, find_latest_checkpoint, read_error_line, read_metrics, run_training
from scipy.spatial.transform import Rotation

import dentaljax
from dentaljax.checkpoints.locking import lock_workdir
from dentaljax.checkpoints.store import Checkpoint
from dentaljax.cli import main
from dentaljax.geometry.mesh import Mesh
from dentaljax.inference.jax_predictor import JaxPredictor
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.system import allocator
from dentaljax.teeth import FDI_BY_CLASS
from dentaljax.training import loop
from dentaljax.training.log import read_log

pytestmark = pytest.mark.usefixtures("quick_compiles")

HTML_SCAN_NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def finished_workdir(tmp_path_factory, quick_compiles):
    workdir = tmp_path_factory.mktemp("finished")
    assert run_training(workdir) == 0
    return workdir


@pytest.fixture
def copied_workdir(finished_workdir, tmp_path):
    return shutil.copytree(finished_workdir, tmp_path / "a moved rün")


@pytest.fixture(scope="module")
def scan_directory(tmp_path_factory):
    """Two labelled training scans and one test scan."""
    directory = tmp_path_factory.mktemp("lab")
    for seed, name in enumerate(("train/a", "train/b", f"test/{HTML_SCAN_NAME}"), 900_001):
        mesh, fdi = generate_jaw(seed, "lower")
        path = directory / f"{name}_lower.stl"
        path.parent.mkdir(exist_ok=True)
        trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(path)
        path.with_suffix(".json").write_text(json.dumps({"face_labels": fdi.tolist()}))
    return directory


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in ("point_bert", "point_m2ae", "pointnext") else [])
        for name in METHOD_NAMES
        if name != "point_mae"
    ],
)
def test_every_method_runs_from_scans_to_a_report(name, tmp_path):
    assert run_training(tmp_path, config=f"{name}:tiny") == 0
    assert (read_metrics(tmp_path)["model"], read_metrics(tmp_path)["scans"]) == (name, 2)
    stages = dentaljax.load(tmp_path).info.method.stages
    assert re.findall(r"Stage: (\w+)", (tmp_path / "report.html").read_text()) == list(stages)
    origins = [find_latest_checkpoint(tmp_path, stage).info.origin for stage in stages]
    assert origins == [
        "scratch",
        *(find_latest_checkpoint(tmp_path, stage).info.format_origin_key() for stage in stages[:-1]),
    ]
    if "pretrain" in stages:
        assert [row["step"] for row in read_log(tmp_path / "pretrain") if row["split"] == "probe"] == [0, 2, 4]
    if "dvae" in stages:
        assert all(row["codes_used"] >= 1 for row in read_log(tmp_path / "dvae"))


def test_run_writes_scores_logs_and_self_contained_report(finished_workdir):
    scores = read_metrics(finished_workdir)
    assert 0 < scores["tsa"] < 100 and scores["border_iou"] == np.mean(
        [row["border_iou"] for row in scores["per_scan"]]
    )
    assert scores["synthetic"] and scores["split"] == "test"
    assert sum(row["faces"] for row in scores["decimated"]["per_class"].values()) == 2 * 16_384
    assert sum(row["faces"] for row in scores["per_class"].values()) > 2 * 16_384
    log = read_log(finished_workdir / "finetune")
    assert [row["step"] for row in log if row["split"] == "train"] == [1, 2, 3, 4]
    best = max((row for row in log if row["split"] == "validation"), key=lambda row: row["miou_paper"])
    assert scores["step"] == best["step"]
    assert list((finished_workdir / "pretrain" / "tensorboard").glob("events.*"))
    page = (finished_workdir / "report.html").read_text()
    assert "synthetic" in page and "masked and reconstructed" in page
    assert [source[:15] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image/png;"] * 12


def test_evaluate_in_a_new_process_needs_only_the_workdir(copied_workdir, tmp_path):
    run = json.loads((copied_workdir / "run.json").read_text())
    (copied_workdir / "run.json").write_text(json.dumps(run | {"dataset": str(tmp_path / "deleted")}))
    command = [sys.executable, "-m", "dentaljax", "evaluate", copied_workdir, "--out", tmp_path / "again.json"]
    result = subprocess.run(
        command, env=os.environ | {"DENTALJAX_CACHE": str(tmp_path / "cache")}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "again.json").read_text()) == read_metrics(copied_workdir)
    assert not re.search("warn", result.stderr, re.IGNORECASE)


@pytest.mark.skipif(not allocator.GLIBC, reason="only glibc's heap is tuned")
def test_matplotlib_font_thread_does_not_create_a_malloc_arena(tmp_path):
    command = ["attention", ".", "--scan=missing.stl", "--out=."]
    code = "from dentaljax import cli; from dentaljax.system import allocator\n"
    code += f"cli.main({command}); allocator.GLIBC.malloc_stats()"
    environment = os.environ | {"MPLCONFIGDIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert list(tmp_path.glob("fontlist*")), result.stderr
    assert re.findall(r"Arena \d+", result.stderr) == ["Arena 0"]


def test_weights_record_training_data_and_terms(finished_workdir, tmp_path, capsys):
    stored = json.loads((find_latest_checkpoint(finished_workdir, "finetune").path / "info" / "metadata").read_bytes())
    assert (stored["trained_on"], stored["terms"]) == (["synthetic"], ["synthetic jaws: no conditions"])
    assert main(["export", "shipped", "--out", str(tmp_path / "weights.npz")]) == 0
    assert re.search("3D-IOSSeg.*research only", capsys.readouterr().out)


def test_manual_python_example_runs(finished_workdir, scan_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished_workdir, "runs/point_gpt-demo-synthetic")
    shutil.copy(scan_directory / "train" / "a_lower.stl", "jaw.stl")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "evaluation.md").read_text(), re.DOTALL)[1], names)
    assert len(names["fdi"]) == len(names["scan"].faces)
    assert set(names["fdi"].tolist()) <= set(FDI_BY_CLASS["lower"])


def test_predictions_are_invariant_to_pose(finished_workdir, monkeypatch):
    # A stub network that predicts the central incisor of each face's side.
    monkeypatch.setattr(JaxPredictor, "classify_faces", lambda _, record: np.where(record.mesh.centres[:, 0] < 0, 8, 9))
    mesh, _ = generate_jaw(900_010, "upper")
    rotated = Mesh(Rotation.random(rng=0).apply(mesh.vertices) + 200, mesh.faces)
    fdi = dentaljax.load(finished_workdir).predict(rotated, "upper")
    assert (fdi == np.where(mesh.centres[:, 0] < 0, 11, 21)).mean() > 0.97


def test_repeated_command_does_not_retrain(finished_workdir, copied_workdir, capsys):
    assert run_training(copied_workdir) == 0
    assert "finetune: resuming from step 4" in capsys.readouterr().out
    assert read_metrics(copied_workdir) == read_metrics(finished_workdir)


def test_repeated_command_repairs_corrupt_checkpoint_and_log(finished_workdir, copied_workdir, capsys):
    flip_bit(find_largest_file(find_latest_checkpoint(copied_workdir, "finetune").path))
    with (copied_workdir / "finetune" / "log.jsonl").open("ab") as log:
        log.write(b'{"split": "tr\0\0\n')
    (copied_workdir / "run.json").write_bytes(b"")
    assert main(["evaluate", str(copied_workdir)]) == 1
    assert "run.json is corrupt" in read_error_line(capsys)
    assert run_training(copied_workdir) == 0
    output = capsys.readouterr()
    assert "4 is corrupt" in output.err and "finetune: resuming from step 2" in output.out
    assert_trees_equal(
        find_latest_checkpoint(copied_workdir, "finetune").load_variables(),
        find_latest_checkpoint(finished_workdir, "finetune").load_variables(),
    )
    assert read_metrics(copied_workdir) == read_metrics(finished_workdir) and read_log(
        copied_workdir / "finetune"
    ) == read_log(finished_workdir / "finetune")


@pytest.mark.parametrize(
    ("settings", "config", "message"),
    [
        (["finetune.learning_rate=0.1"], "point_mae:tiny", "finetune.learning_rate was 0.002 and is now 0.1"),
        ([], "point_gpt:tiny", "the model was point_mae"),
        (
            ["data.name=synthetic", "data.unlabelled_dir={scans}"],
            "point_mae:tiny",
            "scans or labels in the data have changed",
        ),
    ],
)
def test_changed_config_is_rejected_without_modifying_workdir(
    settings, config, message, finished_workdir, copied_workdir, scan_directory, capsys
):
    assert (
        run_training(copied_workdir, *(setting.format(scans=scan_directory) for setting in settings), config=config)
        == 1
    )
    assert message in read_error_line(capsys)
    assert (copied_workdir / "run.json").read_text() == (finished_workdir / "run.json").read_text()


def test_two_runs_cannot_share_a_workdir(copied_workdir, capsys):
    with lock_workdir(copied_workdir):
        assert run_training(copied_workdir) == 1
    assert "another run is using" in read_error_line(capsys)


def test_separate_stages_equal_one_run(finished_workdir, tmp_path):
    for stage in ("pretrain", "finetune", "evaluate"):
        assert run_training(tmp_path, f"stages={stage}") == 0
    assert_trees_equal(
        find_latest_checkpoint(tmp_path, "finetune").load_variables(),
        find_latest_checkpoint(finished_workdir, "finetune").load_variables(),
    )
    assert read_metrics(tmp_path) == read_metrics(finished_workdir)


def test_seed_changes_weights_but_not_test_scans(finished_workdir, tmp_path):
    assert run_training(tmp_path, "seed=1") == 0
    actual, reference = (
        find_latest_checkpoint(workdir, "pretrain").load_variables()["params"]["mask_token"]
        for workdir in (tmp_path, finished_workdir)
    )
    assert np.abs(actual - reference).mean() > 0.01
    assert read_metrics(tmp_path)["labels_hash"] == read_metrics(finished_workdir)["labels_hash"]


def test_custom_model_uses_pose_and_jaw_of_shipped_weights(finished_workdir, scan_directory):
    scan = scan_directory / "train/a_lower.stl"
    custom, shipped = dentaljax.segment(scan, model=finished_workdir), dentaljax.segment(scan)
    assert custom.jaw == "lower" and np.array_equal(custom.pose, shipped.pose)
    assert (custom.face_labels != shipped.face_labels).mean() > 0.1


def test_pretraining_is_rejected_after_finetuning_from_scratch(tmp_path, capsys):
    assert run_training(tmp_path, "stages=finetune") == 0
    assert run_training(tmp_path) == 1
    assert "finetune has already begun from scratch" in read_error_line(capsys)


def test_init_from_loads_whole_segmenter_or_backbone_at_any_patch_size(copied_workdir, tmp_path):
    frozen = ("finetune.learning_rate=0", "stages=finetune", f"init_from={copied_workdir}")
    assert run_training(tmp_path / "whole", *frozen) == 0
    assert_trees_equal(
        dentaljax.load(tmp_path / "whole").variables["params"], dentaljax.load(copied_workdir).variables["params"]
    )

    shutil.rmtree(copied_workdir / "finetune")
    assert run_training(tmp_path / "backbone", *frozen, "model.patch_size=12") == 0
    actual, reference = (
        dentaljax.load(workdir).variables["params"]["backbone"] for workdir in (tmp_path / "backbone", copied_workdir)
    )
    assert_trees_equal(actual, reference)


@pytest.mark.parametrize(
    ("setting", "config", "message"),
    [
        ("model.depth=2", "point_mae:tiny", "tensors differ"),
        ("model.heads=3", "point_mae:tiny", "trained with model.heads=2"),
        ("seed=0", "point_gpt:tiny", "holds Point-MAE, not Point-GPT"),
    ],
)
def test_incompatible_init_from_is_rejected(setting, config, message, finished_workdir, tmp_path, capsys):
    assert run_training(tmp_path, f"init_from={finished_workdir}", setting, config=config) == 1
    assert message in read_error_line(capsys)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info.update(format_version=2), "upgrade"),
        (lambda info: info["config"].update({"model.depth": 2}), "does not fit"),
        (lambda info: info["config"].update({"model.head_widths": [8, 8, 8, 4]}), "does not fit"),
        (lambda info: info.pop("classes"), "corrupt"),
    ],
)
def test_inconsistent_checkpoint_metadata_is_rejected(change, message, copied_workdir, capsys):
    file = Checkpoint.find_newest(copied_workdir / "finetune", "best").path / "info" / "metadata"
    info = json.loads(file.read_text())
    change(info)
    file.write_text(json.dumps(info))
    assert main(["evaluate", str(copied_workdir)]) == 1
    assert message in read_error_line(capsys)


def test_test_scans_are_excluded_from_pretraining(scan_directory, tmp_path, capsys):
    assert run_training(tmp_path, f"data.dir={scan_directory}", f"data.unlabelled_dir={scan_directory}") == 0
    assert "left out 1 unlabelled" in capsys.readouterr().out
    assert len(find_latest_checkpoint(tmp_path, "pretrain").info.seen_scans) == 2
    assert (read_metrics(tmp_path)["dataset"], read_metrics(tmp_path)["synthetic"]) == ("scan_folder", False)
    page = (tmp_path / "report.html").read_text()
    assert HTML_SCAN_NAME not in page and "&lt;img src=x" in page


def test_unlabelled_scans_only_pretrain_and_are_checked_for_leakage(scan_directory, tmp_path, capsys):
    backbone = tmp_path / "backbone"
    assert run_training(backbone, f"data.unlabelled_dir={scan_directory}") == 0
    assert find_latest_checkpoint(backbone, "pretrain").info.trained_on == ["scan_folder"]
    assert not (backbone / "finetune").exists() and (backbone / "report.html").exists()

    assert run_training(tmp_path / "refused", f"init_from={backbone}", f"data.dir={scan_directory}") == 1
    assert "data leakage: 1 test scans" in read_error_line(capsys)
    assert run_training(tmp_path / "tuned", f"init_from={backbone}") == 0
    assert main(["evaluate", str(tmp_path / "tuned"), "--data", "scan_folder", "--source", str(scan_directory)]) == 1
    assert "data leakage" in read_error_line(capsys)


def test_built_dataset_trains_without_its_source(scan_directory, tmp_path, capsys):
    source = shutil.copytree(scan_directory, tmp_path / "source")
    assert main(["build", "scan_folder", "--source", str(source), "--data-dir", str(tmp_path / "built")]) == 0
    shutil.rmtree(source)
    assert (
        run_training(tmp_path / "run", f"data.built={capsys.readouterr().out.strip()}", "stages=finetune,evaluate") == 0
    )
    assert read_metrics(tmp_path / "run")["scans"] == 1 and "tla" not in read_metrics(tmp_path / "run")


def test_nan_loss_stops_run_and_retains_last_checkpoint(tmp_path, monkeypatch, capsys):
    def load_nan_batches(*arguments, batches=loop.load_batches):
        for step, batch in enumerate(batches(*arguments), 1):
            yield batch | {"points": batch["points"] * np.float32("nan" if step == 3 else 1)}

    monkeypatch.setattr(loop, "load_batches", load_nan_batches)
    assert run_training(tmp_path) == 1
    assert "loss is nan at step 3" in read_error_line(capsys)
    assert find_latest_checkpoint(tmp_path, "pretrain").info.step == 2
    assert np.isfinite(dentaljax.load(tmp_path).variables["params"]["mask_token"]).all()


def test_stop_signal_during_last_validation_stops_run(tmp_path, monkeypatch):
    monkeypatch.setattr(
        loop.StageLog, "record_validation", lambda _, step, *rest: step == 4 and signal.raise_signal(signal.SIGINT)
    )
    assert run_training(tmp_path) == 130
    assert find_latest_checkpoint(tmp_path, "pretrain").info.step == 4 and not (tmp_path / "finetune").exists()


def test_small_memory_budget_enables_accumulation_and_is_recorded(tmp_path, monkeypatch, capsys):
    def fit_to_small_budget(layout, compile_step, budget, fit=loop.fit_layout_to_memory):
        memory = compile_step(layout).memory_analysis()
        return fit(layout, compile_step, memory.argument_size_in_bytes + 0.8 * memory.temp_size_in_bytes)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "fit_layout_to_memory", fit_to_small_budget)
        assert run_training(tmp_path, "stages=pretrain") == 0
    assert "accumulating gradients over 2 microbatches" in capsys.readouterr().out
    assert (
        find_latest_checkpoint(tmp_path, "pretrain").info.batch,
        find_latest_checkpoint(tmp_path, "pretrain").info.microbatch_count,
    ) == (4, 2)
