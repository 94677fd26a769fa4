"""realsense:// through the real SDK, with its software device and its playback."""

import json
import os
import subprocess
import sys
from itertools import islice
from unittest import mock

import numpy as np
import pytest
from cameras import (
    DEPTH_SCALE,
    INTRINSICS,
    WAIT_TIMEOUT_SECONDS,
    SoftwareCamera,
    install_software_context,
    make_numbered_frames,
    set_camera_defaults,
)
from helpers import ROOT
from stream_recordings import FPS, make_unfinished_kick

import depthjax
from depthjax.cli.main import main
from depthjax.errors import AmbiguousInputError, CameraError, MissingDependencyError
from depthjax.io.cameras import realsense
from depthjax.io.sources import read_depth_clip

SMALL_MODE = (16, 12, 25)


@pytest.fixture
def sdk():
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)


@pytest.fixture
def context(sdk, monkeypatch):
    return install_software_context(monkeypatch, sdk)


@pytest.fixture
def software_camera(sdk, context):
    return SoftwareCamera(sdk, context, "111", [SMALL_MODE])


@pytest.mark.parametrize("url", ["realsense://", "realsense://111", "RealSense://111/"])
def test_frames_have_device_pixels_times_and_calibration(software_camera, monkeypatch, url):
    depths = make_numbered_frames(3)
    software_camera.schedule_frames(monkeypatch, depths, frame_numbers=[7, 8, 11])
    frames = list(islice(depthjax.open_source(url), 3))
    np.testing.assert_array_equal([frame.depth for frame in frames], depths)
    assert [frame.timestamp for frame in frames] == pytest.approx([0, 0.04, 0.16])
    assert (frames[2].intrinsics, frames[2].depth_scale) == (INTRINSICS, DEPTH_SCALE)
    assert not software_camera.sensor.get_active_streams()


@pytest.mark.parametrize(
    ("default_mode", "options", "expected_mode"),
    [
        ((1280, 720, 6), {}, (1280, 720, 6)),
        (None, {}, (480, 270, 30)),
        (None, {"frame_size": (320, 240)}, (320, 240, 15)),
        (None, {"fps": 6}, (1280, 720, 6)),
    ],
)
def test_device_without_vga_opens_in_its_own_mode(
    sdk, context, default_mode, options, expected_mode
):
    modes = [(1280, 720, 6), (480, 270, 30), (320, 240, 15)]
    device = SoftwareCamera(sdk, context, "111", modes, default_mode)
    with depthjax.Camera("realsense://", **options) as camera:
        (profile,) = map(sdk.video_stream_profile, device.sensor.get_active_streams())
        assert (profile.width(), profile.height(), profile.fps()) == camera.mode == expected_mode


def test_serial_number_selects_among_cameras(sdk, context, software_camera):
    other_camera = SoftwareCamera(sdk, context, "222", [(32, 24, 30)])
    with depthjax.Camera("realsense://222"):
        assert other_camera.sensor.get_active_streams()
        assert not software_camera.sensor.get_active_streams()
    with pytest.raises(AmbiguousInputError, match="realsense://111, realsense://222"):
        depthjax.Camera("realsense://")
    with pytest.raises(CameraError, match=r"333 is not connected.*realsense://111"):
        depthjax.Camera("realsense://333")


def test_missing_camera_is_reported(context):
    with pytest.raises(CameraError, match="No RealSense depth camera"):
        depthjax.Camera("realsense://")


def test_busy_camera_is_reported_and_opens_after_release(software_camera):
    with depthjax.Camera("realsense://"), pytest.raises(CameraError, match="other programs"):
        depthjax.Camera("realsense://")
    with depthjax.Camera("realsense://") as camera:
        assert camera.mode == SMALL_MODE


def test_record_command_stores_selected_mode(sdk, context, monkeypatch, tmp_path):
    device = SoftwareCamera(sdk, context, "111", [(640, 480, 30), (16, 12, 50), SMALL_MODE])
    depths = make_numbered_frames(100)  # more than the SDK's frame pool
    device.schedule_frames(monkeypatch, depths)
    flags = ["--frame_size=16x12", "--fps=50", "--duration=1.97", f"--out={tmp_path}/take.mkv"]
    assert main(["record", "realsense://", *flags]) == 0
    clip = read_depth_clip(tmp_path / "take.mkv")
    np.testing.assert_array_equal(clip.depth, depths)
    assert clip.timestamps == pytest.approx(np.arange(100) / 50)
    assert (clip.intrinsics, clip.depth_scale) == (INTRINSICS, DEPTH_SCALE)


def test_stream_command_reports_action_in_progress_after_stall(
    sdk, context, run, monkeypatch, capsys
):
    device = SoftwareCamera(sdk, context, "111", [(160, 120, FPS)])
    device.schedule_frames(monkeypatch, make_unfinished_kick())
    set_camera_defaults(monkeypatch, buffer_seconds=60, timeout_seconds=0.3)
    arguments = ["stream", f"--workdir={run}", "realsense://", "--depth_scale=0.001", "--json"]
    assert main(arguments) == 1
    stdout, stderr = capsys.readouterr()
    assert [json.loads(line)["label"] for line in stdout.splitlines()] == ["kick"]
    assert "realsense:// stalled" in stderr
    assert not device.sensor.get_active_streams()


def test_playback_matches_bag_reader_until_it_is_unplugged(context, real_data):
    path = real_data / "formats" / "cameras" / "realsense.bag"  # a D435 at 640 x 480 and 6 fps
    expected = read_depth_clip(path)
    playback = context.load_device(str(path))
    playback.set_real_time(False)
    with depthjax.Camera("realsense://728612070259", timeout_seconds=2) as camera:
        frames = list(islice(camera, 2))
        context.unload_device(str(path))
        with pytest.raises(CameraError, match="was disconnected"):
            next(camera)
    np.testing.assert_array_equal([frame.depth for frame in frames], expected.depth)
    assert [frame.timestamp for frame in frames] == pytest.approx(expected.timestamps, abs=1e-3)
    assert frames[0].intrinsics == pytest.approx(expected.intrinsics)
    assert frames[0].depth_scale == expected.depth_scale == 0.001


def test_process_exits_cleanly_with_open_camera(sdk):
    script = (
        "import cameras, depthjax, pytest, pyrealsense2 as sdk\n"
        "context = cameras.install_software_context(pytest.MonkeyPatch(), sdk)\n"
        "device = cameras.SoftwareCamera(sdk, context, '1', [(16, 12, 25)])\n"
        "device.schedule_frames(pytest.MonkeyPatch(), cameras.make_numbered_frames(1))\n"
        "frames = depthjax.open_source('realsense://')\n"
        "print(next(frames).depth.shape)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, str(ROOT)])},
        capture_output=True,
        text=True,
        timeout=WAIT_TIMEOUT_SECONDS,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "(12, 16)\n", "")


@pytest.mark.parametrize(
    ("error", "expected_remedy"),
    [
        (ModuleNotFoundError(name="pyrealsense2"), "pip install pyrealsense2"),
        (ImportError("libusb-1.0.so.0: cannot open shared object file"), "apt install libusb"),
    ],
)
def test_unusable_sdk_error_gives_remedy(monkeypatch, error, expected_remedy):
    monkeypatch.setattr(realsense, "import_module", mock.Mock(side_effect=error))
    with pytest.raises(MissingDependencyError, match=expected_remedy):
        depthjax.Camera("realsense://")
