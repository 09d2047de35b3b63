"""Label files that index a mesh as version 0.3.0 read it."""

from pathlib import Path

import numpy as np
import pytest
import trimesh
from format_files import GltfBuilder
from scan_files import encode_obj, encode_off, encode_polydata, encode_textured_ply, make_arch_mesh, write_file

from dentaljax.geometry.hashing import hash_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.input_paths import ScanInput
from dentaljax.io.read import read_scan
from dentaljax.labels.label_file import ScanMismatchError, make_prediction_fields, read_label_file
from dentaljax.outputs.paths import OutputPathAllocator

PART = make_arch_mesh(row_count=4, column_count=6)


def compute_labels(points):
    """Return labels that depend only on position, and that differ between parts."""
    return 11 + (points[:, 2] // 20).astype(int) + 10 * (points[:, 0] > 0.1)


def make_legacy_fields(mesh, labels):
    return {"scan_hash": hash_mesh(mesh), "jaw": "upper"} | make_prediction_fields(mesh, labels)


def write_multi_part_glb(path, layout):
    builder = GltfBuilder(PART, PART, PART)
    for index, node in enumerate(builder.root["nodes"]):
        node["translation"] = [0, 0, 5 + 20 * index]
    if layout == "nested":
        builder.root["scenes"] = [{"nodes": [0, 2]}]
        builder.root["nodes"][0] |= {"children": [1], "rotation": [0, 0, 0.6, 0.8]}
    elif layout == "mirrored":
        builder.root["nodes"][1]["scale"] = [-1, 1, 1]
    elif layout == "shared vertices":
        builder.root["meshes"][0]["primitives"] = [
            builder.primitive | {"indices": builder.add_accessor(faces.ravel())} for faces in np.split(PART.faces, 2)
        ]
    legacy = trimesh.load_mesh(write_file(path, builder.encode_glb()), process=False)
    return Mesh(np.asarray(legacy.vertices, np.float32), legacy.faces)


@pytest.mark.parametrize("layout", ["flat", "nested", "mirrored", "shared vertices"])
def test_multi_part_glb_labels_keep_their_faces(tmp_path, layout):
    legacy, scan = write_multi_part_glb(tmp_path / "a.glb", layout), read_scan(tmp_path / "a.glb")
    assert hash_mesh(legacy) != hash_mesh(scan)
    fields = make_legacy_fields(legacy, compute_labels(legacy.centres))
    labels = read_label_file(write_file(tmp_path / "a.json", fields), scan)
    np.testing.assert_array_equal(labels.fdi, compute_labels(scan.centres))
    assert labels.is_prediction and labels.vertices.fdi.all()

    # A correction that renumbers one tooth in the vertex array only.
    fields["labels"] = [18 if label == 13 else label for label in fields["labels"]]
    corrected = read_label_file(write_file(tmp_path / "a.json", fields), scan)
    np.testing.assert_array_equal(corrected.fdi, np.where(labels.fdi == 13, 18, labels.fdi))
    np.testing.assert_array_equal(corrected.vertices.fdi == 18, labels.vertices.fdi == 13)
    assert 18 in corrected.fdi and not corrected.is_prediction


def test_legacy_label_file_is_selected_as_output_path(tmp_path):
    legacy = write_multi_part_glb(tmp_path / "a.glb", "flat")
    path = write_file(tmp_path / "out/a.json", make_legacy_fields(legacy, compute_labels(legacy.centres)))
    scan_input = ScanInput(tmp_path / "a.glb", Path("a.glb"))
    assert OutputPathAllocator(path.parent, []).choose_path(scan_input, read_scan(scan_input.path)) == path


def test_label_file_of_another_glb_is_rejected(tmp_path):
    legacy = write_multi_part_glb(tmp_path / "other.glb", "nested")
    write_multi_part_glb(tmp_path / "a.glb", "flat")
    path = write_file(tmp_path / "a.json", make_legacy_fields(legacy, compute_labels(legacy.centres)))
    with pytest.raises(ScanMismatchError):
        read_label_file(path, read_scan(tmp_path / "a.glb"))


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [("obj", encode_obj), ("off", encode_off), ("ply", encode_textured_ply), ("vtp", encode_polydata)],
)
def test_concave_polygon_face_gets_label_of_containing_fan_triangle(tmp_path, suffix, encode):
    # A triangle, a concave quadrilateral, and an L shape whose fan begins with an inverted triangle.
    points = [(-3, 0), (-1, 0), (-2, 2), (0, 0), (2, 1), (4, 0), (2, 4), (9, 1), (6, 1), (6, 4), (5, 4), (5, 0), (9, 0)]
    vertices, polygons = np.float32([(*point, 0) for point in points]), [[0, 1, 2], [3, 4, 5, 6], [*range(7, 13)]]
    fans = np.array([[row[0], row[index], row[index + 1]] for row in polygons for index in range(1, len(row) - 1)])
    legacy, scan = Mesh(vertices, fans), read_scan(write_file(tmp_path / f"a.{suffix}", encode(vertices, polygons)))
    assert not np.array_equal(scan.faces, fans)

    fields = make_legacy_fields(legacy, 11 + np.arange(len(fans)))
    labels = read_label_file(write_file(tmp_path / "a.json", fields), scan)
    sources = labels.fdi - 11
    assert trimesh.triangles.points_to_barycentric(legacy.corners[sources], scan.centres).min() > -1e-6
    assert (legacy.area_vectors[sources, 2] > 0).all()
    assert labels.vertices.fdi.tolist() == fields["labels"]
