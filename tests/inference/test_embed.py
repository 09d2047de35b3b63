"""`embed`, its command, and the in-memory meshes that the Python API accepts."""

import zipfile
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
import trimesh
from methods import METHOD_NAMES, load_test_config, make_batch
from scipy.spatial.transform import Rotation

import dentaljax
from dentaljax.cli import main
from dentaljax.inference.jax_predictor import JaxPredictor
from dentaljax.io.write import encode_stl
from dentaljax.models.features import extract_feature_levels
from dentaljax.models.method import apply_single_example
from dentaljax.outputs.embedding_file import choose_embedding_path, write_embedding
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.teeth import convert_fdi_to_classes
from dentaljax.training.probe import classify_with_ridge_regression

TRIANGLE = [[0, 0, 0], [40, 0, 0], [0, 40, 0]]


@pytest.fixture(scope="module")
def jaw():
    return generate_jaw(424_242, "upper")


@pytest.fixture(scope="module")
def scan_path(jaw, tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "jaw.stl"
    path.write_bytes(encode_stl(jaw[0], ""))
    return path


@pytest.fixture(scope="module")
def embedding(scan_path):
    return dentaljax.embed(scan_path)


def test_face_features_follow_face_order_and_separate_teeth(jaw, embedding):
    features, classes = embedding.face_features, convert_fdi_to_classes(jaw[1], "upper")
    assert features.shape == (len(classes), 256) and embedding.scan_features.shape == (256,)
    assert features.dtype == embedding.scan_features.dtype == np.float32
    assert (
        classify_with_ridge_regression(features[::7], classes[::7], features[3::7], 17) == classes[3::7]
    ).mean() > 0.85


def test_features_are_invariant_to_pose_units_and_face_order(jaw, embedding):
    order = np.random.default_rng(0).permutation(len(jaw[0].faces))
    vertices = (Rotation.random(rng=0).apply(np.array(jaw[0].vertices, float)) + 100) / 1000
    actual = dentaljax.embed(trimesh.Trimesh(vertices, jaw[0].faces[order], process=False))
    for features, expected, tolerance in (
        (actual.face_features, embedding.face_features[order], 0.2),
        (actual.scan_features, embedding.scan_features, 0.05),
    ):
        assert np.linalg.norm(features - expected) < tolerance * np.linalg.norm(expected)


def test_in_memory_meshes_match_file_results(scan_path, embedding):
    scan = dentaljax.read_scan(scan_path)
    from_lists, from_trimesh = dentaljax.Mesh(scan.vertices.tolist(), scan.faces.tolist()), trimesh.load_mesh(scan_path)
    np.testing.assert_array_equal(dentaljax.embed(from_lists).face_features, embedding.face_features)
    np.testing.assert_array_equal(dentaljax.segment(from_trimesh).face_labels, dentaljax.segment(scan_path).face_labels)
    predict = partial(dentaljax.load().predict, jaw="upper")
    np.testing.assert_array_equal(predict(from_trimesh), predict(scan_path))


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        ([[0, 0]] * 3, [[0, 1, 2]], r"vertices must have shape .*\(3, 2\)"),
        (TRIANGLE, [[0, 1, 2, 0]], r"faces must have shape .*\(1, 4\)"),
        (TRIANGLE, [], "faces must have shape"),
        (TRIANGLE, [[0, 1, 2], [0, 1]], "rows differ in length"),
        (TRIANGLE, [[0, 1, 1.5]], "faces must be integers"),
        (TRIANGLE, [[0, 1, 3]], "out of range"),
        (TRIANGLE, [[0, 1, -1]], "out of range"),
        (TRIANGLE, [[0, 1, 2**32 + 2]], "out of range"),
        ([*TRIANGLE[:2], [0, np.nan, 0]], [[0, 1, 2]], "NaN"),
        ([*TRIANGLE[:2], [0, 1e300, 0]], [[0, 1, 2]], "infinite"),
    ],
)
def test_invalid_meshes_are_rejected(vertices, faces, message):
    for function in (dentaljax.segment, dentaljax.embed, partial(dentaljax.load().predict, jaw="upper")):
        with pytest.raises(dentaljax.UserError, match=message):
            function(dentaljax.Mesh(vertices, faces))


def test_unsupported_scan_type_is_named_in_error():
    with pytest.raises(dentaljax.UserError, match="not Scene"):
        dentaljax.segment(trimesh.Scene())


def list_stages():
    for name in METHOD_NAMES:
        for stage in load_test_config(f"{name}:tiny").model.stages:
            is_fast = (name, stage) in (("point_bert", "dvae"), ("point_gpt", "pretrain"), ("dgcnn", "finetune"))
            yield pytest.param(name, stage, marks=() if is_fast else pytest.mark.slow)


@pytest.mark.parametrize(("name", "stage"), list(list_stages()))
def test_feature_width_matches_documentation_for_every_stage(name, stage):
    method = load_test_config(f"{name}:tiny").model
    variables, example = (
        method.compute_variable_shapes(stage, 17),
        {key: array[0] for key, array in method.dummy_batch.items()},
    )
    levels = jax.eval_shape(partial(extract_feature_levels, method, stage, 17), variables, example)
    if stage == "dvae":
        expected = method.code_width
    elif name == "mesh_mae":
        expected = sum(method.widths)
    elif "pretrain" in method.stages:
        expected = method.width * (1.75 if name == "point_m2ae" else 1)
    else:
        expected = variables["params"]["out"]["kernel"].shape[0]
    assert sum(level.features.shape[1] for level in levels) == expected
    assert all(len(level.members) == len(level.features) for level in levels)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("name", ["point_bert", "point_m2ae"])
def test_segmenter_features_match_transferred_backbone(name, scan_path):
    config = load_test_config(f"{name}:tiny")
    method, key = config.model, jax.random.key(0)
    variables = {
        stage: method.objective(stage, 17).initialise_variables(key, method.dummy_batch) for stage in method.stages
    }
    variables["finetune"] = method.transfer_weights(
        "finetune", variables["finetune"], "pretrain", variables["pretrain"]
    )
    features = {}
    for stage in method.stages:
        model = JaxPredictor(replace(dentaljax.load().info, config=config, stage=stage), variables[stage])
        features[stage] = dentaljax.embed(scan_path, model).face_features
        assert np.isfinite(features[stage]).all() and features[stage].std(0).max() > 0
    np.testing.assert_allclose(features["pretrain"], features["finetune"], atol=1e-5)


@pytest.mark.usefixtures("quick_compiles")
def test_baseline_features_are_classifier_inputs():
    method = load_test_config("dgcnn:tiny").model
    objective, example = (
        method.objective("finetune", 17),
        {key: array[0] for key, array in make_batch(method, 1).items()},
    )
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda leaf: rng.random(leaf.shape, np.float32), method.compute_variable_shapes("finetune", 17)
    )
    (level,) = extract_feature_levels(method, "finetune", 17, variables, example)
    logits = apply_single_example(objective, variables, example, seed=0).outputs["logits"][0]
    np.testing.assert_allclose(level.features @ variables["params"]["out"]["kernel"], logits, rtol=1e-4)


def test_command_continues_after_corrupt_scan_and_preserves_user_files(scan_path, embedding, tmp_path, capsys):
    (tmp_path / "corrupt.stl").write_text("solid")
    (tmp_path / "jaw.features.npz").write_text("the user's")
    assert main(["embed", str(tmp_path / "corrupt.stl"), str(scan_path.parent), "--out", str(tmp_path)]) == 1
    assert capsys.readouterr().err.startswith("error: corrupt.stl: ")
    assert (tmp_path / "jaw.features.npz").read_text() == "the user's"
    with np.load(tmp_path / "jaw.stl.features.npz") as arrays:
        assert arrays["scan"] == "jaw.stl" and str(arrays["model"]).startswith("mesh_mae")
        for name in ("face_features", "scan_features", "pose"):
            np.testing.assert_array_equal(arrays[name], getattr(embedding, name))


def test_embedding_path_is_reused_only_for_unmodified_file_of_same_scan(tmp_path):
    base, path = tmp_path / "jaw.stl", tmp_path / "jaw.features.npz"
    write_embedding(path, "a" * 16, {"scan_features": np.ones(3)})
    assert choose_embedding_path(base, "a" * 16, ()) == path
    assert choose_embedding_path(base, "a" * 16, {path}) != path
    assert choose_embedding_path(base, "b" * 16, ()) != path
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "appended")
    assert choose_embedding_path(base, "a" * 16, ()) != path
    np.savez(path, scan_features=np.ones(3))
    assert choose_embedding_path(base, "a" * 16, ()) != path
