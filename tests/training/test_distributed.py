"""One run in two processes, connected on the loopback address."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax.flatten_util import ravel_pytree
from launchers import make_open_mpi_variables, make_slurm_variables
from runs import (
    assert_trees_equal,
    find_latest_checkpoint,
    make_train_arguments,
    read_error_line,
    read_metrics,
    run_training,
)

from dentaljax.cli import main
from dentaljax.training.log import read_log

pytestmark = pytest.mark.usefixtures("quick_compiles")

CONFIG = "dgcnn:tiny"


def describe_launch(launcher, port, host_count, host_index):
    """Return the options and the environment variables of one host."""
    if launcher == "options":
        return [f"--coordinator=127.0.0.1:{port}", f"--hosts={host_count}", f"--host={host_index}"], {}
    make_variables = {"slurm": make_slurm_variables, "ompi": make_open_mpi_variables}[launcher]
    loopback = {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    return [], make_variables(host_count, host_index) | loopback


@contextmanager
def launch_hosts(*commands, launcher="options"):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    with ExitStack() as stack:
        processes = []
        for host, command in enumerate(commands):
            options, variables = describe_launch(launcher, port, len(commands), host)
            process = subprocess.Popen(
                [sys.executable, "-m", "dentaljax", *command, *options],
                env=environment | variables | {"JAX_PLATFORMS": "cpu"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def read_outputs(processes, status=0):
    texts = [process.communicate(timeout=600)[0] for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), "\n".join(texts)
    return texts


def read_losses(directory):
    return [(row["step"], row["loss"]) for row in read_log(directory) if "loss" in row]


@pytest.mark.parametrize(
    ("config", "stages", "launcher"),
    [
        (CONFIG, "finetune,evaluate", "slurm"),
        pytest.param(CONFIG, "finetune,evaluate", "ompi", marks=pytest.mark.slow),
        pytest.param("point_bert:tiny", "dvae,pretrain,finetune,evaluate", "options", marks=pytest.mark.slow),
    ],
)
def test_two_hosts_match_single_host(config, stages, launcher, tmp_path):
    single_host, two_hosts, trained_stages = tmp_path / "one", tmp_path / "two", stages.split(",")[:-1]
    assert run_training(single_host, f"stages={stages}", config=config) == 0
    with launch_hosts(
        *[make_train_arguments(two_hosts, f"stages={stages}", config=config)] * 2, launcher=launcher
    ) as processes:
        assert all("on 2 x cpu" in text for text in read_outputs(processes))

    np.testing.assert_allclose(
        read_losses(two_hosts / trained_stages[0]), read_losses(single_host / trained_stages[0]), rtol=1e-3
    )
    actual, expected = (
        ravel_pytree(find_latest_checkpoint(run, trained_stages[0]).load_variables()["params"])[0]
        for run in (two_hosts, single_host)
    )
    assert np.median(np.abs(actual - expected)) < 1e-5  # four steps move a weight by about 3e-3
    with ocp.CheckpointManager(two_hosts / "finetune" / "latest") as manager:  # on one device, with no target
        assert_trees_equal(
            manager.restore(manager.latest_step())["variables"],
            find_latest_checkpoint(two_hosts, "finetune").load_variables(),
        )
    assert read_metrics(two_hosts)["scans"] == read_metrics(single_host)["scans"] == 2
    assert read_metrics(two_hosts)["accuracy"] == pytest.approx(read_metrics(single_host)["accuracy"], abs=2)


@pytest.mark.slow
def test_stop_signal_to_one_host_saves_and_both_resume(tmp_path):
    command = make_train_arguments(
        tmp_path, "stages=finetune", "finetune.steps=80", "finetune.validations=8", config=CONFIG
    )
    with launch_hosts(command, command) as processes:
        next(line for line in processes[0].stdout if ": validation" in line)
        processes[1].send_signal(signal.SIGTERM)
        read_outputs(processes, status=130)
    stopped = find_latest_checkpoint(tmp_path, "finetune").info.step
    assert stopped < 80
    with launch_hosts(command, command) as processes:
        assert all(f"resuming from step {stopped} of 80" in text for text in read_outputs(processes))
    assert [row["step"] for row in read_log(tmp_path / "finetune") if row["split"] == "train"] == [*range(1, 81)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directory", "settings", "messages"),
    [
        ("run", ["seed=1"], ["the hosts differ"] * 2),
        ("elsewhere", [], ["host 1 has stopped", "one directory that all hosts share"]),
    ],
)
def test_mismatched_hosts_all_stop(directory, settings, messages, tmp_path):
    commands = (
        make_train_arguments(tmp_path / "run", config=CONFIG),
        make_train_arguments(tmp_path / directory, *settings, config=CONFIG),
    )
    with launch_hosts(*commands) as processes:
        for text, message in zip(read_outputs(processes, status=1), messages, strict=True):
            assert message in text and "Traceback" not in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hosts=2", "require each other"),
        ("--coordinator=127.0.0.1", "require each other"),
        ("--hosts=2 --host=2 --coordinator=127.0.0.1", "expected an index from 0 to 1"),
        ("--hosts=2 --coordinator=127.0.0.1", "ADDRESS:PORT"),
    ],
)
def test_invalid_options_give_one_error_line(options, message, tmp_path, capsys):
    assert main([*make_train_arguments(tmp_path), *options.split()]) == 1
    assert message in read_error_line(capsys)
