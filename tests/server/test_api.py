"""`segment` and `analyse` over HTTP, and the schemas."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import jsonschema
import psutil
import pytest
from repository import ROOT
from scan_files import encode_binary_stl, write_file
from serving import STUB_MODEL, TOKEN, encode_scan, make_jaw, run_server, segment_stub, wait_until

from dentaljax.cli import main
from dentaljax.errors import UserError
from dentaljax.io.read import read_scan
from dentaljax.server.jobs import MAX_PENDING_JOB_COUNT
from dentaljax.server.run import open_listener


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("empty")) as client:
        yield client


def test_label_file_follows_its_schema_and_nothing_is_stored(client):
    fields = client.post("segment", params={"filename": "Ann/lower.vtp"}, content=encode_scan()).json()
    assert fields["face_labels"] == make_jaw("lower")[1].tolist() and fields["id_patient"] == "Ann"
    schema = client.get("label-file.schema.json").json()
    jsonschema.validate(fields, schema)
    assert set(fields) <= set(schema["properties"])
    for invalid in ({}, {"labels": [0.5]}, {"labels": [0], "face_braces": [2]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(invalid, schema)
    assert not list(client.context.directory.root.iterdir())


def test_manual_lists_every_endpoint_in_the_openapi_schema(client):
    schema = client.get("openapi.json").json()
    operations = {
        f"{method.upper()} {path.removeprefix('/api/v1')}": operation
        for path, methods in schema["paths"].items()
        for method, operation in methods.items()
    }
    documented = re.findall(r"^\| `([A-Z]+ /[^`?]*)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert set(documented) == {*operations, "GET /openapi.json"}
    assert all(operation["security"] and "4XX" in operation["responses"] for operation in operations.values())


@pytest.mark.parametrize(
    ("name", "content"), [("a.stl", b""), ("a.ply", b"ply\nformat"), ("a.txt", b"text"), ("<b>é.obj", b"v 0 0 0")]
)
def test_invalid_scan_gets_the_command_line_message(name, content, client, tmp_path):
    with pytest.raises(UserError) as error:
        read_scan(write_file(tmp_path / name, content))
    for endpoint in ("segment", "scans"):
        response = client.post(endpoint, params={"filename": name}, content=content)
        assert response.status_code == 422
        assert response.json() == {"detail": str(error.value).replace(f"{tmp_path}{os.sep}", "")}


@pytest.mark.parametrize(
    ("path", "options", "status", "message"),
    [
        ("segment", {"content": b"x"}, 422, "filename: Field required"),
        ("segment?filename=a.stl&jaw=left", {}, 422, "jaw: Input should be 'upper' or 'lower'"),
        ("analyse", {"content": b"x"}, 422, "expected a multipart form"),
        ("analyse", {"files": {"bite": ("a.stl", b"x")}}, 422, "not 'bite'"),
        ("analyse", {"files": {"upper": ("a.stl", b"")}}, 422, "upper/a.stl: it is empty"),
        ("scans/unknown/accept", {"json": {"version": ""}}, 404, "no scan has the id"),
    ],
)
def test_invalid_request_gets_one_message(path, options, status, message, client):
    response = client.post(path, **options)
    assert response.status_code == status and message in response.json()["detail"]


def test_full_queue_is_rejected_and_recovers(tmp_path):
    is_released = threading.Event()
    model = replace(STUB_MODEL, segment=lambda path, jaw: is_released.wait(120) and segment_stub(path))
    with run_server(tmp_path, model) as client, ThreadPoolExecutor(MAX_PENDING_JOB_COUNT + 1) as executor:
        content = encode_scan()
        futures = [
            executor.submit(client.post, "segment?filename=a.vtp", content=content)
            for _ in range(MAX_PENDING_JOB_COUNT + 1)
        ]
        (rejected,) = wait_until(lambda: [future.result() for future in futures if future.done()])
        assert rejected.status_code == 503 and rejected.headers["Retry-After"]
        assert client.get("cases").status_code == 200
        is_released.set()
        assert sum(future.result().status_code == 200 for future in futures) == MAX_PENDING_JOB_COUNT
        assert client.post("segment?filename=a.vtp", content=content).status_code == 200


@pytest.mark.slow
def test_memory_is_flat_over_500_requests_from_8_clients(client):
    content = encode_scan()

    def send_requests(count):
        with ThreadPoolExecutor(8) as executor:
            statuses = executor.map(
                lambda _: client.post("segment?filename=a.vtp", content=content).status_code, range(count)
            )
            assert set(statuses) == {200}
        return psutil.Process().memory_info().rss

    baseline = send_requests(100)
    assert send_requests(500) - baseline < 250 * len(content)


@pytest.mark.parametrize(("arguments", "message"), [("absent", "expected a directory"), (". --port 70000", "--port")])
def test_invalid_command_gets_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["serve", *arguments.split()]) == 1
    assert message in (error := capsys.readouterr().err) and error.count("\n") == 1


def test_port_in_use_is_reported(tmp_path, capsys):
    with open_listener(0) as listener:
        assert main(["serve", str(tmp_path), "--port", str(listener.getsockname()[1])]) == 1
    assert "--port 0 selects a free port" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_manual_curl_examples_equal_the_command_line(tmp_path, monkeypatch):
    """With the real command and the shipped weights."""
    monkeypatch.chdir(tmp_path)
    for jaw in ("upper", "lower"):
        write_file(tmp_path / f"ann_{jaw}.stl", encode_binary_stl(make_jaw(jaw)[0]))
    (tmp_path / "scans").mkdir()
    environment = os.environ | {"DENTALJAX_TOKEN": TOKEN, "PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", "dentaljax", "serve", "scans", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url = httpx.URL(server.stdout.readline().strip())
            listeners = [item for item in psutil.Process(server.pid).net_connections() if item.status == "LISTEN"]
            assert [tuple(listener.laddr) for listener in listeners] == [("127.0.0.1", url.port)]
            (script,) = re.findall(r"```sh\n(curl .*?)```", (ROOT / "docs/api.md").read_text("utf-8"), re.DOTALL)
            subprocess.run(["bash", "-ec", script.replace("8642", str(url.port))], env=environment, check=True)
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 130

    labels, analysis = (tmp_path / name for name in ("labels.json", "analysis.json"))
    assert main(["segment", "ann_upper.stl", "--out", "out"]) == 0
    assert main(["analyse", "ann_upper.stl", "ann_lower.stl", "--out", "analysed"]) == 0
    expected_labels = json.loads((tmp_path / "out/ann_upper.json").read_bytes())
    assert json.loads(labels.read_bytes()) | {"seal": "", "id_patient": ""} == expected_labels | {
        "seal": "",
        "id_patient": "",
    }
    (expected_analysis,) = (json.loads(path.read_bytes()) for path in tmp_path.glob("analysed/*.analysis.json"))
    actual_analysis = json.loads(analysis.read_bytes())
    assert len(actual_analysis["teeth"]) > 24 and actual_analysis.items() <= expected_analysis.items()
