import csv
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from faults import limit_file_size
from scan_files import (
    compute_arch_fdi,
    encode_binary_stl,
    encode_obj,
    encode_polydata,
    encode_textured_ply,
    make_arch_mesh,
    write_arch_scan,
    write_file,
)

from dentaljax.cli import main
from dentaljax.errors import UserError
from dentaljax.scans.prepare import prepare_record
from dentaljax.teeth import IGNORE_LABEL, convert_classes_to_fdi
from tfds_builders import build_dataset, detect_dataset_name, iosseg, open_dataset, staging, synthetic, teeth3ds


def read_scan_ids(directory):
    return {split: [entry.scan_id for entry in entries] for split, entries in open_dataset(directory).index.items()}


def start_build(source, data_dir):
    code = """
import sys, tfds_builders
from tfds_builders import staging
stage = staging.stage_scans
staging.stage_scans = lambda *args: print("scan_folder: building", file=sys.stderr) or stage(*args)
print(tfds_builders.build_dataset("scan_folder", *sys.argv[1:]))
"""
    command = [sys.executable, "-c", code, source, data_dir]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def user_source(tmp_path_factory):
    source, mesh = tmp_path_factory.mktemp("Zähne 歯"), make_arch_mesh(9)
    write_arch_scan(source / "ann_upper.obj", 0)
    write_arch_scan(source / "ann_lower.OBJ", 1, "lower")
    write_arch_scan(source / "Zoë/upper.obj", 2)
    write_file(
        source / "bo.vtp",
        encode_polydata(mesh.vertices, mesh.faces, cell_arrays={"Label": compute_arch_fdi(mesh.centres)}),
    )
    write_file(source / "cy_lower.stl", encode_binary_stl(make_arch_mesh(3)))
    write_file(source / "splits.csv", "patient;split\nann;train\nzoë;test\nbo;train\ncy;train\n".encode("utf-8-sig"))
    for ignored_name in (".DS_Store", "._ann_upper.obj", "__MACOSX/ann_upper.obj", "notes.txt"):
        write_file(source / ignored_name, b"invalid")
    return source


@pytest.fixture(scope="module")
def built_directory(user_source, tmp_path_factory):
    return build_dataset("scan_folder", user_source, tmp_path_factory.mktemp("datasets"))


@pytest.fixture
def teeth3ds_download(tmp_path):
    source = tmp_path / "download"
    for seed, (part, patient, jaw) in enumerate([(1, "A", "upper"), (1, "A", "lower"), (5, "B", "upper")]):
        write_arch_scan(source / f"data_part_{part}/{jaw}/{patient}/{patient}_{jaw}.obj", seed, jaw)
    write_arch_scan(source / "data_part_7/lower/C/C_lower.obj", 7, jaw="")
    lists = {
        "public-training-set-1": "\ufeffA_upper\r\n",
        "public-training-set-2": '"A_lower";\n\n',
        "private-testing-set": "B_upper",
        "training_upper": "A_upper\nB_upper\n",
        "training_lower": "",
        "testing_upper": "",
        "testing_lower": "A_lower\n",
    }
    for name, content in lists.items():
        write_file(source / "any directory" / f"{name}.txt", content.encode())
    return source


def test_scan_folder_indexes_scans_by_split(user_source, built_directory):
    assert detect_dataset_name(user_source) == "scan_folder"
    assert read_scan_ids(built_directory) == {
        "train": ["ann_lower", "ann_upper", "bo"],
        "test": ["Zoë/upper"],
        "unlabelled": ["cy_lower"],
    }
    dataset = open_dataset(built_directory)
    assert [record.jaw for record in dataset.splits["train"]] == ["lower", "upper", "upper"]
    assert dataset.splits["unlabelled"][0].jaw == "lower" and not dataset.is_synthetic
    assert dataset.notes == ["scans with no labels, used only for pre-training: 1"]
    for split, entries in dataset.index.items():
        stored = [(record.scan_id, record.patient_id, record.geometry_hash) for record in dataset.splits[split]]
        assert stored == [(entry.scan_id, entry.patient_id, entry.geometry_hash) for entry in entries]


def test_records_round_trip_through_directory_copy_and_pickle(built_directory, tmp_path):
    shutil.copytree(built_directory, tmp_path / "copy")
    records = open_dataset(tmp_path).splits["train"]
    assert records[1:][0].scan_id == "ann_upper"
    stored, expected = (
        pickle.loads(pickle.dumps(records))[-1],
        prepare_record(make_arch_mesh(9), fdi=compute_arch_fdi(make_arch_mesh(9).centres)),
    )
    np.testing.assert_array_equal(stored.mesh.corners, expected.mesh.corners)
    for name in ("labels", "pose", "original_labels", "original_to_face", "geometry_hash"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(expected, name))


def test_split_larger_than_shuffle_buffer_is_sharded(user_source, built_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.shuffle.MAX_MEM_BUFFER_SIZE", 0)
    monkeypatch.setattr(staging, "SCANS_PER_SHARD", 1)
    directory = build_dataset("scan_folder", user_source, tmp_path)
    stored = {
        split: [record.scan_id for record in records] for split, records in open_dataset(directory).splits.items()
    }
    assert stored == read_scan_ids(built_directory)
    assert len(list(directory.glob("*.array_record*"))) == sum(map(len, stored.values())) > len(stored)


def test_open_dataset_rejects_missing_ambiguous_newer_and_corrupt_datasets(built_directory, tmp_path):
    with pytest.raises(UserError, match="no built dataset"):
        open_dataset(tmp_path)
    newer, truncated = (shutil.copytree(built_directory, tmp_path / name) for name in ("newer", "truncated"))
    with pytest.raises(UserError, match="several datasets"):
        open_dataset(tmp_path)
    write_file(newer / "dentaljax.json", json.loads((newer / "dentaljax.json").read_text()) | {"format_version": 2})
    with pytest.raises(UserError, match="format version 2"):
        open_dataset(newer)
    os.truncate(next(truncated.glob("*-train.*")), 1000)
    next(truncated.glob("*-test.*")).unlink()
    for split in ("train", "test"):
        with pytest.raises(UserError, match="corrupt"):
            open_dataset(truncated).splits[split][0]


def test_unlabelled_build_ignores_labels_and_splits(user_source, tmp_path):
    dataset = open_dataset(build_dataset("scan_folder", user_source, tmp_path, labelled=False))
    assert {split: len(records) for split, records in dataset.splits.items()} == {"unlabelled": 5}
    assert all((record.labels == IGNORE_LABEL).all() for record in dataset.splits["unlabelled"])


def test_source_or_preprocessing_change_creates_new_version(tmp_path, monkeypatch):
    source = write_arch_scan(tmp_path / "scans/train/a.obj", 0).parents[1]
    directories = [build_dataset("scan_folder", source, tmp_path)]
    initial_mtime_ns = directories[0].stat().st_mtime_ns
    assert (
        build_dataset("scan_folder", source.rename(tmp_path / "moved"), tmp_path).stat().st_mtime_ns == initial_mtime_ns
    )
    for change in (
        lambda: write_file(tmp_path / "moved/train/a.json", {"face_labels": [18, 21] * 253, "jaw": "upper"}),
        lambda: os.utime(tmp_path / "moved/train/a.obj", (0, 0)),
        lambda: write_file(tmp_path / "moved/splits.csv", b"scan,split\na,test"),
        lambda: monkeypatch.setattr("dentaljax.scans.prepare.VERSION", -1),
    ):
        change()
        directories.append(build_dataset("scan_folder", tmp_path / "moved", tmp_path))
    assert len(set(directories)) == 5
    first, second = (open_dataset(directory).index["train"][0] for directory in directories[:2])
    assert first.geometry_hash == second.geometry_hash and first.labels_hash != second.labels_hash


def test_failed_build_reports_all_problems_and_writes_no_version(tmp_path):
    source = tmp_path / "scans"
    write_arch_scan(source / "train/ann_upper.obj", 0)
    write_arch_scan(source / "test/ann_lower.obj", 1, "lower")
    write_arch_scan(source / "test/copy.obj", 0)
    write_file(write_arch_scan(source / "short.obj", 2).with_suffix(".json"), {"labels": [0]})
    write_file(source / "empty.stl", b"")
    write_file(source / "metres.obj", encode_obj(make_arch_mesh().vertices / 1000, make_arch_mesh().faces))
    (source / "gone.ply").symlink_to(tmp_path / "missing")
    with pytest.raises(UserError, match="6 problems") as raised:
        build_dataset("scan_folder", source, tmp_path / "out")
    for message in (
        "empty.stl: it is empty",
        "short.json: `labels` has 1 ",
        "metres.obj: the mesh is 0.0",
        "gone.ply: No",
    ):
        assert message in str(raised.value)
    assert "same scan as test/copy" in str(raised.value) and "patient ann is in both" in str(raised.value)
    assert not list((tmp_path / "out").glob("scan_folder/*/"))


def test_skipped_files_and_labels_are_reported_in_notes(tmp_path, caplog):
    source, mesh = tmp_path / "scans", make_arch_mesh(5)
    primary_fdi = compute_arch_fdi(mesh.vertices, (55, 21))
    write_file(source / "train/child.obj", encode_obj(mesh.vertices, mesh.faces))
    write_file(source / "train/child.json", {"labels": primary_fdi.tolist()})
    write_file(write_arch_scan(source / "blank.obj", 1).with_suffix(".json"), {"face_labels": [IGNORE_LABEL] * 506})
    write_file(source / "half.obj", encode_obj(mesh.vertices, mesh.faces[250:]))
    for name in ("a.dcm", "b.fbx", "orphan.json", "splits.xlsx"):
        write_file(source / name, b"invalid")
    (record,) = open_dataset(build_dataset("scan_folder", source, tmp_path)).splits["train"]
    assert (record.original_labels[(primary_fdi[mesh.faces] == 55).all(1)] == IGNORE_LABEL).all()
    assert set(convert_classes_to_fdi(record.labels, record.jaw)) == {IGNORE_LABEL, 0, 21}
    notes = caplog.text
    for note in ("a.dcm): 2", "orphan.json): 1", "splits.xlsx): 1", "half: the file may be truncated", "training: 2"):
        assert note in notes
    assert "primary teeth (51-85), which have no class and are ignored: 1" in notes


def test_scan_names_are_escaped_in_study_outputs(tmp_path):
    write_arch_scan(tmp_path / "scans/=1+1 <b>$x^$ 歯.obj", 0)
    write_file(tmp_path / "scans/<script>.json", {})
    assert main(["study", "dataset", f"--config.data.dir={tmp_path / 'scans'}", f"--workdir={tmp_path / 'out'}"]) == 0
    (row,) = csv.DictReader((tmp_path / "out/results.csv").read_text("utf-8-sig").splitlines())
    assert row["scan"] == "'=1+1 <b>$x^$ 歯" and not any(cell.startswith("=") for cell in row.values())
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;script&gt;.json" in page and "<script>" not in page


def test_full_disk_raises_user_error_and_writes_no_version(user_source, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"cannot write.*File too large"), limit_file_size(100_000):
        build_dataset("scan_folder", user_source, tmp_path)
    with ExitStack() as stack:

        def fill_disk_after_staging(*arguments, stage_scans=staging.stage_scans):
            staged = stage_scans(*arguments)
            stack.enter_context(limit_file_size(50_000))
            return staged

        monkeypatch.setattr(staging, "stage_scans", fill_disk_after_staging)
        with pytest.raises(UserError, match=r"cannot write.*: File too large$"):
            build_dataset("scan_folder", user_source, tmp_path)
    assert not list(tmp_path.glob("scan_folder/*/"))


def test_concurrent_builds_after_kill_match_uninterrupted_build(user_source, built_directory, tmp_path):
    killed = start_build(user_source, tmp_path)
    while not list(tmp_path.glob("scan_folder/incomplete*/*/*.npz")) and killed.poll() is None:
        time.sleep(0.005)
    killed.kill()
    killed.communicate()
    assert not (tmp_path / "scan_folder/1.0.0").exists()

    outputs = [process.communicate() for process in [start_build(user_source, tmp_path) for _ in range(2)]]
    assert [stdout for stdout, _ in outputs] == [f"{tmp_path / 'scan_folder/1.0.0'}\n"] * 2
    assert sum("building" in stderr for _, stderr in outputs) == 1
    assert all("scan_folder: " in line for _, stderr in outputs for line in stderr.splitlines() if line)
    assert open_dataset(tmp_path).index == open_dataset(built_directory).index
    assert not list(tmp_path.glob("scan_folder/incomplete*"))


def list_imports(code, *arguments):
    """Return the top-level modules that `code` imports in a subprocess, in which TensorFlow is an importable stub."""
    with tempfile.TemporaryDirectory() as directory:
        write_file(Path(directory, "tensorflow.py"), b"")
        script = f"import sys; sys.path.insert(0, {directory!r})\n{code}\nprint(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split())


def test_tensorflow_is_not_imported_by_writing_or_reading_records(user_source, tmp_path):
    code = """
from tfds_builders import build_dataset, open_dataset
assert open_dataset(build_dataset("scan_folder", *sys.argv[1:])).splits["train"][0].scan_id == "ann_lower"
"""
    modules = list_imports(code, user_source, tmp_path)
    assert "tensorflow_datasets" in modules and not {"tensorflow", "jax"} & modules


def test_tfds_is_not_imported_by_opening_a_current_dataset(user_source, built_directory):
    code = """
from tfds_builders import build_dataset, open_dataset
assert len(open_dataset(build_dataset("scan_folder", *sys.argv[1:])).splits["train"]) == 3
"""
    modules = list_imports(code, user_source, built_directory.parents[1])
    assert not {"jax", "tensorflow", "tensorflow_datasets", "trimesh", "fast_simplification"} & modules


def test_index_file_keeps_its_stored_keys(built_directory):
    stored = json.loads((built_directory / "dentaljax.json").read_text())
    assert list(stored) == ["format_version", "name", "notes", "entries", "positions", "classes", "source_key"]
    assert list(stored["entries"]["test"][0]) == ["scan_id", "patient_id", "geometry_hash", "labels_hash"]


def test_invalid_build_arguments_raise_user_error(tmp_path):
    for arguments, message in [
        (("teeth", tmp_path), "expected one of"),
        (("iosseg", None), "needs a source directory"),
        (("iosseg", tmp_path / "absent"), "No such file"),
        (("scan_folder", tmp_path), "no scans"),
    ]:
        with pytest.raises(UserError, match=message):
            build_dataset(*arguments, tmp_path / "out")
    write_arch_scan(tmp_path / "a_upper.obj", 0, jaw="")
    with pytest.raises(UserError, match="cannot detect"):
        detect_dataset_name(tmp_path)
    with pytest.raises(UserError, match="no scan has labels"):
        build_dataset("scan_folder", tmp_path, tmp_path / "out", labelled=True)
    with pytest.raises(UserError, match="cannot write"):
        build_dataset("scan_folder", tmp_path, tmp_path / "a_upper.obj/out")


def test_teeth3ds_follows_each_official_split(teeth3ds_download, tmp_path):
    assert detect_dataset_name(teeth3ds_download) == "teeth3ds"
    challenge = build_dataset("teeth3ds", teeth3ds_download, tmp_path)
    assert read_scan_ids(challenge) == {"train": ["A_lower", "A_upper"], "test": ["B_upper"], "unlabelled": ["C_lower"]}
    record = open_dataset(challenge).splits["train"][0]
    assert set(convert_classes_to_fdi(record.labels, record.jaw)) == {0, 31, 41} and not open_dataset(challenge).notes
    other = build_dataset("teeth3ds", teeth3ds_download, tmp_path, split="teeth3ds")
    assert read_scan_ids(other) == {"train": ["A_upper", "B_upper"], "test": ["A_lower"], "unlabelled": ["C_lower"]}
    assert open_dataset(other).notes == ["patients with scans in both train and test, as published: 1"]


def test_partial_teeth3ds_download_is_reported(teeth3ds_download, tmp_path, capsys):
    shutil.rmtree(teeth3ds_download / "data_part_1/lower")
    write_file(teeth3ds_download / "A_lower.stl", b"")
    for _ in range(2):
        assert main(["build", "teeth3ds", "--source", str(teeth3ds_download)]) == 0
        assert re.search(r"A_lower.stl\): 1\n.*1 of the 2 train scans are missing", capsys.readouterr().err)
    next(teeth3ds_download.rglob("B_upper.json")).unlink()
    with pytest.raises(UserError, match=r"B_upper\.json, are missing"):
        build_dataset("teeth3ds", teeth3ds_download, tmp_path)
    write_file(teeth3ds_download / "any directory/private-testing-set.txt", "\r\n".encode("utf-16"))
    with pytest.raises(UserError, match="name no test scan"):
        build_dataset("teeth3ds", teeth3ds_download, tmp_path)
    shutil.rmtree(teeth3ds_download / "any directory")
    with pytest.raises(UserError, match=r"needs public-training-set-1\.txt"):
        build_dataset(detect_dataset_name(teeth3ds_download), teeth3ds_download, tmp_path)


def test_duplicate_of_official_test_scan_is_excluded_from_train(teeth3ds_download, tmp_path):
    shutil.copy(next(teeth3ds_download.rglob("B_upper.obj")), next(teeth3ds_download.rglob("A_upper.obj")))
    directory = build_dataset("teeth3ds", teeth3ds_download, tmp_path)
    assert read_scan_ids(directory)["train"] == ["A_lower"] and "is excluded" in open_dataset(directory).notes[0]


def test_iosseg_converts_colours_and_merges_patient_aliases(tmp_path):
    for seed, name in enumerate(["train/036_U", "train/045_U", "test/001_U"]):
        mesh = make_arch_mesh(seed)
        colours = [iosseg.PALETTE[number] for number in (31, *compute_arch_fdi(mesh.centres)[1:])]
        vertices = mesh.apply_transform(iosseg.POSE.T).vertices
        write_file(tmp_path / f"scans/{name}.ply", encode_textured_ply(vertices, mesh.faces, colours=colours))
    dataset = open_dataset(build_dataset(detect_dataset_name(tmp_path / "scans"), tmp_path / "scans", tmp_path))
    assert [entry.patient_id for entry in dataset.index["train"]] == ["036", "036"]
    fdi = convert_classes_to_fdi(dataset.splits["test"][0].original_labels, "upper")
    assert fdi.tolist() == [IGNORE_LABEL, *compute_arch_fdi(mesh.centres)[1:]]
    assert dataset.notes[-1].endswith("no tooth of their jaw: 3")


def test_synthetic_patients_are_disjoint_and_smaller_counts_are_prefixes(tmp_path):
    dataset = open_dataset(build_dataset("synthetic", None, tmp_path, patients=(1, 0, 1)))
    assert dataset.is_synthetic and [record.jaw for record in dataset.splits["test"]] == ["upper", "lower"]
    larger = synthetic.plan((3, 2, 2)).items
    assert len({entry.patient_id for entry in larger}) == 7
    for split, scans in read_scan_ids(dataset.directory).items():
        assert scans == [entry.scan_id for entry in larger if entry.split == split][:2]


def test_real_iosseg_quadrants_match_anatomical_sides(real_scans):
    assert np.linalg.det(iosseg.POSE) == 1 and (np.eye(4) == iosseg.POSE @ iosseg.POSE.T).all()
    entries = iosseg.plan(real_scans / "iosseg").items
    assert len({entry.patient_id for entry in entries if entry.split == "train"}) == 58
    for scan in (entry.load() for entry in entries[::9]):
        centres, fdi = scan.mesh.apply_transform(scan.pose).centres, scan.fdi
        anterior, superior = np.array([0, -1, 0]), np.array([0, 0, -1 if scan.jaw == "upper" else 1])
        right_coordinates = centres @ np.cross(anterior, superior)
        assert (
            right_coordinates[np.isin(fdi // 10, (1, 4))].mean() > right_coordinates[np.isin(fdi // 10, (2, 3))].mean()
        )
        assert centres[fdi % 10 == 1, 1].mean() < centres[fdi > 0, 1].mean()
        assert centres[fdi > 0, 2].mean() > centres[fdi == 0, 2].mean()


@pytest.mark.parametrize("split", teeth3ds.SPLIT_LISTS)
def test_real_teeth3ds_lists_have_published_scan_counts(real_scans, tmp_path, split):
    source = shutil.copytree(real_scans / "teeth3ds-metadata", tmp_path / "download")
    write_file(source / "01F4JV8X_upper.obj", b"v 0 0 0\n" * 120_522 + b"f 1 2 3\n")
    plan = teeth3ds.plan(source, split)
    assert "of the 1,200 train" in plan.notes[0] and "of the 600 test" in plan.notes[1]
    assert len(plan.items[0].load().fdi) == 1
