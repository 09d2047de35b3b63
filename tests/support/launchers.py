"""The environment variables that cluster launchers give to tasks on one node, which is the loopback address."""


def make_slurm_variables(task_count, task_index):
    return {
        "SLURM_JOB_ID": "1234",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": str(task_count),
        "SLURM_STEP_NUM_TASKS": str(task_count),
        "SLURM_STEP_TASKS_PER_NODE": str(task_count),
        "SLURM_PROCID": str(task_index),
        "SLURM_LOCALID": str(task_index),
    }


def make_open_mpi_variables(task_count, task_index):
    return {
        "OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:34911",
        "OMPI_COMM_WORLD_SIZE": str(task_count),
        "OMPI_COMM_WORLD_RANK": str(task_index),
        "OMPI_COMM_WORLD_LOCAL_SIZE": str(task_count),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(task_index),
    }
