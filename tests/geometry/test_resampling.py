import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scan_files import make_arch_mesh

from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh, subdivide_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.welding import weld_mesh

ARCH = make_arch_mesh(row_count=50, column_count=120)
seeds = st.integers(0, 10_000)


def compute_boundary_length(mesh):
    edges = np.sort(mesh.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    edges, counts = np.unique(edges, axis=0, return_counts=True)
    return np.linalg.norm(np.diff(mesh.vertices[edges[counts == 1]], axis=1), axis=-1).sum()


@given(seeds, st.integers(0, 2000))
def test_subdivision_preserves_the_surface_without_t_junctions(seed, added_count):
    mesh = make_arch_mesh(seed)
    result, parents = subdivide_mesh(mesh, len(mesh.faces) + added_count)
    assert len(result.faces) == len(mesh.faces) + added_count
    assert result.areas.min() > 0.01
    summed = np.stack([np.bincount(parents, axis) for axis in result.area_vectors.T], axis=1)
    np.testing.assert_allclose(summed, mesh.area_vectors, atol=1e-4)
    assert compute_boundary_length(result) == pytest.approx(compute_boundary_length(mesh), rel=1e-5)


@given(st.integers(256, 4096))
def test_decimation_gives_the_exact_face_count_and_preserves_the_surface(face_count):
    result = resample_mesh(ARCH, face_count)
    assert len(weld_mesh(result)[0].faces) == len(result.faces) == face_count
    assert result.areas.sum() == pytest.approx(ARCH.areas.sum(), rel=0.05)
    assert np.linalg.norm(ARCH.centres[find_nearest_faces(ARCH, result)] - result.centres, axis=1).max() < 1


@pytest.mark.parametrize("face_count", [100, 101, 321, 1000])
def test_resampled_closed_surface_is_closed_at_even_face_counts(face_count):
    sphere = trimesh.creation.icosphere(2, radius=20)
    result = resample_mesh(Mesh(sphere.vertices, sphere.faces), face_count)
    assert len(result.faces) == face_count
    assert (compute_boundary_length(result) == 0) == (face_count % 2 == 0)
