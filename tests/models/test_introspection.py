"""Transformer block outputs, and the linear probe of their features."""

from functools import partial

import jax
import numpy as np
import pytest
from methods import load_test_config
from runs import assert_trees_equal, find_latest_checkpoint, run_training

from dentaljax.errors import UserError
from dentaljax.models.introspection import capture_block_outputs
from dentaljax.pipeline import stages
from dentaljax.training.probe import choose_probe_scans, classify_with_ridge_regression


@pytest.mark.parametrize(
    ("name", "token_counts"),
    [("point_bert", [16]), ("point_gpt", [16]), ("point_m2ae", [32, 16, 4]), ("mesh_mae", [16])],
)
def test_block_outputs_have_one_row_per_token(name, token_counts):
    method = load_test_config(f"{name}:tiny").model
    example = {key: array[0] for key, array in method.dummy_batch.items() if key != "labels"}
    blocks = jax.eval_shape(
        partial(capture_block_outputs, method, "pretrain", 17), method.compute_variable_shapes("pretrain", 17), example
    )
    shapes = [(len(block.members), len(block.features), *block.attention.shape) for block in blocks]
    assert shapes == [(count, count, 2, count, count) for count in token_counts]


def test_network_without_transformer_is_rejected():
    with pytest.raises(UserError, match="no transformer"):
        capture_block_outputs(load_test_config("dgcnn:tiny").model, "finetune", 17, {}, {})


def test_probe_splits_by_patient_and_fits_linearly_separable_classes():
    assert choose_probe_scans(list("aabbca")) == ([0, 1, 4, 5], [2, 3])
    assert choose_probe_scans(list("aa"))[1] == []
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    noise = rng.normal(size=(400, 8))
    for features, low, high in ((noise + 8 * np.eye(8)[labels] + 50, 0.98, 1), (noise, 0.2, 0.45)):
        predicted = classify_with_ridge_regression(features[:200], labels[:200], features[200:], 3)
        assert low <= (predicted == labels[200:]).mean() <= high


def test_probe_recalls_the_minority_class():
    labels = (np.arange(2000) % 20 == 0).astype(int)
    features = np.random.default_rng(0).normal(size=(2000, 1)) + 2 * labels[:, None]
    assert classify_with_ridge_regression(features, labels, features[labels == 1], 2).mean() > 0.7


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
def test_auxiliary_evaluation_does_not_change_weights_or_validation_scores(tmp_path, monkeypatch):
    assert run_training(tmp_path / "watched", "watch_test=true") == 0
    monkeypatch.setattr(stages, "_make_auxiliary_evaluators", lambda info, splits: {})
    assert run_training(tmp_path / "plain") == 0
    for stage in ("pretrain", "finetune"):
        monitored, baseline = (find_latest_checkpoint(tmp_path / name, stage) for name in ("watched", "plain"))
        assert_trees_equal(monitored.load_variables(), baseline.load_variables())
        assert monitored.info.validation_score == baseline.info.validation_score
