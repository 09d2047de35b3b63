import numpy as np
import pytest
from analysed_cases import get_analysis, get_known_case
from analysis_cases import (
    compute_surface_distances,
    make_segmentation,
    rotate_tooth,
    sample_pose,
    transform_segmentation,
)

import dentaljax
from dentaljax.analysis.case import analyse_segmentations
from dentaljax.analysis.overrides import parse_landmark_overrides
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import reverse_winding
from dentaljax.scans.synthetic.jaw import generate_crowns, generate_jaw
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import subdivide_faces


def analyse_lower(result, overrides=None):
    return analyse_segmentations(None, result, overrides).jaws["lower"].teeth


def get_lower_teeth():
    return get_analysis().jaws["lower"].teeth


def get_widths(teeth):
    return np.array([tooth.mesiodistal_width_mm for tooth in teeth.values()])


def test_widths_and_axes_match_the_generated_crowns():
    teeth = get_lower_teeth()
    crowns = [get_known_case().crowns[fdi] for fdi in teeth]
    assert np.median(np.abs(get_widths(teeth) - [crown.form.width for crown in crowns])) < 0.25
    for tooth, crown in zip(teeth.values(), crowns, strict=True):
        axes = np.array([tooth.mesial_axis, tooth.frame[:3, 1], tooth.frame[:3, 2]])
        assert np.vecdot(axes, crown.axes).min() > np.cos(np.radians(20)), tooth.fdi
        assert np.linalg.det(tooth.frame) == pytest.approx(1)
        assert tooth.buccolingual_width_mm == pytest.approx(crown.form.depth, abs=0.7)
        exposed_height = crown.form.height - crown.wear - crown.gingival_height
        assert tooth.crown_height_mm == pytest.approx(exposed_height, abs=1.3)


def test_tip_and_torque_follow_the_generated_inclinations():
    teeth = get_lower_teeth()
    axes = np.array([get_known_case().crowns[fdi].axes for fdi in teeth])
    tips, torques = np.degrees(np.arcsin(-axes[:, :2, 2])).T
    assert np.median(np.abs([tooth.tip_degrees for tooth in teeth.values()] - tips)) < 4
    assert np.corrcoef([tooth.torque_degrees for tooth in teeth.values()], torques)[0, 1] > 0.8


def test_landmarks_lie_on_their_own_side_of_the_crown():
    for jaw in get_analysis().jaws.values():
        scan, labels = jaw.segmentation.scan, jaw.segmentation.face_labels
        for fdi, tooth in jaw.teeth.items():
            points, centre = tooth.landmarks, tooth.frame[:3, 3]
            _, facial_axis, long_axis = tooth.frame[:3, :3].T
            assert (points.mesial - centre) @ tooth.mesial_axis > 1.5 < (centre - points.distal) @ tooth.mesial_axis
            assert (points.outer - centre) @ facial_axis > 1 < (centre - points.inner) @ facial_axis
            assert points.outer @ long_axis < points.facial @ long_axis < tooth.buccal_tips[0] @ long_axis
            assert len(points.cusps) in {1: [0], 2: [0], 3: [1], 4: [2], 5: [2, 3]}.get(fdi % 10, [3, 4, 5])
            crown = Mesh(scan.vertices, scan.faces[labels == fdi])
            assert compute_surface_distances(np.vstack([*points.to_dict().values()]), crown).max() < 0.3


def test_gingival_margin_is_closed_smooth_and_below_the_contacts():
    for tooth in get_lower_teeth().values():
        margin = tooth.gingival_margin
        np.testing.assert_allclose(margin[0], margin[-1])
        steps = np.diff(margin, axis=0)
        steps /= np.linalg.norm(steps, axis=1, keepdims=True)
        assert np.vecdot(steps, np.roll(steps, 1, axis=0)).min() > 0.5
        assert ((margin - tooth.buccal_tips[0]) @ tooth.frame[:3, 2]).max() < -1


@pytest.mark.parametrize("degrees", [-40, 15])
def test_rotation_of_a_tooth_is_recovered(degrees):
    result, numbers = get_known_case().lower, (31, 33, 35, 42, 44, 46)
    for fdi in numbers:
        result = rotate_tooth(result, fdi, get_lower_teeth()[fdi].frame, degrees)
    rotated = analyse_lower(result)
    for fdi in numbers:
        x, y, _ = rotated[fdi].frame[:3, 0] @ get_lower_teeth()[fdi].frame[:3, :3]
        assert np.degrees(np.arctan2(y, x)) == pytest.approx(degrees, abs=1)
    np.testing.assert_allclose(get_widths(rotated), get_widths(get_lower_teeth()), atol=0.03)


def test_pose_units_and_winding_do_not_change_the_result():
    lower = get_known_case().lower
    transform = np.diag([0.001, 0.001, 0.001, 1]) @ sample_pose(np.random.default_rng(0))
    teeth = analyse_lower(
        transform_segmentation(make_segmentation(reverse_winding(lower.scan), lower.face_labels), transform)
    )
    np.testing.assert_allclose(get_widths(teeth), get_widths(get_lower_teeth()), atol=0.01)
    for fdi, tooth in teeth.items():
        expected = get_lower_teeth()[fdi].apply_transform(transform)
        np.testing.assert_allclose(tooth.landmarks.mesial, expected.landmarks.mesial, atol=1e-5)
        np.testing.assert_allclose(tooth.frame, expected.frame, atol=1e-3)


def test_subdivision_does_not_change_widths():
    lower = get_known_case().lower
    subdivided = subdivide_faces(LabelledMesh(lower.scan, lower.face_labels))
    teeth = analyse_lower(make_segmentation(subdivided.mesh, subdivided.classes))
    np.testing.assert_allclose(get_widths(teeth), get_widths(get_lower_teeth()), atol=0.1)


def test_segmentation_width_equals_mesiodistal_width():
    widths = [tooth.width for tooth in get_known_case().lower.teeth]
    np.testing.assert_allclose(widths, get_widths(get_lower_teeth()), atol=0.02)


def test_primary_teeth_are_measured():
    teeth = analyse_lower(make_segmentation(*generate_jaw(2, "lower", age=5)))
    expected = {crown.fdi: crown.form.width for crown in generate_crowns(2, "lower", age=5)}
    assert set(teeth) == set(expected) and min(teeth) > 70
    assert np.median([abs(teeth[fdi].mesiodistal_width_mm - width) for fdi, width in expected.items()]) < 0.4


@pytest.mark.parametrize("face_count", [1, 3, 40])
def test_tooth_of_a_few_faces_has_finite_values(face_count):
    lower = get_known_case().lower
    labels = np.zeros_like(lower.face_labels)
    labels[np.argsort(-lower.scan.centres[:, 2])[:face_count]] = 36
    (tooth,) = analyse_lower(make_segmentation(lower.scan, labels)).values()
    values = [*tooth.landmarks.to_dict().values(), tooth.frame, tooth.gingival_margin, tooth.torque_degrees]
    assert all(np.isfinite(value).all() for value in values)


def test_moved_landmark_overrides_the_width_unless_it_is_off_the_tooth():
    teeth = get_lower_teeth()
    moved = teeth[36].landmarks.mesial - teeth[36].mesial_axis
    stored = {"36": {"mesial": moved.tolist()}, "46": {"cusps": [moved.tolist()]}}
    case = analyse_segmentations(None, get_known_case().lower, parse_landmark_overrides({"landmarks": stored}))
    actual = case.jaws["lower"].teeth
    assert actual[36].mesiodistal_width_mm == pytest.approx(np.linalg.norm(moved - teeth[36].landmarks.distal))
    np.testing.assert_array_equal(actual[46].landmarks.cusps, teeth[46].landmarks.cusps)
    assert case.status == "review" and "cusps landmark of 46" in case.review[0]


@pytest.mark.parametrize(
    "stored",
    [
        [],
        {"x": {}},
        {"11": {"apex": [0, 0, 0]}},
        {"11": {"mesial": [0, 0]}},
        {"11": {"cusps": []}},
        {"11": {"outer": None}},
    ],
)
def test_malformed_overrides_are_rejected(stored):
    with pytest.raises(dentaljax.UserError, match="`landmarks`"):
        parse_landmark_overrides({"landmarks": stored})
