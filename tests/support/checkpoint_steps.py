"""Small checkpoint steps, whose arrays are determined by the step number."""

from dataclasses import replace

import numpy as np
from methods import load_test_config

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.writer import CheckpointWriter

METADATA = CheckpointMetadata(load_test_config("point_mae:tiny"), "finetune", ["a", "b"], "scratch", "", [], [])


def make_weights(step):
    return {f"layer {index}": np.random.default_rng([step, index]).random(2000, np.float32) for index in range(6)}


def save_steps(stage_directory, *steps, kind="latest"):
    writer = CheckpointWriter(stage_directory, kind)
    for step in steps:
        writer.save_step(replace(METADATA, step=step), weights=make_weights(step))
    writer.close()


def verify_latest_step(stage_directory):
    """Return the number of the newest intact step, after checking its arrays."""
    checkpoint = Checkpoint.find_newest(stage_directory, "latest")
    np.testing.assert_equal(checkpoint.restore_item("weights", make_weights(0)), make_weights(checkpoint.info.step))
    return checkpoint.info.step


def list_step_names(stage_directory):
    return sorted(path.name for path in (stage_directory / "latest").iterdir())
