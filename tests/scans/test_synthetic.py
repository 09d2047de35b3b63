import numpy as np
import pytest
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dentaljax.geometry.isosurface import extract_isosurface, trim_mesh
from dentaljax.scans.record import RECORD_FACE_COUNT
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.teeth import FDI_BY_CLASS, GINGIVA

SEEDS = range(16)
# Millimetres, from the central incisor to the second molar.
MEAN_CROWN_WIDTHS_MM = {"upper": (8.5, 6.5, 7.5, 7, 7, 10, 9), "lower": (5, 5.5, 7, 7, 7, 11, 10.5)}


@pytest.fixture(scope="module")
def jaws():
    return {jaw: [generate_jaw(seed, jaw) for seed in SEEDS] for jaw in ("upper", "lower")}


@pytest.fixture(params=["upper", "lower"])
def jaw(request):
    return request.param


def compute_tooth_centroids(mesh, fdi, jaw):
    """Return the centroid of each tooth by FDI number, in class order."""
    centres = mesh.centres
    return {number: centres[fdi == number].mean(0) for number in FDI_BY_CLASS[jaw][1:] if number in fdi}


def assert_connected_manifold(mesh):
    vertex_count = len(mesh.vertices)
    start, end = mesh.faces.ravel().astype(int), np.roll(mesh.faces, -1, axis=1).ravel().astype(int)
    edges = np.sort(start * vertex_count + end)
    assert np.diff(edges).all(), "a directed edge occurs in two faces"
    on_boundary = ~np.isin(end * vertex_count + start, edges, assume_unique=True)
    assert np.bincount(start[on_boundary]).max() == 1, "a vertex starts more than one boundary edge"
    assert connected_components(coo_array((np.ones(len(start)), (start, end)), (vertex_count, vertex_count)))[0] == 1


def test_jaw_is_determined_by_the_seed(jaws, jaw):
    (mesh, fdi), (repeated, repeated_fdi) = jaws[jaw][3], generate_jaw(3, jaw)
    np.testing.assert_array_equal(mesh.corners, repeated.corners)
    np.testing.assert_array_equal(fdi, repeated_fdi)


def test_jaw_is_a_connected_manifold_with_more_faces_than_a_record(jaws, jaw):
    for mesh, fdi in jaws[jaw]:
        assert_connected_manifold(mesh)
        assert RECORD_FACE_COUNT < len(mesh.faces) == len(fdi) < 60_000
        assert np.linalg.norm(mesh.area_vectors, axis=1).min() > 0


def test_crowns_are_above_the_gingiva_with_outward_winding(jaws, jaw):
    for mesh, fdi in jaws[jaw]:
        centres, areas = mesh.centres, mesh.area_vectors
        assert centres[fdi != GINGIVA, 2].mean() > centres[fdi == GINGIVA, 2].mean() + 4
        for number, centre in compute_tooth_centroids(mesh, fdi, jaw).items():
            signed_volume = np.sum((centres[fdi == number] - centre) * areas[fdi == number]) / 3
            assert signed_volume > 20


def test_teeth_are_in_arch_order_and_in_their_quadrants(jaws, jaw):
    # In the standard frame a lower jaw has the patient's left at +x, and an upper jaw the patient's right.
    quadrant_at_plus_x = {"upper": 1, "lower": 3}[jaw]
    for mesh, fdi in jaws[jaw]:
        assert set(np.unique(fdi)) <= set(FDI_BY_CLASS[jaw])
        centres = compute_tooth_centroids(mesh, fdi, jaw)
        x, y, _ = np.array(list(centres.values())).T
        assert (np.diff(np.arctan2(x, y.max() + 1 - y)) < 0).all()
        for number, centre in centres.items():
            if number % 10 >= 3:
                assert (centre[0] > 0) == (number // 10 == quadrant_at_plus_x)


def test_crown_widths_match_anatomical_means(jaws, jaw):
    widths = {position: [] for position in range(1, 9)}
    for mesh, fdi in jaws[jaw]:
        points, centres = mesh.centres, compute_tooth_centroids(mesh, fdi, jaw)
        numbers = list(centres)
        tangents = np.gradient([centre[:2] for centre in centres.values()], axis=0)
        for number, direction in zip(numbers, tangents, strict=True):
            widths[number % 10].append(np.ptp(points[fdi == number, :2] @ direction) / np.hypot(*direction))
    medians = [np.median(widths[position]) for position in range(1, 8)]
    np.testing.assert_allclose(medians, MEAN_CROWN_WIDTHS_MM[jaw], rtol=0.08)


def test_crowns_have_cervical_undercuts(jaws, jaw):
    for mesh, fdi in jaws[jaw]:
        assert np.mean(mesh.area_vectors[fdi != GINGIVA, 2] < 0) > 0.05


def test_only_upper_jaws_have_a_palate(jaws, jaw):
    for mesh, _ in jaws[jaw]:
        midline = mesh.vertices[np.abs(mesh.vertices[:, 0]) < 1]
        assert (np.ptp(midline[:, 1]) > 22) == (jaw == "upper")


def test_arch_width_varies_between_patients_and_correlates_between_jaws(jaws):
    upper, lower = ([np.ptp(mesh.centres[fdi != GINGIVA, 0]) for mesh, fdi in jaws[jaw]] for jaw in jaws)
    assert np.ptp(upper) > 8
    assert np.corrcoef(upper, lower)[0, 1] > 0.8


def test_dentitions_include_complete_arches_missing_teeth_and_third_molars(jaws):
    dentitions = [set(np.unique(fdi)) - {GINGIVA} for both in jaws.values() for _, fdi in both]
    assert np.mean([len(teeth) == 14 for teeth in dentitions]) > 0.5
    assert any(number % 10 == 8 for teeth in dentitions for number in teeth)
    assert any(number % 10 > 1 and number - 1 not in teeth for teeth in dentitions for number in teeth)


def test_face_area_and_order_are_uncorrelated_with_labels(jaws, jaw):
    mesh, fdi = jaws[jaw][0]
    for feature in (np.linalg.norm(mesh.area_vectors, axis=1), np.arange(len(fdi)), mesh.faces[:, 0]):
        assert abs(np.corrcoef(feature, fdi == GINGIVA)[0, 1]) < 0.15


def test_isosurface_of_a_sphere_is_watertight_with_the_expected_volume():
    mesh = extract_isosurface(np.linalg.norm(np.indices((24, 24, 24)) - 11.3, axis=0) - 9)
    sphere = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert sphere.is_watertight
    assert sphere.volume == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.02)


def test_isosurface_of_noise_is_manifold_before_and_after_trimming():
    rng = np.random.default_rng(0)
    mesh = extract_isosurface(np.pad(rng.normal(1, 1, (14, 14, 14)), 3, constant_values=1))
    assert trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).is_watertight
    component = trim_mesh(mesh, rng.random(len(mesh.vertices)) > 0.02)
    assert len(component.faces) > 100
    assert_connected_manifold(component)
