"""What `train` passes to JAX under each launcher. No process joins, and the metadata server is a dictionary."""

import os
import socket

import jax
import pytest
from jax._src.clusters import cloud_tpu_cluster
from launchers import make_open_mpi_variables, make_slurm_variables
from runs import make_train_arguments, read_error_line

from dentaljax.cli import main
from dentaljax.pipeline import run
from dentaljax.training import clusters, distributed
from dentaljax.training.clusters import Cluster, detect_cluster

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
JOB_ARRAY = {"SLURM_ARRAY_JOB_ID": "1230", "SLURM_ARRAY_TASK_ID": "4", "SLURM_ARRAY_TASK_COUNT": "8"}
EXPLICIT_OPTIONS = ["--coordinator=127.0.0.1:1234", "--hosts=2", "--host=1"]


@pytest.fixture(autouse=True)
def set_variables(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "TPU_", "MEGASCALE_", "CUDA_", "ROCR_", "JAX_COORDINATOR", "JAX_LOCAL")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(clusters, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", False)
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: pytest.fail(f"metadata query for {key}"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"look-up of {host}"))
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"connection to {address}"))
    platforms = jax.config.values["jax_platforms"]
    jax.devices()  # start the configured backends before the setting is cleared
    jax.config.update("jax_platforms", None)
    yield lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]
    jax.config.update("jax_platforms", platforms)


@pytest.fixture
def initialize_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *values, **options: calls.append((values, options)))
    monkeypatch.setattr(distributed, "wait_for_hosts", lambda: None)
    monkeypatch.setattr(run, "run_pipeline", lambda *_: None)
    return calls


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({}, id="no launcher"),
        pytest.param(make_slurm_variables(1, 0) | JOB_ARRAY, id="job array"),
        pytest.param(
            {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}, id="no srun"
        ),
        pytest.param(make_slurm_variables(1, 0) | {"SLURM_NTASKS": "4"}, id="single-task step"),
        pytest.param(make_slurm_variables(4, 0) | {"SLURM_PTY_PORT": "1"}, id="interactive shell"),
        pytest.param(make_slurm_variables(2, 1) | make_open_mpi_variables(1, 0), id="mpirun -n 1 under Slurm"),
        pytest.param({"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, id="Kubernetes"),
    ],
)
def test_independent_process_does_not_join(variables, set_variables, initialize_calls, tmp_path):
    set_variables(variables)
    assert main(make_train_arguments(tmp_path)) == 0 and not initialize_calls


def test_hosts_option_disables_detection(set_variables, initialize_calls, tmp_path):
    set_variables(make_slurm_variables(4, 2))
    assert main([*make_train_arguments(tmp_path), "--hosts=1"]) == 0 and not initialize_calls


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (FOUR_GPUS, [2, 3]),
        (FOUR_GPUS | JOB_ARRAY, [2, 3]),
        (FOUR_GPUS | {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_LOCALID": "0"}, []),
        (FOUR_GPUS | {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, [1]),
        (FOUR_GPUS | {"SLURM_GPUS_PER_TASK": "2"}, [2, 3]),
        (FOUR_GPUS | {"SLURM_GPUS_PER_TASK": "a100:4"}, []),
        (FOUR_GPUS | {"SLURM_TRES_BIND": "gres/gpu:per_task:4"}, []),
        (FOUR_GPUS | {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
        ({"CUDA_VISIBLE_DEVICES": "3"}, []),
        ({"ROCR_VISIBLE_DEVICES": "0,1"}, [1]),
        ({}, [1]),
    ],
)
def test_slurm_task_gets_its_own_devices(variables, expected, set_variables):
    set_variables(make_slurm_variables(2, 1) | variables)
    assert detect_cluster() == Cluster("slurm", 2, 1, local_device_ids=expected)


def test_open_mpi_ranks_divide_the_device_files(set_variables, tmp_path):
    for name in ("nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    set_variables(make_open_mpi_variables(2, 1))
    assert detect_cluster() == Cluster("ompi", 2, 1, local_device_ids=[2, 3])


@pytest.mark.parametrize(
    ("variables", "endpoints", "expected"),
    [
        ({}, "a,b,c,d", Cluster("gcetpu", 4)),
        ({}, "a", None),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, "", Cluster("gketpu", 2)),
        ({"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "2"}, "", Cluster("gketpu", 2)),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, None, None),
        ({"TPU_PROCESS_BOUNDS": "1,1,1"}, None, None),
    ],
)
def test_tpu_vm_joins_only_in_a_pod(variables, endpoints, expected, set_variables, monkeypatch):
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    if endpoints is not None:
        metadata = {"agent-worker-number": "0", "worker-network-endpoints": endpoints, "tpu-env": ""}
        monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: (metadata[key], 200))
    set_variables(variables)
    assert detect_cluster() == expected


@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [
        (EXPLICIT_OPTIONS, {}, "127.0.0.1:1234"),
        (EXPLICIT_OPTIONS, {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.2:99"}, "127.0.0.2:99"),
        ([], make_slurm_variables(2, 1) | {"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.2:99"}, "127.0.0.2:99"),
    ],
)
def test_bind_address_variable_takes_precedence(
    options, variables, expected, set_variables, initialize_calls, tmp_path
):
    set_variables(variables)
    assert main([*make_train_arguments(tmp_path), *options]) == 0
    ((values, keywords),) = initialize_calls
    assert values[1:3] == (2, 1) and keywords["coordinator_bind_address"] == expected


def test_failure_to_join_gets_one_line(set_variables, monkeypatch, tmp_path, capsys):
    def raise_runtime_error(*_, **__):
        raise RuntimeError("Open MPI 5 or newer requires mpi4py\ndetails")

    monkeypatch.setattr(jax.distributed, "initialize", raise_runtime_error)
    set_variables(make_open_mpi_variables(2, 0))
    assert main(make_train_arguments(tmp_path)) == 1
    assert read_error_line(capsys).endswith("requires mpi4py")
