import os
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from repository import ROOT

from dentaljax.config import Augmentation, Recipe
from dentaljax.errors import UserError
from dentaljax.layers.basic import Linear
from dentaljax.models.method import Objective, ObjectiveOutput
from dentaljax.training import log
from dentaljax.training.batching import BatchLayout, compute_batch_layout, fit_layout_to_memory
from dentaljax.training.data_loader import load_batches
from dentaljax.training.optimiser import compute_learning_rate, make_optimiser, make_weight_decay_mask
from dentaljax.training.step import TrainState, make_step


@pytest.mark.parametrize(
    "cases",
    [
        ("point_mae:pretrain", "point_mae:finetune", "point_gpt:pretrain"),
        pytest.param(("point_bert:pretrain", "point_m2ae:pretrain", "point_gpt:finetune"), marks=pytest.mark.slow),
    ],
    ids=["mae_and_gpt", "the_others"],
)
def test_one_and_four_devices_give_the_same_update(cases, tmp_path):
    for devices in (1, 4):
        command = [sys.executable, ROOT / "tests/support/one_update.py", tmp_path / f"{devices}.npz", *cases]
        subprocess.run(
            command, env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}, check=True
        )
    one, four = np.load(tmp_path / "1.npz"), np.load(tmp_path / "4.npz")
    assert (one["devices"], four["devices"]) == (1, 4)
    for case in cases:
        gradient = one[f"{case} gradient"]
        assert np.linalg.norm(four[f"{case} gradient"] - gradient) < 1e-3 * np.linalg.norm(gradient), case
        for part in ("state", "measured"):
            np.testing.assert_allclose(
                four[f"{case} {part}"], one[f"{case} {part}"], rtol=1e-3, atol=1e-5, err_msg=case
            )
        # Adam amplifies rounding noise to a full update where the true gradient is zero.
        is_significant = np.abs(gradient) > 1e-4 * np.abs(gradient).max()
        assert is_significant.mean() > 0.3
        np.testing.assert_allclose(
            four[f"{case} params"][is_significant], one[f"{case} params"][is_significant], atol=2e-5, err_msg=case
        )


class Regression(Objective):
    @nn.compact
    def score(self, batch, mode, progress):
        return ObjectiveOutput(((Linear(1)(batch["x"]) - 1) ** 2).mean())


@pytest.mark.parametrize("microbatch_count", [1, 3])
def test_step_applies_adamw_to_full_batch_gradient(microbatch_count):
    recipe = Recipe(warmup=0, learning_rate=0.1, augment=Augmentation(0, 0, 0))
    scans = 3 * jax.device_count()
    batch = {"x": np.random.default_rng(0).normal(size=(scans, 5)).astype(np.float32)}
    params = jax.device_get(Regression().initialise_variables(jax.random.key(0), batch)["params"])
    state = TrainState({"params": params}, make_optimiser(recipe, 10).init(params))
    sharded = jax.tree.map(BatchLayout(scans, microbatch_count).shard_array, batch)
    after, metrics = make_step(Regression(), recipe, 10)(state, sharded, jax.random.key(0), 0)

    gradient = jax.grad(lambda params: Regression().apply({"params": params}, batch, None, 0).loss)(params)
    np.testing.assert_allclose(metrics["gradient_norm"], optax.tree.norm(gradient), rtol=1e-3)
    for name, decay in (("kernel", 0.05), ("bias", 0)):
        before = params["Linear_0"][name]
        expected = before - 0.1 * (np.sign(gradient["Linear_0"][name]) + decay * before)
        np.testing.assert_allclose(after.variables["params"]["Linear_0"][name], expected, atol=1e-5)


def test_schedule_warms_up_then_follows_unshifted_cosine():
    rates = compute_learning_rate(Recipe(learning_rate=1e-3), np.array([0, 5, 10, 150, 300]) / 300)
    np.testing.assert_allclose(
        rates, 1e-6 + 999e-6 * np.array([0, 0.5, (1 + np.cos(np.pi / 30)) / 2, 0.5, 0]), rtol=1e-4
    )


def test_log_reports_throughput_and_remaining_time(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "dentaljax")
    monkeypatch.setattr(log, "time", SimpleNamespace(monotonic=iter([100, 103]).__next__))
    with closing(log.StageLog(tmp_path, start_step=0, step_count=42, batch_size=6)) as progress:
        for step in (1, 2):
            progress.record_training_step(step, {"loss": 0.5})
    assert caplog.messages[-1].endswith("2/42: loss 0.5000, 2 scans/s, 02:00 left")


def test_vectors_and_tokens_are_not_decayed():
    matrix = np.ones((2, 2))
    params = {"kernel": matrix, "bias": matrix[0], "mask_token": matrix, "token_embed0": {"kernel": matrix}}
    assert make_weight_decay_mask(params) == {
        "kernel": True,
        "bias": False,
        "mask_token": False,
        "token_embed0": {"kernel": False},
    }


def test_loader_reshuffles_each_epoch_and_resumes():
    examples = [{"scan": np.int32(index)} for index in range(10)]

    def load_scan_indices(position, count):
        stream = load_batches(examples, BatchLayout(4, 1), seed=1, position=position)
        return np.concatenate([np.ravel(next(stream)["scan"]) for _ in range(count)]).tolist()

    scans = load_scan_indices(0, 5)
    assert sorted(scans[:10]) == sorted(scans[10:]) == list(range(10))
    assert scans[:10] != scans[10:]
    assert load_scan_indices(8, 3) == scans[8:]
    assert next(load_batches(examples, BatchLayout(1, 1), seed=1, position=0))["scan"].item() == scans[0]


@pytest.mark.parametrize(("devices", "batch", "rounded"), [(1, 26, 26), (4, 26, 28), (8, 18, 16), (8, 2, 8)])
def test_batch_size_is_rounded_to_device_count(devices, batch, rounded, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: devices)
    assert compute_batch_layout(Recipe(batch=batch)) == BatchLayout(rounded, 1)


def test_accumulation_uses_fewest_microbatches_that_fit(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)

    def compile_step(layout):
        sizes = SimpleNamespace(
            argument_size_in_bytes=10, temp_size_in_bytes=5 + 10 * layout.batch_size / layout.microbatch_count
        )
        return SimpleNamespace(memory_analysis=lambda: sizes)

    counts = [
        fit_layout_to_memory(BatchLayout(26, 1), compile_step, budget)[0].microbatch_count
        for budget in (300, 200, 100, 30)
    ]
    assert counts == [1, 2, 13, 26]
    with pytest.raises(UserError, match="one scan needs"):
        fit_layout_to_memory(BatchLayout(26, 1), compile_step, 20)
