"""Checks of the accelerator code path that need no GPU or TPU."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from methods import METHOD_NAMES, load_test_config, make_batch

from dentaljax.backend.dispatch import ACCELERATOR, override_backend
from dentaljax.layers.edges import FeatureGraph
from dentaljax.layers.mode import Mode
from dentaljax.models.method import apply_objective
from dentaljax.training.batching import BatchLayout
from dentaljax.training.step import make_initial_state, make_step

pytestmark = pytest.mark.usefixtures("quick_compiles")

KEY = jax.random.key(0)
MIN_GRADIENT_COSINE = 0.95
# At initialisation, the training-mode gradient of these networks is discontinuous at the scale of bfloat16 rounding:
# feature-space neighbours change, and spatial transformers apply batch norm to one nearly constant row per scan.
ILL_CONDITIONED_METHODS = ("dgcnn", "dilated_tooth_seg_net", "meshsegnet", "tsgcnet")
METHOD_STAGES = [
    pytest.param(name, stage, marks=[] if name == "point_mae" else pytest.mark.slow)
    for name in METHOD_NAMES
    for stage in load_test_config(f"{name}:tiny").model.stages
]


@pytest.fixture
def accelerator():
    with override_backend(ACCELERATOR):
        yield


@pytest.mark.parametrize(("name", "stage"), METHOD_STAGES)
def test_step_lowers_for_cuda_and_tpu(name, stage, accelerator):
    config = load_test_config(f"{name}:tiny")
    recipe = dataclasses.replace(getattr(config, stage), optimiser="muon")
    batch = {name: np.concatenate([array] * 2) for name, array in config.model.dummy_batch.items()}
    variables = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), config.model.compute_variable_shapes(stage, 17)
    )
    step = jax.jit(make_step(config.model.objective(stage, 17), recipe, 10))
    traced = step.trace(
        make_initial_state(variables, recipe, 10), jax.tree.map(BatchLayout(2, 1).shard_array, batch), KEY, 0
    )
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "bf16" in text
    assert "callback" not in text  # a callback would block the device on the host
    assert {leaf.dtype.name for leaf in jax.tree.leaves(traced.out_info)} <= {"float32", "int32"}


def compute_cosine(actual, expected):
    """Return the cosine between two trees as vectors, or 1 if both are zero, as behind an inactive ReLU."""
    actual, expected = (np.asarray(ravel_pytree(tree)[0], np.float64) for tree in (actual, expected))
    if not actual.any() and not expected.any():
        return 1.0
    return float(actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected))


def train_briefly(name, stage, precision):
    """Return the losses of 40 steps on one batch, and a multiple of the first gradient."""
    config = load_test_config(f"{name}:tiny")
    recipe = dataclasses.replace(getattr(config, stage), precision=precision, warmup=0, optimiser="adamw")
    objective, batch = config.model.objective(stage, 17), make_batch(config.model, 4)
    state = make_initial_state(objective.initialise_variables(KEY, batch), recipe, 100)
    step, sharded_batch = make_step(objective, recipe, 100), jax.tree.map(BatchLayout(4, 1).shard_array, batch)
    losses = []
    for step_index in range(40):
        state, metrics = jax.device_get(step(state, sharded_batch, KEY, step_index))
        losses.append(metrics["loss"])
        if step_index == 0:
            gradient = jax.tree.map(np.array, optax.tree.get(state.optimiser, "mu"))
    return np.array(losses), gradient


@pytest.mark.parametrize(("name", "stage"), METHOD_STAGES)
def test_bfloat16_training_tracks_float32(name, stage):
    expected_losses, expected_gradient = train_briefly(name, stage, "float32")
    with override_backend(ACCELERATOR):
        losses, gradient = train_briefly(name, stage, "bfloat16")
    assert (losses != expected_losses).any()
    assert losses[0] == pytest.approx(expected_losses[0], rel=0.02)
    decrease, expected_decrease = (expected_losses[0] - series[-8:].mean() for series in (losses, expected_losses))
    assert decrease == pytest.approx(expected_decrease, rel=0.25)
    if name not in ILL_CONDITIONED_METHODS:  # the next test bounds their gradients
        assert compute_cosine(gradient, expected_gradient) > MIN_GRADIENT_COSINE
        np.testing.assert_allclose(losses[:8], expected_losses[:8], rtol=0.06)


def compute_fixed_graph_gradient(name, dtype):
    """Return the gradient with running statistics, and with each feature graph replaced by a fixed one."""
    method = load_test_config(f"{name}:tiny").model
    objective, batch = method.objective("finetune", 17), make_batch(method, 4)
    variables = objective.initialise_variables(KEY, batch)

    def replace_graph(call, arguments, options, context):
        result = call(*arguments, **options)
        if isinstance(context.module, FeatureGraph) and context.method_name == "__call__":
            return jnp.asarray(np.random.default_rng(0).integers(result.shape[1], size=result.shape), result.dtype)
        return result

    def compute_loss(params, batch):
        with nn.intercept_methods(replace_graph):
            mode = Mode(key=KEY, dtype=dtype)
            return apply_objective(objective, variables | {"params": params}, batch, mode, jnp.float32(0))[0].loss

    return jax.jit(jax.grad(compute_loss))(variables["params"], batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ILL_CONDITIONED_METHODS)
def test_bfloat16_gradient_of_each_module_matches_float32_on_fixed_graphs(name):
    expected = compute_fixed_graph_gradient(name, jnp.float32)
    with override_backend(ACCELERATOR):
        actual = compute_fixed_graph_gradient(name, jnp.bfloat16)
    cosines = {module: compute_cosine(actual[module], expected[module]) for module in expected}
    # DilatedToothSegNet's norms still use batch statistics, and amplify rounding before each max pooling.
    minimum = 0.7 if name == "dilated_tooth_seg_net" else MIN_GRADIENT_COSINE
    assert all(cosine > minimum for cosine in cosines.values()), cosines
