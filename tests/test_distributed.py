"""GPU selection under job launchers, and the termination of multi-process jobs."""

import os
import signal

import jax
import pytest
from helpers import SMALL_OVERRIDES, format_override_flags, start_cli, wait_until

from depthjax.errors import ArgumentError
from depthjax.training import distributed

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}
BLOCKING_METHOD_CONFIG = """
import time
from depthjax.configs.compact import get_config
from depthjax.methods.compact import CompactMethod

class METHOD(CompactMethod):
    def views(self):
        time.sleep(600)
"""


def make_slurm_env(tasks_per_node, rank, node=0, **variables):
    return {
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_LOCALID": str(rank),
        "SLURM_NODEID": str(node),
        **FOUR_GPUS,
        **variables,
    }


@pytest.fixture
def start_job(user_data, tmp_path, unused_port):
    """A function that starts two training processes, each with its list of additional flags."""
    common_flags = [
        f"--data={user_data}",
        f"--workdir={tmp_path}/run",
        f"--coordinator=127.0.0.1:{unused_port}",
        "--num_processes=2",
        *format_override_flags(SMALL_OVERRIDES),
    ]
    processes = []

    def start_processes(*flags_by_process):
        for index, flags in enumerate(flags_by_process):
            processes.append(
                start_cli(*common_flags, f"--process_id={index}", *flags, JAX_PLATFORMS="cpu")
            )
        return processes

    yield start_processes
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (make_slurm_env("1(x2)", 0, node=1), [0, 1, 2, 3]),
        (make_slurm_env("4(x2)", 3), [3]),
        (make_slurm_env("4(x2),2", 1, node=2), [2, 3]),
        (make_slurm_env("4", 3, CUDA_VISIBLE_DEVICES="3", SLURM_GPUS_PER_TASK="1"), [0]),
        (make_slurm_env("4", 2, CUDA_VISIBLE_DEVICES="0", SLURM_GPUS_ON_NODE="1"), [0]),
        (make_slurm_env("2", 1, CUDA_VISIBLE_DEVICES="2,3"), [0, 1]),
        (make_slurm_env("2", 1, SLURM_TRES_PER_TASK="cpu=8,gres/gpu=4"), [0, 1, 2, 3]),
        (make_slurm_env("4", 1, SLURM_GPUS_PER_TASK="1", SLURM_GPU_BIND="none"), [1]),
        (
            {**FOUR_GPUS, "OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"},
            [2, 3],
        ),
        (make_slurm_env("2", 1, JAX_LOCAL_DEVICE_IDS="1"), None),
        (make_slurm_env("2", 1, CUDA_VISIBLE_DEVICES=""), None),
        (FOUR_GPUS, None),
    ],
)
def test_task_uses_all_gpus_allocated_to_it(environment, expected, monkeypatch):
    options = {}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **kwargs: options.update(kwargs))
    distributed.initialize_distributed(None, None, None)
    assert options["local_device_ids"] == expected


def test_gpu_count_must_be_multiple_of_task_count():
    with pytest.raises(ArgumentError, match=r"4 GPUs.* 3 tasks"):
        distributed.select_local_gpus(make_slurm_env("3", 0))


# The timeouts only end a deadlock, which would otherwise last for hours.
@pytest.mark.parametrize("failing_index", [0, pytest.param(1, marks=pytest.mark.long)])
def test_failure_of_one_process_terminates_job(start_job, failing_index):
    flags_by_process = [[], []]
    flags_by_process[failing_index] = ["--data=absent"]
    processes = start_job(*flags_by_process)
    failing_process = processes[failing_index]
    other_process = processes[1 - failing_index]
    _, errors = failing_process.communicate(timeout=300)
    other_process.communicate(timeout=60)
    assert "absent" in errors
    assert failing_process.returncode == 1
    assert other_process.returncode != 0


def test_signal_terminates_job_that_waits_at_barrier(start_job, tmp_path):
    # The peer blocks in its method, so the primary process waits for it in native code.
    (tmp_path / "blocking.py").write_text(BLOCKING_METHOD_CONFIG)
    primary, peer = start_job([], [f"--config={tmp_path}/blocking.py"])
    wait_until((tmp_path / "run" / "run.json").exists, primary)
    primary.terminate()
    primary.communicate(timeout=60)
    peer.communicate(timeout=60)
    assert primary.returncode == -signal.SIGTERM
    assert peer.returncode != 0
