"""Decides whether this process is one of several that a launcher started, and which local devices are its own.

`jax.distributed.initialize` alone would also join a job of one task, and would give every task exactly one GPU.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import jax
from jax._src.clusters import GceTpuCluster, GkeTpuCluster, SlurmCluster

VISIBLE_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
DEVICE_DIRECTORY = Path("/dev")


@dataclass(frozen=True)
class Cluster:
    """The arguments of `jax.distributed.initialize`. JAX detects those that are None."""

    detection_method: str
    host_count: int
    host_index: int | None = None
    coordinator_address: str | None = None
    local_device_ids: list[int] | None = None  # empty: all visible devices


def detect_cluster() -> Cluster | None:
    """Return the launcher's cluster, or None for a single process. Only a Cloud TPU VM queries a metadata server."""
    # Open MPI first: `mpirun` in a Slurm job passes on the Slurm variables of its own daemons.
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        cluster = _detect_open_mpi()
    elif SlurmCluster.is_env_present():
        cluster = _detect_slurm()
    else:
        return _detect_tpu_pod()
    return cluster if cluster.host_count > 1 else None


def _detect_open_mpi() -> Cluster:
    local_index, local_count = (int(os.environ.get(f"OMPI_COMM_WORLD_LOCAL_{name}", 0)) for name in ("RANK", "SIZE"))
    host_count, host_index = (int(os.environ.get(f"OMPI_COMM_WORLD_{name}", 0)) for name in ("SIZE", "RANK"))
    return Cluster("ompi", host_count, host_index, local_device_ids=_select_local_devices(local_index, local_count))


def _detect_slurm() -> Cluster:
    """Count the tasks of this `srun` step. Each element of a job array is a job with its own steps."""
    if "SLURM_PTY_PORT" in os.environ:  # `srun --pty` gives only its first task a shell
        return Cluster("slurm", 1)
    host_count = int(os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ["SLURM_NTASKS"])
    # Such as "4(x2),3". The largest count gives the tasks of every node equally many devices.
    node_entries = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "0")
    local_count = max(int(entry.partition("(")[0]) for entry in node_entries.split(","))
    if _has_slurm_gpu_binding():
        local_count = 1  # no other task sees this task's devices
    device_ids = _select_local_devices(int(os.environ["SLURM_LOCALID"]), local_count)
    return Cluster("slurm", host_count, int(os.environ["SLURM_PROCID"]), local_device_ids=device_ids)


def _has_slurm_gpu_binding() -> bool:
    binding = os.environ.get("SLURM_GPU_BIND") or os.environ.get("SLURM_TRES_BIND", "")
    gpus_per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # "2" or "a100:2"
    is_exclusive = any(mode in binding for mode in ("per_task", "single", "map_gpu", "mask_gpu"))
    return is_exclusive or gpus_per_task == str(_count_visible_gpus())


def _select_local_devices(local_index: int, local_count: int) -> list[int] | None:
    """Divide the visible GPUs among the node's `local_count` tasks, which is 0 if the launcher does not state it."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    gpu_count = _count_visible_gpus()
    if local_count == 1 or gpu_count == 1 or 0 < gpu_count < local_count:
        return []
    devices_per_task = gpu_count // local_count if gpu_count and local_count else 1
    return list(range(local_index * devices_per_task, (local_index + 1) * devices_per_task))


def _count_visible_gpus() -> int:
    """Count GPUs without JAX, whose backends must not start before `jax.distributed.initialize`."""
    for name in VISIBLE_DEVICE_VARIABLES:
        if name in os.environ:
            return len([device for device in os.environ[name].split(",") if device])
    return len(list(DEVICE_DIRECTORY.glob("nvidia[0-9]*")))


def _detect_tpu_pod() -> Cluster | None:
    """Return the pod's cluster. Outside a Cloud TPU VM, `is_env_present` returns False without a query."""
    platforms = jax.config.values["jax_platforms"]
    worker_hostnames = os.environ.get("TPU_WORKER_HOSTNAMES", ",")
    is_single_host = "," not in worker_hostnames or os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1"
    if (platforms and "tpu" not in platforms) or (is_single_host and "MEGASCALE_NUM_SLICES" not in os.environ):
        return None
    for environment in (GkeTpuCluster, GceTpuCluster):
        if environment.is_env_present():
            host_count = environment.get_process_count()
            return Cluster(environment.name, host_count) if host_count > 1 else None
    return None
