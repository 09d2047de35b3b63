"""What the recipient of a checkpoint can open, and what it must not reveal."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from repository import ROOT
from runs import assert_trees_equal, find_latest_checkpoint, read_error_line, read_metrics, run_training
from scan_files import write_arch_scan

import dentaljax
from dentaljax.checkpoints.store import Checkpoint
from dentaljax.cli import main
from dentaljax.errors import UserError

pytestmark = pytest.mark.usefixtures("quick_compiles")

MANUAL_PATH = ROOT / "docs" / "training.md"
PATIENT_NAME = "zebedee"


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, quick_compiles):
    """The patient's name is in the scans' names, and in the paths of the data, of `init_from` and of the workdir."""
    root = tmp_path_factory.mktemp(PATIENT_NAME)
    for seed, split in enumerate(("train", "validation", "test")):
        write_arch_scan(root / "scans" / split / f"{PATIENT_NAME}{seed}_upper.obj", seed)
    data = f"data.dir={root / 'scans'}"
    assert run_training(root / "initial", data, "stages=pretrain", "pretrain.validations=1") == 0
    stages = "stages=pretrain,finetune,evaluate"
    assert run_training(root / "RUN", data, stages, f"init_from={root / 'initial' / 'pretrain'}") == 0
    return root / "RUN"


def test_manual_example_runs_without_this_package(workdir):
    (example,) = re.findall(r"```python\n(import orbax.*?)```", MANUAL_PATH.read_text(), re.DOTALL)
    script = f"""import sys; sys.modules["dentaljax"] = None
{example}
import jax, json
latest = ocp.CheckpointManager("RUN/pretrain/latest").restore(4)
print(json.dumps([sorted(latest), [float(leaf.sum()) for leaf in jax.tree.leaves(checkpoint["variables"])]]))
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=workdir.parent, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    item_names, sums = json.loads(process.stdout.splitlines()[-1])
    assert item_names == ["info", "optimiser", "variables"]
    assert sums == [
        leaf.sum() for leaf in jax.tree.leaves(Checkpoint.find_newest(workdir / "finetune", "best").load_variables())
    ]


def test_checkpoints_and_exports_hold_no_path_or_scan_name(workdir, tmp_path):
    assert main(["export", str(workdir), "--out", str(tmp_path / "weights.npz")]) == 0
    files = [path for pattern in ("*/latest/**/*", "*/best/**/*") for path in workdir.glob(pattern) if path.is_file()]
    assert {"metadata", "commit_success.txt", "_CHECKPOINT_METADATA"} <= {path.name for path in files}
    for path in [*files, tmp_path / "weights.npz"]:
        assert PATIENT_NAME.encode() not in path.read_bytes(), path


def test_manual_lists_the_workdir_files_with_names(workdir):
    section = MANUAL_PATH.read_text().partition("## Files that can name patients")[2].partition("\n## ")[0]
    files = [path for path in workdir.rglob("*") if path.is_file() and PATIENT_NAME.encode() in path.read_bytes()]
    assert files and all(f"`{path.relative_to(workdir)}`" in section for path in files), files


@pytest.mark.parametrize(
    ("name", "stage", "kind"),
    [
        ("pretrain", "pretrain", "latest"),
        ("pretrain/best", "pretrain", "best"),
        ("finetune", "finetune", "best"),
        ("finetune/latest", "finetune", "latest"),
        ("finetune/latest/4", "finetune", "latest"),
    ],
)
def test_directory_in_workdir_selects_its_weights(name, stage, kind, workdir):
    model, expected = dentaljax.load(workdir / name), Checkpoint.find_newest(workdir / stage, kind)
    assert model.info == expected.info
    assert_trees_equal(model.variables, expected.load_variables())


def test_renamed_stage_directory_exports(workdir, tmp_path):
    shutil.copytree(workdir / "pretrain", tmp_path / "backbone")
    assert main(["export", str(tmp_path / "backbone"), "--out", str(tmp_path / "weights.npz")]) == 0
    assert dentaljax.load(tmp_path / "weights.npz").info == find_latest_checkpoint(workdir, "pretrain").info


def test_stage_directory_is_evaluated_on_the_data_of_its_run(workdir, tmp_path):
    assert main(["evaluate", str(workdir / "finetune"), "--out", str(tmp_path / "scores.json")]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy"] == read_metrics(workdir)["accuracy"]


def test_stage_directory_is_not_trained_into(workdir, capsys):
    assert run_training(workdir / "pretrain", f"data.dir={workdir.parent / 'scans'}") == 1
    assert "is one stage of a run" in read_error_line(capsys)


def test_local_path_that_epath_maps_to_a_bucket_is_rejected():
    from dentaljax.checkpoints.arrays import _convert_path

    with pytest.raises(UserError, match="would treat the local path /gs/lab/run as gs://lab/run"):
        _convert_path(Path("/gs/lab/run"))


def test_segmenting_does_not_import_orbax():
    script = """import sys, dentaljax.cli, dentaljax.backend.runtime
dentaljax.segment, dentaljax.load()
assert not {"orbax.checkpoint", "gcsfs"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
