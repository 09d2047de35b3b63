import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import (
    concatenate_meshes,
    find_face_neighbours,
    label_components,
    orient_faces_consistently,
    reverse_winding,
)
from dentaljax.geometry.welding import weld_mesh

SEEDS = st.integers(0, 2**16)


def make_sphere(seed, point_count=60):
    vertices = np.random.default_rng(seed).normal(size=(point_count, 3))
    vertices /= np.linalg.norm(vertices, axis=1, keepdims=True)
    hull = ConvexHull(vertices)
    mesh = Mesh(vertices.astype(np.float32), hull.simplices)
    return reverse_winding(mesh, np.vecdot(mesh.area_vectors, hull.equations[:, :3]) < 0)


@given(SEEDS)
def test_face_neighbours_match_brute_force_search(seed):
    sphere = make_sphere(seed)
    mesh = Mesh(sphere.vertices, sphere.faces[sphere.centres[:, 2] > -0.3])
    for face, (corners, neighbours) in enumerate(zip(mesh.faces, find_face_neighbours(mesh), strict=True)):
        for side in range(3):
            edge = {corners[side], corners[(side + 1) % 3]}
            others = [
                other for other, other_corners in enumerate(mesh.faces) if other != face and edge <= set(other_corners)
            ]
            assert neighbours[side] == (others[0] if others else face)


@given(SEEDS)
def test_orientation_restores_majority_winding_per_component(seed):
    mesh = concatenate_meshes(make_sphere(seed), reverse_winding(make_sphere(seed + 1)))
    flipped = reverse_winding(mesh, np.random.default_rng(seed).random(len(mesh.faces)) < 0.2)
    assert label_components(find_face_neighbours(flipped)).max() == 1
    np.testing.assert_array_equal(orient_faces_consistently(flipped).faces, mesh.faces)


@given(SEEDS)
def test_welded_vertices_match_numpy_unique(seed):
    vertices = np.random.default_rng(seed).choice(np.float32([-2.5, -1, -0.0, 0, 1e-3, 7]), (300, 3))
    welded, face_indices = weld_mesh(Mesh(vertices, np.arange(300).reshape(-1, 3)))
    np.testing.assert_array_equal(
        welded.vertices, np.unique(vertices.reshape(-1, 3, 3)[face_indices].reshape(-1, 3), axis=0)
    )
