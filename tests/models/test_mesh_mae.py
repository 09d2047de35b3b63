from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from methods import load_test_config, make_batch, make_synthetic_record
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from dentaljax.config import Augmentation
from dentaljax.geometry.mesh import Mesh
from dentaljax.layers.mode import Mode
from dentaljax.models.mesh_mae import Backbone, MeshMAE, compute_batch_surface
from dentaljax.models.method import initialise_variables
from dentaljax.ops.augment import augment_batch
from dentaljax.scans.groupings import compute_cell_order
from dentaljax.teeth import CLASS_NAMES, FACE_ATTRIBUTES, IGNORE_LABEL

pytestmark = pytest.mark.usefixtures("quick_compiles")


@given(st.integers(0, 2**16))
def test_cells_are_invariant_to_pose_and_point_order(seed):
    rng = np.random.default_rng(seed)
    points, permutation = rng.normal(size=(512, 3)) * (3, 2, 1), rng.permutation(512)
    transformed = Rotation.random(rng=rng).apply(points)[permutation] + 50
    orders = compute_cell_order(points, 8), permutation[compute_cell_order(transformed, 8)]
    first, second = ({frozenset(cell) for cell in order.reshape(-1, 8).tolist()} for order in orders)
    assert first == second
    assert len(first) == 64


def test_jaw_clusters_are_compact():
    points = make_synthetic_record(0).mesh.centres
    clusters = points[compute_cell_order(points, 8)].reshape(-1, 8, 3)
    assert np.median(np.linalg.norm(clusters - clusters.mean(1, keepdims=True), axis=-1)) < 1


def test_sphere_has_outward_normals_and_convex_edges_after_mirroring_and_rotation():
    points = np.random.default_rng(0).normal(size=(130, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    faces = ConvexHull(points).simplices
    sphere = Mesh(points, np.where(np.linalg.det(points[faces])[:, None] > 0, faces, faces[:, ::-1]))
    example = MeshMAE(faces=256).inputs(Mesh(10 * sphere.vertices, sphere.faces))
    batch = {name: np.stack([array] * 6) for name, array in example.items()}
    batch = augment_batch(jax.random.split(jax.random.key(0), 6), batch, Augmentation(0.3, 0, 0, mirror=True, tumble=1))
    surface = jax.jit(compute_batch_surface)(batch)
    assert set(batch["handedness"].tolist()) == {-1, 1}
    assert (np.vecdot(surface.normals, surface.points) > 0).all()
    assert (surface.dihedral_sines > 0).all()
    np.testing.assert_allclose(surface.areas.sum(1), 100 * sphere.areas.sum(), rtol=1e-4)


def test_backbone_depends_only_on_the_centroid_of_a_masked_token():
    method = load_test_config("mesh_mae:tiny").model
    batch, mask = make_batch(method, 1), np.arange(method.token_count)[None] == 3
    faces = slice(3 * method.faces_per_token, 4 * method.faces_per_token)
    rotated = batch["corners"].copy()
    centroid = rotated[0, faces].mean((0, 1))
    rotated[0, faces] = centroid + (rotated[0, faces] - centroid)[..., [1, 2, 0]]

    def compute_token_features(backbone, batch, mode, mask=None):
        return backbone(compute_batch_surface(batch), batch, mode, mask)[2].features

    backbone = Backbone(method)
    variables = initialise_variables(backbone, jax.random.key(0), batch, compute_token_features)
    apply_backbone = jax.jit(
        lambda batch, mask: backbone.apply(variables, batch, Mode(), mask, method=compute_token_features)
    )
    np.testing.assert_allclose(
        apply_backbone(batch, mask), apply_backbone(batch | {"corners": rotated}, mask), atol=1e-4
    )
    assert np.abs(apply_backbone(batch, ~mask) - apply_backbone(batch | {"corners": rotated}, ~mask)).max() > 1e-2


def test_attribute_losses_use_known_labels_in_the_order_of_the_input_faces():
    method = replace(load_test_config("mesh_mae:tiny").model, face_attributes=True)
    objective, batch = method.objective("finetune", len(CLASS_NAMES)), make_batch(method, 1)
    variables = objective.initialise_variables(jax.random.key(0), batch)
    attributes = np.random.default_rng(0).integers(IGNORE_LABEL, 2, (1, method.faces, len(FACE_ATTRIBUTES)), np.int8)
    attributes[..., FACE_ATTRIBUTES.index("braces")] = IGNORE_LABEL
    batch |= {"attributes": attributes, "both_jaws": np.ones(1, np.int8)}
    output = jax.jit(lambda batch: objective.apply(variables, batch, Mode(), 0.0))(batch)

    logits, labels = np.asarray(output.outputs["attributes"])[..., 0], attributes[..., 0]
    expected = np.logaddexp(0, np.where(labels == 1, -logits, logits))[labels != IGNORE_LABEL].mean()
    assert output.measurements["face_upper"] == pytest.approx(0.2 * expected, rel=1e-4)
    assert output.measurements["face_braces"] == 0
    assert output.outputs["both_jaws"].shape == (1,)
