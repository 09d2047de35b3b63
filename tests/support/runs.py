"""Helpers for tests of whole runs."""

import json

import jax
import numpy as np

from dentaljax.checkpoints.store import Checkpoint
from dentaljax.cli import main


def make_train_arguments(workdir, *settings, config="point_mae:tiny"):
    return ["train", f"--config={config}", f"--workdir={workdir}", *(f"--config.{setting}" for setting in settings)]


def run_training(workdir, *settings, **options):
    return main(make_train_arguments(workdir, *settings, **options))


def find_latest_checkpoint(workdir, stage):
    return Checkpoint.find_newest(workdir / stage, "latest")


def read_metrics(workdir):
    return json.loads((workdir / "metrics.json").read_text())


def assert_trees_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def read_error_line(capsys):
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error: ")]
    return line
