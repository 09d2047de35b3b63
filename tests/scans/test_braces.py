from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.welding import weld_mesh
from dentaljax.scans.braces import add_braces
from dentaljax.scans.braces.appliance import Appliance
from dentaljax.scans.record import RECORD_FACE_COUNT
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.teeth import GINGIVA, IGNORE_LABEL, convert_fdi_to_classes

FULL_APPLIANCE = Appliance(
    scale=1,
    depth=2,
    is_self_ligating=False,
    ligature_radius=0.3,
    wire=(0.36, 0.36),  # the thinnest archwire, without webbing
    hook_positions=(3,),
    last_position=7,
    skip_probability=0,
    fillet_radius=0.4,
    max_web_gap=0,
)
BRACKETS_ONLY = replace(FULL_APPLIANCE, wire=None, ligature_radius=0, hook_positions=())


def add_appliance(appliance, mesh, classes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Appliance, "sample", lambda rng: appliance)
        return add_braces(mesh, classes, np.random.default_rng(0))


@pytest.fixture(scope="module")
def jaw():
    mesh, fdi = generate_jaw(0, "upper")
    return mesh, convert_fdi_to_classes(fdi, "upper")


@pytest.fixture(scope="module")
def braced(jaw):
    return add_appliance(FULL_APPLIANCE, *jaw)


def crop_jaw(jaw, *teeth):
    mesh, classes = jaw
    crowns = mesh.centres[np.isin(classes, teeth)]
    is_inside = ((mesh.centres > crowns.min(0) - (0, 2, 3)) & (mesh.centres < crowns.max(0) + np.array([0, 2, 3]))).all(
        1
    )
    return Mesh(mesh.vertices, mesh.faces[is_inside]), np.where(np.isin(classes, teeth), classes, GINGIVA)[is_inside]


def count_components(faces):
    start, end = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    labels = connected_components(coo_array((np.ones(len(start)), (start, end)), (start.max() + 1,) * 2))[1]
    return len(np.unique(labels[start]))


def compute_signed_heights(jaw_mesh, mesh):
    nearest = find_nearest_faces(jaw_mesh, mesh)
    normals = jaw_mesh.area_vectors / jaw_mesh.areas[:, None]
    return ((mesh.centres - jaw_mesh.centres[nearest]) * normals[nearest]).sum(1)


def test_braced_mesh_is_one_welded_component_with_the_input_winding(jaw, braced):
    mesh, classes, mask = braced
    assert classes.shape == mask.shape == (len(mesh.faces),)
    assert count_components(mesh.faces) == 1
    assert weld_mesh(mesh)[0].vertices.shape == mesh.vertices.shape
    directed_edges = mesh.faces.astype(int) * len(mesh.vertices) + np.roll(mesh.faces, 1, axis=1)
    assert np.diff(np.sort(directed_edges.ravel())).all()
    assert mesh.area_vectors[:, 2].sum() == pytest.approx(jaw[0].area_vectors[:, 2].sum(), rel=0.03)


def test_geometry_and_labels_outside_the_braces_are_preserved(jaw, braced):
    mesh, classes, mask = braced
    without_braces = Mesh(mesh.vertices, mesh.faces[~mask])
    assert np.percentile(np.abs(compute_signed_heights(jaw[0], without_braces)), 95) < 0.08
    assert np.mean(classes[~mask] == jaw[1][find_nearest_faces(jaw[0], without_braces)]) > 0.99
    assert KDTree(mesh.vertices).query(jaw[0].centres[jaw[1] == GINGIVA])[0].max() < 1.5


def test_gingival_margin_depth_is_preserved(jaw, braced):
    mesh, classes = jaw
    margin_vertices = np.intersect1d(mesh.faces[classes == GINGIVA], mesh.faces[classes > GINGIVA])
    points = Mesh(mesh.vertices, margin_vertices[:, None].repeat(3, axis=1))
    assert np.median(np.abs(compute_signed_heights(braced[0], points))) < 0.04


def test_brackets_are_on_the_facial_surfaces(jaw, braced):
    mesh, classes, mask = braced
    assert set(classes[mask]) == set(jaw[1]) - {GINGIVA, 1, 16}
    arch_centroid = jaw[0].centres[jaw[1] > GINGIVA].mean(0)
    for tooth in set(classes[mask]):
        crown, bracket = jaw[0].centres[jaw[1] == tooth], mesh.centres[mask & (classes == tooth)]
        assert (
            np.linalg.norm((bracket.mean(0) - arch_centroid)[:2])
            > np.linalg.norm((crown.mean(0) - arch_centroid)[:2]) + 1.5
        )
        assert crown[:, 2].min() < bracket[:, 2].mean() < crown[:, 2].max() - 1.5


def test_bracket_has_realistic_dimensions_and_the_tooth_class(jaw):
    incisors = crop_jaw(jaw, 8, 9)
    mesh, classes, mask = add_appliance(BRACKETS_ONLY, *incisors)
    assert count_components(mesh.faces[mask]) == 2
    for tooth in (8, 9):
        bracket = Mesh(mesh.vertices, mesh.faces[mask & (classes == tooth)])
        width, _, height = np.ptp(bracket.centres, axis=0)
        assert count_components(bracket.faces) == 1
        assert 3.5 < width < 5.5 and 3.5 < height < 5.5
        assert compute_signed_heights(incisors[0], bracket).max() == pytest.approx(BRACKETS_ONLY.depth, abs=0.3)


def test_archwire_connects_all_brackets_before_and_after_decimation(braced):
    mesh, _, mask = braced
    assert count_components(mesh.faces[mask]) == 1
    decimated = resample_mesh(mesh, RECORD_FACE_COUNT)
    decimated_mask = mask[find_nearest_faces(mesh, decimated)]
    assert count_components(decimated.faces[decimated_mask]) == 1
    assert decimated.areas[decimated_mask].sum() == pytest.approx(mesh.areas[mask].sum(), rel=0.1)


def test_webbing_closes_the_gap_between_archwire_and_teeth(jaw):
    def compute_genus_offset(appliance):
        mesh = add_appliance(appliance, *crop_jaw(jaw, 8, 9))[0]
        edges = np.sort(np.stack([mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()], 1)) @ (1 << 32, 1)
        return (len(np.unique(edges)) - len(mesh.vertices) - len(mesh.faces)) / 2

    without_webbing = replace(BRACKETS_ONLY, wire=FULL_APPLIANCE.wire)
    assert compute_genus_offset(replace(without_webbing, max_web_gap=4)) < compute_genus_offset(without_webbing)


def test_face_area_and_valence_do_not_predict_the_mask(braced):
    mesh, _, mask = braced
    valence = np.bincount(mesh.faces.ravel())[mesh.faces].sum(1)
    size = np.digitize(mesh.areas, np.quantile(mesh.areas, np.linspace(0, 1, 17)[1:-1]))
    feature_bins = valence * 16 + size
    # The best balanced accuracy of a classifier fitted to the mask on these two features; a random one scores 0.5.
    braces, without_braces = (np.bincount(feature_bins, face_mask) / face_mask.sum() for face_mask in (mask, ~mask))
    assert np.maximum(braces, without_braces).sum() / 2 < 0.62


def test_braces_are_determined_by_the_seed(jaw):
    first, repeated, other = (add_braces(*crop_jaw(jaw, 8, 9), np.random.default_rng(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first[0].corners, repeated[0].corners)
    np.testing.assert_array_equal(first[1:], repeated[1:])
    assert first[2].sum() != other[2].sum()


@pytest.mark.parametrize(("tooth", "facial"), [(3, (1, 0)), (9, (0, -1)), (13, (-1, 0))])
def test_single_low_resolution_tooth_has_a_facial_bracket(jaw, tooth, facial):
    fine, fine_classes = crop_jaw(jaw, tooth)
    coarse = resample_mesh(weld_mesh(fine)[0], 400)
    mesh, classes, mask = add_appliance(FULL_APPLIANCE, coarse, fine_classes[find_nearest_faces(fine, coarse)])
    assert set(classes[mask]) == {tooth}
    assert (mesh.centres[mask].mean(0) - fine.centres[fine_classes == tooth].mean(0))[:2] @ facial > 2


@pytest.mark.parametrize("label", [GINGIVA, IGNORE_LABEL])
def test_mesh_without_teeth_has_an_empty_mask(jaw, label):
    mesh, classes = crop_jaw(jaw, 8)
    _, new_classes, mask = add_braces(mesh, np.full_like(classes, label), np.random.default_rng(0))
    assert not mask.any()
    assert set(new_classes) == {label}
