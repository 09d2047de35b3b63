"""A resumed run gives exactly the results of an uninterrupted one."""

import signal
import subprocess
import sys
import time

import pytest
from runs import assert_trees_equal, find_latest_checkpoint, make_train_arguments, read_metrics

from dentaljax.training.log import read_log

pytestmark = pytest.mark.usefixtures("quick_compiles")

SETTINGS = ("pretrain.steps=150", "finetune.steps=150", "pretrain.validations=10", "finetune.validations=10")


def start_training(workdir, config):
    command = [sys.executable, "-m", "dentaljax", *make_train_arguments(workdir, *SETTINGS, config=config)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_to_completion(workdir, config):
    process = start_training(workdir, config)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def interrupt_stage(workdir, config, stage, signal_number):
    """Send `signal_number` once `stage` has a checkpoint, and return the output."""
    process = start_training(workdir, config)
    while not any(path.name.isdigit() for path in (workdir / stage / "latest").glob("*")):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)
    process.send_signal(signal_number)
    output = process.communicate()[0]
    assert process.returncode != 0
    assert 0 < find_latest_checkpoint(workdir, stage).info.step < 150
    return output


@pytest.mark.parametrize(
    ("config", "signals_by_stage"),
    [
        ("point_gpt:tiny", {"pretrain": signal.SIGTERM, "finetune": signal.SIGKILL}),
        # With its queue and key network.
        pytest.param("point_bert:tiny", {"pretrain": signal.SIGKILL}, marks=pytest.mark.slow),
    ],
)
def test_killed_run_resumes_to_the_same_weights(config, signals_by_stage, tmp_path):
    uninterrupted, interrupted = tmp_path / "whole", tmp_path / "broken"
    run_to_completion(uninterrupted, config)
    for stage, signal_number in signals_by_stage.items():
        output = interrupt_stage(interrupted, config, stage, signal_number)
        if signal_number == signal.SIGTERM:
            assert f"{stage} {find_latest_checkpoint(interrupted, stage).info.step}/150: saved" in output
    step = find_latest_checkpoint(interrupted, stage).info.step
    assert f"{stage}: resuming from step {step}" in run_to_completion(interrupted, config)
    for stage in ("pretrain", "finetune"):
        assert_trees_equal(
            find_latest_checkpoint(interrupted, stage).load_variables(),
            find_latest_checkpoint(uninterrupted, stage).load_variables(),
        )
        assert read_log(interrupted / stage) == read_log(uninterrupted / stage)
    assert read_metrics(interrupted) == read_metrics(uninterrupted)
