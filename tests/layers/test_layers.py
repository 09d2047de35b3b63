"""Behaviour that the parity vectors do not cover: initial values, dropout and small constants."""

import jax
import numpy as np
import pytest

from dentaljax.layers.basic import Dropout, LayerNorm, Linear
from dentaljax.layers.mode import Mode
from dentaljax.layers.transformer import compute_drop_path_rates

KEY = jax.random.key(0)


def test_layer_norm_epsilon_matches_pytorch():
    x = np.array([[1e-3, -1e-3]], np.float32)
    np.testing.assert_allclose(LayerNorm().init_with_output(KEY, x)[0], x / np.sqrt(1e-6 + 1e-5), rtol=1e-4)


@pytest.mark.parametrize(
    ("init_scheme", "kernel_deviation", "bias_deviation"),
    [("uniform", (3 * 400) ** -0.5, (3 * 400) ** -0.5), ("normal", 0.02, 0), ("xavier", (2 / 2400) ** 0.5, 0)],
)
def test_initial_weights_have_the_expected_standard_deviation(init_scheme, kernel_deviation, bias_deviation):
    params = Linear(2000, init_scheme=init_scheme).init(KEY, np.ones((1, 100)), np.ones((1, 300)))["params"]
    assert float(params["kernel"].std()) == pytest.approx(kernel_deviation, rel=0.01)
    assert float(params["bias"].std()) == pytest.approx(bias_deviation, rel=0.05)


def test_linear_on_parts_equals_linear_on_their_concatenation():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 3)), np.random.default_rng(1).normal(size=(2, 1, 4))
    actual, variables = Linear(6).init_with_output(KEY, a, b)
    concatenated = np.concatenate([a, np.tile(b, (1, 5, 1))], -1)
    np.testing.assert_allclose(
        actual, concatenated @ variables["params"]["kernel"] + variables["params"]["bias"], atol=1e-5
    )


@pytest.mark.parametrize("per_scan", [False, True])
def test_dropout_preserves_the_mean_and_is_disabled_at_inference(per_scan):
    ones, layer = np.ones((2000, 4, 8), np.float32), Dropout(0.2, per_scan)
    dropped = np.asarray(layer.apply({}, ones, Mode(train=True, key=KEY)))
    assert set(np.unique(dropped)) == {0, 1.25}
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert (dropped == dropped[:, :1, :1]).all() == per_scan
    np.testing.assert_array_equal(layer.apply({}, ones, Mode(key=KEY)), ones)


def test_drop_path_rates_increase_linearly_from_zero():
    np.testing.assert_allclose(compute_drop_path_rates(12, 0.1), np.linspace(0, 0.1, 12))
