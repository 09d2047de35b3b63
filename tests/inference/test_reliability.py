"""Confidence ranking, agreement between backends, convergence at small batch sizes, and offline operation."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from runs import find_latest_checkpoint, make_train_arguments, run_training
from scan_files import encode_binary_stl, write_file
from scipy.stats import spearmanr

import dentaljax
from dentaljax.datasets.splits import open_splits
from dentaljax.evaluation.metrics import compute_confusion_matrix, compute_summary_metrics
from dentaljax.models.inputs import make_network_example
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.teeth import CLASS_NAMES, convert_fdi_to_classes
from tfds_builders import iosseg

pytestmark = pytest.mark.slow

OFFLINE_PROGRAM = """
import os, sys
from dentaljax.backend.dispatch import ACCELERATOR, override_backend
from dentaljax.cli import main

def reject_network_access(event, details):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("used the network:", event, details, file=sys.stderr, flush=True)
        os._exit(9)

sys.addaudithook(reject_network_access)
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def scan(tmp_path):
    return write_file(tmp_path / "jaw.stl", encode_binary_stl(generate_jaw(515_151, "lower")[0]))


def test_low_confidence_correlates_with_low_tooth_iou(real_scans):
    rows = []
    for entry in iosseg.plan(real_scans / "iosseg").items:
        if entry.split == "test":
            truth = entry.load()
            result = dentaljax.segment(truth.mesh, jaw=truth.jaw)
            pair = (convert_fdi_to_classes(fdi, truth.jaw) for fdi in (truth.fdi, result.face_labels))
            score = compute_summary_metrics(compute_confusion_matrix(*pair, len(CLASS_NAMES))[None])["tooth_iou"]
            rows.append((score, min(tooth.confidence for tooth in result.teeth), result.status == "review"))
    scores, confidences, is_flagged = np.array(rows).T
    assert spearmanr(confidences, scores).statistic > 0.3
    assert scores[is_flagged == 1].mean() < scores[is_flagged == 0].mean() - 10


def test_accelerator_and_cpu_labels_agree(scan, tmp_path):
    """Without an accelerator, its kernels run on the CPU."""
    command = [sys.executable, "-m", "dentaljax", "segment", scan, "--out", tmp_path]
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    with override_backend(ACCELERATOR):
        labels = dentaljax.segment(scan).face_labels
    assert np.mean(labels == json.loads((tmp_path / "jaw.json").read_bytes())["face_labels"]) > 0.999


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_model_overfits_four_scans_at_any_batch_size(batch, tmp_path):
    augmentation_overrides = (f"finetune.augment.{name}=0" for name in ("rotation", "scale", "shift"))
    sizes = "model.width=24", "model.head_widths=48,48,48,48", "model.dropout=0"
    recipe = f"finetune.batch={batch}", "finetune.steps=600", "finetune.learning_rate=0.01"
    settings = (
        *augmentation_overrides,
        *sizes,
        *recipe,
        "finetune.augment.mirror=false",
        "data.validation=0",
        "stages=finetune",
    )
    assert run_training(tmp_path, *settings) == 0
    info, model = find_latest_checkpoint(tmp_path, "finetune").info, dentaljax.load(tmp_path)
    examples = [make_network_example(entry.record, info.method)[0] for entry in open_splits(info.config.data).train]
    assert len(examples) == 4
    assert (
        np.mean([model.predict_outputs(example)["logits"].argmax(1) == example["labels"] for example in examples])
        > 0.85
    )


@pytest.mark.usefixtures("quick_compiles")
def test_quick_start_commands_open_no_network_connection(scan, tmp_path):
    for arguments in (["segment", scan, "--out", tmp_path, "--write=png,html"], make_train_arguments(tmp_path / "run")):
        environment = os.environ | {"DENTALJAX_CACHE": str(tmp_path / "cache")}
        subprocess.run([sys.executable, "-c", OFFLINE_PROGRAM, *arguments], env=environment, check=True)
    assert (tmp_path / "jaw.fdi.html").exists() and (tmp_path / "run" / "report.html").exists()
