import io
import zipfile

import numpy as np
import pytest
from format_files import GltfBuilder
from scan_files import encode_binary_stl, encode_obj, make_arch_mesh, write_arch_scan, write_file

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh
from dentaljax.labels.conversion import convert_vertex_to_face_labels
from dentaljax.labels.label_file import make_prediction_fields
from dentaljax.labels.schema import read_label_schema
from tfds_builders import detect_dataset_name, scan_folder
from tfds_builders.plan import compute_source_key

MESH = make_arch_mesh(column_count=48)
TEETH = (14, 13, 12, 11, 21, 22, 23, 24)


def label_points(points):
    sectors = np.digitize(np.arctan2(points[:, 0], -points[:, 1]), np.linspace(-1.5, 1.5, 9)[1:-1])
    return np.where(points[:, 2] < 4, 0, np.array(TEETH)[sectors])


FDI = label_points(MESH.centres)


def write_scan(path):
    return write_file(path, encode_obj(MESH.vertices, MESH.faces))


def write_tooth_meshes(source, template, mesh=MESH, fdi=FDI):
    for number in TEETH:
        write_file(source / template.format(number), encode_binary_stl(Mesh(mesh.vertices, mesh.faces[fdi == number])))


def format_lines(labels, template="{label}\n"):
    return "".join(template.format(index=index, label=label) for index, label in enumerate(labels)).encode()


def load_only_scan(source):
    plan = scan_folder.plan(source, use_labels=True)
    assert not plan.problems
    (entry,) = plan.items
    return entry.load()


@pytest.mark.parametrize("name", ["scans/a_upper.txt", "scans/a_upper.obj.txt", "labels/a_upper_seg.txt"])
def test_text_labels_are_paired_with_their_scan(tmp_path, name):
    write_scan(tmp_path / "scans/a_upper.obj")
    write_file(tmp_path / name, format_lines(FDI))
    assert detect_dataset_name(tmp_path) == "scan_folder"
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)


def test_text_label_formats_give_equal_labels(tmp_path):
    write_scan(tmp_path / "a.obj")
    np.savetxt(buffer := io.BytesIO(), FDI, header="FDI")
    for content in (
        buffer.getvalue(),
        format_lines(FDI, "{label} "),
        format_lines(FDI, "{label}.0\r\n").decode().encode("utf-16"),
        b"\xef\xbb\xbfface,label\r\n" + format_lines(FDI, "{index},{label}\r\n"),
    ):
        write_file(tmp_path / "a.txt", content)
        np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)
    write_file(tmp_path / "a.txt", format_lines(labels := label_points(MESH.vertices)))
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, convert_vertex_to_face_labels(MESH, labels))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (FDI[1:], "1,033 labels, but the scan has 1,034 faces and 576 vertices"),
        ([*FDI[1:], "gum"], "found 'gum'"),
        (FDI % 10, "state the numbering"),
    ],
)
def test_invalid_text_labels_are_rejected(tmp_path, labels, message):
    write_scan(tmp_path / "a.obj")
    write_file(tmp_path / "a.txt", format_lines(labels))
    with pytest.raises(UserError, match=f"a.txt: .*{message}"):
        load_only_scan(tmp_path)


def test_prediction_is_unlabelled_and_overrides_no_other_source(tmp_path):
    write_scan(tmp_path / "a.obj")
    write_file(tmp_path / "a.json", make_prediction_fields(MESH, np.where(FDI, 27, 0)))
    assert load_only_scan(tmp_path).fdi is None
    text = write_file(tmp_path / "a.txt", format_lines(FDI))
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)
    text.unlink()
    write_tooth_meshes(tmp_path, "a/{}.stl")
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)


@pytest.mark.parametrize("label_files", [("a.json", "a.obj.json"), ("a.obj.json",), ("a.json",), ()])
@pytest.mark.parametrize("output", ["a.fdi.vtp", "a.obj.fdi.vtp"])
def test_output_vtp_is_not_a_second_scan(tmp_path, label_files, output):
    for name in ("a.obj", output, *label_files):
        write_file(tmp_path / name, b"")
    assert [entry.scan_id for entry in scan_folder.plan(tmp_path, use_labels=True).items] == ["a"]


def test_zip_of_several_scans_is_rejected_until_extracted(tmp_path):
    with zipfile.ZipFile(tmp_path / "p1.zip", "w") as archive:
        for jaw in ("upper", "lower"):
            archive.writestr(f"{jaw}.stl", encode_binary_stl(MESH))
    with pytest.raises(UserError, match=r"extract or remove .*p1\.zip \(2 scans\)"):
        detect_dataset_name(tmp_path)
    write_arch_scan(tmp_path / "p2/upper.obj", 0)
    for use_labels in (True, False):
        with pytest.raises(UserError, match=r"p1\.zip \(2 scans\)"):
            scan_folder.plan(tmp_path, use_labels=use_labels)
    with zipfile.ZipFile(tmp_path / "p1.zip") as archive:
        archive.extractall(tmp_path / "p1")
    assert len(scan_folder.plan(tmp_path, use_labels=True).items) == 3


def test_gltf_buffer_change_changes_source_key(tmp_path):
    builder, keys = GltfBuilder(MESH), set()
    write_file(tmp_path / "a.gltf", builder.encode_gltf("a.bin"))
    for padding in (b"", bytes(4)):
        write_file(tmp_path / "a.bin", builder.buffer + padding)
        keys.add(compute_source_key(scan_folder.plan(tmp_path, use_labels=True), tmp_path))
    assert len(keys) == 2


def test_ignored_label_files_are_listed_in_notes(tmp_path):
    write_arch_scan(tmp_path / "a.obj", 0)
    write_scan(tmp_path / "b.obj")
    for name in ("a.txt", "x.txt", "y/z.seg"):
        write_file(tmp_path / name, format_lines(FDI))
    for name in ("b.txt", "b.npy", "README.txt"):
        write_file(tmp_path / name, b"scanned twice")
    plan = scan_folder.plan(tmp_path, use_labels=True)
    notes = " ".join([*plan.notes, *plan.items[0].load().counts])
    assert all(name in notes for name in ("a.txt", "x.txt", "y/z.seg", "b.txt", "b.npy")) and "README" not in notes


@pytest.mark.parametrize(
    ("scan", "teeth"),
    [
        ("p1/upper.obj", "p1/upper/{}.stl"),
        ("p1/upper.obj", "p1/teeth/tooth_{}.stl"),
        ("p1/export 7.obj", "p1/{}.stl"),
        ("p1_upper.obj", "p1_upper_{}.stl"),
        ("scans/p1_upper.obj", "labels/p1/{}.stl"),
    ],
)
def test_tooth_meshes_label_their_scan(tmp_path, scan, teeth):
    write_scan(tmp_path / scan)
    write_tooth_meshes(tmp_path, teeth)
    assert detect_dataset_name(tmp_path) == "scan_folder"
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)


def test_remeshed_teeth_label_their_scan_and_displaced_teeth_are_rejected(tmp_path):
    write_scan(tmp_path / "upper.obj")
    a, b, c = MESH.corners.transpose(1, 0, 2)
    split_point = 0.3 * a + 0.7 * b
    vertices = np.stack([a, split_point, c, split_point, b, c], axis=1).reshape(-1, 3)
    faces = np.arange(len(vertices)).reshape(-1, 3)
    write_tooth_meshes(tmp_path, "{}.stl", Mesh(vertices + np.float32(0.02), faces), FDI.repeat(2))
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)
    write_tooth_meshes(tmp_path, "{}.stl", Mesh(vertices + np.float32(9), faces), FDI.repeat(2))
    with pytest.raises(UserError, match=r"11\.stl: 0% of this tooth lies on the scan"):
        load_only_scan(tmp_path)


def test_teeth_and_gingiva_are_concatenated_without_a_scan(tmp_path):
    write_tooth_meshes(tmp_path, "p1/{}.stl")
    write_file(tmp_path / "p1/gingiva.stl", encode_binary_stl(Mesh(MESH.vertices, MESH.faces[FDI == 0])))
    (entry,) = scan_folder.plan(tmp_path, use_labels=True).items
    loaded = entry.load()
    assert (entry.scan_id, entry.patient_id, loaded.jaw, len(loaded.fdi)) == ("p1/upper", "p1", "upper", len(FDI))
    np.testing.assert_array_equal(loaded.fdi, label_points(loaded.mesh.centres))


def test_tooth_meshes_follow_the_stated_numbering(tmp_path):
    write_scan(tmp_path / "upper.obj")
    for universal, number in enumerate(TEETH, 5):
        write_file(tmp_path / f"{universal}.stl", encode_binary_stl(Mesh(MESH.vertices, MESH.faces[number == FDI])))
    assert "state the numbering" in scan_folder.plan(tmp_path, use_labels=True).problems[0]
    write_file(tmp_path / "labelling.json", {"numbering": "universal"})
    np.testing.assert_array_equal(load_only_scan(tmp_path).fdi, FDI)


@pytest.mark.parametrize("scale", [1, 0.1])
def test_jaws_with_tooth_numbers_as_names_are_scans(tmp_path, scale):
    for number in TEETH:
        write_file(
            tmp_path / f"{number}.obj", encode_obj(make_arch_mesh(number).vertices * scale, make_arch_mesh().faces)
        )
    assert len(scan_folder.plan(tmp_path, use_labels=True).items) == len(TEETH)


@pytest.mark.parametrize("value", ["Infinity", "NaN", "1e400", "9" * 400, "1e30", "11.5", "true", "null", "[11]"])
@pytest.mark.parametrize("template", ['{"palette": {"1,2,3": %s}}', '{"numbering": {"1": %s}}'])
def test_invalid_palette_and_numbering_values_are_rejected(tmp_path, template, value):
    with pytest.raises(UserError, match=r"labelling\.json: \w+\[.*must be an integer from -1 to 127"):
        read_label_schema(write_file(tmp_path / "labelling.json", (template % value).encode()))


@pytest.mark.parametrize("key", ["256,0,0", "1,2", "red", "9" * 30 + ",0,0"])
def test_invalid_palette_colours_are_rejected(tmp_path, key):
    with pytest.raises(UserError, match="three integers from 0 to 255"):
        read_label_schema(write_file(tmp_path / "labelling.json", {"palette": {key: 11}}))
