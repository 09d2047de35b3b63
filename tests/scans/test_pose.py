from functools import cache

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes
from dentaljax.io.read import read_scan
from dentaljax.scans.pose import find_pose
from dentaljax.scans.record import RECORD_FACE_COUNT
from dentaljax.scans.synthetic import generate_jaw
from tfds_builders import iosseg

JAWS = [(0, "upper"), (0, "lower"), (1, "upper"), (2, "lower")]


@cache
def make_decimated_jaw(seed, jaw):
    full, fdi = generate_jaw(seed, jaw)
    mesh = resample_mesh(full, RECORD_FACE_COUNT)
    return mesh, fdi[find_nearest_faces(full, mesh)]


def sample_pose(seed):
    rng = np.random.default_rng(seed)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.random(rng=rng).as_matrix()
    pose[:3, 3] = rng.normal(scale=100, size=3)
    return pose


def compute_residual_pose(mesh, seed):
    """Return a random transform of `mesh` composed with the pose estimated after it: ideally the identity."""
    transform = sample_pose(seed)
    return find_pose(mesh.apply_transform(transform)) @ transform


def compute_rotation_degrees(pose):
    return np.degrees(Rotation.from_matrix(pose[:3, :3]).magnitude())


def compute_tilt_degrees(pose):
    return np.degrees(np.arccos(min(pose[2, 2], 1)))


def select_faces(mesh, face_mask):
    return Mesh(mesh.vertices, mesh.faces[face_mask])


def keep_unmodified(mesh, fdi):
    return mesh


def reverse_faces(mesh, fdi):
    return Mesh(mesh.vertices, mesh.faces[:, ::-1])


def trim_gingiva(mesh, fdi):
    return select_faces(mesh, KDTree(mesh.centres[fdi > 0]).query(mesh.centres, distance_upper_bound=2)[0] < 2)


def remove_teeth(mesh, fdi):
    return select_faces(mesh, ~np.isin(fdi, [15, 16, 45, 46]))


def add_closed_base(mesh, fdi, height=30):
    box = trimesh.creation.box((85, 75, height)).subdivide_to_size(4)
    top = np.array([3, 5, mesh.vertices[:, 2].min() + 1])
    return concatenate_meshes(mesh, Mesh(box.vertices + top - [0, 0, height / 2], box.faces))


def add_open_base(mesh, fdi):
    closed = add_closed_base(mesh, fdi, height=15)
    return select_faces(closed, closed.centres[:, 2] > closed.vertices[:, 2].min() + 0.01)


def add_fragments(mesh, fdi):
    for position in [(0, -20, 25), (25, 10, 20), (-50, -30, 0)]:
        fragment = trimesh.creation.icosphere(2, radius=2)
        mesh = concatenate_meshes(mesh, Mesh(fragment.vertices + position, fragment.faces))
    return mesh


def subdivide_one_side(mesh, fdi):
    left = mesh.centres[:, 0] > 0
    return concatenate_meshes(
        select_faces(mesh, ~left), Mesh(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces[left]))
    )


@pytest.mark.parametrize(
    "make_variant",
    [
        keep_unmodified,
        reverse_faces,
        trim_gingiva,
        remove_teeth,
        add_closed_base,
        add_open_base,
        add_fragments,
        subdivide_one_side,
    ],
)
def test_pose_aligns_a_jaw_with_the_standard_frame(make_variant):
    for seed, jaw in enumerate(JAWS):
        mesh, fdi = make_decimated_jaw(*jaw)
        pose = compute_residual_pose(make_variant(mesh, fdi), seed)
        assert compute_rotation_degrees(pose) < 7, jaw
        assert np.linalg.norm(mesh.apply_transform(pose).centres[fdi > 0].mean(axis=0)) < 7, jaw


@pytest.mark.parametrize("direction", [(1, 0, 0), (-1, 0, 0), (0, -1, 0)], ids=["left", "right", "anterior"])
def test_pose_of_a_half_arch_has_bounded_tilt_and_yaw_errors(direction):
    for seed, jaw in enumerate(JAWS):
        mesh, _ = make_decimated_jaw(*jaw)
        pose = compute_residual_pose(select_faces(mesh, mesh.centres @ direction > -3), seed)
        assert compute_tilt_degrees(pose) < 20, jaw
        assert compute_rotation_degrees(pose) < 40, jaw


def test_midline_of_a_symmetric_jaw_is_found_with_one_side_truncated():
    for seed, jaw in enumerate(JAWS):
        mesh, _ = make_decimated_jaw(*jaw)
        half = select_faces(mesh, mesh.centres[:, 0] > 0)
        mirrored = Mesh(half.vertices * [-1, 1, 1], half.faces[:, ::-1])
        pose = compute_residual_pose(
            concatenate_meshes(half, select_faces(mirrored, mirrored.centres[:, 1] < 15)), seed
        )
        assert abs(np.degrees(np.arctan2(pose[0, 1], pose[0, 0]))) < 1, jaw
        assert abs(pose[0, 3]) < 0.3, jaw


def test_alignment_is_invariant_to_the_input_pose():
    mesh, _ = make_decimated_jaw(*JAWS[0])
    for seed in range(3):
        np.testing.assert_allclose(compute_residual_pose(mesh, seed), find_pose(mesh), atol=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shape",
    [
        trimesh.creation.icosphere(4, radius=30),
        trimesh.creation.box((40, 40, 40)),
        Mesh(*trimesh.remesh.subdivide_to_size(np.diag([40.0, 40, 0]), np.array([[0, 1, 2]]), 2)),
        Mesh(np.eye(3), np.array([[0, 1, 2]])),
        Mesh(np.zeros((3, 3)), np.array([[0, 1, 2]])),
    ],
    ids=["sphere", "cube", "plane", "triangle", "no area"],
)
def test_pose_of_a_non_dental_shape_is_rigid(shape):
    pose = find_pose(Mesh(np.array(shape.vertices), np.array(shape.faces)))
    assert np.isfinite(pose).all()
    np.testing.assert_allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-6)
    assert np.linalg.det(pose) == pytest.approx(1)


@pytest.mark.parametrize("make_variant", [keep_unmodified, add_closed_base])
def test_pose_aligns_real_jaws_with_the_standard_frame(real_scans, make_variant):
    # The reference poses are only approximately aligned, so the bounds are wide.
    paths = sorted((real_scans / "iosseg" / "train").glob("*.ply"))[::7]
    meshes = [make_variant(read_scan(path).apply_transform(iosseg.POSE), None) for path in paths]
    errors = [compute_rotation_degrees(compute_residual_pose(mesh, seed)) for seed, mesh in enumerate(meshes)]
    assert np.median(errors) < 7
    assert max(errors) < 25
