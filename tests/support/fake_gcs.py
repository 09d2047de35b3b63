"""An in-memory bucket on the loopback address, with the part of the JSON API that gcsfs and TensorStore use."""

import itertools
import json
import re
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

BUCKET = "test-bucket"
TIMESTAMP = "2020-01-01T00:00:00.000Z"


class FakeBucket(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}  # name -> (content, resource)
        self.generations, self.lock = itertools.count(1), threading.Lock()
        self.rejected_upload_pattern = None

    def put_object(self, name, content, metadata=None):
        resource = {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": str(len(content))}
        resource |= {"generation": str(next(self.generations)), "metageneration": "1", "metadata": metadata or {}}
        self.objects[name] = content, resource | {"updated": TIMESTAMP, "timeCreated": TIMESTAMP}
        return self.objects[name][1]

    def list_objects(self, prefix="", delimiter="", startOffset="", endOffset="\U0010ffff", **_):
        names = sorted(name for name in self.objects if name.startswith(prefix) and startOffset <= name < endOffset)
        nested = {name for name in names if delimiter and delimiter in name.removeprefix(prefix)}
        return {
            "kind": "storage#objects",
            "items": [self.objects[name][1] for name in names if name not in nested],
            "prefixes": sorted({name[: name.index(delimiter, len(prefix)) + 1] for name in nested}),
        }


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, headers = self.route_request(urlsplit(self.path), body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = handle_request

    def handle(self):
        with suppress(ConnectionError):  # gcsfs races two requests and cancels the slower one
            super().handle()

    def log_message(self, *_):
        pass

    def route_request(self, url, body):
        query = dict(parse_qsl(url.query))
        match = re.fullmatch(rf"(?:/download|/upload)?/storage/v1/b/{BUCKET}(/o/?(.*))?", url.path)
        if not match:
            return make_error(404)
        if self.command == "POST":
            return self.handle_upload(query, body)
        if not (name := unquote(match[2] or "")):
            return 200, self.server.list_objects(**query) if match[1] else {"name": BUCKET}, {}
        if name not in self.server.objects:
            return make_error(404)
        content, resource = self.server.objects[name]
        if query.get("ifGenerationMatch", resource["generation"]) != resource["generation"]:
            return make_error(412)
        if query.get("ifGenerationNotMatch") == resource["generation"]:
            return 304, b"", {}
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return 200, resource, {}
        headers = {"x-goog-generation": resource["generation"], "x-goog-metageneration": "1"}
        if "Range" not in self.headers:
            return 200, content, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        part = content[start : int(last) + 1 if first and last else None]
        return 206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}

    def handle_upload(self, query, body):
        if query["uploadType"] == "resumable":  # the tests' files fit in one chunk, which is a plain upload
            name = json.loads(body)["name"]
            return (
                200,
                b"",
                {"Location": f"{self.server.url}/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name={name}"},
            )
        description = query
        if query["uploadType"] == "multipart":
            boundary = b"--" + self.headers.get_boundary().encode()
            parts = [part.partition(b"\n\n")[2][:-1] for part in body.split(boundary)[1:3]]
            description, body = json.loads(parts[0]), parts[1]
        name, pattern = description["name"], self.server.rejected_upload_pattern
        if pattern and re.search(pattern, name):
            return make_error(403)
        generation = self.server.objects[name][1]["generation"] if name in self.server.objects else "0"
        if query.get("ifGenerationMatch", generation) != generation:
            return make_error(412)
        return 200, self.server.put_object(name, body, description.get("metadata")), {}


def make_error(status):
    return status, {"error": {"code": status, "message": f"status {status}"}}, {}


def block_external_hosts(patch):
    """Fail any name look-up or connection from Python that is not for the loopback address."""
    get_address_info, connect = socket.getaddrinfo, socket.socket.connect

    def get_loopback_address_info(host, *arguments, **options):
        assert host == "127.0.0.1", f"look-up of {host}"
        return get_address_info(host, *arguments, **options)

    def connect_to_loopback(self, address):
        assert self.family == socket.AF_UNIX or address[0] == "127.0.0.1", f"connection to {address}"
        return connect(self, address)

    patch.setattr(socket, "getaddrinfo", get_loopback_address_info)
    patch.setattr(socket.socket, "connect", connect_to_loopback)


@contextmanager
def serve_fake_bucket():
    """Route every client to a new bucket, with credential discovery off. TensorStore reads its URL once a process."""
    import fsspec
    import gcsfs.core
    from etils.epath import backend, gpath
    from orbax.checkpoint._src.path import gcs_utils

    with FakeBucket() as server, pytest.MonkeyPatch.context() as patch:
        environment = {
            "STORAGE_EMULATOR_HOST": server.url,
            "TENSORSTORE_GCS_HTTP_URL": server.url,
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "token",
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        block_external_hosts(patch)
        # The default subclass of this client, and Orbax, would ask Google's gRPC API for the bucket's layout.
        client = gcsfs.core.GCSFileSystem(token="anon", endpoint_url=server.url, skip_instance_cache=True)
        patch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
        patch.setattr(gpath, "_is_tf_installed", lambda: False)
        patch.setattr(
            backend.fsspec_backend, "_get_filesystem", lambda name: client if name == "gcs" else fsspec.filesystem(name)
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
