import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scan_files import compute_arch_fdi, make_arch_mesh, write_file

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan import Scan
from dentaljax.labels.label_file import encode_label_file, make_prediction_fields, read_label_file
from dentaljax.labels.scan_identity import compute_identity_fields, matches_face_signature
from dentaljax.labels.schema import NUMBERINGS, LabelSchema, read_label_schema
from dentaljax.outputs.result_fields import build_result_fields
from dentaljax.segmentation.result import Segmentation
from dentaljax.segmentation.tooth import measure_labelled_teeth

MESH = make_arch_mesh()
FDI = compute_arch_fdi(MESH.centres)


@pytest.fixture
def read_labels(tmp_path):
    return lambda content: read_label_file(write_file(tmp_path / "scan.json", content), MESH)


def make_three_face_scan(**attributes):
    return Scan(MESH.vertices, MESH.faces[:3], **attributes)


def test_face_label_is_majority_corner_label_or_first(tmp_path):
    mesh = Mesh(np.zeros((4, 3)), np.array([[0, 1, 2], [3, 0, 1]]))
    assert read_label_file(write_file(tmp_path / "a.json", {"labels": [0, 11, 11, 21]}), mesh).fdi.tolist() == [11, 21]


def test_uncorrected_prediction_is_detected(read_labels):
    labels = read_labels(make_prediction_fields(MESH, FDI))
    assert labels.is_prediction and (labels.fdi == FDI).all()


@pytest.mark.parametrize("array", ["labels", "face_labels"])
def test_correction_of_either_array_is_preserved(read_labels, array):
    fields = make_prediction_fields(MESH, FDI)
    fields[array] = [12 if label == 11 else label for label in fields[array]]
    labels = read_labels(fields)
    assert not labels.is_prediction and (labels.fdi == np.where(FDI == 11, 12, FDI)).all()

    del fields["predicted"]
    with pytest.raises(UserError, match="which was corrected"):
        read_labels(fields)


def test_vertex_edit_changes_only_adjacent_faces(read_labels):
    fields, is_edited = make_prediction_fields(MESH, FDI), MESH.vertices[:, 0] > np.percentile(MESH.vertices[:, 0], 80)
    fdi = read_labels(fields | {"labels": np.where(is_edited, 13, fields["labels"]).tolist()}).fdi
    edited_corner_counts = is_edited[MESH.faces].sum(1)
    assert set(fdi[edited_corner_counts == 3]) == {13} and (fdi == FDI)[edited_corner_counts == 0].all()


def make_segment_fields(mesh, has_signature=True):
    result = Segmentation(mesh, "upper", FDI, measure_labelled_teeth(mesh, FDI, np.eye(4), {}), np.eye(4))
    fields = json.loads(encode_label_file(build_result_fields(result, {})))
    return {key: fields[key] for key in fields if has_signature or key not in ("face_signature", "topology_hash")}


def unweld_mesh(mesh):
    return Mesh(mesh.corners.reshape(-1, 3), np.arange(mesh.faces.size).reshape(-1, 3))


def renumber_labels(labels):
    return [12 if label == 11 else label for label in labels]


REVERSED_VERTICES = Mesh(MESH.vertices[::-1], len(MESH.vertices) - 1 - MESH.faces)


@pytest.mark.parametrize("has_signature", [True, False], ids=["current", "0.3.0"])
@pytest.mark.parametrize(
    "original",
    [make_arch_mesh(1), Mesh(MESH.vertices, MESH.faces[::-1]), Mesh(MESH.vertices * (-1, 1, 1), MESH.faces)],
    ids=["other_mesh", "reordered", "mirrored"],
)
def test_label_file_of_different_mesh_is_rejected(read_labels, original, has_signature):
    with pytest.raises(UserError, match="`scan_hash` is of another mesh"):
        read_labels(make_segment_fields(original, has_signature))


@pytest.mark.parametrize("has_signature", [True, False], ids=["current", "0.3.0"])
@pytest.mark.parametrize(
    "original",
    [unweld_mesh(MESH), REVERSED_VERTICES, Mesh(MESH.vertices.round(2), MESH.faces)],
    ids=["stl", "vertex_order", "rounded"],
)
def test_label_file_matches_mesh_after_format_conversion(read_labels, original, has_signature):
    labels = read_labels(make_segment_fields(original, has_signature))
    assert labels.is_prediction and np.array_equal(labels.fdi, FDI)
    assert np.array_equal(labels.get_vertex_labels(MESH).fdi, make_prediction_fields(MESH, FDI)["labels"])


def test_corrected_vertex_labels_require_known_vertex_order(read_labels):
    fields = make_segment_fields(unweld_mesh(MESH))
    assert read_labels(fields | {"labels": renumber_labels(fields["labels"])}).fdi.tolist() == renumber_labels(FDI)
    fields = make_segment_fields(REVERSED_VERTICES)
    with pytest.raises(UserError, match="vertex order differs"):
        read_labels(fields | {"labels": renumber_labels(fields["labels"])})


@given(st.integers(0, 2**31))
def test_face_signature_tolerates_rounding_and_detects_reordering(seed):
    rng = np.random.default_rng(seed)
    mesh = Mesh(np.float32(rng.normal(100, 15, (3000, 3))), np.arange(3000).reshape(-1, 3))
    fields, order = compute_identity_fields(mesh), np.arange(1000)
    assert matches_face_signature(fields, Mesh(mesh.vertices.round(2), mesh.faces))
    indices = rng.choice(1000, 3, replace=False)
    order[indices] = np.roll(indices, 1)
    assert not matches_face_signature(fields, Mesh(mesh.vertices, mesh.faces[order]))


def test_identical_renumbering_of_both_arrays_is_accepted(read_labels):
    fields = make_prediction_fields(MESH, FDI)
    renumbered = {key: [22 if label == 11 else label for label in fields[key]] for key in ("labels", "face_labels")}
    assert read_labels(fields | renumbered).fdi.tolist() == renumbered["face_labels"]


def test_accepted_field_must_be_boolean(read_labels):
    fields = make_prediction_fields(MESH, FDI)
    assert [read_labels(fields | {"accepted": value}).is_prediction for value in (False, True)] == [True, False]
    with pytest.raises(UserError, match="must be true or false, not 'no'"):
        read_labels(fields | {"accepted": "no"})


def test_consistent_arrays_are_accepted_without_hashes(read_labels):
    fields = make_prediction_fields(MESH, FDI) | {"predicted": None}
    labels = read_labels(fields)
    assert not labels.is_prediction and (labels.fdi == FDI).all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_universal_numbers_are_read_in_windows_encodings(read_labels, encoding):
    content = {"numbering": "Universal", "face_labels": np.resize([0.0, 1, 16, 17, 32, -1], 506).tolist()}
    text = json.dumps(content | {"id_patient": "Müller"}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    assert read_labels(text.encode(encoding)).fdi[:6].tolist() == [0, 18, 28, 38, 48, -1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"labels": [0] * 7}, "7 entries, but the scan has 288 vertices"),
        ({"face_labels": [56] * 506}, r"\[56\] are unknown"),
        ({"face_labels": [22, 27] * 253, "jaw": "lower"}, "would be upper teeth: state the numbering"),
        ({"face_labels": [11, 16] * 253, "jaw": "upper"}, "11-16 could be FDI or Universal"),
        ({"face_labels": [31, 32] * 253, "jaw": "lower"}, "31-32 could be FDI or Universal"),
        ({"face_labels": [22, 27] * 253}, "22-27 could be FDI or Universal"),
        ({"face_labels": [3] * 506}, r"\[3\] are unknown"),
        ({"face_labels": [11.5] * 506}, "list of integers"),
        ({"face_labels": ["gum"] * 506}, "list of integers"),
        ({"face_labels": [11] * 506, "numbering": "palmer"}, "numbering"),
        ({"jaw": "upper"}, "neither"),
        ([0, 11], "JSON object"),
        (b'{"labels": [0, 1', "not valid JSON"),
    ],
)
def test_invalid_label_file_is_rejected(read_labels, content, message):
    with pytest.raises(UserError, match=f"scan.json: .*{message}"):
        read_labels(content)


@pytest.mark.parametrize("metadata", [{"jaw": "upper"}, {"numbering": "fdi"}, {"instances": []}])
def test_metadata_disambiguates_fdi_numbering(read_labels, metadata):
    assert set(read_labels({"face_labels": [22, 27] * 253} | metadata).fdi) == {22, 27}


@pytest.mark.parametrize(
    ("array", "numbers", "fdi"),
    [("Label", [0, 11, 21], [0, 11, 21]), ("labels", [0, 31, 41], [0, 31, 41]), ("Universal", [0, 2, 15], [0, 17, 27])],
)
def test_unambiguous_cell_array_is_converted_to_fdi(array, numbers, fdi):
    assert (
        LabelSchema().extract_embedded_labels(make_three_face_scan(cell_arrays={array: np.array(numbers)})).tolist()
        == fdi
    )


@pytest.mark.parametrize("numbers", [[0, 1, 14], [0, 11, 16], [0, 21, 27], [0, 18, 31]])
def test_ambiguous_cell_array_is_rejected(numbers):
    with pytest.raises(UserError, match="state the numbering"):
        LabelSchema().extract_embedded_labels(make_three_face_scan(cell_arrays={"Label": np.array(numbers)}))


def test_schema_sets_array_name_numbering_and_palette(tmp_path):
    settings = {"array": "MaterialIds", "numbering": {"1": 21, "8": 11}, "palette": {"9,9,9": 0, "255, 0, 0": 46}}
    schema = read_label_schema(write_file(tmp_path / "labelling.json", settings))
    materials = make_three_face_scan(cell_arrays={"MaterialIds": np.array([0, 1, 8])})
    assert LabelSchema().extract_embedded_labels(materials) is None
    assert schema.extract_embedded_labels(materials).tolist() == [0, 21, 11]
    colours = np.uint8([[9, 9, 9], [255, 0, 0], [9, 9, 9]])
    assert schema.extract_embedded_labels(make_three_face_scan(face_colours=colours)).tolist() == [0, 46, 0]
    with pytest.raises(UserError, match=r"lacks .*254, 0, 0"):
        schema.extract_embedded_labels(make_three_face_scan(face_colours=colours & 254))


def test_palette_applies_numbering_to_vertex_colours():
    schema = LabelSchema(NUMBERINGS["universal"], palette={(9, 9, 9): 0, (255, 0, 0): 11})
    colours = np.where(MESH.vertices[:, :1] > 0, np.uint8([255, 0, 0]), np.uint8(9))
    fdi = schema.extract_embedded_labels(Scan(MESH.vertices, MESH.faces, vertex_colours=colours))
    assert (fdi == np.where(MESH.centres[:, 0] > 0, 23, 0)).all()
    assert schema.extract_embedded_labels(Scan(MESH.vertices, MESH.faces, vertex_colours=colours // 2)) is None
    colours[5] = 1
    with pytest.raises(UserError, match=r"lacks .*1, 1, 1"):
        schema.extract_embedded_labels(Scan(MESH.vertices, MESH.faces, vertex_colours=colours))


def test_non_utf8_class_names_are_rejected(tmp_path):
    with pytest.raises(UserError, match="not UTF-8"):
        read_label_schema(write_file(tmp_path / "labelling.json", '{"classes": ["Zahn", "Brücke"]}'.encode("cp1252")))
