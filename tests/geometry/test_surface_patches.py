import numpy as np
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.patches import extract_genus_zero_patch, extract_patch, fill_loops, find_boundary_loops

TORUS = trimesh.creation.torus(5, 1, major_sections=24, minor_sections=8)


def close_patch(patch):
    closed = fill_loops(patch, find_boundary_loops(patch))
    return trimesh.Trimesh(closed.vertices, closed.faces, process=False)


def test_handle_is_cut_across_its_narrow_side():
    patch = extract_genus_zero_patch(Mesh(TORUS.vertices, TORUS.faces))
    assert close_patch(patch).euler_number == 2 and len(patch.faces) > 0.8 * len(TORUS.faces)


@given(st.integers(0, 1000), st.floats(0, 0.4))
def test_any_subset_of_faces_closes_to_a_sphere(seed, removed_fraction):
    rng = np.random.default_rng(seed)
    faces = TORUS.faces[rng.random(len(TORUS.faces)) > removed_fraction]
    fins = np.column_stack([faces[:5, :2], (faces[:5, 0] + 100) % len(TORUS.vertices)])  # non-manifold edges
    closed = close_patch(extract_genus_zero_patch(Mesh(TORUS.vertices, np.concatenate([faces, fins]))))
    assert closed.is_watertight and closed.is_winding_consistent and closed.euler_number == 2


def test_patch_is_the_largest_component_with_its_source_indices():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [-3, 0, 0], [0, -3, 0.0]])
    patch, indices = extract_patch(Mesh(vertices, np.array([[0, 1, 2], [0, 3, 4]])))
    assert indices[patch.faces].tolist() == [[0, 3, 4]]
