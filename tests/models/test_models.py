import dataclasses

import jax
import numpy as np
import pytest
from methods import load_test_config, make_batch, make_synthetic_record

from dentaljax.config import Augmentation
from dentaljax.layers.mode import Mode
from dentaljax.models.dvae import compute_cosine_ramp
from dentaljax.models.point_gpt import order_patches
from dentaljax.ops.augment import augment_batch
from dentaljax.ops.neighbours import find_nearest_indices, gather_rows
from dentaljax.ops.sampling import argsort_morton
from dentaljax.scans.features import compute_face_features, compute_face_points
from dentaljax.scans.groupings import find_neighbour_indices

pytestmark = pytest.mark.usefixtures("quick_compiles")

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "stage", "count"),
    [
        ("point_bert", "dvae", 27_645_491),
        ("point_bert", "pretrain", 25_472_896),
        ("point_mae", "pretrain", 29_043_392),
        ("point_gpt", "pretrain", 29_037_184 - 75_072),  # without the parameters that have no gradient in the original
        ("point_m2ae", "pretrain", 15_283_648),
        ("point_mae", "finetune", 27_021_329),
        ("point_bert", "finetune", 27_057_041),
        ("point_gpt", "finetune", 26_986_641),
        ("point_m2ae", "finetune", 25_399_185),
        ("pointnext", "finetune", 792_337),
        ("dgcnn", "finetune", 983_808),
        ("dilated_tooth_seg_net", "finetune", 3_937_432),
        ("tsgcnet", "finetune", 4_130_208),
        ("meshsegnet", "finetune", 1_791_953),
    ],
)
def test_paper_presets_match_the_original_parameter_counts(name, stage, count):
    method = dataclasses.replace(load_test_config(f"{name}:paper").model, faces=2048)  # no count depends on faces
    assert sum(leaf.size for leaf in jax.tree.leaves(method.compute_variable_shapes(stage, 17)["params"])) == count


@pytest.mark.parametrize(
    "name", ["point_mae", "point_gpt", "point_bert", "point_m2ae", "pointnext", "dgcnn", "dilated_tooth_seg_net"]
)
def test_groupings_are_invariant_to_augmentation(name):
    method = load_test_config(f"{name}:tiny").model
    batch = make_batch(method, 1)
    augmented = jax.device_get(augment_batch(KEY[None], batch, Augmentation(mirror=True)))
    positions = "points" if "points" in batch else "box_points"
    assert np.abs(augmented[positions] - batch[positions]).max() > 0.05
    for field, recomputed in method.inputs.group_points(augmented[positions][0]).items():
        np.testing.assert_array_equal(augmented[field][0], recomputed, field)


def test_host_and_device_neighbours_agree():
    points = compute_face_points(make_synthetic_record(0).mesh, "per_axis")
    actual = find_neighbour_indices(points[:64], points, 16)
    np.testing.assert_array_equal(
        np.sort(actual), np.sort(find_nearest_indices(points[None, :64], points[None], 16)[0])
    )


def test_points_are_standardised_per_axis_or_globally():
    mesh = make_synthetic_record(0).mesh
    per_axis, isotropic = compute_face_points(mesh, "per_axis"), compute_face_points(mesh, "global")
    np.testing.assert_allclose([per_axis.mean(0), per_axis.std(0) - 1, isotropic.mean(0)], 0, atol=1e-3)
    np.testing.assert_allclose(
        isotropic.std(0) / mesh.centres.std(0), 1 / np.sqrt(mesh.centres.var(0).mean()), rtol=1e-3
    )


def test_face_features_match_trimesh():
    import trimesh

    mesh = make_synthetic_record(0).mesh
    reference = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)

    def compute_z_score(values):
        return (values - values.mean(0)) / values.std(0, ddof=1)

    features = compute_face_features(mesh, "per_axis", vertex_normals=True)
    np.testing.assert_allclose(features["corners"], compute_z_score(reference.vertices)[mesh.faces], atol=1e-4)
    np.testing.assert_allclose(
        features["box_points"], (reference.triangles_center - reference.bounds[0]) / reference.extents, atol=1e-5
    )
    np.testing.assert_allclose(
        features["normals"][:, :3], compute_z_score(reference.vertex_normals)[mesh.faces], atol=1e-2
    )
    np.testing.assert_allclose(features["normals"][:, 3], compute_z_score(reference.face_normals), atol=1e-2)
    assert compute_face_features(mesh, "per_axis", vertex_normals=False)["normals"].shape == (16_384, 1, 3)


def test_morton_order_permutes_patch_and_nearest_centre_indices_consistently():
    method = load_test_config("point_gpt:tiny", **{"model.order": "morton"}).model
    batch = make_batch(method, 2)
    ordered = order_patches(batch, method)
    np.testing.assert_array_equal(
        argsort_morton(gather_rows(batch["points"], ordered["centre_index"]))[0], np.arange(16)
    )
    np.testing.assert_array_equal(ordered["patch_index"][..., 0], ordered["centre_index"])
    np.testing.assert_array_equal(
        *(gather_rows(each["centre_index"], each["nearest_centres"]) for each in (batch, ordered))
    )


def test_embedding_masked_patches_does_not_change_the_inference_loss():
    method = load_test_config("point_mae:tiny").model
    batch, objective = make_batch(method, 2), method.objective("pretrain", 17)
    variables = objective.initialise_variables(KEY, batch)
    embedding_masked = dataclasses.replace(method, embed_hidden=True).objective("pretrain", 17)
    losses = [jax.jit(each.apply)(variables, batch, Mode(key=KEY), 0.0).loss for each in (objective, embedding_masked)]
    np.testing.assert_allclose(*losses, rtol=1e-6)


def test_point_m2ae_loss_is_zero_for_an_empty_mask():
    method = load_test_config("point_m2ae:tiny").model
    batch, objective = (make_batch(method, 2) | {"mask3": np.zeros((2, 4), bool)}, method.objective("pretrain", 17))
    batch["patch_index3"] = np.tile(np.arange(16).reshape(4, 4), (2, 1, 1))
    score = jax.jit(lambda variables: objective.apply(variables, batch, Mode(), 0.0, method="score").loss)
    assert score(objective.initialise_variables(KEY, batch)) == 0


def test_cosine_ramp_rises_from_start_to_end():
    np.testing.assert_allclose(
        compute_cosine_ramp(np.array([0, 0.05, 0.3, 0.55, 1]), 0.05, 0.55), [0, 0, 0.5, 1, 1], atol=1e-6
    )


def test_point_bert_loads_its_dvae_and_updates_its_key_network_and_queue():
    method = load_test_config("point_bert:tiny").model
    batch, objective = make_batch(method, 4), method.objective("pretrain", 17)
    dvae = method.objective("dvae", 17).initialise_variables(jax.random.key(1), batch)
    variables = method.transfer_weights("pretrain", objective.initialise_variables(KEY, batch), "dvae", dvae)
    for network in (variables, variables["momentum"]):
        embedding = network["params"]["backbone"]["embed"]
        jax.tree.map(np.testing.assert_array_equal, embedding, dvae["params"]["coder"]["embed"])

    variables["params"] = variables["params"] | {"mask_token": variables["params"]["mask_token"] + 1}
    variables["queue"]["pointer"] = np.int32(8)
    step = jax.jit(lambda variables: objective.apply(variables, batch, Mode(train=True, key=KEY), 0.0, mutable=True)[1])
    after = step(variables)
    update = after["momentum"]["params"]["mask_token"] - variables["momentum"]["params"]["mask_token"]
    np.testing.assert_allclose(update, 1 - method.momentum, atol=1e-6)
    replaced = np.flatnonzero((after["queue"]["keys"] != variables["queue"]["keys"]).any(0))
    assert (replaced.tolist(), after["queue"]["pointer"]) == ([0, 1, 8, 9], 2)
    jax.tree.map(np.testing.assert_array_equal, after["frozen"]["params"], dvae["params"]["coder"])
