"""Small cases and servers for the tests of `serve`. A stub network returns the labels that a scan file embeds.

Run as a script, this serves the directory and the port in its arguments.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import httpx
import numpy as np
from repository import ROOT
from scan_files import encode_polydata, write_file
from segmentations import make_segmentation

from dentaljax.analysis.case import analyse_segmentations
from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.read import read_scan
from dentaljax.outputs.save import save
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.segmentation.labelled_pose import fit_labelled_pose
from dentaljax.server.context import Model, ServerContext
from dentaljax.server.run import create_server, open_listener, serve_directory
from dentaljax.server.security import Credentials

TOKEN = "test/token+1"
PATIENT_SEED = 3
FACE_COUNT = 6000


@cache
def make_jaw(jaw):
    """Return a synthetic jaw of 14 teeth and its FDI numbers. The two jaws are in occlusion."""
    mesh, fdi = generate_jaw(PATIENT_SEED, jaw)
    small = resample_mesh(mesh, FACE_COUNT)
    fdi = fdi[find_nearest_faces(mesh, small)]
    vertices = small.vertices - (0, 0, np.quantile(small.vertices[:, 2], 0.95))
    vertices = vertices * (-1, 1, -1) if jaw == "upper" else vertices
    return Mesh(vertices.astype(np.float32), small.faces), fdi


def encode_scan(jaw="lower", prediction=None):
    mesh, fdi = make_jaw(jaw)
    arrays = {"Prediction": fdi if prediction is None else prediction, "Truth": fdi}
    return encode_polydata(mesh.vertices, mesh.faces, storage="raw", cell_arrays=arrays)


def segment_stub(path, jaw=None):
    """Return the embedded prediction, marked for review if it is not the embedded truth."""
    scan = read_scan(path)
    fdi, truth = (scan.cell_arrays[name].astype(np.int8) for name in ("Prediction", "Truth"))
    wrong_numbers = ", ".join(map(str, np.setdiff1d(fdi[fdi != truth], 0)))
    review = (f"uncertain numbers: {wrong_numbers}",) if wrong_numbers else ()
    return replace(make_segmentation(scan, fdi, fit_labelled_pose(scan, truth, "millimetres")), review=review)


def analyse_stub(upper, lower):
    return analyse_segmentations(upper and segment_stub(upper), lower and segment_stub(lower))


STUB_MODEL = Model(segment_stub, analyse_stub)


def write_segmented_scan(path, jaw="lower", prediction=None, write=()):
    save(segment_stub(write_file(path, encode_scan(jaw, prediction))), path.with_suffix(".json"), write)
    return path


def read_fields(path):
    return json.loads(path.with_suffix(".json").read_bytes())


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        assert time.monotonic() < deadline, "the condition did not become true"
        time.sleep(0.05)
    return value


@contextmanager
def run_server(directory, model=STUB_MODEL):
    """Serve `directory` from a thread. Yield an authenticated client, with `page_url`, `context` and `credentials`."""
    context, credentials = ServerContext(directory, model), Credentials(TOKEN)
    context.index.refresh()
    server = create_server(context, credentials)
    with open_listener(0) as listener, context.background.run_threads():
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": 120, "trust_env": False, "verify": False}
        try:
            with httpx.Client(base_url=f"{origin}/api/v1/", **options) as client:
                vars(client).update(
                    origin=origin, page_url=origin + credentials.page_path, context=context, credentials=credentials
                )
                yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def list_scans(client):
    """Return the summaries by file name, once no scan is waiting for segmentation."""

    def list_finished_scans():
        scans = [scan for case in client.get("cases").json()["cases"] for scan in case["scans"]]
        return all(scan["status"] not in ("queued", "segmenting") for scan in scans) and [scans]

    return {scan["name"]: scan for scan in wait_until(list_finished_scans)[0]}


@contextmanager
def run_server_process(directory, port=0):
    """Yield the page's URL, and kill the server without letting it clean up."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, __file__, directory, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    listener = open_listener(int(sys.argv[2]))
    serve_directory(Path(sys.argv[1]), STUB_MODEL, listener, TOKEN, lambda url, _: print(url, flush=True))
