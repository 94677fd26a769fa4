"""Large inputs, each in a separate process so that its peak memory can be measured."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import render_action, start_cli

from depthjax.synthetic.demo import ACTIONS, render_demo_clip

pytestmark = pytest.mark.long


def measure_command(*arguments, cache_directory):
    """Returns a command's JSON output and peak memory in bytes. `pytest -s` also shows its time."""
    start_time = time.monotonic()
    process = start_cli(*arguments, "--json", DEPTHJAX_CACHE=str(cache_directory))
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.stderr.read()
    peak_bytes = usage.ru_maxrss * 1024
    print(f"{arguments[0]}: {time.monotonic() - start_time:.0f} s, {peak_bytes / 1e9:.2f} GB")
    return json.loads(output), peak_bytes


def write_distinct_clips(directory, clip_count):
    for index in range(clip_count):
        action = list(ACTIONS)[index % 6]
        subject = index // 6 % 9
        clip = render_action(action, subject)[::2, :, 30:130]
        (directory / action).mkdir(parents=True, exist_ok=True)
        np.save(directory / action / f"s{subject}_{index}.npy", (clip + index) * (clip > 0))
    return directory


def test_training_memory_less_than_doubles_with_ten_times_the_clips(tmp_path):
    peaks = []
    for clip_count in (567, 5670):
        data = write_distinct_clips(tmp_path / f"clips{clip_count}", clip_count)
        command = ["train", f"--data={data}", f"--workdir={tmp_path / str(clip_count)}"]
        # The larger data set exceeds this budget, so its batches are read from disk.
        flags = ["--config.train.epochs=3", "--config.runtime.memory_budget_mb=128"]
        metrics, peak_bytes = measure_command(
            *command, *flags, cache_directory=tmp_path / f"cache{clip_count}"
        )
        assert metrics["num_train"] + metrics["num_test"] == clip_count
        peaks.append(peak_bytes)
    assert peaks[1] < 2 * peaks[0]


def test_split_over_1000_mib_builds_without_tensorflow(tmp_path):
    noise = np.random.default_rng(0).integers(1, 65535, (40, 240, 320), np.uint16)
    (tmp_path / "clips" / "noise").mkdir(parents=True)
    for index in range(180):
        np.save(tmp_path / "clips" / "noise" / f"{index}.npy", np.roll(noise, index))
    script = (
        "import sys; from depthjax.cli.main import main; "
        "assert main(sys.argv[1:]) == 0 and 'tensorflow' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "build", f"--data={tmp_path}/clips"]
    subprocess.run(command, env={**os.environ, "DEPTHJAX_CACHE": f"{tmp_path}/cache"}, check=True)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*array_record*")) > 1000 * 2**20


def test_predicting_3000_vga_frames_uses_under_4_gb(run, tmp_path):
    clip = render_demo_clip("bow", 7, room=True).repeat(4, 1).repeat(4, 2)
    with (tmp_path / "long.npy").open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (3000, 480, 640)}
        np.lib.format.write_array_header_1_0(file, header)
        for index in range(3000):
            frame = clip[index * len(clip) // 3000]
            (np.zeros_like(frame) if index == 1500 else frame).tofile(file)
    prediction, peak_bytes = measure_command(
        "predict", f"--workdir={run}", tmp_path / "long.npy", cache_directory=tmp_path
    )
    assert prediction["label"] == "bow"
    assert peak_bytes < 4e9
