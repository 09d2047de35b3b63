"""The datasets through TFDS's own interface."""

import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from repository import ROOT
from scan_files import compute_arch_fdi, encode_textured_ply, make_arch_mesh, write_arch_scan, write_file

from dentaljax.cli import main
from dentaljax.errors import UserError
from dentaljax.teeth import BRACES_CLASSES, CLASS_NAMES, convert_classes_to_fdi
from tfds_builders import DATASET_NAMES, build_dataset, iosseg, open_dataset, teeth3ds

NETWORK_GUARD = """
import sys
def reject_network(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(reject_network)
"""


def make_config(source):
    return tfds.download.DownloadConfig(manual_dir=source)


def read_ids(name, data_dir, split="train", **options):
    return [jaw["scan_id"].decode() for jaw in tfds.data_source(name, split=split, data_dir=data_dir, **options)]


def write_lists(directory, train, test):
    for lists in teeth3ds.SPLIT_LISTS.values():
        for name, subset in lists.items():
            write_file(directory / name, "\n".join(train if subset == "train" else test).encode())


def get_splits(source, split="teeth3ds"):
    return {entry.scan_id: entry.split for entry in teeth3ds.plan(source, split).items}


@pytest.fixture
def download(tmp_path):
    for seed, patient in enumerate("ABC"):
        write_arch_scan(tmp_path / f"Teeth3DS/data_part_1/upper/{patient}/{patient}_upper.obj", seed)
    write_lists(tmp_path / "Teeth3DS/lists", ["A_upper", "B_upper"], ["C_upper"])
    return tmp_path / "Teeth3DS"


def test_manual_example_runs_without_tensorflow_or_network(download):
    page = (ROOT / "docs/datasets.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    command = [sys.executable, "-c", f"{NETWORK_GUARD}{example}assert 'tensorflow' not in sys.modules"]
    result = subprocess.run(command, cwd=download.parent, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == (f"1 {CLASS_NAMES[1]}\nC_upper (16384, 3) (16384,)\n", 0), (
        result.stderr
    )
    assert "WARNING" not in result.stderr
    data_dir = download.parent / "datasets"
    assert build_dataset("teeth3ds", download, data_dir) == data_dir / "teeth3ds/challenge/1.0.0"
    assert len(open_dataset(data_dir).splits["train"]) == 2


@pytest.mark.parametrize("module", ["tfds_builders", "tfds_builders.builders.base"])
def test_builders_are_registered_when_tfds_is_imported_later(module):
    code = f"import {module}, tensorflow_datasets as tfds; print(tfds.builder_cls('scan_folder').__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ScanFolder\n"


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_builder_has_metadata(name, tmp_path):
    info = tfds.builder(name, data_dir=tmp_path).info
    assert info.description and info.citation.startswith("@") and info.redistribution_info.license
    assert info.homepage and "tensorflow.org" not in info.homepage
    assert tuple(info.metadata["class_names"]) == (BRACES_CLASSES if name == "braces" else CLASS_NAMES)


def test_data_source_never_returns_stale_data(tmp_path):
    source, other, data_dir = tmp_path / "scans", tmp_path / "other", tmp_path / "data"
    write_arch_scan(source / "train/a.obj", 0)
    write_arch_scan(other / "train/c.obj", 2)
    with pytest.raises(UserError, match="manual_dir"):
        read_ids("scan_folder", data_dir)
    builder, earlier_builder = (tfds.builder("scan_folder", data_dir=data_dir) for _ in range(2))
    builder.download_and_prepare(download_config=make_config(source))
    assert builder.is_prepared() and not earlier_builder.is_prepared()

    write_arch_scan(source / "train/b.obj", 1)
    assert not builder.is_prepared()
    with pytest.raises(UserError, match="has changed"):
        read_ids("scan_folder", data_dir, download=False)
    assert read_ids("scan_folder", data_dir) == ["train/a", "train/b"]
    for instance in (builder, earlier_builder):
        instance.download_and_prepare(download_config=make_config(source))
        assert (str(instance.version), instance.info.splits["train"].num_examples) == ("1.0.1", 2)
    assert len(pickle.loads(pickle.dumps(builder.as_data_source("train")))) == 2

    options = {"download_config": make_config(other)}
    assert read_ids("scan_folder", data_dir, download_and_prepare_kwargs=options) == ["train/c"]
    shutil.rmtree(other)
    assert read_ids("scan_folder", data_dir) == ["train/c"]
    assert read_ids("scan_folder:1.0.0", data_dir) == ["train/a"]


def test_data_source_builds_braces_custom_classes_and_synthetic_jaws(tmp_path):
    write_file(write_arch_scan(tmp_path / "scans/train/a.obj", 0).with_suffix(".json"), {"face_labels": [0, 1] * 253})
    options = {"download_and_prepare_kwargs": {"download_config": make_config(tmp_path / "scans")}}
    assert read_ids("braces", tmp_path, **options) == ["train/a"]
    write_file(tmp_path / "scans/labelling.json", {"classes": ["other", "attachment"]})
    assert read_ids("scan_folder", tmp_path, **options) == ["train/a"]
    assert tfds.builder("scan_folder", data_dir=tmp_path).info.metadata["class_names"] == ["other", "attachment"]
    assert len(read_ids("synthetic", tmp_path, "test", builder_kwargs={"patients": (0, 0, 1)})) == 2


def test_iosseg_labels_are_corrected_only_on_request(tmp_path):
    mesh = make_arch_mesh()
    colours = [iosseg.PALETTE[number] for number in compute_arch_fdi(mesh.centres, (15, 25))]
    write_file(
        tmp_path / "scans/train/051_U.ply",
        encode_textured_ply(mesh.apply_transform(iosseg.POSE.T).vertices, mesh.faces, colours=colours),
    )
    for name, expected in (("iosseg", [0, 15, 25]), ("iosseg/corrected", [0, 15, 26])):
        builder = tfds.builder(name, data_dir=tmp_path)
        builder.download_and_prepare(download_config=make_config(tmp_path / "scans"))
        assert (
            np.unique(convert_classes_to_fdi(builder.as_data_source("train")[0]["labels"], "upper")).tolist()
            == expected
        )


def test_missing_array_record_gives_one_line_error(download, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    assert main(["build", "teeth3ds", "--source", str(download), "--data-dir", str(download.parent)]) == 1
    assert re.fullmatch(r"error: .*pip install array_record.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("directory", ["3DTeethLand_challenge_train_test_split", "z_landmarks", "a", "z"])
def test_landmark_lists_and_sample_directory_are_skipped(download, directory):
    write_lists(download / directory, ["C_upper"], ["D_upper"])
    write_arch_scan(download / "Teeth3DS_sample/A/A_upper.obj", 5)
    shutil.copytree(download / "data_part_1/upper/B", download / "upper/B")
    assert get_splits(download) == {"A_upper": "train", "B_upper": "train", "C_upper": "test"}
    files = [path for entry in teeth3ds.plan(download, "teeth3ds").items for path in entry.files]
    assert len(files) == 6 and all("data_part_1" in path.parts for path in files)


def test_ambiguous_or_only_landmark_lists_are_rejected(download):
    write_lists(download / "other", ["A_upper", "C_upper"], ["B_upper"])
    with pytest.raises(UserError, match="different lists"):
        get_splits(download)
    (download / "other").rename(download / "Teeth3DS_train_test_split")
    assert get_splits(download)["B_upper"] == "test"
    (download / "Teeth3DS_train_test_split").rename(download / "3DTeethLand_split")
    write_lists(download / "lists", [f"T{i}_upper" for i in range(240)], [f"V{i}_upper" for i in range(100)])
    with pytest.raises(UserError, match="other than the landmark"):
        get_splits(download)


@pytest.mark.parametrize("split", teeth3ds.SPLIT_LISTS)
def test_published_lists_are_recognised_by_content(real_scans, download, split):
    for path in (real_scans / "teeth3ds-metadata").rglob("*.txt"):
        write_file(download / "renamed" / path.name, path.read_bytes())
    assert set(get_splits(download, split).values()) == {"unlabelled"}
