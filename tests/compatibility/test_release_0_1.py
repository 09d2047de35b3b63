"""Format version 1 keeps opening, and keeps its meaning.

dentaljax 0.1.0 wrote release_0_1.tar.xz from two synthetic jaws of 1,200 faces: a built dataset, one of its scans with
its label file, a Point-MAE workdir stopped two steps before its end, and what that version read and predicted.
Never write it again: a new format gets an archive of its own.
"""

import contextlib
import tarfile
from pathlib import Path

import numpy as np
import pytest
from repository import ROOT
from runs import read_metrics, run_training

import dentaljax
from dentaljax.labels.label_file import read_label_file
from dentaljax.teeth import convert_classes_to_fdi
from tfds_builders import open_dataset

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.fixture
def recorded(tmp_path):
    with tarfile.open(ROOT / "tests/compatibility/release_0_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with contextlib.chdir(tmp_path), np.load("recorded.npz") as arrays:
        yield arrays


def test_label_file_opens(recorded):
    labels = read_label_file(Path("scan/b_lower.json"), dentaljax.read_scan("scan/b_lower.obj"))
    assert labels.is_prediction and (labels.fdi == recorded["fdi"]).all()


def test_dataset_opens(recorded):
    (record,) = open_dataset(Path("dataset")).splits["test"]
    assert (record.scan_id, record.patient_id, record.jaw) == ("test/b_lower", "b", "lower")
    assert (record.labels == recorded["labels"]).all()
    assert (convert_classes_to_fdi(record.original_labels, "lower") == recorded["fdi"]).all()
    in_frame = dentaljax.read_scan("scan/b_lower.obj").apply_transform(record.pose)
    assert np.median(np.abs(record.mesh.centres[record.original_to_face] - in_frame.centres)) < 1


def test_checkpoint_predicts_the_same_classes(recorded):
    classes = dentaljax.load("workdir").classify_faces(open_dataset(Path("dataset")).splits["test"][0])
    assert len(set(recorded["classes"])) == 15 and (classes == recorded["classes"]).mean() > 0.995


def test_stopped_run_resumes(recorded, capsys):
    assert run_training("workdir", "data.built=dataset", "finetune.steps=200", "finetune.learning_rate=0.02") == 0
    assert "finetune: resuming from step 198 of 200" in capsys.readouterr().out
    assert read_metrics(Path("workdir"))["accuracy"] == pytest.approx(73.6, abs=1)
