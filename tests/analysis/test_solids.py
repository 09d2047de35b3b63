from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from analysed_cases import get_known_case
from analysis_cases import is_closed_solid, make_segmentation, measure_overlap_depths, transform_segmentation
from scipy.spatial import KDTree

import dentaljax
from dentaljax.analysis.solids import build_solids
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.input_paths import find_inputs
from dentaljax.outputs.corrections import read_result


@cache
def get_solids():
    return build_solids(get_known_case().lower)


def assert_all_closed(solids):
    assert not [name for name, mesh in solids.items() if not is_closed_solid(mesh, should_be_sphere=name != "gingiva")]


def test_teeth_are_closed_separate_and_keep_the_scanned_surface():
    lower, solids = get_known_case().lower, get_solids()
    assert_all_closed(solids)
    assert set(solids) == {"gingiva", *(str(tooth.fdi) for tooth in lower.teeth)}
    assert max(measure_overlap_depths([solids[str(tooth.fdi)] for tooth in lower.teeth]), default=0) < 0.1
    for tooth in lower.teeth:
        distances, _ = KDTree(solids[str(tooth.fdi)].centres).query(lower.scan.centres[lower.face_labels == tooth.fdi])
        assert np.quantile(distances, 0.995) < 0.02


def test_gingiva_has_a_flat_base_and_no_teeth():
    gingiva, lower = get_solids()["gingiva"], get_known_case().lower
    normals = gingiva.area_vectors / (gingiva.areas[:, None] + 1e-20)
    base_normal = normals[np.argmax(gingiva.areas * (normals[:, 2] < -0.9))]
    heights = gingiva.corners @ base_normal
    assert gingiva.areas[heights.min(1) > heights.max() - 1e-3].sum() > 1000
    assert gingiva.vertices[:, 2].max() < lower.scan.corners[lower.face_labels == 0, :, 2].max() + 0.01


def test_holes_label_noise_and_other_units_still_give_closed_solids():
    lower, rng = get_known_case().lower, np.random.default_rng(0)
    labels = np.where(
        np.isin(lower.face_labels, (33, 34, 35)) & (rng.random(len(lower.face_labels)) > 0.05), lower.face_labels, 0
    )
    is_kept = rng.random(len(labels)) > 0.01
    noisy = make_segmentation(Mesh(lower.scan.vertices, lower.scan.faces[is_kept]), labels[is_kept])
    solids = build_solids(transform_segmentation(noisy, np.diag([0.1, 0.1, 0.1, 1])))
    assert_all_closed(solids)
    np.testing.assert_allclose(
        np.ptp(solids["34"].vertices, axis=0), np.ptp(get_solids()["34"].vertices, axis=0) / 10, 0.2
    )


def test_saved_models_are_closed_and_are_not_read_as_scans(tmp_path):
    lower = get_known_case().lower
    pose = np.array([[0, 1, 0, 5], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    result = replace(lower, face_labels=lower.face_labels.copy(), pose=pose, accepted=False, predicted_labels=None)
    dentaljax.save(result, tmp_path / "a.json", ["solids", "gingiva", "oriented"])
    assert_all_closed({path.stem: dentaljax.read_scan(path) for path in (tmp_path / "a.solids").iterdir()})
    assert len(dentaljax.read_scan(tmp_path / "a.fdi.gingiva.stl").faces) == (lower.face_labels == 0).sum()
    oriented = dentaljax.read_scan(tmp_path / "a.fdi.oriented.stl")
    np.testing.assert_allclose(oriented.centres, lower.scan.apply_transform(pose).centres, atol=1e-4)
    assert [scan.error_message[:8] for scan in find_inputs([tmp_path])] == ["no scans"]

    result.face_labels[result.face_labels == 37] = 0
    dentaljax.save(result, tmp_path / "a.json")
    assert (tmp_path / "a.solids/36.stl").exists() and not (tmp_path / "a.solids/37.stl").exists()


@pytest.mark.slow
def test_real_jaws_give_closed_separate_solids(real_scans):
    for path in sorted(real_scans.glob("field-cases/pairs/*.ply")):
        solids = build_solids(read_result(path.with_suffix(".json"), dentaljax.read_scan(path))[0])
        assert_all_closed(solids)
        assert max(measure_overlap_depths([solids[name] for name in solids if name != "gingiva"]), default=0) < 0.1
