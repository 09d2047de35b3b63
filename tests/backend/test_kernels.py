"""Every tuned implementation gives the values and gradients of its reference, with XLA's optimisations on."""

from dataclasses import fields, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from dentaljax.backend.cpu import attention, chunking, matmul, pooling, radius_search
from dentaljax.backend.dispatch import ACCELERATOR, CPU, REFERENCE
from dentaljax.backend.gpu import primitives as gpu_primitives
from dentaljax.backend.interface import LinearWeights, PatchEmbeddingWeights, PropagationWeights
from dentaljax.backend.reference.primitives import compute_maximum

BACKENDS = {"cpu": CPU, "accelerator": ACCELERATOR}


def sample_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def sample_index(limit, *shape):
    return np.random.default_rng(shape).integers(limit, size=shape)


def sample_linear(inputs, outputs):
    return LinearWeights(sample_normal(inputs, outputs) / inputs**0.5, sample_normal(outputs))


def compute_norm_coefficients(moments, count):
    """A batch norm whose scale depends on `count`, so that a wrong count changes the result."""
    scale = count / (count + 50) * jax.lax.rsqrt(moments.variance + 1e-5)
    return scale, 0.3 - moments.mean * scale


def embed_patches(backend, patches, first, middle, joint, out):
    weights = PatchEmbeddingWeights(first, compute_norm_coefficients, middle, joint, compute_norm_coefficients, out)
    return backend.embed_patches(backend, patches, weights, patches.dtype)


def propagate_features(backend, features, first, second):
    weights = jax.nn.softmax(sample_normal(2, 37, 3, seed=1))
    arguments = features, sample_normal(2, 37, 3) + 0.5, sample_index(6, 2, 37, 3), weights
    return backend.propagate_features(backend, *arguments, PropagationWeights(first, compute_norm_coefficients, second))


def make_attention_case(query_count, mask=None, bias=None, causal=False):
    arguments = (
        sample_normal(2, query_count, 3, 4, seed=2),
        sample_normal(2, 7, 3, 4),
        sample_normal(2, 7, 3, 4, seed=1),
    )
    return lambda backend, *arrays: backend.compute_attention(*arrays, mask, bias, causal), *arguments


GRID_POINTS = np.round(8 * sample_normal(2, 150, 3)) / 8  # no distance is near a radius, so rounding decides nothing
MASK = (sample_normal(2, 1, 7, 7) > 0) | np.eye(7, dtype=bool)
# operation -> variant -> (function of a backend and the differentiated arguments, *those arguments)
CASES = {
    "gather_rows": {"rows": (lambda b, x: b.gather_rows(x, sample_index(5, 2, 4, 3)), sample_normal(2, 5, 6))},
    "apply_projection": {
        "chunked": (lambda b, x, kernel: b.apply_projection(x, kernel), sample_normal(2, 8, 6), sample_normal(6, 4)),
        "coordinates": (lambda b, x, kernel: b.apply_projection(x, kernel), sample_normal(5, 3), sample_normal(3, 7)),
    },
    "compute_gram_matrix": {"rows": (lambda b, x: b.compute_gram_matrix(x), sample_normal(9, 4))},
    "compute_moments": {"offset": (lambda b, x: b.compute_moments(x), sample_normal(70, 4) + 5)},
    "compute_gelu": {"wide": (lambda b, x: b.compute_gelu(x), 3 * sample_normal(100))},
    "find_maximum": {
        "short": (lambda b, x: compute_maximum(b.find_maximum, x, 1), sample_normal(2, 6, 5)),
        "long": (lambda b, x: compute_maximum(b.find_maximum, x, -1), sample_normal(3, 768)),
    },
    "compute_attention": {
        "masked": make_attention_case(5, MASK[:, :, 2:]),
        "biased": make_attention_case(7, bias=sample_normal(2, 3, 7, 7)),
        "causal": make_attention_case(7, MASK, sample_normal(1, 3, 7, 7), causal=True),
    },
    "compute_squared_distances": {
        f"{dims}d": (
            lambda b, x, y: b.compute_squared_distances(x, y),
            sample_normal(2, 5, dims),
            sample_normal(2, 6, dims),
        )
        for dims in (3, 8)
    },
    "find_smallest": {"grouped": (lambda b: b.find_smallest(sample_normal(3, 645), 5),)},
    "blend_features": {
        f"{count}_sources": (
            lambda b, x, weights, count=count: b.blend_features(x, sample_index(count, 2, 9, 3), weights),
            sample_normal(2, count, 4),
            sample_normal(2, 9, 3),
        )
        for count in (6, 20)
    },
    "map_rows": {
        "padded": (
            lambda b, x, shared: b.map_rows(lambda shared, x: jnp.tanh(x @ shared), (x,), shared, width=64),
            sample_normal(2, 9, 4),
            sample_normal(2, 4, 5),
        )
    },
    "insert_layout_barrier": {"identity": (lambda b, x: b.insert_layout_barrier(x), sample_normal(4))},
    "project_and_pool": {
        "patches": (lambda b, x, kernel: b.project_and_pool(b, x, kernel), sample_normal(2, 9, 7), sample_normal(7, 20))
    },
    "project_with_offsets": {
        "patches": (
            lambda b, *arguments: b.project_with_offsets(b, *arguments),
            sample_normal(2, 9, 4, 6),
            sample_normal(6, 5),
            sample_normal(2, 9, 5),
        )
    },
    "blend_and_project": {
        "dense": (
            lambda b, x, *linear: b.blend_and_project(
                b, x, sample_index(6, 2, 9, 3), sample_normal(2, 9, 3), sample_normal(2, 9, 3, seed=1), *linear
            ),
            sample_normal(2, 6, 4),
            sample_linear(3, 4),
        )
    },
    "find_within_radius": {
        "grid": (lambda b: b.find_within_radius(b, GRID_POINTS[:, :40] + 0.5, GRID_POINTS, 0.7, 6),)
    },
    "sum_within_radius": {"grid": (lambda b: b.sum_within_radius(b, sample_normal(2, 150, 5), GRID_POINTS, 0.7),)},
    "embed_patches": {
        "offset": (
            embed_patches,
            sample_normal(2, 5, 8, 3) + 1,
            *(sample_linear(*s) for s in ((3, 6), (6, 5), (10, 8), (8, 7))),
        )
    },
    "propagate_features": {
        "offset": (propagate_features, sample_normal(2, 6, 5) + 3, sample_linear(8, 16), sample_linear(16, 4))
    },
}


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    """Make small arrays take the code paths of large ones."""
    assert not jax.config.read("jax_disable_most_optimizations")
    monkeypatch.setattr(chunking, "MIN_CHUNKED_BYTES", 0)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(attention, "CAUSAL_BLOCK_SIZE", 3)
    monkeypatch.setattr(pooling, "MIN_SPARSE_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(matmul, "MIN_TRANSPOSED_WIDTH", 0)
    monkeypatch.setattr(matmul, "GRADIENT_CHUNK_ROWS", 4)
    monkeypatch.setattr(radius_search, "TILE_SIZE", 16)
    monkeypatch.setattr(gpu_primitives, "TILE_SIZE", 16)
    monkeypatch.setattr(gpu_primitives, "TILES_PER_ITERATION", 3)


def compute_values_and_gradients(backend, function, *arguments, dtype=jnp.float32):
    backend = replace(backend, max_distance_pairs=4000)

    def compute_outputs(*arguments):
        outputs = function(backend, *jax.tree.map(lambda leaf: leaf.astype(dtype), arguments))
        return ravel_pytree(outputs)[0].astype(jnp.float32)

    @jax.jit
    def compute_gradients(*arguments):
        values, backward = jax.vjp(compute_outputs, *arguments)
        return values, ravel_pytree(backward(sample_normal(*values.shape, seed=9)))[0]

    with jax.default_matmul_precision("highest"):
        return compute_gradients(*arguments)


def assert_close(actual, expected, tolerance):
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_part, expected_part, atol=tolerance * np.abs(expected_part).max(initial=0))


def test_every_operation_has_a_case():
    operations = {field.name for field in fields(REFERENCE) if callable(getattr(REFERENCE, field.name))}
    assert operations == {*CASES, "compute_sine"}


@pytest.mark.parametrize(("operation", "variant"), [(name, variant) for name in CASES for variant in CASES[name]])
def test_implementations_match_reference(operation, variant):
    case = CASES[operation][variant]
    expected = compute_values_and_gradients(REFERENCE, *case)
    for backend in BACKENDS.values():
        assert_close(compute_values_and_gradients(backend, *case), expected, 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("operation", "variant"),
    [("apply_projection", "chunked"), ("project_and_pool", "patches"), ("compute_attention", "masked")],
)
def test_bfloat16_products_match_reference(operation, variant, backend):
    function, *arguments = CASES[operation][variant]
    rounded = [argument.astype(jnp.bfloat16).astype(np.float32) for argument in arguments]
    actual = compute_values_and_gradients(BACKENDS[backend], function, *rounded, dtype=jnp.bfloat16)
    assert_close(actual, compute_values_and_gradients(REFERENCE, function, *rounded, dtype=jnp.bfloat16), 0.02)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sine_error_is_bounded(backend):
    angles = np.linspace(-60, 60, 5000, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(BACKENDS[backend].compute_sine)(angles), np.sin(angles), atol=2e-3)
