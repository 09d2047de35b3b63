import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scan_files import compute_arch_fdi, encode_binary_stl, encode_obj, make_arch_mesh, write_file
from scipy.spatial.transform import Rotation

from dentaljax.errors import UserError
from dentaljax.geometry.hashing import hash_geometry
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.read import read_scan
from dentaljax.scans.prepare import prepare_record
from dentaljax.scans.record import RECORD_FACE_COUNT
from dentaljax.teeth import IGNORE_LABEL, convert_fdi_to_classes

SMALL, LARGE = make_arch_mesh(row_count=50, column_count=120), make_arch_mesh(row_count=70, column_count=160)
seeds = st.integers(0, 10_000)
parametrize_mesh_size = pytest.mark.parametrize("mesh", [SMALL, LARGE], ids=["subdivided", "decimated"])


def shuffle_indices(mesh, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(mesh.vertices))
    return Mesh(mesh.vertices[order], np.roll(rng.permutation(np.argsort(order)[mesh.faces]), seed, axis=1))


def prepare_arch_record(mesh):
    return prepare_record(mesh, fdi=compute_arch_fdi(mesh.centres), pose=np.eye(4))


@given(seeds)
def test_geometry_hash_is_invariant_to_index_order_and_pose(seed):
    mesh, pose = make_arch_mesh(seed), np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=seed).as_matrix(), 500
    assert hash_geometry(shuffle_indices(mesh, seed).apply_transform(pose)) == hash_geometry(mesh)
    assert hash_geometry(make_arch_mesh(seed + 1)) != hash_geometry(mesh)


@parametrize_mesh_size
def test_record_is_invariant_to_format_index_order_and_winding(mesh, tmp_path):
    expected = prepare_arch_record(mesh)
    copies = [
        read_scan(write_file(tmp_path / "a.stl", encode_binary_stl(mesh))),
        read_scan(write_file(tmp_path / "a.obj", encode_obj(mesh.vertices, mesh.faces))),
        shuffle_indices(mesh, 1),
        Mesh(mesh.vertices, mesh.faces[:, ::-1]),
        Mesh(
            np.vstack([mesh.vertices, np.float32([[9e3, 0, 0]])]), np.vstack([mesh.faces[:9], [[0, 0, 1]], mesh.faces])
        ),
    ]
    for record in map(prepare_arch_record, copies):
        np.testing.assert_array_equal(record.mesh.corners, expected.mesh.corners)
        np.testing.assert_array_equal(record.labels, expected.labels)
        assert record.geometry_hash == expected.geometry_hash
        assert (record.labels[record.original_to_face] == record.original_labels).mean() > 0.99


@parametrize_mesh_size
def test_record_labels_match_geometry_and_are_uncorrelated_with_face_order(mesh):
    record = prepare_arch_record(mesh)
    assert record.jaw == "upper" and len(record.mesh.faces) == RECORD_FACE_COUNT
    assert (record.labels == convert_fdi_to_classes(compute_arch_fdi(record.mesh.centres), "upper")).mean() > 0.98
    assert record.mesh.area_vectors[:, 2].sum() > 0
    assert abs(np.corrcoef(record.labels, np.arange(RECORD_FACE_COUNT))[0, 1]) < 0.03
    assert (record.labels[1:] == record.labels[:-1]).mean() < 0.4


def test_subdivided_record_maps_labels_to_original_faces_exactly():
    mesh = make_arch_mesh()
    fdi = np.random.default_rng(0).integers(31, 39, len(mesh.faces))
    record = prepare_record(mesh, fdi=fdi, pose=np.eye(4))
    np.testing.assert_array_equal(record.labels[record.original_to_face], convert_fdi_to_classes(fdi, "lower"))


@parametrize_mesh_size
def test_record_tolerates_holes_non_manifold_edges_fragments_and_translation(mesh):
    fragment_indices = len(mesh.vertices) + np.arange(3)
    vertices = np.vstack([mesh.vertices, np.eye(3) + 900]) + 500
    faces = np.vstack([np.delete(mesh.faces, np.s_[900:940], axis=0), [fragment_indices], [[*mesh.faces[500, :2], 0]]])
    record = prepare_record(Mesh(vertices.astype(np.float32), faces), pose=np.eye(4))
    assert len(record.mesh.faces) == RECORD_FACE_COUNT and record.mesh.areas.min() > 0
    assert (record.labels == IGNORE_LABEL).all() and record.jaw == ""
    assert np.median(np.abs(record.mesh.centres[record.original_to_face] - Mesh(vertices, faces).centres)) < 0.2


@pytest.mark.parametrize(
    ("scale", "unit"), [(0.001, "in metres"), (0.1, "centimetres"), (1 / 25.4, "inches"), (1000, "micrometres")]
)
def test_non_millimetre_mesh_is_rejected_with_the_unit_name(scale, unit):
    with pytest.raises(UserError, match=unit):
        prepare_record(Mesh(SMALL.vertices * scale, SMALL.faces))


def test_invalid_labels_and_zero_area_meshes_are_rejected():
    with pytest.raises(UserError, match=r"\[31\]"):
        prepare_record(make_arch_mesh(), fdi=np.resize([11, 12, 31], 506))
    with pytest.raises(UserError, match="area"):
        prepare_record(Mesh(np.zeros((3, 3)), np.array([[0, 1, 2]])))


@pytest.mark.parametrize("parameter", ["fdi", "classes"])
@pytest.mark.parametrize("label_count", [505, 507])
def test_label_count_that_differs_from_the_face_count_is_rejected(parameter, label_count):
    with pytest.raises(UserError, match=f"{parameter} has {label_count} labels; expected one for each of 506 faces"):
        prepare_record(make_arch_mesh(), pose=np.eye(4), **{parameter: np.zeros(label_count, int)})
