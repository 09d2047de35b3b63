"""Crown detection, numbering and label transfer, on constructed predictions."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dentaljax.geometry.decimation import find_nearest_faces
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import resize_labelled_mesh, subdivide_faces
from dentaljax.segmentation.arch import compute_arch_positions, fit_arch
from dentaljax.segmentation.borders import remove_small_regions, transfer_labels
from dentaljax.segmentation.instances import Crowns, find_crowns
from dentaljax.segmentation.numbering import compute_face_probabilities, number_crowns
from dentaljax.segmentation.predictions import FacePredictions
from dentaljax.segmentation.review import collect_review_reasons
from dentaljax.segmentation.tooth import Tooth
from dentaljax.teeth import convert_fdi_to_classes


@cache
def make_lower_jaw():
    mesh, fdi = generate_jaw(1, "lower")
    return resize_labelled_mesh(LabelledMesh(mesh, convert_fdi_to_classes(fdi, "lower")), 8000)


def make_crowns(positions, distributions, areas=None):
    probabilities = np.full((len(positions), 17), 1e-4)
    for row, distribution in zip(probabilities, distributions, strict=True):
        row[list(distribution)] = list(distribution.values())
    return Crowns(
        compute_arch_positions(np.array(positions, float)),
        np.array(areas or [100.0] * len(positions)),
        probabilities,
        np.eye(3)[2],
    )


def assign_classes(crowns):
    return number_crowns(crowns, np.eye(4)).tolist()


def test_duplicate_predictions_are_resolved_by_arch_order():
    crowns = make_crowns([3, 4, 5, 6], [{3: 1}, {5: 0.6, 4: 0.4}, {5: 0.7, 4: 0.3}, {6: 1}])
    assert assign_classes(crowns) == [3, 4, 5, 6]


def test_missing_tooth_leaves_its_number_unused():
    assert assign_classes(make_crowns([2, 3, 5, 6], [{2: 0.9}, {3: 0.8, 4: 0.2}, {5: 0.9}, {6: 1}])) == [2, 3, 5, 6]


def test_adjacent_crowns_get_consecutive_numbers():
    assert assign_classes(make_crowns([4, 5, 6, 7], [{4: 1}, {5: 1}, {6: 1}, {10: 0.7, 7: 0.3}])) == [4, 5, 6, 7]
    assert assign_classes(make_crowns([4, 5, 6, 10], [{4: 1}, {5: 1}, {6: 1}, {10: 0.7, 7: 0.3}])) == [4, 5, 6, 10]


@pytest.mark.parametrize(("fdi", "distance", "is_flagged"), [(15, 7, True), (15, 14, False), (14, 7, False)])
def test_skipped_number_without_gap_is_flagged_for_review(fdi, distance, is_flagged):
    teeth = (Tooth(fdi, 1.0, (0, 0, 0), 7.0, 500), Tooth(13, 1.0, (distance, 0, 0), 7.0, 500))
    reasons = collect_review_reasons(teeth, make_crowns([4, 6], [{4: 1}, {6: 1}]), np.array([4, 6]))
    assert any("15 and 13" in reason for reason in reasons) == is_flagged


def test_molar_fragments_get_one_number():
    assert assign_classes(make_crowns([2, 2.85, 3.15, 4], [{2: 1}, {3: 0.9}, {3: 0.9}, {4: 1}])) == [2, 3, 3, 4]


def test_crowded_teeth_are_ordered_by_predicted_class():
    assert assign_classes(make_crowns([5, 6.6, 6.4, 8], [{5: 1}, {6: 1}, {7: 1}, {8: 1}])) == [5, 6, 7, 8]


def test_small_fragment_does_not_shift_tooth_numbers():
    crowns = make_crowns([2, 3, 1, 4], [{2: 0.6, 1: 0.4}, {3: 0.6, 2: 0.4}, {3: 0.6, 0: 0.4}, {4: 1}], [99, 99, 4, 99])
    assert [assign_classes(crowns)[crown] for crown in (0, 1, 3)] == [2, 3, 4]


@given(st.integers(0, 2**16), st.integers(1, 16))
def test_numbers_are_unique_for_random_probabilities(seed, crown_count):
    rng = np.random.default_rng(seed)
    positions = rng.choice(np.arange(1.0, 17), crown_count, replace=False)
    crowns = Crowns(
        2 * compute_arch_positions(positions),
        np.full(crown_count, 100.0),
        rng.dirichlet(np.full(17, 0.2), crown_count),
        np.eye(3)[2],
    )
    assigned_classes = [number for number in assign_classes(crowns) if number]
    assert len(set(assigned_classes)) == len(assigned_classes)


@pytest.mark.parametrize("classes", [range(1, 17), range(2, 5)])
def test_fit_arch_inverts_rigid_transform(classes):
    classes, rotation = np.array(classes), Rotation.random(rng=1).as_matrix()
    centres = compute_arch_positions(classes) @ rotation.T + 80
    pose = fit_arch(centres, classes, np.ones(len(classes)), rotation[:, 2])
    np.testing.assert_allclose(centres @ pose[:3, :3].T + pose[:3, 3], compute_arch_positions(classes), atol=0.1)


def test_votes_separate_teeth_with_equal_probabilities():
    mesh, classes = make_lower_jaw()
    centroids = np.array(
        [mesh.centres[classes == tooth].mean(0) if tooth in classes else [0, 0, 0] for tooth in range(17)]
    )
    probabilities = np.eye(17)[classes]
    probabilities[np.isin(classes, (8, 9)), 8:10] = 0.55, 0.45
    predictions = FacePredictions(
        probabilities, centroids[classes] + np.random.default_rng(0).normal(0, 0.4, (len(classes), 3))
    )
    crowns = find_crowns(mesh, predictions)
    assert len(crowns.areas) == len(make_lower_jaw().teeth)
    actual = compute_face_probabilities(predictions, crowns, number_crowns(crowns, np.eye(4))).argmax(1)
    assert (actual == classes).mean() > 0.999


def test_isolated_face_takes_surrounding_label():
    mesh, classes = make_lower_jaw()
    expected = remove_small_regions(mesh, np.eye(17)[classes]).argmax(1)
    noisy = expected.copy()
    molar = np.flatnonzero(classes == 3)
    noisy[molar[mesh.centres[molar, 2].argmax()]] = 12
    np.testing.assert_array_equal(remove_small_regions(mesh, np.eye(17)[noisy]).argmax(1), expected)


def test_transfer_labels_is_more_accurate_than_nearest_face():
    dense = subdivide_faces(subdivide_faces(make_lower_jaw()))
    coarse = resize_labelled_mesh(dense, 5000)
    nearest = coarse.classes[find_nearest_faces(coarse.mesh, dense.mesh)]
    refined = transfer_labels(coarse.mesh, np.eye(17, dtype=np.float32)[coarse.classes], dense.mesh)
    assert (refined != dense.classes).sum() < 0.9 * (nearest != dense.classes).sum()
