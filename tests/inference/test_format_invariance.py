"""One jaw gives the same face labels through `build`, `evaluate` and `segment`, in every file format."""

import itertools
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scan_files import STL_WRITERS, WRITERS, encode_glb, encode_obj, encode_polydata, encode_textured_ply, write_file

from dentaljax.cli import main
from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes, reverse_winding
from dentaljax.geometry.welding import weld_mesh
from dentaljax.io.read import read_scan
from dentaljax.labels.conversion import convert_face_to_vertex_labels, convert_vertex_to_face_labels
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.teeth import FDI_BY_UNIVERSAL, IGNORE_LABEL, convert_classes_to_fdi
from tfds_builders import open_dataset

convert_to_universal = np.vectorize(FDI_BY_UNIVERSAL.index)


@cache
def make_jaw(face_count):
    """Return a mesh and its vertex labels, resampled to `face_count` faces unless that is 0."""
    mesh, fdi = generate_jaw(515_151, "upper")
    if face_count:
        coarse = resample_mesh(weld_mesh(mesh)[0], face_count)
        mesh, fdi = coarse, fdi[find_nearest_faces(mesh, coarse)]
    return mesh, convert_face_to_vertex_labels(mesh, fdi)


def encode_all_formats(mesh):
    """Return encodings of the identical surface, by file name."""
    split_index, unused_vertices = len(mesh.vertices) // 2, np.zeros((3, 3), np.float32)
    padded = np.vstack(
        [unused_vertices, mesh.vertices[:split_index], unused_vertices, mesh.vertices[split_index:], unused_vertices]
    )
    return {
        **{name: write(mesh.vertices, mesh.faces) for name, write in WRITERS.items()},
        **{name: write(mesh) for name, write in STL_WRITERS.items()},
        "binary.glb": encode_glb(mesh),
        "unused.obj": encode_obj(padded, mesh.faces + np.where(mesh.faces < split_index, 3, 6)),
        "repeats.obj": encode_obj(mesh.vertices, [*mesh.faces, *mesh.faces[:50], [0, 0, 1], [5, 5, 5]]),
        "inside out.obj": encode_obj(mesh.vertices, reverse_winding(mesh).faces),
    }


def get_hole_face_indices(face_count):
    return np.arange(face_count - face_count // 10, face_count, 9)


def make_defective_variants(mesh):
    """Return variants of `mesh` with small defects. The first 90% of the faces keep their indices."""
    face_count, corners = len(mesh.faces), mesh.corners
    fins = corners[::400].copy()
    fins[:, 2] += np.float32([0, 0, 0.5])

    def append_triangles(corners):
        return concatenate_meshes(mesh, Mesh(corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3)))

    return {
        "holes.obj": Mesh(mesh.vertices, np.delete(mesh.faces, get_hole_face_indices(face_count), axis=0)),
        "fins.obj": append_triangles(fins),
        "fragments.obj": append_triangles(corners[::400] + np.float32([0, 0, 25])),
        "some flipped.obj": reverse_winding(mesh, np.arange(face_count) % 7 == 0),
        "offset.obj": Mesh(mesh.vertices + np.float32(500), mesh.faces),
    }


class VariantDirectory:
    """A directory of every variant, cycling through the label encodings, with operating system metadata files."""

    def __init__(self, parent_directory, face_count):
        (mesh, vertex_labels), self.directory = make_jaw(face_count), parent_directory / "Zähne 歯 (1)"
        self.fdi = convert_vertex_to_face_labels(mesh, vertex_labels)
        self.defective_files = {
            name: encode_obj(variant.vertices, variant.faces) for name, variant in make_defective_variants(mesh).items()
        }
        encodings = itertools.cycle(("challenge", "faces", "universal"))
        for (name, content), encoding in zip(
            (encode_all_formats(mesh) | self.defective_files).items(), encodings, strict=False
        ):
            scan = read_scan(path := write_file(self.directory / "test" / name, content))
            fdi = np.resize(
                np.delete(self.fdi, get_hole_face_indices(len(self.fdi)) if name == "holes.obj" else []),
                len(scan.faces),
            )
            labels = {"face_labels": fdi.tolist()}
            if encoding == "universal":
                labels = {"face_labels": convert_to_universal(fdi).tolist(), "numbering": "universal"}
            elif encoding == "challenge" and np.array_equal(scan.corners, mesh.corners):
                labels = {"labels": np.zeros(len(scan.vertices), int), "jaw": "upper"}
                labels["labels"][scan.faces] = vertex_labels[mesh.faces]
                labels["labels"] = labels["labels"].tolist()
            write_file(Path(f"{path}.json"), json.dumps(labels).encode("utf-8-sig"))
        for array, numbers in (("FDI", self.fdi), ("Universal", convert_to_universal(self.fdi))):
            write_file(
                self.directory / f"test/{array}.vtp",
                encode_polydata(mesh.vertices, mesh.faces, cell_arrays={array: numbers}),
            )
        write_file(
            self.directory / "test/painted.ply",
            encode_textured_ply(mesh.vertices, mesh.faces, colours=self.fdi[:, None] * [1, 2, 0]),
        )
        write_file(self.directory / "labelling.json", {"palette": {f"{n},{2 * n},0": n for n in FDI_BY_UNIVERSAL}})
        self.scans = sorted(path.name for path in (self.directory / "test").iterdir() if path.suffix != ".json")
        for metadata_name in (".DS_Store", "test/._plain.obj", "__MACOSX/test/plain.obj", "Thumbs.db", "test/gone.mtl"):
            write_file(self.directory / metadata_name, b"junk")

    def assert_labels_agree(self, label_arrays, min_agreement):
        """`label_arrays` is in the order of `scans`. Only defective variants may agree on less than every face."""
        expected = label_arrays[self.scans.index("plain.obj")]
        for name, actual in zip(self.scans, label_arrays, strict=True):
            compared_count = len(expected) * 9 // 10 if name == "holes.obj" else len(expected)
            assert np.mean(actual[:compared_count] == expected[:compared_count]) >= (
                min_agreement if name in self.defective_files else 1
            ), name

    def evaluate_accuracies(self, *options):
        output_path = self.directory.with_name("scores.json")
        assert main(["evaluate", *map(str, options), "--source", str(self.directory), "--out", str(output_path)]) == 0
        rows = json.loads(output_path.read_bytes())["per_scan"]
        return dict(zip(self.scans, (row["accuracy"] for row in rows), strict=True))


def test_build_and_evaluate_are_format_invariant(tmp_path):
    variants = VariantDirectory(tmp_path, face_count=1000)
    assert (
        main(["build", "scan_folder", "--source", str(variants.directory), "--data-dir", str(tmp_path / "built")]) == 0
    )
    records = dict(zip(variants.scans, open_dataset(tmp_path / "built").splits["test"], strict=True))
    plain = records["plain.obj"]
    assert (
        convert_classes_to_fdi(plain.original_labels, "upper") == variants.fdi
    ).all() and IGNORE_LABEL not in plain.labels
    variants.assert_labels_agree(
        [record.labels[record.original_to_face] for record in records.values()], min_agreement=1
    )
    for name, record in records.items():
        if name not in variants.defective_files:
            assert (record.mesh.corners == plain.mesh.corners).all() and (record.labels == plain.labels).all(), name
        assert np.allclose(record.pose[:3, :3], plain.pose[:3, :3], atol=0.1), name
        labels = convert_classes_to_fdi(record.original_labels, "upper").tolist()
        write_file(tmp_path / f"labels/{name}.json", {"face_labels": labels})
    assert set(variants.evaluate_accuracies("--labels", tmp_path / "labels").values()) == {100}


@pytest.mark.slow
def test_segment_and_evaluate_are_format_invariant(tmp_path):
    variants, output_path = VariantDirectory(tmp_path, face_count=0), tmp_path / "résultats"
    assert main(["segment", str(variants.directory), "--out", str(output_path)]) == 0
    files = (output_path / "test" / f"{name}.json" for name in variants.scans)
    files = (path if path.exists() else path.with_suffix("").with_suffix(".json") for path in files)
    variants.assert_labels_agree(
        [np.array(json.loads(path.read_bytes())["face_labels"]) for path in files], min_agreement=0.99
    )
    accuracies = variants.evaluate_accuracies()
    assert accuracies["plain.obj"] > 90
    for name, accuracy in accuracies.items():
        tolerance = 2 if name in variants.defective_files else 0.2 if name == "repeats.obj" else 0
        assert abs(accuracy - accuracies["plain.obj"]) <= tolerance, name
