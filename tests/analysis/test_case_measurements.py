from dataclasses import replace

import numpy as np
import pytest
from analysed_cases import assert_same_measurements, get_analysis, get_known_case, relabel_teeth
from analysis_cases import (
    compute_surface_distances,
    make_segmentation,
    make_translation,
    sample_pose,
    transform_segmentation,
)

import dentaljax
from dentaljax.analysis.case import analyse_segmentations
from dentaljax.analysis.measurements import DEFINITIONS, OCCLUSION_GROUP, measure_case
from dentaljax.analysis.occlusion import Occlusion
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes

BITE_KEYS = {key for key, definition in DEFINITIONS.items() if definition.group == OCCLUSION_GROUP}


def analyse_with_moved_lower(transform):
    lower = analyse_segmentations(None, transform_segmentation(get_known_case().lower, transform)).jaws
    jaws = get_analysis().jaws | lower
    return measure_case(jaws, Occlusion(*jaws.values()))


def measure_with_moved_teeth(offsets):
    """Return the measurements with the landmarks of some teeth translated, and the occlusion unchanged."""
    case = get_analysis()
    jaws = {
        name: replace(
            jaw,
            teeth={
                fdi: t.apply_transform(make_translation(offsets.get(fdi, (0, 0, 0)))) for fdi, t in jaw.teeth.items()
            },
        )
        for name, jaw in case.jaws.items()
    }
    return measure_case(jaws, case.occlusion)[0]


def test_overjet_and_overbite_match_the_construction():
    case = get_analysis()
    assert case.is_in_occlusion and not case.unavailable and case.status == "ok"
    assert case.measurements["overjet_mm"] == pytest.approx(get_known_case().overjet, abs=0.2)
    assert case.measurements["overbite_mm"] == pytest.approx(get_known_case().overbite, abs=0.2)


def test_bolton_ratios_and_excess_follow_the_widths():
    case, crowns = get_analysis(), get_known_case().crowns
    for name, last_position, mean in (("anterior", 3, 0.772), ("overall", 6, 0.913)):
        teeth = [[t for t in jaw.teeth.values() if t.fdi % 10 <= last_position] for jaw in case.jaws.values()]
        upper, lower = (sum(crowns[tooth.fdi].form.width for tooth in jaw) for jaw in teeth)
        assert case.measurements[f"bolton_{name}_percent"] == pytest.approx(100 * lower / upper, abs=1.5)
        upper, lower = (sum(tooth.mesiodistal_width_mm for tooth in jaw) for jaw in teeth)
        excess = case.measurements[f"bolton_{name}_excess_mm"]
        assert (lower - max(excess, 0)) / (upper + min(excess, 0)) == pytest.approx(mean)


def test_arch_widths_match_the_generated_cusps():
    crowns = get_known_case().crowns

    def get_tip(fdi):
        form = crowns[fdi].form
        mesial, facial = form.cusps[0][:2] if form.cusps else (0.1, 0.03)
        return crowns[fdi].cervix + (mesial * form.width / 2, facial * form.depth / 2, form.height) @ crowns[fdi].axes

    for name, position in (("intercanine", 3), ("interpremolar", 4), ("intermolar", 6)):
        for jaw, quadrant in (("upper", 10), ("lower", 30)):
            expected = np.linalg.norm(get_tip(quadrant + position) - get_tip(quadrant + 10 + position))
            assert get_analysis().measurements[f"{jaw}_{name}_width_mm"] == pytest.approx(expected, abs=2 * 0.6)


def test_shift_of_the_lower_jaw_is_recovered():
    before, (after, _) = get_analysis().measurements, analyse_with_moved_lower(make_translation((-0.8, 1.2, -0.6)))
    changes = {key: after[key] - value for key, value in before.items() if isinstance(value, float)}
    expected = {"midline_deviation_mm": 0.8, "overjet_mm": 1.2, "overbite_mm": -0.6}
    assert {key: changes[key] for key in expected} == pytest.approx(expected, abs=0.1)
    assert changes["molar_offset_right_mm"] + changes["molar_offset_left_mm"] == pytest.approx(2.3, abs=0.2)
    assert max(abs(change) for key, change in changes.items() if key not in BITE_KEYS) < 0.01


@pytest.mark.parametrize(("target_offset", "expected"), [(0, "I"), (4, "II"), (-4, "III")])
@pytest.mark.parametrize(("name", "side", "fdi"), [("molar", "right", 16), ("canine", "left", 23)])
def test_angle_class_follows_the_mesial_position_of_the_upper_tooth(name, side, fdi, target_offset, expected):
    case = get_analysis()
    distance = target_offset - case.measurements[f"{name}_offset_{side}_mm"]
    values = measure_with_moved_teeth({fdi: distance * case.jaws["upper"].teeth[fdi].mesial_axis})
    assert values[f"{name}_class_{side}"] == expected


def test_displaced_teeth_are_in_crossbite():
    before, after = get_analysis().measurements, measure_with_moved_teeth({11: (0, 6, 0), 26: (-6, 0, 0)})
    assert 11 not in before["anterior_crossbite_teeth"] and 11 in after["anterior_crossbite_teeth"]
    assert 26 not in before["posterior_crossbite_teeth"] and 26 in after["posterior_crossbite_teeth"]


def test_hinge_opening_gives_an_anterior_open_bite():
    hinge = make_translation(get_analysis().jaws["lower"].teeth[37].frame[:3, 3])
    rotation = np.eye(4)
    rotation[1:3, 1:3] = [[np.cos(0.09), -np.sin(0.09)], [np.sin(0.09), np.cos(0.09)]]
    values, _ = analyse_with_moved_lower(hinge @ rotation @ np.linalg.inv(hinge))
    assert values["overbite_mm"] < -2 and {11, 21} <= set(values["anterior_open_bite_teeth"])
    assert not {11, 21} & set(get_analysis().measurements["anterior_open_bite_teeth"])


def test_irregularity_index_counts_only_horizontal_displacement():
    key = "lower_irregularity_index_mm"
    before = get_analysis().measurements[key]
    assert measure_with_moved_teeth({31: (0, 0, 3)})[key] == pytest.approx(before, abs=0.15)
    far, further = (measure_with_moved_teeth({31: (0, y, 0)})[key] for y in (6, 8))
    assert further - far == pytest.approx(4, abs=0.1)


def test_curve_of_spee_follows_the_intrusion_of_the_buccal_segments():
    values = measure_with_moved_teeth(dict.fromkeys((34, 35, 36, 44, 45, 46), (0, 0, -1.5)))
    assert values["curve_of_spee_mm"] - get_analysis().measurements["curve_of_spee_mm"] == pytest.approx(1.5, abs=0.05)


def test_space_discrepancy_is_negative_for_teeth_that_exceed_the_arch():
    case = get_analysis()
    lower = case.jaws["lower"]
    teeth = {fdi: replace(t, mesiodistal_width_mm=t.mesiodistal_width_mm + 1) for fdi, t in lower.teeth.items()}
    values, _ = measure_case({"lower": replace(lower, teeth=teeth)}, None)
    change = values["lower_space_discrepancy_mm"] - case.measurements["lower_space_discrepancy_mm"]
    assert -10.01 < change < -7


@pytest.mark.parametrize(
    "transform",
    [
        make_translation((0, 0, -7)),
        make_translation((0, 0, 5)),
        np.diag([-1.0, 1, -1, 1]),
        sample_pose(np.random.default_rng(0)),
    ],
    ids=["apart", "penetrating", "same frame", "random"],
)
def test_jaws_out_of_occlusion_have_no_bite_measurements(transform):
    values, reasons = analyse_with_moved_lower(transform)
    assert set(reasons) == BITE_KEYS == {key for key, value in values.items() if value is None}
    assert "not in occlusion" in reasons["overjet_mm"]


def test_missing_and_primary_teeth_are_named_as_reasons():
    case = analyse_segmentations(relabel_teeth(get_known_case().upper, {13: 53, 25: 0}), get_known_case().lower)
    assert case.unavailable["bolton_overall_percent"] == "missing teeth: 25; primary teeth: 53"
    assert case.unavailable["canine_class_right"] == "primary teeth: 53"
    assert {key for key, value in case.measurements.items() if value is None} == set(case.unavailable)
    assert not {"overjet_mm", "canine_class_left", "upper_arch_length_mm"} & set(case.unavailable)


def test_single_jaw_keeps_its_review_status():
    lower = get_known_case().lower
    prediction = replace(lower, accepted=False, predicted_teeth=lower.teeth, review=("uncertain numbers: 37",))
    case = dentaljax.analyse(None, prediction)
    assert (case.status, case.review) == ("review", ("lower jaw: uncertain numbers: 37",))
    assert case.unavailable["overjet_mm"] == case.unavailable["bolton_anterior_percent"] == "the case has no upper jaw"
    assert case.compute_contact_map("lower") is None


def test_swapped_or_absent_jaws_are_rejected():
    with pytest.raises(dentaljax.UserError, match="upper must be a scan of the upper jaw, but it has lower teeth"):
        dentaljax.analyse(get_known_case().lower, None)
    with pytest.raises(dentaljax.UserError, match="both None"):
        dentaljax.analyse(None, None)


def test_one_scan_of_both_jaws_gives_the_same_measurements():
    upper, lower = get_known_case().upper, get_known_case().lower
    both = make_segmentation(concatenate_meshes(upper.scan, lower.scan), np.r_[upper.face_labels, lower.face_labels])
    assert_same_measurements(dentaljax.analyse(both, None).measurements)


def test_contact_map_matches_exact_distances():
    upper, lower = get_known_case().upper, get_known_case().lower
    distances = get_analysis().compute_contact_map("upper")
    assert np.isinf(distances[upper.face_labels == 0]).all()
    indices = np.flatnonzero(np.abs(distances) < 1.5)[::5]
    lower_teeth = Mesh(lower.scan.vertices, lower.scan.faces[lower.face_labels > 0])
    expected = compute_surface_distances(upper.scan.centres[indices], lower_teeth)
    assert len(indices) > 100 and np.quantile(np.abs(np.abs(distances[indices]) - expected), 0.95) < 0.1
