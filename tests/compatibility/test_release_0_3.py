"""What dentaljax 0.3.0 stored keeps opening, and keeps its meaning.

Commit 8ca0dfa wrote release_0_3.tar.xz from three synthetic jaws of 3,000 faces. Never write it again: a later
release gets an archive of its own. To save space, it holds only the newest `latest` and `best` checkpoints, and none
of the study's finished runs.

    scans/        the jaws and their labels
    dataset/      built from scans/
    segmented/    the output of `segment`; `labels` in b_upper.json was then corrected
    workdir/      Point-MAE, pre-trained, and stopped at step 97 of 100 of fine-tuning
    study/        limited-labels, with one finished run and one stopped run
    mesh_mae.npz  an exported Mesh-MAE
    configs/      that release's config files
    expected/     what that release read, predicted and logged
"""

import contextlib
import csv
import json
import shutil
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
from structures import describe_structure

import dentaljax
from dentaljax.cli import main
from dentaljax.config import flatten_settings
from dentaljax.layers.mode import Mode
from dentaljax.pipeline.configs import load_config
from dentaljax.teeth import convert_classes_to_fdi
from tfds_builders import open_dataset

pytestmark = pytest.mark.usefixtures("quick_compiles", "working_directory")

METHODS = [
    *("dgcnn", "dilated_tooth_seg_net", "mesh_mae", "meshsegnet", "point_bert"),
    *("point_gpt", "point_m2ae", "point_mae", "pointnext", "tsgcnet"),
]
TEST_SCAN = "scans/test/c_lower.obj"
FIRST_LOSSES_PATH = Path(__file__).with_name("first_losses.json")  # logged by 0.3.0 on the archived dataset
STUDY_COMMAND = [
    *("study", "limited-labels", "--workdir=study", "--preset=tiny", "--models=point_mae"),
    *("--seeds=1", "--fractions=0.5", "--config.data.built=dataset"),
]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release_0_3")
    with tarfile.open(Path(__file__).with_name("release_0_3.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def working_directory(extracted_directory, tmp_path):
    with contextlib.chdir(shutil.copytree(extracted_directory, tmp_path / "release")):
        yield


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_losses(stage_directory):
    rows = map(json.loads, Path(stage_directory, "log.jsonl").read_bytes().splitlines())
    return [row["loss"] for row in rows if row["split"] == "train"]


def run_training(config, workdir, *settings):
    overrides = [f"--config.{setting}" for setting in ("data.built=dataset", *settings)]
    assert main(["train", f"--config={config}", f"--workdir={workdir}", *overrides]) == 0


def assert_predicted_labels(model_path, expected_labels):
    labels = dentaljax.load(model_path).predict(TEST_SCAN, "lower")
    assert len(set(expected_labels)) >= 4
    assert (labels == expected_labels).mean() > 0.99


def assert_same_results(rows, expected_rows):
    for row, expected_row in zip(rows, expected_rows, strict=True):
        assert row.keys() >= expected_row.keys()
        for column in ("run", "model", "pretrained", "label_fraction", "seed", "step", "labelled_scans"):
            assert row[column] == expected_row[column]
        for column in ("accuracy", "miou_paper"):
            assert float(row[column]) == pytest.approx(float(expected_row[column]), abs=0.5)


def test_dataset_opens():
    splits, expected = open_dataset(Path("dataset")).splits, read_json("expected/dataset.json")
    records = [*splits["train"], *splits["test"]]
    assert [record.scan_id for record in records] == list(expected)
    for record in records:
        for attribute, value in expected[record.scan_id].items():
            np.testing.assert_array_equal(getattr(record, attribute), value)
        original_labels = read_json(f"scans/{record.scan_id}.json")["face_labels"]
        assert convert_classes_to_fdi(record.original_labels, record.jaw).tolist() == original_labels


def test_exported_weights_predict_the_same_labels():
    assert_predicted_labels("mesh_mae.npz", read_json("expected/exported.json"))


def test_workdir_predicts_the_same_labels():
    assert_predicted_labels("workdir", read_json("expected/workdir.json")["labels"])


def test_workdir_resumes_with_the_same_losses(capsys):
    """The last three losses depend on the optimiser state, batch order, augmentation and dropout."""
    settings = ("stages=finetune", "data.validation=0.5", "finetune.steps=100", "finetune.learning_rate=0.02")
    run_training("point_mae:tiny", "workdir", *settings)
    assert "resuming from step 97 of 100" in "".join(capsys.readouterr())
    assert read_losses("workdir/finetune") == pytest.approx(read_json("expected/workdir.json")["losses"], rel=1e-3)


def test_checksums_detect_a_corrupt_checkpoint(capsys):
    for path in Path("workdir").glob("*/*/*/variables/**/d/*"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    assert main(["export", "workdir", "--out=exported.npz"]) != 0
    assert "has changed" in capsys.readouterr().err


def test_study_reports_and_resumes(capsys):
    expected_rows = read_csv("expected/results.csv")
    assert main([*STUDY_COMMAND, "--report"]) == 0
    assert_same_results(read_csv("study/results.csv"), [row for row in expected_rows if row["pretrained"] == "True"])

    assert main(STUDY_COMMAND) == 0
    assert "resuming from step 3 of 4" in "".join(capsys.readouterr())
    assert_same_results(read_csv("study/results.csv"), expected_rows)


def test_segment_output_builds_a_dataset_with_the_correction(capsys):
    assert main(["build", "scan_folder", "--source=segmented", "--data-dir=built"]) == 0
    splits = open_dataset(Path(capsys.readouterr().out.splitlines()[-1])).splits
    (record,) = [record for split in splits.values() for record in split if record.scan_id == "b_upper"]
    expected_labels = read_json("expected/segmented.json")["b_upper"]
    assert expected_labels != read_json("segmented/b_upper.json")["face_labels"]
    assert convert_classes_to_fdi(record.original_labels, "upper").tolist() == expected_labels


def test_segment_replaces_its_own_output_and_keeps_the_correction():
    previous_labels = read_json("segmented/a_lower.json")["face_labels"]
    assert main(["segment", "segmented", "--out=segmented", "--model=mesh_mae.npz"]) == 0
    assert read_json("segmented/a_lower.json")["face_labels"] != previous_labels
    assert read_json("segmented/b_upper.json")["face_labels"] == read_json("expected/segmented.json")["b_upper"]
    assert read_csv("segmented/summary.csv")[1]["notes"].startswith("corrected labels retained")


@pytest.mark.parametrize("method", METHODS)
def test_copied_config_loads_every_preset(method):
    for preset, expected_settings in read_json("expected/settings.json")[method].items():
        _, config = load_config(f"configs/{method}.py:{preset}", {})
        assert (config.model.name, config.preset) == (method, preset)
        assert flatten_settings(config).keys() >= expected_settings.keys()


@pytest.mark.parametrize("method", METHODS)
def test_variables_decay_mask_and_optimiser_state_are_unchanged(method):
    _, config = load_config(f"configs/{method}.py:tiny", {})
    for stage, expected_lines in read_json("expected/structures.json")[method].items():
        assert describe_structure(config, stage) == expected_lines, stage


def test_pretraining_samples_the_same_masks():
    shutil.rmtree("workdir/finetune")
    model = dentaljax.load("workdir")
    batch = model.info.config.model.dummy_batch

    @jax.jit
    def compute_loss(key):
        return model.objective.apply(model.variables, batch, Mode(train=True, key=key), 0.0, mutable=True)[0].loss

    losses = [float(compute_loss(jax.random.key(seed))) for seed in range(3)]
    assert losses == pytest.approx([0.854525, 0.876327, 1.504358], rel=1e-4)  # computed by 0.3.0


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_random_streams_give_the_same_first_losses(method):
    """The losses depend on initialisation, batch order, augmentation, masks and dropout.

    The learning rate is 0, because updates amplify rounding differences.
    """
    expected_losses = read_json(FIRST_LOSSES_PATH)[method]
    settings = [f"{stage}.learning_rate=0" for stage in expected_losses]
    run_training(f"configs/{method}.py:tiny", "new", f"stages={','.join(expected_losses)}", *settings)
    for stage, losses in expected_losses.items():
        assert read_losses(f"new/{stage}") == pytest.approx(losses, rel=1e-3), stage
