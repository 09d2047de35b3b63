"""Braces masks and other labels that are not teeth."""

import json
import shutil

import jax
import numpy as np
import pytest
from methods import METHOD_NAMES, load_test_config
from runs import read_metrics, run_training
from scan_files import make_arch_mesh

import tfds_builders
from dentaljax.checkpoints.store import CheckpointMetadata
from dentaljax.config import Augmentation, Data
from dentaljax.datasets.splits import open_splits
from dentaljax.errors import UserError
from dentaljax.io.write import encode_stl
from dentaljax.layers.mode import Mode
from dentaljax.ops.augment import augment_batch
from dentaljax.teeth import BRACES_CLASSES, CLASS_NAMES


def write_mask_directory(directory, class_count=2, **schema):
    for size, name in enumerate(("train/ann_upper", "train/ann_lower", "test/bob_lower"), 9):
        mesh, path = make_arch_mesh(size), directory / f"{name}.stl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_stl(mesh, ""))
        labels = mesh.centres[:, 0].argsort().argsort() * class_count // len(mesh.faces)
        path.with_suffix(".json").write_text(json.dumps({"face_labels": labels.tolist()}))
    if schema:
        (directory / "labelling.json").write_text(json.dumps(schema))
    return directory


def test_braces_builder_reads_masks_by_patient(tmp_path):
    splits = open_splits(Data("braces", str(write_mask_directory(tmp_path))))
    assert tuple(splits.dataset.classes) == BRACES_CLASSES and not splits.dataset.is_synthetic
    assert [[item.entry.patient_id for item in split] for split in (splits.train, splits.test)] == [
        ["ann"] * 2,
        ["bob"],
    ]
    mask = json.loads((tmp_path / "test/bob_lower.json").read_text())["face_labels"]
    np.testing.assert_array_equal(splits.test[0].record.original_labels, mask)


@pytest.mark.parametrize(
    ("name", "schema", "message"),
    [
        ("braces", {}, r"labels \[2\] are not among the 2 classes"),
        ("braces", {"classes": ["a", "b", "c"]}, "names other classes"),
        ("scan_folder", {"classes": ["a", "a", "b"]}, "different names"),
        ("scan_folder", {"classes": ["a", "b", "c"], "numbering": "fdi"}, "mutually exclusive"),
    ],
)
def test_labels_outside_their_classes_are_rejected(name, schema, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_splits(Data(name, str(write_mask_directory(tmp_path, 3, **schema))))


def test_datasets_and_checkpoints_without_class_lists_open(tmp_path):
    built = shutil.copytree(open_splits(load_test_config("point_mae:tiny").data).dataset.directory, tmp_path / "old")
    index = json.loads((built / "dentaljax.json").read_text())
    del index["classes"]
    (built / "dentaljax.json").write_text(json.dumps(index))
    assert index["format_version"] == 1 and tuple(tfds_builders.open_dataset(built).classes) == CLASS_NAMES

    info = CheckpointMetadata(load_test_config("point_mae:tiny"), "finetune", list(CLASS_NAMES), "scratch", "", [], [])
    stored = info.to_json()
    for name in ("watch_test", "data.label_fraction", "data.add_braces", "data.braces_scans"):
        del stored["config"][name]
    assert CheckpointMetadata.from_json(stored) == info


def test_mirroring_swaps_only_tooth_labels():
    keys, mirror = jax.random.split(jax.random.key(0), 16), Augmentation(0, 0, 0, mirror=True)
    batch = {"points": np.ones((16, 3, 3), np.float32), "labels": np.tile(np.int8([0, 1, 2]), (16, 1))}
    augmented = augment_batch(keys, batch, mirror, has_tooth_labels=False)
    assert (augmented["points"] < 0).any() and (augmented["labels"] == batch["labels"]).all()


def test_two_classes_use_binary_cross_entropy():
    logits, labels = np.random.default_rng(0).normal(size=(1, 6, 2)), np.array([[0, 1, 1, 0, 1, -1]])
    probabilities, true_labels = 1 / (1 + np.exp(logits[0, :5, 0] - logits[0, :5, 1])), labels[0, :5]
    output = load_test_config("dgcnn:tiny").model.objective("finetune", 2).score_logits(logits, labels, Mode())
    assert output.loss == pytest.approx(
        -np.mean(true_labels * np.log(probabilities) + (1 - true_labels) * np.log(1 - probabilities)), 1e-5
    )


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize(("name", "classes"), [*((name, BRACES_CLASSES) for name in METHOD_NAMES), ("mesh_mae", "a<b")])
def test_every_network_trains_on_custom_classes(name, classes, tmp_path):
    scans = write_mask_directory(tmp_path / "scans", len(classes), classes=list(classes))
    assert run_training(tmp_path / "run", f"data.dir={scans}", "stages=finetune,evaluate", config=f"{name}:tiny") == 0
    assert list(read_metrics(tmp_path / "run")["per_class"]) == list(classes)
    assert "tooth_iou" not in (tmp_path / "run" / "report.html").read_text()
