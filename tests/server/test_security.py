"""What the server refuses."""

import http.client
from urllib.parse import unquote

import httpx
import pytest
from scan_files import write_file
from serving import TOKEN, encode_scan, list_scans, run_server, write_segmented_scan

from dentaljax.io.scan import MAX_BYTES

UNUSUAL_NAME = 'a"; b=é\r\nX-Added: 1'


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("security")
    served, private = root / "served", write_segmented_scan(root / "private/secret.vtp")
    write_segmented_scan(served / f"{UNUSUAL_NAME}.vtp")
    write_file(served / "linked_labels.vtp", encode_scan()).with_suffix(".json").symlink_to(
        private.with_suffix(".json")
    )
    (served / "linked_scan.vtp").symlink_to(private)
    (served / "linked_directory").symlink_to(private.parent)
    (served / "teeth.csv").symlink_to(private.with_suffix(".json"))
    return root


@pytest.fixture(scope="module")
def client(root):
    with run_server(root / "served") as client:
        yield client


def send_headers(client, method, path, headers):
    """Send `path` unnormalised and with no body, and return the status."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.request(method, path, headers={"Authorization": f"Bearer {TOKEN}"} | headers)
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é"]
)
def test_every_path_needs_the_token(authorization, client):
    api_paths = client.get("openapi.json").json()["paths"]
    paths = {path: next(iter(methods)).upper() for path, methods in api_paths.items()}
    paths |= dict.fromkeys(["/", "/editor/main.js", "/viewer/viewer.js", "/api/v1/openapi.json", "/t/wrong/"], "GET")
    statuses = {send_headers(client, method, path, {"Authorization": authorization}) for path, method in paths.items()}
    assert statuses == {401}


def test_page_path_carries_the_token_and_launch_path_works_once(client):
    launch_url = client.origin + client.credentials.launch_path
    with httpx.Client(follow_redirects=True, trust_env=False, verify=False) as anonymous:
        page = anonymous.get(launch_url)
        assert page.url == client.page_url and "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert anonymous.get(f"{client.page_url}api/v1/cases").headers["Cache-Control"] == "no-store"
        assert anonymous.get(launch_url).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
        ({"Host": "localhost:1@example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(headers, status, client):
    assert send_headers(client, "GET", "/api/v1/cases", headers) == status


@pytest.mark.parametrize("path", ["segment?filename=a.stl", "analyse", "scans?filename=a.stl"])
def test_oversized_upload_is_rejected_before_its_body_is_sent(path, client):
    assert send_headers(client, "POST", f"/api/v1/{path}", {"Content-Length": str(MAX_BYTES + 1)}) == 413


@pytest.mark.parametrize("path", ["/editor/../app.py", "/editor/%2e%2e/app.py", "/viewer/..%2fviewer.py"])
def test_static_paths_stay_in_their_directory(path, client):
    assert send_headers(client, "GET", path, {}) == 404


def test_links_to_outside_files_are_not_served(client):
    scans = list_scans(client)
    assert len(scans) == 2 and "outside the served directory" in scans["linked_labels.vtp"]["reasons"][0]
    paths = [f"scans/{scans['linked_labels.vtp']['id']}{suffix}" for suffix in ("", "/thumbnail")]
    assert {client.get(path).status_code for path in (*paths, "tables/teeth.csv")} == {403}


def test_scan_that_becomes_a_link_is_not_served(root, tmp_path):
    path = write_segmented_scan(tmp_path / "a.vtp")
    with run_server(tmp_path) as client:
        scan_id = list_scans(client)["a.vtp"]["id"]
        assert client.get(f"scans/{scan_id}/mesh").status_code == 200
        path.unlink()
        path.symlink_to(root / "private/secret.vtp")
        assert client.get(f"scans/{scan_id}/mesh").status_code in (403, 404)


@pytest.mark.parametrize(
    "name", ["../a.vtp", "{root}/a.vtp", "b/../../a.vtp", "linked_directory/a.vtp", ".dentaljax/a.vtp", "a\0.vtp", ""]
)
def test_upload_stays_in_the_directory(name, client, root):
    response = client.post("scans", params={"filename": name.format(root=root)}, content=encode_scan())
    assert response.status_code in (403, 422) and not list(root.rglob("a.vtp"))


def test_file_name_is_encoded_in_headers(client):
    (case,) = (case for case in client.get("cases").json()["cases"] if "X-Added" in case["name"])
    headers = client.get(f"cases/{case['id']}/exports/cases.csv").headers
    assert "X-Added" not in headers
    assert unquote(headers["Content-Disposition"]) == f"attachment; filename*=UTF-8''{UNUSUAL_NAME}.cases.csv"
