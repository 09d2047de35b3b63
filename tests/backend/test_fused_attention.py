"""cuDNN's attention: padding, verification and fallback everywhere, and the kernel itself on a GPU."""

import logging
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo
from methods import load_test_config

from dentaljax.backend.dispatch import CUDNN, get_backend, override_backend
from dentaljax.backend.gpu import attention
from dentaljax.backend.gpu.attention import AttentionSignature, verify_fused_attention
from dentaljax.layers.mode import Mode

SIGNATURES = {
    "odd": AttentionSignature((2, 35, 2, 16), (2, 35, 2, 16), None, None, False),
    "odd_queries": AttentionSignature((2, 15, 2, 16), (2, 32, 2, 16), None, None, False),
    "odd_causal": AttentionSignature((2, 35, 2, 16), (2, 35, 2, 16), None, None, True),
    "masked_causal": AttentionSignature((2, 32, 2, 16), (2, 32, 2, 16), (1, 1, 32, 32), None, True),
    "odd_masked": AttentionSignature((2, 35, 2, 16), (2, 35, 2, 16), (2, 1, 35, 35), None, False),
    "biased": AttentionSignature((2, 32, 2, 16), (2, 32, 2, 16), None, (2, 2, 32, 32), False),
}
XLA_ATTENTION = partial(jax.nn.dot_product_attention, implementation="xla")


@pytest.fixture(autouse=True)
def clear_verification_cache():
    verify_fused_attention.cache_clear()
    yield
    verify_fused_attention.cache_clear()


def replace_kernel(monkeypatch, function):
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *arrays, implementation, **options: function(*arrays, **options)
    )


@pytest.mark.parametrize("name", SIGNATURES)
def test_kernel_matches_reference(name, monkeypatch):
    """Without cuDNN, XLA's implementation of the same interface checks the padding."""
    if get_backend() is not CUDNN:
        replace_kernel(monkeypatch, XLA_ATTENTION)
    assert verify_fused_attention(SIGNATURES[name])


def ignore_causal_mask(*arrays, is_causal, **options):
    return XLA_ATTENTION(*arrays, **options)


def drop_key_gradient(queries, keys, values, **options):
    return XLA_ATTENTION(queries, jax.lax.stop_gradient(keys), values, **options)


def return_nan(*arrays, **options):
    return XLA_ATTENTION(*arrays, **options) * jnp.nan


def raise_unsupported(*arrays, **options):
    raise NotImplementedError("unsupported shape")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (ignore_causal_mask, "relative error"),
        (drop_key_gradient, "relative error"),
        (return_nan, "nan"),
        (raise_unsupported, "unsupported shape"),
    ],
)
def test_faulty_kernel_falls_back_to_reference_and_logs_cause(kernel, cause, monkeypatch, caplog):
    replace_kernel(monkeypatch, kernel)
    x = jax.random.normal(jax.random.key(0), (2, 8, 2, 8), jnp.bfloat16)
    with caplog.at_level(logging.WARNING):
        actual = jax.jit(lambda x: attention.compute_attention(x, x, x, None, None, True))(x)
    assert jnp.allclose(actual, XLA_ATTENTION(x, x, x, is_causal=True), atol=0.05)
    assert cause in caplog.text


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
@pytest.mark.parametrize("name", ["point_mae", "point_gpt", "point_m2ae", "point_bert", "mesh_mae"])
def test_paper_sequence_lengths_trace_with_fused_attention(name, stage, monkeypatch):
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(attention, "verify_fused_attention", lambda signature: True)
    monkeypatch.setattr(attention, "compute_rematerialised_attention", raise_unsupported)
    # Depth and face count do not change a sequence length, except Mesh-MAE's.
    overrides = {"model.depths": "1,1,1,1,1"} if name == "mesh_mae" else {"model.depth": "1", "model.faces": "2048"}
    method = load_test_config(f"{name}:paper", **overrides).model
    objective, variables = method.objective(stage, 17), method.compute_variable_shapes(stage, 17)

    def compute_loss(params, variables):
        mode = Mode(key=jax.random.key(0), dtype=jnp.bfloat16)
        return objective.apply(variables | {"params": params}, method.dummy_batch, mode, 0.0).loss

    with override_backend(CUDNN):
        program = str(jax.make_jaxpr(jax.grad(compute_loss))(variables["params"], variables))
    assert "dot_product_attention_fwd" in program and "dot_product_attention_bwd" in program
