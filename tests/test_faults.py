"""Training under signals, concurrent processes, damaged files and write failures."""

import errno
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import (
    SMALL_OVERRIDES,
    format_override_flags,
    list_saved_steps,
    load_weights,
    render_action,
    start_cli,
    wait_for_output,
    wait_until,
    write_user_data,
)
from tensorboardX.record_writer import RecordWriter

import depthjax
from depthjax.cli.main import main
from depthjax.datasets.clip_set import ClipSet
from depthjax.errors import OutputPathError, TrainingError
from depthjax.runs import checkpoints
from depthjax.runs.metadata import lock_run_directory
from depthjax.training.batches import Batches

EXTRA_EPOCH_OVERRIDES = {**SMALL_OVERRIDES, "train.epochs": 26}
SAVE_EVERY_STEP_FLAG = "--config.runtime.checkpoint_seconds=0"


def format_train_flags(data, run_directory, overrides=SMALL_OVERRIDES):
    return [f"--data={data}", f"--workdir={run_directory}", *format_override_flags(overrides)]


def list_files(directory, pattern):
    try:
        return set(directory.glob(pattern))
    except FileNotFoundError:  # a subdirectory was removed during the listing
        return set()


def corrupt_middle_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def read_progress(run_directory):
    return depthjax.load(run_directory).model.progress


@pytest.fixture
def unwritable_home(run, tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # a file, because permissions do not restrict root
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("DEPTHJAX_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)


def test_run_interrupted_by_signals_equals_uninterrupted_run(run, user_data, tmp_path):
    def get_latest_step():
        return max(list_saved_steps(tmp_path), default=0)

    for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        start_step = get_latest_step()
        process = start_cli(*format_train_flags(user_data, tmp_path), SAVE_EVERY_STEP_FLAG)
        wait_until(lambda start_step=start_step: get_latest_step() > start_step, process)
        process.send_signal(signal_number)
        _, errors = process.communicate()
        if signal_number != signal.SIGKILL:
            assert process.returncode == 130
            assert "Traceback" not in errors
            assert f"step {get_latest_step()} of 100" in errors
    overrides = {**SMALL_OVERRIDES, "runtime.checkpoint_seconds": 120.0}
    depthjax.train(data=user_data, workdir=tmp_path, overrides=overrides)
    np.testing.assert_array_equal(load_weights(tmp_path), load_weights(run))
    assert read_progress(tmp_path)["history"] == read_progress(run)["history"]


@pytest.mark.long
def test_run_killed_twenty_times_equals_uninterrupted_run(tmp_path):
    data = write_user_data(tmp_path / "data", subjects=range(1, 16))
    overrides = {**SMALL_OVERRIDES, "runtime.checkpoint_seconds": 0.05, "train.epochs": 60}
    depthjax.train(data=data, workdir=tmp_path / "uninterrupted", overrides=overrides)
    cache_directory = tmp_path / "cache"
    killed_run = tmp_path / "killed"
    flags = format_train_flags(data, killed_run, overrides)
    rng = random.Random(0)
    # Each kill waits for a new output of one stage, so that all stages are hit on any machine.
    stages = [
        *[(cache_directory, "datasets/**/*record*")] * 4,
        *[(cache_directory, "examples/*/*")] * 4,
        *[(killed_run, "checkpoints/*")] * 12,
    ]

    def kill_after_new_output(directory, pattern):
        existing_files = list_files(directory, pattern)
        # Saving every step also prevents a fast machine from finishing before the last kill.
        process = start_cli(*flags, SAVE_EVERY_STEP_FLAG, DEPTHJAX_CACHE=str(cache_directory))
        wait_until(lambda: list_files(directory, pattern) - existing_files, process)
        time.sleep(rng.uniform(0, 0.2 if directory == killed_run else 0.01))
        process.kill()
        process.communicate()

    for directory, pattern in stages:
        kill_after_new_output(directory, pattern)
    wait_for_output(start_cli(*flags, DEPTHJAX_CACHE=str(cache_directory)))
    expected = load_weights(tmp_path / "uninterrupted")
    np.testing.assert_array_equal(load_weights(killed_run), expected)


def test_unrelated_metrics_file_is_not_overwritten(user_data, tmp_path):
    (tmp_path / "metrics.json").write_text("unrelated")
    with pytest.raises(OutputPathError, match=r"metrics\.json"):
        depthjax.train(data=user_data, workdir=tmp_path, overrides=SMALL_OVERRIDES)
    assert (tmp_path / "metrics.json").read_text() == "unrelated"


def test_locked_run_directory_rejects_second_process(run_copy, user_data):
    with lock_run_directory(run_copy):
        process = start_cli(*format_train_flags(user_data, run_copy))
        _, errors = process.communicate()
    assert process.returncode == 1
    assert "Another process" in errors


def test_concurrent_runs_share_empty_cache(run, user_data, tmp_path):
    cache_directory = tmp_path / "cache"
    cache_directory.mkdir()
    (cache_directory / "compiled").symlink_to(Path(os.environ["DEPTHJAX_CACHE"], "compiled"))
    run_directories = [tmp_path / "first", tmp_path / "second"]
    processes = [
        start_cli(*format_train_flags(user_data, directory), DEPTHJAX_CACHE=str(cache_directory))
        for directory in run_directories
    ]
    for process in processes:
        wait_for_output(process)
    for directory in run_directories:
        np.testing.assert_array_equal(load_weights(directory), load_weights(run))


def test_damaged_checkpoint_falls_back_to_previous_checkpoint(run_copy, user_data, caplog):
    depthjax.train(data=user_data, workdir=run_copy, overrides=EXTRA_EPOCH_OVERRIDES)
    expected = load_weights(run_copy)
    paths = [path for path in (run_copy / "checkpoints/104/model").rglob("*") if path.is_file()]
    corrupt_middle_byte(max(paths, key=lambda path: path.stat().st_size))
    assert read_progress(run_copy)["step"] == 100
    assert "104 is damaged" in caplog.text
    depthjax.train(data=user_data, workdir=run_copy, overrides=EXTRA_EPOCH_OVERRIDES)
    np.testing.assert_array_equal(load_weights(run_copy), expected)


def test_short_run_has_two_checkpoints(run_copy):
    shutil.rmtree(run_copy / "checkpoints/100/model")
    assert read_progress(run_copy)["step"] == 99


def test_unfinished_run_is_marked_in_all_outputs(run_copy, capsys):
    shutil.rmtree(run_copy / "checkpoints/100")
    assert main(["eval", f"--workdir={run_copy}"]) == 0
    assert "unfinished" in capsys.readouterr().out
    metrics = json.loads((run_copy / "metrics.json").read_text())
    assert metrics["finished"] is False
    assert "24 of 25 epochs" in metrics["note"]
    assert "(unfinished)</h1>" in (run_copy / "report.html").read_text()


def test_pruning_keeps_user_copies_of_checkpoints(run_copy):
    directory = run_copy / "checkpoints"
    copy_names = ["99_backup", "099", "20270104", "99.old", "best_99"]
    for name in [*copy_names, "98.orbax-checkpoint-tmp"]:
        shutil.copytree(directory / "99", directory / name)
    (directory / "7").mkdir()
    latest = checkpoints.restore_checkpoint(run_copy, optimizer=True)
    assert latest.progress["step"] == 100
    next_checkpoint = latest._replace(progress={**latest.progress, "step": 101})
    checkpoints.save_checkpoint(run_copy, next_checkpoint)
    assert {path.name for path in directory.iterdir()} == {*copy_names, "7", "100", "101"}


@pytest.mark.usefixtures("unwritable_home")
def test_prediction_works_with_unwritable_home(run_copy, tmp_path):
    np.save(tmp_path / "clip.npy", render_action("bow", 7))
    process = start_cli("predict", f"--workdir={run_copy}", tmp_path / "clip.npy", "--top=1")
    output, errors = process.communicate()
    assert ": bow " in output
    assert not errors


@pytest.mark.usefixtures("unwritable_home")
def test_evaluation_works_with_unwritable_home(run_copy):
    assert depthjax.evaluate(run_copy)["accuracy"] == 1


def test_damaged_cache_entry_is_recomputed(run_copy, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    depthjax.evaluate(run_copy)
    paths = sorted((tmp_path / "cache").glob("examples/*/*.npz"))
    expected = [dict(np.load(path))["array"] for path in paths]
    corrupt_middle_byte(paths[0])
    paths[1].write_bytes(b"")
    depthjax.evaluate(run_copy)
    assert [caplog.text.count(str(path)) for path in paths[:2]] == [1, 1]
    assert caplog.text.count(" is damaged") == 2
    np.testing.assert_equal([np.load(path)["array"] for path in paths], expected)


@pytest.mark.parametrize(
    ("writer_class", "method_name", "error"),
    [
        (ocp.JsonCheckpointHandler, "_save_fn", OSError(errno.ENOSPC, "full")),
        (RecordWriter, "write", OSError(errno.EDQUOT, "full")),
        (ClipSet, "__init__", RuntimeError(f"write() failed: {os.strerror(errno.ENOSPC)}")),
    ],
    ids=["checkpoint", "tensorboard", "dataset"],
)
def test_full_disk_reports_one_error_and_keeps_checkpoints(
    writer_class, method_name, error, run_copy, run, user_data, monkeypatch, capsys
):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(writer_class, method_name, raise_error)
    assert main(format_train_flags(user_data, run_copy, EXTRA_EPOCH_OVERRIDES)) == 1
    assert capsys.readouterr().err.lower().count("the disk is full") == 1
    assert list_saved_steps(run_copy) == [99, 100]
    np.testing.assert_array_equal(load_weights(run_copy), load_weights(run))


def test_nan_loss_keeps_last_checkpoint(run_copy, run, user_data, monkeypatch):
    create_batch = Batches._create_batch

    def create_nan_batch(*arguments):
        batch = create_batch(*arguments)
        return batch._replace(rows={"points": batch.rows["points"] * np.nan})

    monkeypatch.setattr(Batches, "_create_batch", create_nan_batch)
    with pytest.raises(TrainingError, match=r"(?i)nan .*step 10\d"):
        depthjax.train(data=user_data, workdir=run_copy, overrides=EXTRA_EPOCH_OVERRIDES)
    np.testing.assert_array_equal(load_weights(run_copy), load_weights(run))
