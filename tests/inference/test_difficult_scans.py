"""The shipped weights on difficult scans: mirrored, crowded, partial, dense and truncated."""

import json

import numpy as np
import pytest
from commands import time_command
from scan_files import encode_obj, write_file
from scipy.spatial.transform import Rotation

import dentaljax
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import reverse_winding
from dentaljax.io.write import encode_stl
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.scans.variants.cropping import crop_to_teeth
from dentaljax.scans.variants.dentition import displace_tooth, extract_teeth
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import subdivide_faces
from dentaljax.system.cache import get_cache_directory
from dentaljax.teeth import FDI_BY_CLASS, GINGIVA, MIRRORED_CLASS, convert_fdi_to_classes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def full_arch():
    """An upper jaw with 16 teeth that is in no training set."""
    jaws = (generate_jaw(seed, "upper") for seed in range(515_200, 515_300))
    mesh, fdi = next(jaw for jaw in jaws if len(set(jaw[1].tolist())) == 17)
    return LabelledMesh(mesh, convert_fdi_to_classes(fdi, "upper"))


def assert_correct_numbering(jaw):
    result = dentaljax.segment(jaw.mesh)
    assert [tooth.fdi for tooth in result.teeth] == [FDI_BY_CLASS["upper"][tooth] for tooth in jaw.teeth]
    classes = convert_fdi_to_classes(result.face_labels, "upper")
    assert all(np.mean(classes[jaw.classes == tooth] == tooth) > 0.7 for tooth in jaw.teeth)


def run_segment_process(*scan_paths, output_directory):
    """Return the content of each label file by stem, and the command's peak memory in bytes."""
    # The memory is sampled, since a child process inherits its parent's maximum resident set size.
    peak_bytes = (
        1e9 * time_command(get_cache_directory(""), "segment", *scan_paths, "--out", output_directory)["peak_memory_gb"]
    )
    return {path.stem: path.read_bytes() for path in output_directory.glob("*.json")}, peak_bytes


def test_labels_are_invariant_to_rotation(full_arch):
    expected = dentaljax.segment(full_arch.mesh).face_labels
    for rotation in Rotation.random(20, rng=0):
        rotated = full_arch.replace_vertices(rotation.apply(full_arch.mesh.vertices))
        assert np.mean(dentaljax.segment(rotated.mesh).face_labels == expected) > 0.99


@pytest.mark.parametrize("should_reverse", [True, False])
def test_reflection_swaps_quadrants(should_reverse, full_arch):
    mesh = Mesh(full_arch.mesh.vertices * np.float32([-1, 1, 1]), full_arch.mesh.faces)
    assert_correct_numbering(
        LabelledMesh(reverse_winding(mesh, should_reverse), np.array(MIRRORED_CLASS)[full_arch.classes])
    )


@pytest.mark.parametrize("extracted", [[], [1, 16], [1, 3, 5, 12, 14, 16]], ids=["16", "14", "10"])
def test_numbering_is_correct_after_extractions(extracted, full_arch):
    assert_correct_numbering(extract_teeth(full_arch, extracted, np.random.default_rng(0)) if extracted else full_arch)


def test_crowding_and_missing_premolar_do_not_shift_numbers(full_arch):
    rng = np.random.default_rng(0)
    assert_correct_numbering(extract_teeth(displace_tooth(displace_tooth(full_arch, 7, rng), 9, rng), [5], rng))


@pytest.mark.parametrize("teeth", [[2, 3, 4, 5, 6], [6, 7, 8, 9, 10, 11], [12, 13, 14]], ids=str)
def test_partial_arch_is_numbered_correctly(teeth, full_arch):
    cropped = crop_to_teeth(full_arch, teeth, np.random.default_rng(1))  # which may cut through the neighbours
    classes = convert_fdi_to_classes(dentaljax.segment(cropped.mesh, jaw="upper").face_labels, "upper")
    assert [np.bincount(classes[cropped.classes == tooth]).argmax() for tooth in teeth] == teeth


def test_toothless_scan_does_not_affect_other_scans_in_batch(full_arch, tmp_path):
    jaws = {"gingiva": full_arch.select_faces(full_arch.classes == GINGIVA), "full": full_arch}
    scans = [write_file(tmp_path / f"{name}.stl", encode_stl(jaw.mesh, "")) for name, jaw in jaws.items()]
    batch_results, _ = run_segment_process(*scans, output_directory=tmp_path / "batch")
    assert run_segment_process(scans[1], output_directory=tmp_path / "single")[0]["full"] == batch_results["full"]
    assert json.loads(batch_results["gingiva"])["status"] != "ok" and json.loads(batch_results["full"])["teeth"]


def test_half_million_faces_use_less_than_4_gb(full_arch, tmp_path):
    dense = subdivide_faces(subdivide_faces(full_arch))
    assert len(dense.classes) > 500_000
    results, peak_bytes = run_segment_process(
        write_file(tmp_path / "dense.stl", encode_stl(dense.mesh, "")), output_directory=tmp_path / "out"
    )
    labels = np.array(json.loads(results["dense"])["face_labels"])
    assert peak_bytes < 4e9
    assert np.mean(convert_fdi_to_classes(labels, "upper") == dense.classes) > 0.95


def test_possibly_truncated_file_is_flagged_for_review(full_arch, tmp_path):
    mesh = full_arch.mesh
    path = write_file(tmp_path / "cut.obj", encode_obj(mesh.vertices, mesh.faces[mesh.centres[:, 0] < 10]))
    assert any("may be truncated" in reason for reason in dentaljax.segment(path).review)
