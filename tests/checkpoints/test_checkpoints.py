"""Saving of checkpoints, and recovery from corruption and from a full disk."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from checkpoint_steps import METADATA, list_step_names, make_weights, save_steps, verify_latest_step
from faults import find_largest_file, flip_bit, limit_file_size

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.weights import resolve_checkpoint
from dentaljax.config import PATH_SETTINGS, override_settings
from dentaljax.errors import UserError
from dentaljax.training.examples import _load_cached_examples
from dentaljax.training.tensorboard import TensorBoardWriter

CORRUPTIONS = {
    "flipped bit": lambda step: flip_bit(find_largest_file(step)),
    "truncated file": lambda step: os.truncate(find_largest_file(step), 100),
    "no arrays": lambda step: shutil.rmtree(step / "weights"),
    "truncated metadata": lambda step: os.truncate(step / "info" / "metadata", 100),
    "missing commit file": lambda step: (step / "commit_success.txt").unlink(),
    "truncated Orbax metadata": lambda step: os.truncate(step / "_CHECKPOINT_METADATA", 10),
    "no info": lambda step: shutil.rmtree(step / "info"),
}


@pytest.fixture(scope="module")
def saved_stage(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    save_steps(directory, 8, 9, 10)
    return directory


@pytest.fixture
def stage(saved_stage, tmp_path):
    return shutil.copytree(saved_stage, tmp_path / "finetune")


def test_two_newest_steps_are_retained(stage):
    assert list_step_names(stage) == ["10", "9"] and verify_latest_step(stage) == 10


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_step_falls_back_to_previous_step_and_never_restarts(corrupt, stage, caplog):
    corrupt(stage / "latest" / "10")
    assert verify_latest_step(stage) == verify_latest_step(stage) == 9
    (line,) = set(caplog.messages)
    assert "10 is corrupt" in line and "using step 9" in line
    corrupt(stage / "latest" / "9")
    with pytest.raises(UserError, match="no earlier one is intact"):
        resolve_checkpoint(stage.parent)


@pytest.mark.parametrize("step", [10, 11])
def test_next_save_replaces_corrupt_step_and_retains_intact_step(step, stage):
    flip_bit(find_largest_file(stage / "latest" / "10"))
    os.truncate(stage / "latest/10/_CHECKPOINT_METADATA", 10)
    save_steps(stage, step)
    assert list_step_names(stage) == [str(step), "9"] and verify_latest_step(stage) == step


def test_corrupt_best_falls_back_to_latest(stage, caplog):
    save_steps(stage, 3, kind="best")
    assert resolve_checkpoint(stage.parent).info.step == 3
    flip_bit(find_largest_file(stage / "best" / "3"))
    assert resolve_checkpoint(stage.parent).info.step == 10
    assert "using the latest weights" in caplog.text


def test_metadata_omits_settings_that_can_name_patients():
    settings = dict.fromkeys((*PATH_SETTINGS, "data.validation_patients"), "zebedee")
    stored_text = json.dumps(replace(METADATA, config=override_settings(METADATA.config, settings)).to_json())
    assert "zebedee" not in stored_text and CheckpointMetadata.from_json(json.loads(stored_text)) == METADATA


def test_newer_format_is_not_reported_as_corruption(stage):
    (stage / "latest/10/info/metadata").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match=r"10: .*format 2.*upgrade"):
        Checkpoint.find_newest(stage, "latest")


def test_save_deletes_temporary_directories(stage):
    for name in (".unfinished", ".discarded", "11.orbax-checkpoint-tmp", "12.orbax-checkpoint-tmp"):
        shutil.copytree(stage / "latest" / "9", stage / "latest" / name)
    save_steps(stage, 11)
    assert list_step_names(stage) == ["10", "11"] and verify_latest_step(stage) == 11


# Orbax's other arrays fail on its closed event loop. The command line hides that, and the library installs no hook.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("max_file_bytes", [10, 4000])
def test_full_disk_retains_last_step_and_reports_it(max_file_bytes, stage, caplog):
    with pytest.raises(UserError, match=r"11 \(File too large\): step 10 is intact"), limit_file_size(max_file_bytes):
        save_steps(stage, 11)
    assert verify_latest_step(stage) == 10 and list_step_names(stage) == ["10", "9"] and not caplog.records


def test_full_disk_raises_in_input_cache_and_tensorboard(tmp_path):
    method, writer = METADATA.method, TensorBoardWriter(tmp_path, 1)
    with pytest.raises(UserError, match="File too large"), limit_file_size(10_000):
        _load_cached_examples("full", method, 3, lambda: map(make_weights, range(3)), "")
    np.testing.assert_equal(
        _load_cached_examples("full", method, 3, lambda: map(make_weights, range(3)), "")[2], make_weights(2)
    )
    with pytest.raises(OSError, match="File too large"), limit_file_size(10):
        for step in range(10_000):
            writer.add_scalar("loss", 1.0, step)
    writer.close()
