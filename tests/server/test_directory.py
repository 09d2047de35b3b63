"""The served directory: its list, drafts, acceptance and exports."""

import base64
import csv
import io
import json
import os
import shlex
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image
from scan_files import encode_obj, encode_polydata, write_file
from serving import (
    STUB_MODEL,
    encode_scan,
    list_scans,
    make_jaw,
    read_fields,
    run_server,
    segment_stub,
    wait_until,
    write_segmented_scan,
)

from dentaljax.cli.arguments import parse_arguments
from dentaljax.labels.label_file import read_label_file
from dentaljax.labels.schema import LabelSchema
from dentaljax.server.context import ServerContext
from dentaljax.teeth import BRACES_CLASSES
from tfds_builders import scan_folder

MESH, FDI = make_jaw("lower")


class RemoteScan:
    def __init__(self, client, name="a.vtp"):
        self.client, self.path = client, f"scans/{list_scans(client)[name]['id']}"

    def get_state(self):
        return self.client.get(self.path).json()

    def get_labels(self):
        return np.frombuffer(base64.b64decode(self.get_state()["face_labels"]), np.int8)

    def send_edit(self, value=None, faces=(), key="face_labels", **fields):
        assignments = {} if value is None else {key: [{"value": value, "faces": list(map(int, faces))}]}
        edit = {"scan_hash": self.get_state()["scan_hash"], **assignments, **fields}
        return self.client.patch(f"{self.path}/draft", json=edit)

    def accept(self, version=None):
        return self.client.post(f"{self.path}/accept", json={"version": version or self.get_state()["version"]})


@pytest.fixture
def scan(tmp_path):
    write_file(tmp_path / "a.vtp", encode_scan())
    with run_server(tmp_path) as client:
        yield RemoteScan(client)


def load_training_labels(directory):
    (entry,) = scan_folder.plan(directory, use_labels=True).items
    return entry.load()


def read_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_list_groups_jaws_and_puts_doubtful_cases_first(tmp_path):
    for name, jaw in (("ann/upper", "upper"), ("ann/lower", "lower")):
        write_file(tmp_path / f"{name}.vtp", encode_scan(jaw))
    write_file(tmp_path / "bob/lower.vtp", encode_scan(prediction=np.where(FDI == 37, 38, FDI)))
    write_file(tmp_path / "cat/lower.stl", b"")
    with run_server(tmp_path) as client:
        scans, listing = list_scans(client), client.get("cases").json()
        assert [(case["name"], len(case["scans"])) for case in listing["cases"]] == [("bob", 1), ("cat", 1), ("ann", 2)]
        assert scans["bob/lower.vtp"]["reasons"] == ["uncertain numbers: 38"]
        assert (scans["cat/lower.stl"]["status"], scans["cat/lower.stl"]["reasons"]) == ("failed", ["it is empty"])
        assert client.get("cases", params={"known_version": listing["version"]}).status_code == 204
        thumbnail = Image.open(io.BytesIO(client.get(f"scans/{scans['ann/upper.vtp']['id']}/thumbnail").content))
        assert len(thumbnail.getcolors(100_000)) > 100
    assert read_fields(tmp_path / "ann/upper.vtp")["id_patient"] == "ann"
    assert len(read_rows((tmp_path / "summary.csv").read_bytes())) == 4


@pytest.mark.parametrize(("second_jaw", "case_count"), [("upper", 1), ("lower", 2)])
def test_scans_with_unrelated_names_are_one_case_only_in_occlusion(second_jaw, case_count, tmp_path):
    write_file(tmp_path / "first.vtp", encode_scan())
    write_file(tmp_path / "second.vtp", encode_scan(second_jaw))
    with run_server(tmp_path) as client:
        assert len(list_scans(client)) == 2 and len(client.get("cases").json()["cases"]) == case_count


def test_upload_is_segmented_and_never_replaces_a_file(scan, tmp_path):
    statuses = [
        scan.client.post("scans", params={"filename": name}, content=encode_scan(jaw)).status_code
        for name, jaw in (("b/upper.vtp", "upper"), ("a.vtp", "lower"), ("a.vtp", "upper"), ("a.fdi.vtp", "upper"))
    ]
    assert statuses == [204, 204, 409, 422] and (tmp_path / "a.vtp").read_bytes() == encode_scan()
    assert list_scans(scan.client)["b/upper.vtp"]["jaw"] == "upper"


def test_only_accepted_labels_are_trained_on(scan, tmp_path):
    prediction = (tmp_path / "a.json").read_bytes()
    scan.send_edit(38, np.flatnonzero(FDI == 37))
    scan.send_edit(1, [5, 6], "face_braces")
    assert (tmp_path / "a.json").read_bytes() == prediction and load_training_labels(tmp_path).fdi is None
    assert list_scans(scan.client)["a.vtp"]["has_draft"] and "37" not in scan.get_state()["confidences"]

    assert scan.accept().json() == {"notes": []}
    assert np.array_equal(load_training_labels(tmp_path).fdi, np.where(FDI == 37, 38, FDI))
    braces = read_label_file(tmp_path / "a.json", MESH, LabelSchema(classes=BRACES_CLASSES))
    assert np.flatnonzero(braces.fdi).tolist() == [5, 6] and not braces.is_prediction
    assert read_rows((tmp_path / "summary.csv").read_bytes())[0]["notes"] == "corrected labels retained"
    listing = scan.client.get("cases").json()
    assert listing["accepted_count"] == 1 and not listing["cases"][0]["scans"][0]["has_draft"]
    train, serve = (parse_arguments(shlex.split(listing[key])[1:]) for key in ("train_command", "serve_command"))
    assert train.overrides == {"init_from": "shipped", "data.dir": str(tmp_path)} and serve.model == train.workdir


def test_training_command_quotes_paths_and_does_not_write_into_its_source(tmp_path):
    root, source = tmp_path / "my $scans", tmp_path / "my $scans-model-10"
    command, _ = ServerContext(root, replace(STUB_MODEL, source=str(source))).format_commands(10)
    arguments = parse_arguments(shlex.split(command)[1:])
    assert arguments.overrides == {"init_from": str(source), "data.dir": str(root)} and arguments.workdir != source


def test_edit_that_is_undone_leaves_no_draft(scan):
    scan.send_edit(-1, [0])
    scan.send_edit(int(FDI[0]), [0])
    assert not scan.get_state()["has_draft"]


def test_draft_merges_with_a_change_on_disk(scan, tmp_path):
    scan.send_edit(38, np.flatnonzero(FDI == 37))
    reviewed_version = scan.get_state()["version"]
    edited = read_fields(tmp_path / "a") | {"face_labels": np.where(FDI == 47, 48, FDI).tolist(), "note": "kept"}
    write_file(tmp_path / "a.json", edited)
    assert scan.accept(reviewed_version).status_code == 409
    assert scan.client.delete(f"{scan.path}/draft", params={"version": reviewed_version}).status_code == 409

    assert len(scan.accept().json()["notes"]) == 1
    fields = read_fields(tmp_path / "a")
    assert fields["face_labels"] == (FDI + (FDI % 10 == 7)).tolist() and fields["note"] == "kept"
    assert [json.loads(path.read_bytes()) for path in tmp_path.glob("*.bak")] == [edited]


def test_correction_in_the_vtp_file_is_shown(scan, tmp_path):
    corrected = np.where(FDI == 47, 48, FDI)
    write_file(tmp_path / "a.fdi.vtp", encode_polydata(MESH.vertices, MESH.faces, cell_arrays={"Label": corrected}))
    assert np.array_equal(scan.get_labels(), corrected)


def test_draft_is_not_applied_to_a_replaced_scan_and_returns_with_it(scan, tmp_path):
    scan.send_edit(-1, [0])
    scan_hash = scan.get_state()["scan_hash"]
    for jaw in ("upper", "lower"):
        write_file(tmp_path / "a.vtp", encode_scan(jaw))
        scan.client.context.index.refresh()
        assert list_scans(scan.client)["a.vtp"]["jaw"] == jaw
        assert (scan.get_labels()[0] == -1) == (jaw == "lower")
        assert scan.send_edit(-1, [1], scan_hash=scan_hash).status_code == (409 if jaw == "upper" else 204)


def test_invalid_edits_change_nothing(scan):
    responses = [
        scan.send_edit(19, [0]),
        scan.send_edit(11, [0, len(FDI)]),
        scan.send_edit(11, [-1]),
        scan.send_edit(2, [0], "face_braces"),
        scan.send_edit(11, [0], landmarks={"31": {"apex": [0, 0, 0]}}),
        scan.client.get(f"{scan.path}/crown", params={"face": len(FDI)}),
    ]
    assert [response.status_code for response in responses] == [400, 400, 422, 400, 400, 422]
    assert not scan.get_state()["has_draft"]


def test_labels_from_elsewhere_are_opened_and_backed_up(tmp_path):
    write_file(tmp_path / "a.obj", encode_obj(MESH.vertices[:, [1, 2, 0]], MESH.faces))
    original = write_file(tmp_path / "a.json", {"face_labels": FDI.tolist()}).read_bytes()
    with run_server(tmp_path) as client:
        scan = RemoteScan(client, "a.obj")
        assert list_scans(client)["a.obj"].items() >= {"status": "accepted", "jaw": "lower", "tooth_count": 14}.items()
        assert scan.get_state()["pose"][2][1] > 0.95 and (tmp_path / "a.json").read_bytes() == original
        os.utime(tmp_path / "a.obj", (1, 1))
        client.context.index.refresh()
        assert list_scans(client)["a.obj"]["status"] == "accepted"
        scan.send_edit(-1, [0])
        assert scan.accept().status_code == 200
    assert [path.read_bytes() for path in tmp_path.glob("*.bak")] == [original]


def test_new_model_replaces_only_unreviewed_predictions(tmp_path):
    for name in "abc":
        write_segmented_scan(tmp_path / f"{name}.vtp")
    model = replace(STUB_MODEL, segment=lambda path: replace(segment_stub(path), review=("new model",)))
    with run_server(tmp_path, model) as client:
        RemoteScan(client, "a.vtp").accept()
        RemoteScan(client, "b.vtp").send_edit(-1, [0])
        client.post("scans/resegment")
        assert [name for name, scan in list_scans(client).items() if scan["reasons"]] == ["c.vtp"]


def test_exports_and_measurements_follow_the_labels(tmp_path):
    for jaw in ("upper", "lower"):
        write_segmented_scan(tmp_path / f"ann/{jaw}.vtp", jaw)
    write_file(tmp_path / "bob/upper.stl", b"")
    with run_server(tmp_path) as client:
        scan = RemoteScan(client, "ann/lower.vtp")
        case_path = f"cases/{client.get('cases').json()['cases'][-1]['id']}"
        assert client.get("tables/teeth.csv").status_code == 404
        client.post("tables")
        wait_until(lambda: not client.get("tables").json()["is_running"])
        assert [row["status"] for row in read_rows(client.get("tables/cases.csv").content)] == ["ok", "failed"]
        assert len(read_rows(client.get("tables/teeth.csv").content)) == 28

        scan.send_edit(0, np.flatnonzero(FDI == 37))
        measurements = client.get(f"{case_path}/measurements").json()
        assert len(measurements["analysis"]["teeth"]) == 27 and len(measurements["contact_colours"]) == 2
        assert "ann" in client.get(f"{case_path}/exports/analysis.html").text
        with zipfile.ZipFile(io.BytesIO(client.get(f"{case_path}/exports/solids.zip").content)) as archive:
            assert len(archive.namelist()) == 27 + 2
            assert trimesh.load(io.BytesIO(archive.read("lower.solids/36.stl")), "stl").is_watertight

        assert len(read_rows((tmp_path / "teeth.csv").read_bytes())) == 28
        scan.accept()
        assert [row["status"] for row in read_rows((tmp_path / "cases.csv").read_bytes())] == ["ok", "failed"]
        assert len(read_rows((tmp_path / "teeth.csv").read_bytes())) == 27
        assert len(json.loads((tmp_path / "ann.analysis.json").read_bytes())["teeth"]) == 27
