"""The `jax.distributed` parameters of a Slurm task, read from its environment variables."""

import re
from collections.abc import Mapping

# The job id selects one of the last PORT_COUNT TCP ports, as in JAX's own Slurm detection.
PORT_COUNT = 2**12


def get_coordinator_address(environment: Mapping[str, str]) -> str:
    """Return 'host:port' on the first node of the job step, unless JAX's variables override it."""
    if address := environment.get("JAX_COORDINATOR_ADDRESS"):
        return address
    # Replacing each range by its first number turns 'gpu[07-09,12],cpu1' into 'gpu07,cpu1'.
    node_names = re.sub(r"\[(\d+)[^\]]*\]", r"\1", environment["SLURM_STEP_NODELIST"])
    default_port = 2**16 - PORT_COUNT + int(environment["SLURM_JOB_ID"]) % PORT_COUNT
    return f"{node_names.split(',')[0]}:{environment.get('JAX_COORDINATOR_PORT') or default_port}"


def get_gpu_indices(environment: Mapping[str, str]) -> list[int] | None:
    """Return this task's indices into CUDA_VISIBLE_DEVICES, or None if JAX_LOCAL_DEVICE_IDS is set.

    A task uses every visible GPU unless the node's tasks share them. Shared GPUs are assigned
    round-robin by SLURM_LOCALID, one to each task.
    """
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    local_task_index = int(environment["SLURM_LOCALID"])
    if not (visible_devices := environment.get("CUDA_VISIBLE_DEVICES")):
        return [local_task_index]
    gpu_count = len(visible_devices.split(","))
    task_count, node_count = map(environment.get, ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"))
    if task_count == node_count or "SLURM_GPUS_PER_TASK" in environment:
        return list(range(gpu_count))
    return [local_task_index % gpu_count]
