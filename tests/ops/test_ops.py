"""JAX operations against NumPy references."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dentaljax.backend.cpu.pooling import MAX_TAGGED_LENGTH
from dentaljax.backend.dispatch import CPU
from dentaljax.config import Augmentation
from dentaljax.ops.augment import augment_batch
from dentaljax.ops.chamfer import compute_chamfer_losses
from dentaljax.ops.dropout import sample_dropout_mask
from dentaljax.ops.losses import compute_binary_cross_entropy, compute_cross_entropy
from dentaljax.ops.masking import argsort_visible_first, back_project_mask, sample_block_mask, sample_random_mask
from dentaljax.ops.neighbours import find_nearest_indices, interpolate_inverse_distance
from dentaljax.ops.pooling import maximum
from dentaljax.ops.radius_search import find_within_radius, sum_within_radius
from dentaljax.ops.sampling import argsort_morton, compute_chain_order, sample_farthest_indices

seeds = st.integers(0, 2**31 - 1)


def make_point_clouds(seed, points, dims=3):
    return np.random.default_rng([seed, points]).normal(size=(2, points, dims)).astype(np.float32)


def make_keys(seed, count=2):
    return jax.random.split(jax.random.key(seed), count)


def compute_distances(a, b):
    return np.linalg.norm(a[..., :, None, :].astype(np.float64) - b[..., None, :, :], axis=-1)


@given(seeds)
def test_farthest_point_sampling_matches_the_reference(seed):
    points = make_point_clouds(seed, 200)
    for scan, actual in zip(points, sample_farthest_indices(points, 24).tolist(), strict=True):
        expected = [0]
        while len(expected) < 24:
            expected.append(compute_distances(scan, scan[expected]).min(1).argmax())
        assert actual == expected


@given(seeds)
def test_chain_order_matches_the_reference(seed):
    points = make_point_clouds(seed, 30)
    for scan, actual in zip(points, compute_chain_order(points).tolist(), strict=True):
        pairwise_distances, chain = compute_distances(scan, scan), [0]
        while len(chain) < 30:
            chain.append(min(set(range(30)) - set(chain), key=pairwise_distances[chain[-1]].__getitem__))
        assert actual == chain


def test_chain_order_visits_coincident_points_once():
    assert compute_chain_order(np.zeros((1, 5, 3))).tolist() == [[0, 1, 2, 3, 4]]


@given(seeds)
def test_morton_order_sorts_interleaved_bits(seed):
    # Clusters of every size, so that high and low bits all decide some comparison.
    rng = np.random.default_rng(seed)
    cells = rng.integers(2**21, size=(60, 3)) >> rng.integers(16, size=(60, 1))
    cells[:2] = [[0] * 3, [2**21 - 1] * 3]
    points = (cells + np.where((cells > 0) & (cells < 2**21 - 1), 0.5, 0))[None].astype(np.float32)
    codes = [
        sum((cell[axis] >> bit & 1) << 3 * bit + axis for bit in range(21) for axis in range(3))
        for cell in cells.tolist()
    ]
    assert [codes[index] for index in argsort_morton(points)[0].tolist()] == sorted(codes)


@pytest.mark.parametrize(("queries", "sources", "dims"), [(20, 50, 3), (20, 50, 16), (1001, 1500, 3), (90, 640, 16)])
def test_nearest_indices_match_the_reference(queries, sources, dims):
    a, b = make_point_clouds(0, queries, dims), make_point_clouds(0, sources, dims)
    np.testing.assert_array_equal(find_nearest_indices(a, b, 5), compute_distances(a, b).argsort()[..., :5])


@pytest.mark.parametrize(
    "search",
    [
        lambda points: find_nearest_indices(points, points, 32),
        lambda points: find_within_radius(points, points, 0.1, 32),
        jax.grad(lambda points: (sum_within_radius(points, points, 0.1) ** 2).sum()),
    ],
    ids=["nearest", "ball_query", "ball_sum_gradient"],
)
def test_searches_do_not_allocate_the_full_distance_matrix(search):
    compiled = jax.jit(search).lower(jax.ShapeDtypeStruct((2, 16_384, 3), jnp.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 32 * CPU.max_distance_pairs < 16_384**2


@given(seeds, st.floats(0.1, 3), st.sampled_from([12, 64, 200]))
def test_radius_search_returns_the_lowest_indices_with_padding(seed, radius, count):
    points = make_point_clouds(seed, count)
    found = np.asarray(find_within_radius(points[:, :5], points, radius, 16))
    for actual, within in zip(
        found.reshape(-1, 16), (compute_distances(points[:, :5], points) < radius).reshape(-1, count), strict=True
    ):
        neighbours = np.flatnonzero(within).tolist()
        assert actual.tolist() == (neighbours + neighbours[:1] * 16)[:16]


@given(seeds, st.floats(0.1, 3), st.sampled_from([40, 700]))
def test_radius_sum_and_its_gradient_match_the_reference(seed, radius, count):
    # Points are on a grid and the radius is between its distances, so rounding cannot change the neighbours.
    points, radius = np.round(8 * make_point_clouds(seed, count)) / 8, np.sqrt(round(64 * radius**2) + 0.5) / 8
    values, gradient = make_point_clouds(seed, count, 5), make_point_clouds(seed + 1, count, 5)
    within = compute_distances(points, points) < radius
    sums, backward = jax.vjp(lambda values: sum_within_radius(values, points, radius), values)
    np.testing.assert_allclose(sums, within @ values, atol=1e-4)
    np.testing.assert_allclose(backward(gradient)[0], within.mT @ gradient, atol=1e-4)


@given(seeds, st.sampled_from([1, 2]))
def test_interpolation_matches_the_reference(seed, power):
    sources, features = make_point_clouds(seed, 10), make_point_clouds(seed, 10, 4)
    queries = np.concatenate([sources, make_point_clouds(seed, 30)], 1)
    pairwise_distances = compute_distances(queries, sources)
    weights = (pairwise_distances.argsort().argsort() < 3) / (pairwise_distances**power + 1e-8)
    actual = interpolate_inverse_distance(features, sources, queries, power=power)
    np.testing.assert_allclose(actual, weights / weights.sum(-1, keepdims=True) @ features, atol=1e-5)
    np.testing.assert_allclose(actual[:, :10], features, atol=1e-4)


@given(seeds)
def test_chamfer_losses_match_the_reference(seed):
    a, b = make_point_clouds(seed, 8), make_point_clouds(seed, 13)
    forward_distances, backward_distances = compute_distances(a, b).min(-1), compute_distances(a, b).min(-2)
    l1, l2 = compute_chamfer_losses(a, b)
    np.testing.assert_allclose(l1, (forward_distances.mean(-1) + backward_distances.mean(-1)) / 2, rtol=1e-5)
    np.testing.assert_allclose(l2, (forward_distances**2).mean(-1) + (backward_distances**2).mean(-1), rtol=1e-5)


@pytest.mark.parametrize("loss_index", [0, 1])
def test_chamfer_gradient_is_zero_for_identical_clouds(loss_index):
    points = make_point_clouds(0, 8)
    np.testing.assert_array_equal(jax.grad(lambda a: compute_chamfer_losses(a, points)[loss_index].sum())(points), 0)


@pytest.mark.parametrize(("patch_count", "ratio", "masked_count"), [(512, 0.3, 153), (512, 0.6, 307), (128, 0.3, 38)])
def test_random_mask_is_uniform_with_an_exact_count(patch_count, ratio, masked_count):
    masks = np.asarray(sample_random_mask(make_keys(0, 400), patch_count, ratio))
    assert (masks.sum(1) == masked_count).all()
    np.testing.assert_allclose(masks.mean(0), ratio, atol=0.12)
    assert argsort_visible_first(masks)[0].tolist() == [*np.flatnonzero(~masks[0]), *np.flatnonzero(masks[0])]


@given(seeds)
def test_block_mask_covers_the_neighbours_of_one_centre(seed):
    centres = make_point_clouds(seed, 40)
    for scan, mask in zip(centres, np.asarray(sample_block_mask(make_keys(seed), centres, 0.3)), strict=True):
        assert ((compute_distances(scan, scan).argsort().argsort() < 12) == mask).all(1).any()


@given(seeds)
def test_back_projection_unmasks_the_members_of_visible_patches(seed):
    rng = np.random.default_rng(seed)
    mask, members = rng.random((2, 6)) < 0.6, rng.integers(20, size=(2, 6, 4))
    for actual, scan_mask, groups in zip(back_project_mask(mask, members, 20), mask, members, strict=True):
        np.testing.assert_array_equal(actual, ~np.isin(np.arange(20), groups[~scan_mask]))


def test_default_augmentation_covers_the_published_ranges():
    frame = np.tile(np.concatenate([np.zeros((1, 3)), np.eye(3)]), (2000, 1, 1))
    augmented = np.asarray(augment_batch(make_keys(0, 2000), {"points": frame}, Augmentation())["points"])
    shifts, matrices = augmented[:, 0], (augmented[:, 1:] - augmented[:, :1]).swapaxes(1, 2)
    scales = np.cbrt(np.linalg.det(matrices))
    rotations = matrices / scales[:, None, None]
    np.testing.assert_allclose(rotations @ rotations.swapaxes(1, 2) - np.eye(3), 0, atol=1e-5)
    angles = [
        np.arctan2(rotations[:, 2, 1], rotations[:, 2, 2]),
        np.arcsin(rotations[:, 2, 0]),
        np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0]),
    ]
    for values, limit in ((shifts.T, 0.5), ([scales - 1], 0.2), (angles, np.pi / 6)):
        np.testing.assert_allclose(np.min(values, 1), -limit, rtol=0.02)
        np.testing.assert_allclose(np.max(values, 1), limit, rtol=0.02)


def test_mirroring_swaps_sides_and_labels_together():
    points = np.tile([[1.0, 2, 3], [-1, 2, 3], [0, 0, 1], [0, 1, 0]], (40, 1, 1))
    batch = {"points": points, "normals": points, "labels": np.tile([3, 14, 0, -1], (40, 1))}
    augmented = jax.device_get(augment_batch(make_keys(0, 40), batch, Augmentation(0, 0, 0, mirror=True)))
    mirrored = augmented["points"][:, 0, 0] < 0
    assert 10 < mirrored.sum() < 30
    np.testing.assert_array_equal(augmented["labels"], np.where(mirrored[:, None], [14, 3, 0, -1], batch["labels"]))
    np.testing.assert_array_equal(augmented["normals"], augmented["points"])


@given(seeds, st.sampled_from([1, -1]), st.sampled_from([6, 3 * MAX_TAGGED_LENGTH]))
def test_maximum_gradient_is_one_hot_despite_ties(seed, axis, points):
    x = np.round(make_point_clouds(seed, points, 5))  # with ties
    x[0, 0, 0], x[0, 1, 1] = np.inf, -np.inf
    np.testing.assert_array_equal(maximum(x, axis), x.max(axis))
    gradient = np.asarray(jax.grad(lambda x: maximum(x, axis).sum())(x))
    assert set(gradient.flat) == {0, 1} and (gradient.sum(axis) == 1).all()
    assert (x == x.max(axis, keepdims=True))[gradient == 1].all()


def test_dropout_masks_are_independent_between_elements_and_scans():
    keep_mask = np.asarray(sample_dropout_mask(make_keys(0, 8), 0.3, (200, 64)))
    assert keep_mask.mean() == pytest.approx(0.3, abs=0.005)
    for axis in range(3):
        assert (keep_mask & np.roll(keep_mask, 1, axis)).mean() == pytest.approx(0.09, abs=0.004)


def test_cross_entropies_match_optax():
    logits, labels = 30 * np.random.default_rng(0).normal(size=(6, 4)), np.array([0, 3, -1, 2, 1, 1])
    expected = optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, 4))
    np.testing.assert_allclose(compute_cross_entropy(logits, labels), expected, atol=1e-5)
    expected = optax.sigmoid_binary_cross_entropy(logits[:, 0], labels == 1)
    np.testing.assert_allclose(compute_binary_cross_entropy(logits[:, 0], labels == 1), expected, atol=1e-5)
