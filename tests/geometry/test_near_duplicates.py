import base64
import json
import shutil
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from repository import ROOT
from scan_files import encode_binary_stl, make_arch_mesh, write_file
from scipy.spatial.transform import Rotation

from dentaljax.config import Data
from dentaljax.datasets.leakage import check_test_leakage, identify_scan
from dentaljax.datasets.splits import open_splits, prepare_dataset
from dentaljax.errors import UserError
from dentaljax.geometry.decimation import resample_mesh, subdivide_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.near_duplicates import SignatureIndex, compute_shape
from dentaljax.geometry.units import MM_PER_UNIT
from dentaljax.geometry.welding import weld_mesh
from dentaljax.io.read import read_scan
from dentaljax.scans.prepare import prepare_record
from dentaljax.scans.synthetic import generate_jaw


@cache
def make_jaw(seed):
    return resample_mesh(weld_mesh(generate_jaw(seed, "lower")[0])[0], 16_000)


def trim_along_axis(mesh, axis, fraction):
    coordinates = mesh.centres[:, axis]
    return Mesh(mesh.vertices, mesh.faces[coordinates > np.quantile(coordinates, fraction)])


def remesh_by_clustering(mesh):
    """Cluster the vertices of a subdivided copy, which keeps none of the original ones."""
    fine = subdivide_mesh(weld_mesh(mesh)[0], 100_000)[0]
    clusters = np.unique(np.floor(fine.vertices / 0.45) @ [1, 1e3, 1e6], return_inverse=True)[1]
    sums = np.column_stack([np.bincount(clusters, column) for column in fine.vertices.T])
    return Mesh(sums / np.bincount(clusters)[:, None], clusters[fine.faces])


# Each takes a mesh in the standard frame.
EDITS = {
    "10 faces trimmed": lambda mesh: Mesh(mesh.vertices, mesh.faces[10:]),
    "rounded to 0.1 mm": lambda mesh: Mesh(mesh.vertices.round(1), mesh.faces),
    "decimated to 25%": lambda mesh: resample_mesh(weld_mesh(mesh)[0], len(mesh.faces) // 4),
    "remeshed": remesh_by_clustering,
    "1% of faces missing": lambda mesh: Mesh(mesh.vertices, np.delete(mesh.faces, np.s_[::100], axis=0)),
    "mirrored": lambda mesh: Mesh(mesh.vertices * [-1, 1, 1], mesh.faces),
    "lowest 40% trimmed": lambda mesh: trim_along_axis(mesh, 2, 0.4),
    "half of the arch": lambda mesh: trim_along_axis(mesh, 0, 0.5),
}


def compute_posed_shape(mesh, seed=0):
    return identify_scan("", Mesh(Rotation.random(rng=seed).apply(mesh.vertices) + 100, mesh.faces))[2]


def write_scan(path, mesh):
    write_file(path, encode_binary_stl(mesh))
    write_file(path.with_suffix(".json"), {"numbering": "fdi", "face_labels": [31] * len(mesh.faces)})


@pytest.fixture(scope="module")
def shapes():
    return [compute_shape(make_jaw(seed)) for seed in range(3)]


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copy_matches_only_its_original(shapes, edit):
    copy = compute_posed_shape(EDITS[edit](make_jaw(1)))
    assert SignatureIndex(shape.signature for shape in shapes).find_duplicates(copy) == [1]
    assert [SignatureIndex([copy.signature]).find_duplicates(shape) for shape in shapes] == [[], [0], []]


def test_signature_is_small_and_featureless_meshes_match_nothing(shapes):
    assert all(400 < len(base64.b64decode(shape.signature)) <= 768 for shape in shapes)
    triangle = Mesh(np.eye(3) * 390, np.array([[0, 1, 2]]))
    for shape in map(compute_shape, (triangle, make_arch_mesh())):
        assert not SignatureIndex(other.signature for other in shapes).find_duplicates(shape)
    assert not SignatureIndex([]).find_duplicates(shapes[0])


def test_checkpoint_signatures_reject_a_trimmed_training_scan(shapes):
    info = SimpleNamespace(seen_scans=[], seen_shapes=[shapes[0].signature])
    check_test_leakage(info.seen_scans, info.seen_shapes, [identify_scan("new", make_jaw(1))])
    with pytest.raises(UserError, match=r"1 test scans \(trimmed\)"):
        check_test_leakage(
            info.seen_scans, info.seen_shapes, [identify_scan("trimmed", trim_along_axis(make_jaw(0), 2, 0.3))]
        )


def test_shipped_weights_reject_a_trimmed_training_jaw(real_scans):
    info = json.loads(np.load(ROOT / "dentaljax/weights/segmenter.npz")["info"].tobytes())
    assert len(info["seen_shapes"]) == len(info["seen_scans"])
    trimmed = trim_along_axis(read_scan(real_scans / "iosseg/train/009_U.ply"), 1, 0.2)
    scans = [identify_scan("trimmed", trimmed), identify_scan("new", read_scan(real_scans / "iosseg/test/004_U.ply"))]
    with pytest.raises(UserError, match=r"1 test scans \(trimmed\)"):
        check_test_leakage(info["seen_scans"], info["seen_shapes"], scans)


@pytest.mark.parametrize("unit", ["metres", "centimetres", "inches", "micrometres"])
def test_copy_in_other_units_matches_its_original_and_cannot_be_built(shapes, unit):
    copy = Mesh(make_jaw(1).vertices / np.float32(MM_PER_UNIT[unit]), make_jaw(1).faces)
    assert SignatureIndex(shape.signature for shape in shapes).find_duplicates(identify_scan("", copy)[2]) == [1]
    with pytest.raises(UserError, match="must be in millimetres"):
        prepare_record(copy)


def test_build_rejects_and_run_excludes_near_duplicates(tmp_path):
    source, copy = tmp_path / "scans", trim_along_axis(make_jaw(0), 2, 0.3)
    write_scan(source / "test/ann.stl", make_jaw(0))
    write_scan(source / "train/bob.stl", copy)
    with pytest.raises(UserError, match="train/bob in train is a near-duplicate of test/ann in test"):
        prepare_dataset(Data("scan_folder", str(source)))

    write_scan(source / "train/bob.stl", make_jaw(1))
    write_scan(source / "train/cy.stl", trim_along_axis(make_jaw(1), 2, 0.2))
    write_file(tmp_path / "unlabelled/dee.stl", encode_binary_stl(copy))
    write_file(tmp_path / "unlabelled/eve.stl", encode_binary_stl(make_jaw(2)))
    legacy_directory = shutil.copytree(prepare_dataset(Data("scan_folder", str(source))).directory, tmp_path / "old")
    (legacy_directory / "shapes.json").unlink()  # as version 0.3.0 built it
    for source_settings in ({"dir": str(source)}, {"built": str(legacy_directory)}):
        splits = open_splits(
            Data("scan_folder", unlabelled_dir=str(tmp_path / "unlabelled"), validation=0, **source_settings)
        )
        assert [item.entry.scan_id for item in splits.unlabelled] == ["eve"] and len(splits.train) == 2
    assert not open_splits(Data("scan_folder", str(source), validation=0.5)).train


@pytest.mark.slow
def test_real_jaws_match_only_their_known_copies(real_scans):
    paths = sorted((real_scans / "iosseg").rglob("*.ply"))
    shapes = [identify_scan("", read_scan(path))[2] for path in paths]
    index = SignatureIndex(shape.signature for shape in shapes)
    pairs = {(paths[i].stem, paths[j].stem) for i, shape in enumerate(shapes) for j in index.find_duplicates(shape)}
    assert {(a, b) for a, b in pairs if a < b} == {("036_L", "045_L"), ("071_L", "095_L"), ("071_U", "095_U")}
    assert pairs == {(b, a) for a, b in pairs}
