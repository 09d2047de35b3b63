"""Helpers for tests of `dentaljax segment` that use a stub network."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scan_files import compute_arch_fdi, encode_binary_stl, encode_obj, encode_polydata, make_arch_mesh, write_file
from segmentations import segment_ridge

from dentaljax.cli import main
from dentaljax.geometry.hashing import hash_mesh
from dentaljax.io.read import read_scan
from dentaljax.teeth import CLASS_NAMES
from tfds_builders import scan_folder

MESH = make_arch_mesh()
FDI = compute_arch_fdi(MESH.centres, (21, 22))


@pytest.fixture(autouse=True)
def stub_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dentaljax.inference.segment.segment", segment_ridge)
    info = SimpleNamespace(stage="finetune", classes=CLASS_NAMES)
    monkeypatch.setattr("dentaljax.inference.jax_predictor.load", lambda _: SimpleNamespace(info=info))


def write_scan(name, seed=0):
    mesh = make_arch_mesh(seed)
    return write_file(
        Path(name), encode_binary_stl(mesh) if name.lower().endswith("stl") else encode_obj(mesh.vertices, mesh.faces)
    )


def run_segment(arguments):
    return main(["segment", *arguments.split()])


def read_summary(directory="out"):
    with Path(directory, "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["scan"]: row for row in csv.DictReader(file)}


def read_scan_hashes(directory="out"):
    return {
        path.relative_to(directory).as_posix(): json.loads(path.read_bytes())["scan_hash"]
        for path in Path(directory).rglob("*.json")
    }


def hash_scan_file(path):
    return hash_mesh(read_scan(path))


def correct_label_file(path, array="face_labels"):
    fields = json.loads(Path(path).read_bytes())
    return write_file(Path(path), fields | {array: [23 if label == 22 else label for label in fields[array]]})


def write_relabelled_vtp(path, number=24):
    return write_file(
        Path(path), encode_polydata(MESH.vertices, MESH.faces, cell_arrays={"Label": np.where(FDI == 22, number, FDI)})
    )


def load_training_labels(directory):
    loaded = {item.scan_id: item.load() for item in scan_folder.plan(Path(directory), use_labels=True).items}
    return {name: None if scan.fdi is None else set(scan.fdi.tolist()) for name, scan in loaded.items()}
