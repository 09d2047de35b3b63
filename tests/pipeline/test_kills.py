"""Commands that are repeatedly interrupted at random times give the same results as uninterrupted ones."""

import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from runs import assert_trees_equal, find_latest_checkpoint, make_train_arguments, read_metrics
from scan_files import write_arch_scan

from dentaljax.checkpoints.store import Checkpoint
from dentaljax.training.log import read_log
from tfds_builders import open_dataset
from tfds_builders.example import encode_record

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiles")]

STOP_SIGNALS = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT]
# With a save after every step, most kills interrupt a save. There must be enough steps for all the signals.
SAVE_EVERY_STEP = ("checkpoint_seconds=0", "pretrain.steps=50", "finetune.steps=50")


def start_command(arguments):
    command = [sys.executable, "-m", "dentaljax", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def read_output(process):
    """Return the output of `process`. The pipe closes only when its workers have also exited."""
    output = process.communicate(timeout=900 if process.poll() is None else 20)[0]
    assert "Traceback" not in output and "corrupt" not in output, output
    return output


def run_to_completion(arguments):
    process = start_command(arguments)
    output = read_output(process)
    assert process.returncode == 0 and "warn" not in output.lower(), output


def run_with_interruptions(arguments, directory, pattern, max_delay_seconds):
    """Send each signal at most `max_delay_seconds` after a file that matches `pattern` changes, then complete."""
    rng, stop_count = random.Random(0), 0

    def list_modifications():
        with suppress(FileNotFoundError):  # as it is being replaced
            return {(path, path.stat().st_mtime_ns) for path in directory.glob(pattern)}
        return set()

    for signal_number in rng.sample(STOP_SIGNALS, len(STOP_SIGNALS)):
        before, process = list_modifications(), start_command(arguments)
        while process.poll() is None and list_modifications() <= before:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, max_delay_seconds))
        process.send_signal(signal_number)
        stop_count += process.wait() != 0
        output = read_output(process)
        assert signal_number == signal.SIGKILL or "warn" not in output.lower(), output
    assert stop_count >= 4
    run_to_completion(arguments)


def assert_runs_equal(interrupted, uninterrupted, stages):
    for stage in stages:
        assert_trees_equal(
            find_latest_checkpoint(interrupted, stage).load_variables(),
            find_latest_checkpoint(uninterrupted, stage).load_variables(),
        )
        assert read_log(interrupted / stage) == read_log(uninterrupted / stage)
    assert read_metrics(interrupted) == read_metrics(uninterrupted)


def test_interrupted_build_gives_the_same_dataset(tmp_path):
    scans, uninterrupted, interrupted = tmp_path / "scans", tmp_path / "whole", tmp_path / "broken"
    for seed in range(60):  # enough for all the signals
        write_arch_scan(scans / f"{seed}_upper.obj", seed)
    arguments = ["build", "scan_folder", "--source", scans, "--data-dir"]
    run_to_completion([*arguments, uninterrupted])
    run_with_interruptions([*arguments, interrupted], interrupted, "scan_folder/incomplete*/*/*.npz", 0.3)
    actual, expected = open_dataset(interrupted), open_dataset(uninterrupted)
    assert actual.index == expected.index and not list(interrupted.glob("scan_folder/incomplete*"))
    assert_trees_equal(
        *([encode_record(r) for split in dataset.splits.values() for r in split] for dataset in (actual, expected))
    )


def test_interrupted_training_gives_the_same_checkpoints(tmp_path):
    uninterrupted, interrupted = tmp_path / "whole", tmp_path / "broken"
    run_to_completion(make_train_arguments(uninterrupted, *SAVE_EVERY_STEP))
    run_with_interruptions(make_train_arguments(interrupted, *SAVE_EVERY_STEP), interrupted, "*/latest/[0-9]*", 3)
    assert_runs_equal(interrupted, uninterrupted, ("pretrain", "finetune"))
    assert_trees_equal(
        *(
            Checkpoint.find_newest(workdir / "finetune", "best").load_variables()
            for workdir in (interrupted, uninterrupted)
        )
    )


def test_interrupted_study_gives_the_same_results(tmp_path):
    uninterrupted, interrupted = tmp_path / "whole", tmp_path / "broken"
    arguments = ["study", "limited-labels", "--preset=tiny", "--models=point_mae", "--seeds=2", "--fractions=0.5"]
    run_to_completion([*arguments, "--workdir", uninterrupted])
    run_with_interruptions([*arguments, "--workdir", interrupted], interrupted, "*/*/*/log.jsonl", 2)
    assert (interrupted / "results.csv").read_text() == (uninterrupted / "results.csv").read_text()
    for run in (uninterrupted / "runs").iterdir():
        assert_runs_equal(interrupted / "runs" / run.name, run, ("finetune",))
