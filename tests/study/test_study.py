"""Studies at the tiny preset, through the command line. Networks other than Point-MAE need `-m slow`."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from filelock import FileLock
from runs import assert_trees_equal, find_latest_checkpoint, read_error_line, read_metrics

import dentaljax
from dentaljax.cli import main
from dentaljax.config import Data
from dentaljax.datasets.splits import open_splits, select_labelled_fraction
from dentaljax.errors import UserError
from dentaljax.io.write import encode_stl
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.study import execute, training_study
from dentaljax.study.designs import DESIGNS
from dentaljax.study.factory import create_study
from dentaljax.study.request import StudyRequest
from dentaljax.study.results import read_results
from dentaljax.study.tables import make_score_tables
from dentaljax.teeth import CLASS_NAMES
from dentaljax.training.log import read_log
from tfds_builders import iosseg

pytestmark = pytest.mark.usefixtures("quick_compiles")

SINGLE_RUN_OPTIONS = ("--models=point_mae", "--seeds=1")
LIMITED_LABELS_OPTIONS = (*SINGLE_RUN_OPTIONS, "--fractions=0.5")
PRETRAINED_RUN, SCRATCH_RUN = (
    f"runs/point_mae-fine-{initialisation}-labels50-seed0" for initialisation in ("m0.3", "scratch")
)


def make_arguments(name, workdir, *options):
    return ["study", name, f"--workdir={workdir}", "--preset=tiny", *map(str, options)]


def run_study(name, workdir, *options):
    return main(make_arguments(name, workdir, *options))


def read_rows(workdir):
    with (workdir / "results.csv").open() as file:
        return list(csv.DictReader(file))


def plan_study(name, workdir, seed_count=3, preset="tiny", overrides=None, **options):
    return create_study(StudyRequest.parse(name, preset, seed_count, overrides or {}, **options), workdir)


@pytest.fixture(scope="module")
def limited_labels_workdir(tmp_path_factory, quick_compiles):
    workdir = tmp_path_factory.mktemp("limited")
    assert run_study("limited-labels", workdir, *LIMITED_LABELS_OPTIONS) == 0
    return workdir


@pytest.fixture
def pretrainings_option(limited_labels_workdir):
    return f"--pretrainings={limited_labels_workdir / 'pretraining'}"


@pytest.fixture
def executed_names(monkeypatch):
    """Replace run execution with a stub that records each run's name."""
    names = []
    monkeypatch.setattr(execute, "_execute_run", lambda plan, run: names.append(run.directory.name) or {})
    return names


def test_limited_labels_scores_last_step_and_uses_only_the_subset(limited_labels_workdir):
    table = read_rows(limited_labels_workdir)
    assert [(row["model"], row["pretrained"], row["label_fraction"], row["seed"]) for row in table] == [
        ("point_mae", pretrained, "0.5", "0") for pretrained in ("False", "True")
    ]
    for row in table:
        directory = limited_labels_workdir / "runs" / row["run"]
        assert float(row["miou_paper"]) == read_metrics(directory)["miou_paper"]
        assert (row["step"], row["labelled_scans"], row["synthetic"]) == ("4", "2", "True")
        assert {entry["split"] for entry in read_log(directory / "finetune")} == {"train", "test"}
    assert len(find_latest_checkpoint(limited_labels_workdir / SCRATCH_RUN, "finetune").info.seen_scans) == 2
    pretraining = limited_labels_workdir / "pretraining" / "point_mae-fine-m0.3"
    assert (
        find_latest_checkpoint(limited_labels_workdir / PRETRAINED_RUN, "finetune").info.origin
        == find_latest_checkpoint(pretraining, "pretrain").info.format_origin_key()
    )
    assert [row["step"] for row in read_log(pretraining / "pretrain") if row["split"] == "probe"] == [0, 2, 4]

    page = (limited_labels_workdir / "report.html").read_text()
    assert "not comparable" in page and "paper 88.8" not in page and "paper 91.6 / 86.6" in page
    assert all(source.startswith("data:image/png") for source in re.findall(r'src="([^"]*)', page))
    assert all(
        "are synthetic" in (limited_labels_workdir / name).read_text()
        for name in ("report.html", "tables.md", "tables.tex")
    )
    figures = {path.stem for path in (limited_labels_workdir / "figures").iterdir()}
    assert figures == {"accuracy", "miou_paper", "pretraining_train", "pretraining_probe"}


def test_moved_study_resumes_and_rejects_changed_settings(limited_labels_workdir, tmp_path, capsys):
    moved = shutil.copytree(limited_labels_workdir, tmp_path / "moved")
    (moved / PRETRAINED_RUN / "result.json").unlink()
    assert run_study("limited-labels", moved, *LIMITED_LABELS_OPTIONS, "--list") == 0
    output = capsys.readouterr().out
    assert output.count("finished  ") == 2 and re.search(r"m0.3-labels50-seed0 +about \d+ min", output)

    assert run_study("limited-labels", moved, *LIMITED_LABELS_OPTIONS) == 0
    assert capsys.readouterr().out.count("resuming from step 4") == 1
    assert read_rows(moved) == read_rows(limited_labels_workdir)
    assert run_study("limited-labels", moved, *LIMITED_LABELS_OPTIONS, "--config.finetune.steps=5") == 1
    assert "finetune.steps was not set and is now 5" in read_error_line(capsys)
    assert run_study(
        "frameworks",
        tmp_path,
        *SINGLE_RUN_OPTIONS,
        f"--pretrainings={moved / 'pretraining'}",
        "--config.pretrain.steps=9",
    )
    assert "pretrain.steps was 4 and is now 9" in read_error_line(capsys)


@pytest.mark.parametrize(
    ("name", "options", "heading"),
    [("frameworks", ("--mask-ratios=0.3", "--patches=fine"), "Point-MAE"), ("baselines", (), "second premolar")],
)
def test_studies_reuse_shared_pretraining(name, options, heading, pretrainings_option, tmp_path, capsys):
    assert run_study(name, tmp_path, *SINGLE_RUN_OPTIONS, pretrainings_option, *options) == 0
    assert "pretrain:" not in capsys.readouterr().out
    assert [row["pretrained"] for row in read_rows(tmp_path)] == ["False", "True"]
    assert f" {heading} |" in (tmp_path / "tables.md").read_text()
    assert "paper 93.3 / 89.2" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures" / "predictions.png").exists() == (name == "baselines")


def test_braces_model_predicts_masks_that_build_a_dataset(pretrainings_option, tmp_path, capsys):
    assert (
        run_study("braces", tmp_path, *SINGLE_RUN_OPTIONS, pretrainings_option, "--config.data.braces_scans=2,1") == 0
    )
    first = read_rows(tmp_path)[0]
    assert (first["dataset"], first["synthetic"]) == ("synthetic_braces_on_synthetic", "True")
    assert "tooth_iou" not in first and "braces are synthetic" in (tmp_path / "tables.tex").read_text()
    model = tmp_path / "runs" / first["run"]
    face_counts = {name: row["faces"] for name, row in read_metrics(model)["per_class"].items()}
    assert 0.03 < face_counts["braces"] / face_counts["no braces"] < 0.6
    assert main(["evaluate", str(model), "--data", "synthetic", "--out", str(tmp_path / "again.json")]) == 0
    assert json.loads((tmp_path / "again.json").read_text()) == read_metrics(model)

    scans, (mesh, _) = tmp_path / "scans", generate_jaw(7, "lower")
    scans.mkdir()
    (scans / "a.stl").write_bytes(encode_stl(mesh, ""))
    segment = ["segment", str(scans), "--out", str(scans), "--model", str(model)]
    assert main([*segment, "--write", "stl"]) == 1
    assert "choose from ply, png" in read_error_line(capsys)
    assert main([*segment, "--write", "ply,png"]) == 0
    mask = json.loads((scans / "a.json").read_text())
    assert mask["classes"] == ["no braces", "braces"] and "teeth" not in mask
    assert (scans / "a.classes.ply").exists() and (scans / "a.classes.png").exists()
    assert main(["accept", str(scans)]) == 0
    (record,) = next(iter(open_splits(Data("braces", str(scans))).dataset.splits.values()))
    np.testing.assert_array_equal(record.original_labels, mask["face_labels"])
    np.testing.assert_array_equal(dentaljax.segment(scans / "a.stl", model).face_labels, mask["face_labels"])
    with pytest.raises(UserError, match="its labels are not teeth"):
        open_splits(Data("scan_folder", str(scans)))


def test_cost_study_measures_the_trained_network(limited_labels_workdir, tmp_path):
    assert run_study("cost", tmp_path, *SINGLE_RUN_OPTIONS, "--patches=fine") == 0
    (row,) = read_rows(tmp_path)
    weights = find_latest_checkpoint(
        limited_labels_workdir / "pretraining" / "point_mae-fine-m0.3", "pretrain"
    ).load_variables()["params"]
    assert int(row["parameters"]) == sum(map(np.size, jax.tree.leaves(weights)))
    assert float(row["hours"]) * 3600 == pytest.approx(4 * 4 / float(row["scans_per_second"]))
    assert float(row["memory_gb"]) * 1e9 > 3 * 4 * int(row["parameters"])
    assert "paper 23.5" in (tmp_path / "report.html").read_text()


def test_dataset_study_counts_teeth_per_jaw(tmp_path):
    assert run_study("dataset", tmp_path) == 0
    table = read_rows(tmp_path)
    assert [row["split"] for row in table] == ["train"] * 4 + ["validation"] * 2 + ["test"] * 2
    teeth = set(generate_jaw(0, "upper")[1].tolist()) - {0}
    assert (table[0]["scan"], int(table[0]["teeth"])) == ("synthetic-0_upper", len(teeth))
    assert set(map(int, table[0]["missing"].split())) == {*range(11, 19), *range(21, 29)} - teeth
    assert (tmp_path / "figures" / "teeth_per_jaw.png").exists()


def test_attention_command_writes_a_map_per_checkpoint(limited_labels_workdir, tmp_path, capsys):
    mesh, _ = generate_jaw(7, "lower")
    (tmp_path / "a.stl").write_bytes(encode_stl(mesh, ""))
    directories = [
        limited_labels_workdir / SCRATCH_RUN,
        limited_labels_workdir / "pretraining/point_mae-fine-m0.3/pretrain",
        limited_labels_workdir / PRETRAINED_RUN,
    ]
    attention = ["attention", *map(str, directories), "--scan", str(tmp_path / "a.stl"), "--out", str(tmp_path)]
    assert main([*attention, "--point", *map(str, mesh.centres[0])]) == 0
    maps = np.load(tmp_path / "a.attention.npz")["attention"]
    assert maps.shape == (3, len(mesh.faces)) and not np.allclose(maps[0], maps[1])
    np.testing.assert_allclose(maps.mean(1), 1, atol=0.2)
    assert (tmp_path / "a.attention.png").read_bytes().startswith(b"\x89PNG")
    for invalid_options, message in (
        (["--point", "0", "0", "900"], "mm from the scan"),
        (["--block", "2"], "must be 1 to 1"),
    ):
        assert main([*attention, *invalid_options]) == 1
        assert message in read_error_line(capsys)


def test_default_grids_match_the_paper(tmp_path):
    sizes = {"cost": (30, 0), "frameworks": (72, 16), "baselines": (21, 1), "limited-labels": (36, 1)}
    for name, expected in sizes.items():
        plan = plan_study(name, tmp_path)
        assert (len({run.directory for run in plan.runs}), len(plan.parents)) == expected
    assert not list(tmp_path.iterdir())
    patients = {"data.synthetic_patients": "2,1,1"}
    parents = plan_study("frameworks", tmp_path, preset="paper", overrides=patients).parents
    settings = {(run.method.mask_ratio, run.method.patches, run.method.patch_size) for run in parents}
    assert settings == {(m, n, k) for m in (0.3, 0.6) for n, k in ((512, 64), (128, 256))}


def test_limited_labels_uses_equal_step_counts_and_no_pretraining_variants(tmp_path):
    overrides = {"data.synthetic_patients": "2,1,1", "mesh_mae.finetune.batch": "3", "model.depth": "2"}
    plan = plan_study("limited-labels", tmp_path, 1, "paper", overrides, models="pointnext,point_mae,mesh_mae")
    assert {plan.count_steps(run.config, "finetune") for run in plan.runs} == {300 * 4 // 16}
    assert [parent.config.data.variants for parent in plan.parents] == [0, 0]
    last = {run.parameters["model"]: run.config for run in plan.runs}
    assert [config.finetune.batch for config in last.values()] == [16, 16, 3] and last["point_mae"].model.depth == 2


def test_iosseg_label_subsets_are_nested_by_patient(real_scans):
    items = [SimpleNamespace(entry=item) for item in iosseg.plan(real_scans / "iosseg").items if item.split == "train"]
    previous_subset = set()
    for fraction, size in ((0.1, 12), (0.3, 36), (0.5, 58), (0.7, 84), (1, 120)):
        selected, excluded = (
            {item.entry.scan_id: item.entry.patient_id for item in side}
            for side in select_labelled_fraction(items, fraction)
        )
        assert (
            len(selected) == size
            and previous_subset < selected.keys()
            and set(selected.values()).isdisjoint(excluded.values())
        )
        previous_subset = set(selected)


def test_shards_execute_each_run_and_pretraining_once(executed_names, tmp_path):
    plan = plan_study("frameworks", tmp_path)
    for shard_number in range(1, 8):
        assert execute.execute_runs(plan, plan.select_shard(shard_number, 7)) == {}
    assert sorted(executed_names) == sorted(run.directory.name for run in plan.runs + plan.parents)


def test_locked_pretraining_is_deferred_and_then_reused(executed_names, tmp_path, monkeypatch):
    plan = plan_study("limited-labels", tmp_path, 1, models="point_mae", fractions="0.5")
    (parent,) = plan.parents
    parent.directory.mkdir(parents=True)
    other_lock = FileLock(parent.directory / ".study.lock")
    other_lock.acquire()

    def finish_other_process(text, *arguments):
        if text.startswith("waiting") and other_lock.is_locked:
            (parent.directory / "result.json").touch()
            other_lock.release()

    monkeypatch.setattr(execute.logger, "info", finish_other_process)
    execute.execute_runs(plan, plan.runs)
    assert [f"runs/{name}" for name in executed_names] == [SCRATCH_RUN, PRETRAINED_RUN]


def test_tuning_selects_rate_per_initialisation_and_excludes_failed_trials(tmp_path, monkeypatch):
    validation_scores = {True: {0.001: 50.0, 0.002: 40.0, 0.004: 30.0}, False: {0.001: 10.0, 0.002: 20.0}}
    configs = {}

    def run_pipeline(name, config, directory, should_write_report):
        configs[directory] = config
        if config.finetune.learning_rate not in validation_scores[bool(config.init_from)]:
            raise UserError("its loss is nan")

    def resolve_checkpoint(directory):
        score = validation_scores[bool(configs[directory].init_from)][configs[directory].finetune.learning_rate]
        return SimpleNamespace(info=SimpleNamespace(validation_score=score))

    monkeypatch.setattr(training_study, "run_pipeline", run_pipeline)
    monkeypatch.setattr(training_study, "resolve_checkpoint", resolve_checkpoint)
    monkeypatch.setattr(
        training_study, "read_scores", lambda _: {"decimated_accuracy": 1.0, "decimated_miou_paper": 1.0}
    )
    plan = plan_study("limited-labels", tmp_path, 2, models="point_mae", fractions="0.5", tune="0.5,1,2")
    assert list(execute.execute_runs(plan, plan.runs)) == ["point_mae-fine-scratch-labels50-rate2"]
    assert [configs[run.directory].finetune.learning_rate for run in plan.runs] == [0.001, 0.001, 0.002, 0.002]
    trials = [config for directory, config in configs.items() if directory.parent.name == "tuning"]
    assert len(trials) == 6
    assert {(config.stages, config.watch_test, config.finetune.validations) for config in trials} == {
        (("finetune",), False, 1)
    }
    table = make_score_tables(plan.design, read_results(plan), CLASS_NAMES)[-1]
    assert [[cell.text for cell in row[1:]] for row in table.rows] == [
        ["10.0", "20.0", "failed", "0.002"],
        ["50.0", "40.0", "30.0", "0.001"],
    ]


def test_failed_run_skips_only_its_dependants(tmp_path, monkeypatch):
    def execute_run(plan, run):
        if run in plan.parents:
            raise UserError("its loss is nan")
        return {}

    monkeypatch.setattr(execute, "_execute_run", execute_run)
    plan = plan_study("limited-labels", tmp_path)
    assert execute.execute_runs(plan, plan.runs) == {"point_mae-fine-m0.3": "its loss is nan"}
    assert [run.is_finished for run in plan.runs] == [not run.parent for run in plan.runs]


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("limited_labels", "--seeds=1", "did you mean limited-labels?"),
        ("limited-labels", "--fractions=10", "up to 1"),
        ("limited-labels", "--config.data.validation=0.2", "the study sets data.validation"),
        ("limited-labels", "--config.pointnext.finetune.steps=9", "same for every model"),
        ("frameworks", "--config.seed=1", "--seeds"),
        ("frameworks", "--config.model.widht=1", "did you mean model.width?"),
        ("frameworks", "--mask-ratios=0.01", "masks none"),
        ("frameworks", "--models=point_may", "did you mean point_mae?"),
        ("frameworks", "--shard=0/4", "from 1 to N"),
        ("frameworks", "--report", "holds no study"),
        ("frameworks", "--tune=0,1", "multiples of the learning rate"),
        ("frameworks", "--tune=3", "two or more"),
        ("cost", "--seeds=0", "at least 1"),
        ("cost", "--tune=1,3", "the cost study does not support --tune"),
        ("dataset", "--models=point_mae", "the dataset study does not support --models"),
    ],
)
def test_invalid_request_prints_one_line_and_creates_no_workdir(name, option, message, tmp_path, capsys):
    assert run_study(name, tmp_path / "new", option) == 1
    assert message in read_error_line(capsys) and not (tmp_path / "new").exists()


def test_workdir_with_foreign_output_files_is_rejected(tmp_path, capsys):
    (tmp_path / "results.csv").write_text("mine")
    assert run_study("dataset", tmp_path) == 1
    assert "would be overwritten" in read_error_line(capsys) and (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in DESIGNS if name != "dataset"])
def test_study_completes_for_every_model(name, tmp_path):
    models = ",".join((*DESIGNS[name].models, "mesh_mae"))
    assert run_study(name, tmp_path, "--seeds=1", f"--models={models}") == 0
    assert {row["run"] for row in read_rows(tmp_path)} == {
        run.directory.name for run in plan_study(name, tmp_path, 1, models=models).runs
    }
    if (maps := Path("/proc/self/maps")).exists():
        assert len(maps.read_bytes().splitlines()) < 20_000  # compiled code does not accumulate


@pytest.mark.slow
def test_tuning_selects_highest_validation_score(pretrainings_option, tmp_path, capsys):
    assert run_study("limited-labels", tmp_path, *LIMITED_LABELS_OPTIONS, pretrainings_option, "--tune=1,30") == 0
    for row in read_rows(tmp_path):
        trials = [
            find_latest_checkpoint(trial, "finetune").info for trial in tmp_path.glob(f"tuning/{row['run'][:-6]}-*")
        ]
        learning_rate = find_latest_checkpoint(
            tmp_path / "runs" / row["run"], "finetune"
        ).info.config.finetune.learning_rate
        validation_scores = {trial.config.finetune.learning_rate: trial.validation_score for trial in trials}
        assert (
            len(validation_scores) == 2
            and validation_scores[learning_rate] == max(validation_scores.values())
            and float(row["learning_rate"]) == learning_rate
        )
    assert run_study("limited-labels", tmp_path, *LIMITED_LABELS_OPTIONS, pretrainings_option) == 1
    assert "--tune was 1,30 and is now not set" in read_error_line(capsys)


@pytest.mark.slow
def test_concurrent_shards_resume_after_sigkill_and_match_one_process(limited_labels_workdir, tmp_path):
    def start_shard(shard_number):
        arguments = make_arguments(
            "limited-labels", tmp_path, "--models=point_mae", "--fractions=0.5", f"--shard={shard_number}/3"
        )
        return subprocess.Popen([sys.executable, "-m", "dentaljax", *arguments], stdout=subprocess.PIPE, text=True)

    killed_shard = start_shard(1)
    while killed_shard.poll() is None and not list(tmp_path.glob("pretraining/*/pretrain/log.jsonl")):
        time.sleep(0.05)
    shards = [start_shard(2), start_shard(3)]
    killed_shard.send_signal(signal.SIGKILL)
    killed_shard.communicate()
    outputs = [shard.communicate()[0] for shard in [*shards, start_shard(1)]]
    assert sum("pretrain in" in output for output in outputs) <= 1 and len(read_rows(tmp_path)) == 6
    assert_trees_equal(
        *(
            find_latest_checkpoint(workdir / PRETRAINED_RUN, "finetune").load_variables()
            for workdir in (limited_labels_workdir, tmp_path)
        )
    )
