"""`depthjax record` loses no frame and no existing file, however it ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cameras import (
    INTRINSICS,
    WAIT_TIMEOUT_SECONDS,
    call_after_frames,
    install_scripted_device,
    make_numbered_frames,
    set_camera_defaults,
)
from helpers import ROOT

import depthjax
from depthjax.cli.main import main
from depthjax.io.sources import read_depth_clip

DEPTHS = make_numbered_frames(60)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("clip.npz", depth=DEPTHS, fps=10)


def record(source, *flags):
    return main(["record", str(source), "--out=take.mkv", *flags])


def record_in_subprocess(setup_code):
    """Records clip.npz after `setup_code`, and returns the completed process."""
    script = f"{setup_code}\nfrom depthjax.cli.main import run\nrun()"
    command = [sys.executable, "-B", "-c", script, "record", "clip.npz", "--out=take.mkv"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("flags", "expected_fps"), [([], 10), (["--fps=20"], 20)])
def test_recording_is_converted_with_calibration_of_flags(flags, expected_fps):
    assert record("clip.npz", "--intrinsics=20,21,8,6", "--depth_scale=0.002", *flags) == 0
    clip = read_depth_clip("take.mkv")
    np.testing.assert_array_equal(clip.depth, DEPTHS)
    assert clip.timestamps == pytest.approx(np.arange(60) / expected_fps)
    assert (clip.intrinsics, clip.depth_scale) == ((20, 21, 8, 6), 0.002)


def test_real_azure_kinect_recording_is_converted_losslessly(real_data):
    path = real_data / "formats" / "cameras" / "azure_kinect.mkv"
    assert record(path) == 0
    actual, expected = read_depth_clip("take.mkv"), read_depth_clip(path)
    np.testing.assert_array_equal(actual.depth, expected.depth)
    assert actual.timestamps == pytest.approx(expected.timestamps, abs=0.0005)
    assert (actual.intrinsics, actual.depth_scale) == (expected.intrinsics, 0.001)


def test_truncated_standard_input_keeps_complete_frames(monkeypatch, capsys):
    Path("frames.raw").write_bytes(DEPTHS.tobytes()[:-1])
    with Path("frames.raw").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert record("-", "--frame_size=16x12") == 1
    np.testing.assert_array_equal(depthjax.read_clip("take.mkv"), DEPTHS[:-1])
    assert "Recorded 59 frames" in capsys.readouterr().out


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_completes_recording_with_buffered_frames(monkeypatch, capsys, signal_number):
    device = install_scripted_device(monkeypatch, DEPTHS)
    set_camera_defaults(monkeypatch, timeout_seconds=600)

    def send_signal():
        assert device.exhausted.wait(WAIT_TIMEOUT_SECONDS)
        signal.raise_signal(signal_number)

    call_after_frames(monkeypatch, 2, send_signal)
    Path("take.mkv").write_text("old")
    assert record("scripted://", "--overwrite") == 0
    clip = read_depth_clip("take.mkv")
    np.testing.assert_array_equal(clip.depth, DEPTHS)
    assert clip.intrinsics == INTRINSICS
    assert "Dropped frames: 0." in capsys.readouterr().out
    assert not Path("take.partial.mkv").exists()


def test_dropped_frames_are_reported_and_leave_gap(monkeypatch, capsys):
    install_scripted_device(monkeypatch, DEPTHS, frame_numbers=[0, 1, 5, 6, 7, 8])
    assert record("scripted://", "--duration=0.27") == 0
    assert read_depth_clip("take.mkv").timestamps == pytest.approx([0, 0.04, 0.2, 0.24, 0.28])
    assert "Longest interval: 160 ms. Dropped frames: 3." in capsys.readouterr().out


def test_disconnection_keeps_old_file_and_all_new_frames(monkeypatch, capsys):
    install_scripted_device(monkeypatch, DEPTHS).is_plugged_in = False
    set_camera_defaults(monkeypatch, timeout_seconds=0.1)
    Path("take.mkv").write_text("old")
    assert record("scripted://", "--overwrite") == 1
    assert Path("take.mkv").read_text() == "old"
    np.testing.assert_array_equal(depthjax.read_clip("take.partial.mkv"), DEPTHS)
    stdout, stderr = capsys.readouterr()
    assert "60 frames in 2.4 s to take.partial.mkv" in stdout
    assert "was disconnected" in stderr


def test_killed_recording_is_readable_and_convertible(caplog):
    result = record_in_subprocess(
        "import os, signal\n"
        "from depthjax import DepthVideoWriter as Writer\n"
        "add_frame = Writer.add_frame\n"
        "Writer.add_frame = lambda writer, frame: (\n"
        "    add_frame(writer, frame) if writer.frame_count < 40\n"
        "    else os.kill(os.getpid(), signal.SIGKILL))"
    )
    assert result.returncode == -signal.SIGKILL
    np.testing.assert_array_equal(depthjax.read_clip("take.mkv"), DEPTHS[:39])
    assert main(["record", "take.mkv", "--out=finished.mkv"]) == 0
    caplog.clear()
    assert read_depth_clip("finished.mkv").timestamps == pytest.approx(np.arange(39) / 10)
    assert not caplog.text


def test_write_error_ends_with_message_and_keeps_written_frames():
    result = record_in_subprocess("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (4000, 4000))")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("depthjax: ")
    assert "File too large" in result.stderr
    clip = depthjax.read_clip("take.mkv")
    assert 5 < len(clip) < 60
    np.testing.assert_array_equal(clip, DEPTHS[: len(clip)])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["clip.npz"], "requires --out"),
        (["clip.npz", "--out=take.mp4"], ".mkv"),
        (["clip.npz", "--out=old.mkv"], "--overwrite"),
        (["old.mkv", "--out=old.mkv", "--overwrite"], "must not be an input"),
        (["missing.npz", "--out=old.mkv", "--overwrite"], "no such file"),
        (["clip.npz", "--out=take.mkv", "--duration=0"], "--duration"),
        (["kinect://", "--out=take.mkv"], "realsense://"),
    ],
)
def test_invalid_arguments_change_no_file(capsys, arguments, expected_message):
    Path("old.mkv").write_text("old")
    assert main(["record", *arguments]) == 1
    assert expected_message in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["clip.npz", "old.mkv"]
    assert Path("old.mkv").read_text() == "old"
