"""A stream that is interrupted, fails or is killed loses neither events nor existing files."""

import errno
import io
import json
import shutil
import signal
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import pytest
from stream_recordings import (
    FPS,
    make_action_recording,
    make_two_person_recording,
    make_unfinished_kick,
)
from writers import write_png

import depthjax
from depthjax.cli.main import main
from depthjax.datasets.manifest import read_manifest
from depthjax.errors import FrameShapeError
from depthjax.streaming import event_table
from depthjax.streaming.observer import Observer
from depthjax.streaming.pose_history import PoseHistory
from depthjax.streaming.segment_classifier import SegmentClassifier
from depthjax.visualization.preview import PreviewWriter

OUTPUT_FLAGS = ["--out=events.csv", "--out=preview.mp4"]


@pytest.fixture(scope="module")
def recognizer(run):
    return depthjax.load(run)


@pytest.fixture
def run_command(recognizer, tmp_path, monkeypatch, capsys):
    """A function that runs `stream` in `tmp_path`, and returns its status, labels and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("depthjax.inference.recognizer.load", lambda *_, **__: recognizer)

    def run_stream(source, *flags):
        if isinstance(source, np.ndarray):
            np.save("day.npy", source)
            source = "day.npy"
        status = main(["stream", "--workdir=run", "--json", f"--fps={FPS}", source, *flags])
        stdout, stderr = capsys.readouterr()
        labels = [json.loads(line)["label"] for line in stdout.splitlines()]
        return SimpleNamespace(status=status, labels=labels, stderr=stderr)

    return run_stream


def inject_call(owner, method_name, call_number, callback):
    """Returns a patch that runs `callback` at the start of one call of a method, counted from 1."""
    method, call_numbers = getattr(owner, method_name), count(1)

    def call_method(*arguments):
        if next(call_numbers) == call_number:
            callback()
        return method(*arguments)

    return mock.patch.object(owner, method_name, call_method)


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def send_sigterm():
    signal.raise_signal(signal.SIGTERM)


def raise_disk_full_error():
    raise OSError(errno.ENOSPC, "No space left on device")


def read_labels(manifest_path):
    return [entry.label for entry in read_manifest(Path(manifest_path))]


def count_video_frames(path):
    with av.open(str(path)) as container:
        return sum(1 for _ in container.decode(video=0))


def collect_labels(events, error_type):
    labels = []
    with pytest.raises(error_type):
        for event in events:
            labels.append(event.label)
    return labels


def test_unfinished_kick_is_reported_only_by_flush(recognizer):
    stream = recognizer.stream(fps=FPS)
    assert not any(stream.push(frame) for frame in make_unfinished_kick())
    assert [event.label for event in stream.flush()] == ["kick"]


def test_over_reports_action_in_progress_after_invalid_frame(recognizer):
    events = recognizer.stream(fps=FPS).over([*make_unfinished_kick(), np.ones((3, 3))])
    assert collect_labels(events, FrameShapeError) == ["kick"]


@pytest.mark.parametrize(
    ("owner", "method_name", "call_number"),
    [(Observer, "update", len(make_unfinished_kick())), (SegmentClassifier, "__call__", 1)],
)
def test_over_reports_action_in_progress_after_interrupt_in_push(
    recognizer, owner, method_name, call_number
):
    events = recognizer.stream(fps=FPS).over(make_action_recording("kick"))
    with inject_call(owner, method_name, call_number, send_sigint):
        assert collect_labels(events, KeyboardInterrupt) == ["kick"]


def test_over_reports_action_once_after_interrupt_during_state_change(recognizer):
    retain = PoseHistory.retain

    def interrupt_at_action_end(history, indices):
        retain(history, indices)
        if indices[0] > FPS:
            raise KeyboardInterrupt

    events = recognizer.stream(fps=FPS).over(make_action_recording("kick"))
    with mock.patch.object(PoseHistory, "retain", interrupt_at_action_end):
        assert collect_labels(events, KeyboardInterrupt) == ["kick"]


@pytest.mark.parametrize(
    ("callback", "expected_status"),
    [(send_sigint, 130), (send_sigterm, 130), (raise_disk_full_error, 1)],
)
def test_command_reports_action_in_progress_when_push_is_stopped(
    run_command, callback, expected_status
):
    with inject_call(Observer, "update", len(make_unfinished_kick()), callback):
        result = run_command(make_action_recording("kick"), "--out=events.csv")
    assert (result.status, result.labels) == (expected_status, ["kick"])
    assert read_labels("events.csv") == ["kick"]


def test_outputs_are_usable_as_a_kill_would_leave_them(run_command, tmp_path):
    recording = make_two_person_recording()

    def copy_outputs():
        for name in ("events.csv", "preview.mp4"):
            shutil.copyfile(name, f"killed_{name}")

    with inject_call(Observer, "update", len(recording) - 15, copy_outputs):
        run_command(recording, *OUTPUT_FLAGS)
    entries = read_manifest(tmp_path / "killed_events.csv")
    assert sorted(entry.label for entry in entries) == ["kick", "wave"]
    assert all(entry.segment.column_range[1] for entry in entries)
    assert count_video_frames("killed_preview.mp4") >= len(recording) - 15 - FPS


def test_full_disk_keeps_written_rows_and_prints_remaining_events(run_command):
    write_csv, call_numbers = event_table.write_csv, count(1)

    def write_only_once(*arguments):
        return write_csv(*arguments) if next(call_numbers) == 1 else raise_disk_full_error()

    with mock.patch.object(event_table, "write_csv", write_only_once):
        result = run_command(make_action_recording("kick", repetitions=2), "--out=events.csv")
    assert (result.status, result.labels) == (1, ["kick", "kick"])
    assert "disk is full" in result.stderr
    assert read_labels("events.csv") == ["kick"]


def test_preview_failure_does_not_lose_action_in_progress(run_command):
    call_number = len(make_unfinished_kick())
    with inject_call(PreviewWriter, "add_frame", call_number, raise_disk_full_error):
        result = run_command(make_action_recording("kick"), *OUTPUT_FLAGS[::-1])
    assert (result.status, read_labels("events.csv")) == (1, ["kick"])


@pytest.fixture
def old_outputs(tmp_path):
    paths = [tmp_path / "events.csv", tmp_path / "preview.mp4"]
    for path in paths:
        path.write_text("old")
    return paths


def test_overwrite_keeps_old_files_if_source_fails_at_frame_2(run_command, old_outputs):
    Path("take").mkdir()
    write_png(Path("take/1.png"), make_unfinished_kick()[0])
    Path("take/2.png").write_bytes(Path("take/1.png").read_bytes()[:100])
    assert run_command("take", *OUTPUT_FLAGS, "--overwrite").status == 1
    assert [path.read_text() for path in old_outputs] == ["old", "old"]


def test_overwrite_keeps_old_files_if_source_is_blank(run_command, old_outputs):
    assert run_command(np.zeros((3, 40, 40), np.uint16), *OUTPUT_FLAGS, "--overwrite").status == 1
    assert [path.read_text() for path in old_outputs] == ["old", "old"]


def test_interrupted_overwrite_keeps_old_and_new_events(run_command, old_outputs):
    Path("events.partial.csv").write_text("older")
    with inject_call(Observer, "update", len(make_unfinished_kick()), send_sigint):
        run_command(make_action_recording("kick"), *OUTPUT_FLAGS, "--overwrite")
    assert [path.read_text() for path in old_outputs] == ["old", "old"]
    assert Path("events.partial.csv").read_text() == "older"
    assert read_labels("events.partial-2.csv") == ["kick"]
    assert count_video_frames("preview.partial.mp4") >= len(make_unfinished_kick())


def test_complete_overwrite_leaves_no_partial_file(run_command, old_outputs, tmp_path):
    assert run_command(make_unfinished_kick()[:4], *OUTPUT_FLAGS, "--overwrite").status == 0
    assert {path.name for path in tmp_path.iterdir()} == {"day.npy", "events.csv", "preview.mp4"}
    assert Path("events.csv").read_text().startswith("path,label")
    assert count_video_frames("preview.mp4") == 4


def test_interrupt_completes_preview_of_standard_input(run_command, old_outputs, monkeypatch):
    pixels = io.BytesIO(make_unfinished_kick().tobytes())
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=pixels))
    with inject_call(Observer, "update", 3, send_sigint):
        run_command("-", "--frame_size=160x120", "--out=preview.mp4", "--overwrite")
    assert count_video_frames("preview.mp4") == 3
