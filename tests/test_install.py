"""A new user's first commands, in a new environment outside the checkout. They need `uv` and a package index."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from scan_files import encode_binary_stl, write_file

from dentaljax.scans.synthetic import generate_jaw

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", ["3.12", "3.14"])
def test_installed_package_trains_and_segments_without_warnings(python, source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "JAX_"))}
    environment["DENTALJAX_CACHE"] = str(tmp_path / "cache")

    def run_command(*argv):
        result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    if subprocess.run(["uv", "python", "find", python], capture_output=True).returncode:
        pytest.skip(f"uv finds no Python {python}")
    requirement = f"dentaljax @ git+{ROOT.as_uri()}"  # the last commit
    if source == "wheel":
        run_command("uv", "build", ROOT, "--out-dir", tmp_path / "dist")
        (requirement,) = tmp_path.glob("dist/*.whl")
    run_command("uv", "venv", "--python", python, "--no-python-downloads", "venv")
    run_command("uv", "pip", "install", "--python", "venv", requirement)
    dentaljax = tmp_path / "venv/bin/dentaljax"

    # The whole demo takes minutes, so it is run once.
    should_run_demo = (python, source) == ("3.14", "wheel")
    trained = run_command(dentaljax, "train", "--config=point_gpt" if should_run_demo else "--config=point_gpt:tiny")
    (workdir,) = tmp_path.glob("runs/point_gpt-*-synthetic")
    assert (workdir / "report.html").exists()
    assert not should_run_demo or json.loads((workdir / "metrics.json").read_bytes())["accuracy"] > 70

    mesh, fdi = generate_jaw(515_151, "lower")
    scan = write_file(tmp_path / "jaw.stl", encode_binary_stl(mesh))
    segmented = run_command(dentaljax, "segment", scan, "--out", ".", "--write=png,html")
    assert (json.loads((tmp_path / "jaw.json").read_bytes())["face_labels"] == fdi).mean() > 0.9
    assert not segmented.stderr
    assert all(line.startswith("building") for line in trained.stderr.splitlines() if line), trained.stderr
