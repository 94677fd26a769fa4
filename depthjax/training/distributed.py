"""Joins and synchronizes the processes of a distributed training job."""

import os
import re
import signal
from collections.abc import Mapping
from pathlib import Path

import jax
from jax.experimental import multihost_utils

from depthjax.errors import ArgumentError

_HEARTBEAT_TIMEOUT_SECONDS = 20  # when one process misses it, the others exit
# Peer processes that have succeeded wait this long, while the primary process evaluates.
_SHUTDOWN_TIMEOUT_SECONDS = 24 * 3600
_DEVICE_DIRECTORY = Path("/dev")


def initialize_distributed(
    coordinator: str | None, process_count: int | None, process_index: int | None
) -> None:
    """Joins a job. JAX reads each argument that is None from SLURM, Open MPI or the cloud.

    Args:
        coordinator: The primary process's address, as HOST:PORT.
        process_count: The number of processes in the job.
        process_index: This process's index, from 0.
    """
    # A process that waits for its peers runs no Python signal handler, so signals must terminate
    # it. No work is lost, because the training loop installs handlers that save a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    gpu_ids = select_local_gpus(os.environ)
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_index,
            local_device_ids=gpu_ids,
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
            shutdown_timeout_seconds=_SHUTDOWN_TIMEOUT_SECONDS,
        )
    except (ValueError, IndexError) as error:
        raise ArgumentError(
            f"Cannot join the other processes ({error}). Outside SLURM and MPI, pass "
            "--coordinator=HOST:PORT, --num_processes and --process_id."
        ) from error


def select_local_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Returns the indices of the visible GPUs that this task uses, or None to let JAX choose.

    Under a launcher, JAX uses the one GPU with the task's local rank. That is correct only if all
    tasks of a node see the same GPUs, and there is one task per GPU.
    """
    local_rank = _get_local_rank(environment)
    gpu_count = _count_visible_gpus(environment)
    if local_rank is None or not gpu_count or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    rank, task_count = local_rank
    if gpu_count < task_count or _has_gpu_binding(environment, gpu_count):
        return list(range(gpu_count))
    gpus_per_task, remainder = divmod(gpu_count, task_count)
    if remainder:
        raise ArgumentError(
            f"The number of GPUs must be a multiple of the tasks per node, got {gpu_count} GPUs "
            f"and {task_count} tasks. Run one task per node, or one per GPU."
        )
    return list(range(rank * gpus_per_task, (rank + 1) * gpus_per_task))


def is_primary_process() -> bool:
    """Returns whether this is process 0, the only one that writes the run's files and reports."""
    return jax.process_index() == 0


def wait_for_all_processes(barrier_name: str) -> None:
    """Blocks until every process of the job has reached the barrier with this name."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(barrier_name)


def _get_local_rank(environment: Mapping[str, str]) -> tuple[int, int] | None:
    """Returns this task's rank on its node and the node's task count, if it has a launcher."""
    if "OMPI_COMM_WORLD_LOCAL_RANK" in environment:
        rank = int(environment["OMPI_COMM_WORLD_LOCAL_RANK"])
        return rank, int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_STEP_TASKS_PER_NODE" in environment:
        # 2(x3),1 means two tasks on each of three nodes, and one on a fourth.
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
        task_counts = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
        return int(environment["SLURM_LOCALID"]), task_counts[int(environment["SLURM_NODEID"])]
    return None


def _count_visible_gpus(environment: Mapping[str, str]) -> int:
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if name in environment:
            return sum(gpu not in ("", "-1", "NoDevFiles") for gpu in environment[name].split(","))
    return len(list(_DEVICE_DIRECTORY.glob("nvidia[0-9]*")))


def _has_gpu_binding(environment: Mapping[str, str], visible_count: int) -> bool:
    """Returns whether SLURM has already assigned separate GPUs to each task."""
    binding = environment.get("SLURM_GPU_BIND", "") + environment.get("SLURM_TRES_BIND", "")
    if "none" in binding or "OMPI_COMM_WORLD_LOCAL_RANK" in environment:
        return False
    return (
        "SLURM_GPUS_PER_TASK" in environment
        or "gpu" in environment.get("SLURM_TRES_PER_TASK", "")
        or visible_count < int(environment.get("SLURM_GPUS_ON_NODE", 0))
    )
