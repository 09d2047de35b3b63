import functools

import numpy as np
import pytest

from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.topology import find_face_neighbours, label_components
from dentaljax.geometry.welding import weld_mesh
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.scans.variants import VariantSource, crowns, occlusion, sample_variant, sampling, scan_sampling
from dentaljax.scans.variants.attributes import label_attributes
from dentaljax.scans.variants.base import add_base, extrude_boundary
from dentaljax.scans.variants.cropping import crop_to_teeth, trim_gingiva
from dentaljax.scans.variants.dentition import close_gap, displace_tooth, extract_teeth, submerge_tooth
from dentaljax.scans.variants.labelled_mesh import SUPERNUMERARY, LabelledMesh
from dentaljax.scans.variants.remesh import resize_labelled_mesh, subdivide_faces
from dentaljax.scans.variants.setup import make_setup
from dentaljax.teeth import FACE_ATTRIBUTES, GINGIVA, IGNORE_LABEL, convert_fdi_to_classes, split_primary_labels


@functools.cache
def make_lower_jaw():
    mesh, fdi = generate_jaw(1, "lower")
    return resize_labelled_mesh(LabelledMesh(mesh, convert_fdi_to_classes(fdi, "lower")), 8000)


@functools.cache
def make_upper_jaw():
    mesh, fdi = generate_jaw(1, "upper")
    return resize_labelled_mesh(LabelledMesh(mesh, convert_fdi_to_classes(fdi, "upper")), 8000)


def get_attribute(sampled, name):
    return sampled.attributes[:, FACE_ATTRIBUTES.index(name)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_tooth_area(jaw, tooth):
    return jaw.mesh.areas[jaw.classes == tooth].sum()


def test_extraction_replaces_only_that_crown_with_lower_gingiva(rng):
    before, after = make_lower_jaw(), extract_teeth(make_lower_jaw(), [4], rng)
    assert after.teeth == [tooth for tooth in before.teeth if tooth != 4]
    np.testing.assert_array_equal(after.mesh.corners[before.classes != 4], before.mesh.corners[before.classes != 4])
    socket = (before.classes == 4) & (after.classes == 0)
    assert after.mesh.centres[socket, 2].max() < before.mesh.centres[socket, 2].max() - 1.5


def test_gap_closure_translates_only_distal_teeth(rng):
    extracted = extract_teeth(make_lower_jaw(), [5], rng)
    closed = close_gap(extracted, 5, 0.9)
    displacements = {
        tooth: np.linalg.norm(closed.compute_centroid(tooth) - extracted.compute_centroid(tooth))
        for tooth in extracted.teeth
    }
    assert all(displacement > 3 if tooth < 5 else displacement < 1e-4 for tooth, displacement in displacements.items())
    assert np.linalg.norm(closed.compute_centroid(4) - closed.compute_centroid(6)) < 10


def test_displacement_and_submersion_do_not_affect_distant_teeth(rng):
    displaced, submerged = displace_tooth(make_lower_jaw(), 6, rng), submerge_tooth(make_lower_jaw(), 3, 0.5)
    assert np.linalg.norm(displaced.compute_centroid(6) - make_lower_jaw().compute_centroid(6)) > 0.2
    assert 0.2 < compute_tooth_area(submerged, 3) / compute_tooth_area(make_lower_jaw(), 3) < 0.8
    for modified in (displaced, submerged):
        np.testing.assert_array_equal(modified.compute_centroid(12), make_lower_jaw().compute_centroid(12))


def test_cropping_and_bases_preserve_tooth_area(rng):
    for modified in (
        trim_gingiva(make_lower_jaw(), 2),
        add_base(make_lower_jaw(), 15, rng),
        crop_to_teeth(make_lower_jaw(), [5, 6, 7, 8], rng),
    ):
        assert len(modified.classes) == len(modified.mesh.faces) != len(make_lower_jaw().classes)
        assert compute_tooth_area(modified, 6) == pytest.approx(compute_tooth_area(make_lower_jaw(), 6))


def test_subdivision_preserves_area_and_connected_components():
    subdivided = subdivide_faces(make_lower_jaw())
    assert len(subdivided.classes) == 4 * len(make_lower_jaw().classes)
    assert compute_tooth_area(subdivided, 6) == pytest.approx(compute_tooth_area(make_lower_jaw(), 6), rel=1e-4)
    assert (
        label_components(find_face_neighbours(subdivided.mesh)).max()
        == label_components(find_face_neighbours(make_lower_jaw().mesh)).max()
    )


def test_decimation_retains_tooth_faces_with_a_base_of_sliver_triangles():
    cast = subdivide_faces(
        subdivide_faces(make_lower_jaw().extend_with_gingiva(extrude_boundary(make_lower_jaw().mesh, -40, closed=True)))
    )
    mesh, kept_indices = weld_mesh(cast.mesh)
    classes = cast.classes[kept_indices][find_nearest_faces(mesh, resample_mesh(mesh, 8000))]
    assert (classes > 0).sum() > 0.7 * (make_lower_jaw().classes > 0).sum()


def test_variants_are_deterministic_and_diverse_with_the_exact_face_count():
    variants = [
        sample_variant(VariantSource(make_lower_jaw(), "lower"), 4096, np.random.default_rng(seed))
        for seed in (*range(12), 0)
    ]
    assert all(len(variant.mesh.faces) == len(variant.classes) == 4096 for variant in variants)
    assert all(np.isfinite(variant.mesh.vertices).all() and variant.classes.max() <= 16 for variant in variants)
    assert len({tuple(np.unique(variant.classes)) for variant in variants}) > 3
    np.testing.assert_array_equal(variants[0].mesh.corners, variants[-1].mesh.corners)


@pytest.mark.parametrize("seed", range(4))
def test_pair_labels_each_face_with_its_jaw(seed):
    lower, upper = VariantSource(make_lower_jaw(), "lower"), VariantSource(make_upper_jaw(), "upper")
    pair = sampling.sample_variant_of_kind("pair", lower, 4096, np.random.default_rng(seed), upper, True)
    assert pair.jaw == "both"
    assert len(pair.mesh.faces) == len(pair.classes) == len(pair.attributes) == 4096
    for value in (0, 1):
        assert 0.3 < np.mean(get_attribute(pair, "upper") == value) < 0.7
        assert (pair.classes[get_attribute(pair, "upper") == value] > GINGIVA).any()


def test_pair_is_not_sampled_for_a_network_without_attributes(rng):
    lower, upper = VariantSource(make_lower_jaw(), "lower"), VariantSource(make_upper_jaw(), "upper")
    assert sampling.sample_variant_of_kind("pair", lower, 4096, rng, upper, False).jaw == "lower"


def test_occlusion_puts_each_tooth_above_its_opposing_tooth(rng):
    pose = occlusion.compute_occlusion_pose(make_lower_jaw(), make_upper_jaw(), rng)
    upper = LabelledMesh(make_upper_jaw().mesh.apply_transform(pose), make_upper_jaw().classes)
    for tooth in occlusion.find_opposing_teeth(make_lower_jaw(), upper):
        offset = upper.compute_centroid(17 - tooth) - make_lower_jaw().compute_centroid(tooth)
        assert 1 < offset[2] < 9
        assert np.hypot(*offset[:2]) < 8


def test_setup_has_a_separate_outward_wound_solid_for_each_label(rng):
    setup = make_setup(make_lower_jaw(), rng)
    components = label_components(find_face_neighbours(setup.mesh))
    assert setup.teeth == make_lower_jaw().teeth
    for label in (GINGIVA, *setup.teeth):
        solid = setup.select_faces(setup.classes == label).mesh
        assert not np.isin(components[setup.classes != label], components[setup.classes == label]).any()
        np.testing.assert_allclose(solid.area_vectors.sum(0), 0, atol=0.01)
        assert np.vecdot(solid.centres, solid.area_vectors).sum() / 3 > 30


@pytest.mark.parametrize("seed", range(4))
def test_stump_is_lower_than_its_crown_and_keeps_the_class(seed):
    prepared = crowns.prepare_stump(make_lower_jaw(), 3, np.random.default_rng(seed))
    tops = [each.get_vertices(each.classes == 3)[:, 2].max() for each in (make_lower_jaw(), prepared)]
    assert 0.2 < tops[0] - tops[1] < 4
    assert prepared.teeth == make_lower_jaw().teeth


def test_supernumerary_tooth_has_an_attribute_and_no_class(rng):
    extended = crowns.add_supernumerary(make_upper_jaw(), rng)
    sampled = label_attributes(extended, VariantSource(extended, "upper"))
    on_tooth = get_attribute(sampled, "supernumerary") == 1
    assert extended.teeth == [*make_upper_jaw().teeth, SUPERNUMERARY]
    assert 15 < sampled.mesh.areas[on_tooth].sum() < 250
    assert (sampled.classes[on_tooth] == GINGIVA).all()


def test_mixed_dentition_ends_at_the_first_permanent_molars(rng):
    child, primary_classes = crowns.convert_to_mixed_dentition(make_lower_jaw(), False, rng)
    assert child.teeth == list(range(3, 15))
    assert sorted(primary_classes) == [4, 5, 6, 11, 12, 13]
    assert compute_tooth_area(child, 6) < 0.8 * compute_tooth_area(make_lower_jaw(), 6)


@pytest.mark.parametrize(
    ("age", "expected"), [(4, {71, 72, 73, 74, 75}), (9.2, {31, 32, 73, 74, 75, 36}), (14, set(range(31, 38)))]
)
def test_synthetic_child_has_the_teeth_of_its_age(age, expected):
    _, fdi = generate_jaw(1, "lower", age)
    classes, primary_classes = split_primary_labels(fdi, "lower")
    assert set(fdi[np.isin(fdi // 10, (3, 7))].tolist()) == expected
    np.testing.assert_array_equal(np.isin(classes, primary_classes), fdi > 50)


def test_braces_labels_are_known_only_where_the_source_or_the_variant_determines_them(rng, monkeypatch):
    def sample_braces(is_braces_free, probability):
        monkeypatch.setattr(scan_sampling, "BRACES_PROBABILITY", probability)
        sampled = scan_sampling.sample_scan(
            VariantSource(make_lower_jaw(), "lower", (), is_braces_free), 4096, rng, lambda each: each
        )
        return sampled, get_attribute(sampled, "braces")

    assert (sample_braces(False, 0)[1] == IGNORE_LABEL).all()
    assert (sample_braces(True, 0)[1] == 0).all()
    sampled, braces = sample_braces(False, 1)
    assert 0.05 < np.mean(braces == 1) == 1 - np.mean(braces == 0) < 0.6
    assert np.mean(sampled.classes[braces == 1] > GINGIVA) > 0.98
