"""`dentaljax.ops`, against SciPy and dense references."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dentaljax
from dentaljax import ops

A, B, FEATURES = (np.random.default_rng(0).normal(size=shape) for shape in ((2, 50, 3), (2, 31, 3), (2, 50, 5)))
B = B + 0.3


def sample_reference(points):
    indices = [0]
    while len(indices) < 9:
        indices.append(cdist(points, points[indices]).min(1).argmax())
    return indices


def interpolate_reference(features, points, queries):
    squares = cdist(queries, points, "sqeuclidean")
    weights = (squares <= np.sort(squares)[:, 2:3]) / squares
    return weights @ features / weights.sum(1, keepdims=True)


def compute_dense_chamfer(a, b):
    squares = ((a[:, None] - b) ** 2).sum(-1)
    return squares.min(0).mean() + squares.min(1).mean()


@pytest.mark.parametrize(
    ("operation", "reference", "arguments"),
    [
        (lambda points: ops.sample_farthest_points(points, 9), sample_reference, (A,)),
        (lambda b, a: ops.find_nearest_neighbours(b, a, 4), lambda b, a: cdist(b, a).argsort()[:, :4], (B, A)),
        (ops.interpolate_features, interpolate_reference, (FEATURES, A, B)),
        (ops.compute_chamfer_distance, compute_dense_chamfer, (A, B)),
    ],
)
def test_operations_match_references_for_one_cloud_and_a_batch(operation, reference, arguments):
    expected = np.array([reference(*clouds) for clouds in zip(*arguments, strict=True)])
    for batched in (jax.jit(operation), jax.vmap(operation)):
        np.testing.assert_allclose(batched(*map(jnp.asarray, arguments)), expected, atol=1e-4)
    single = operation(*(array[1] for array in arguments))
    assert single.shape == expected[1].shape
    np.testing.assert_allclose(single, expected[1], atol=1e-4)


def test_gradients_match_references():
    actual, expected = (
        jax.jit(jax.grad(function, (0, 1)))(A[0], B[0])
        for function in (ops.compute_chamfer_distance, compute_dense_chamfer)
    )
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-6)
    gradient = jax.jit(jax.grad(lambda features: ops.interpolate_features(features, A[0], B[0]).sum()))(FEATURES[0])
    np.testing.assert_allclose(gradient[:, 0], interpolate_reference(np.eye(50), A[0], B[0]).sum(0), atol=1e-4)


def test_duplicate_integer_points_give_distinct_indices():
    points = [[0, 0, 0], [0, 0, 0], [2, 0, 0], [2, 0, 0], [1, 0, 0]]
    assert ops.sample_farthest_points(points, np.int64(5)).tolist() == [0, 2, 4, 1, 3]


def test_chamfer_distance_and_its_gradient_take_bounded_memory():
    cloud = jax.ShapeDtypeStruct((100_000, 3), np.float32)
    compiled = jax.jit(jax.value_and_grad(ops.compute_chamfer_distance, (0, 1))).lower(cloud, cloud).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200e6


@pytest.mark.parametrize(
    ("operation", "arguments", "message"),
    [
        (ops.sample_farthest_points, (A[0, :4], 8), "count .* 4 points.*not 8"),
        (ops.sample_farthest_points, (A, 0), "count .*not 0"),
        (ops.sample_farthest_points, (A, 2.0), "count .*not 2.0"),
        (ops.sample_farthest_points, (FEATURES, 2), r"points must have 3 .*\(2, 50, 5\)"),
        (ops.sample_farthest_points, (A * np.nan, 2), "points must be finite"),
        (jax.jit(ops.sample_farthest_points), (A, 2), "count must be static"),
        (ops.find_nearest_neighbours, (A, B, 32), "k .* 31 points.*not 32"),
        (ops.find_nearest_neighbours, (A[0], B, 2), r"queries has shape \(50, 3\), points has shape \(2, 31, 3\)"),
        (ops.find_nearest_neighbours, (A[0, 0], B, 2), r"queries .*\(3,\)"),
        (ops.interpolate_features, (FEATURES, B, A), "one row per point"),
        (ops.interpolate_features, (FEATURES[:, :2], A[:, :2], B), "at least 3 rows, not 2"),
        (ops.compute_chamfer_distance, (A[:1], B), "batches of equal size"),
        (ops.compute_chamfer_distance, (A, B[:, :0]), "b must have a non-empty shape"),
        (ops.compute_chamfer_distance, (A, FEATURES), "b must have 3 coordinates"),
        (ops.compute_chamfer_distance, ("a", B), "a must be an array"),
    ],
)
def test_invalid_arguments_raise_errors_with_their_names(operation, arguments, message):
    with pytest.raises(dentaljax.UserError, match=message):
        operation(*arguments)


def test_package_imports_jax_and_numpy_lazily():
    script = "import sys, dentaljax; assert not {'jax', 'numpy'} & set(sys.modules); dentaljax.ops.interpolate_features"
    subprocess.run([sys.executable, "-c", script], check=True)
