"""The buffering, timing and errors that all cameras share, with a scripted driver."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from cameras import (
    INTRINSICS,
    WAIT_TIMEOUT_SECONDS,
    install_scripted_device,
    make_numbered_frames,
    set_camera_defaults,
)

import depthjax
from depthjax.errors import ArgumentError, CameraError, MissingFileError
from depthjax.io.cameras.clock import CameraClock
from depthjax.io.cameras.device import CameraMode, DeviceFrame, ModeRequest

MODES = [
    CameraMode(*mode)
    for mode in [(1280, 720, 6), (1280, 720, 30), (848, 480, 30), (848, 480, 90), (640, 480, 15)]
]


def read_until_error(frames):
    """Returns the frames, and the message of the `CameraError` that follows them."""
    result = []
    with pytest.raises(CameraError) as error_info:
        for frame in frames:
            result.append(frame)
    return result, str(error_info.value)


def test_new_driver_is_a_source_with_overridable_calibration(monkeypatch):
    depths = make_numbered_frames(3)
    device = install_scripted_device(monkeypatch, depths)
    source = depthjax.open_source("scripted://", depth_scale=0.002)
    frames = list(islice(source, 3))
    np.testing.assert_array_equal([frame.depth for frame in frames], depths)
    assert [frame.timestamp for frame in frames] == pytest.approx([0, 0.04, 0.08])
    assert {(frame.intrinsics, frame.depth_scale) for frame in frames} == {(INTRINSICS, 0.002)}
    assert not device.is_closed
    source.close()
    assert device.is_closed


def test_saturated_pixels_have_no_depth(monkeypatch):
    install_scripted_device(monkeypatch, np.array([[[65535, 900]]], np.uint16))
    with depthjax.Camera("scripted://") as camera:
        assert next(camera).depth.tolist() == [[0, 900]]


def test_slow_consumer_receives_newest_frames_and_their_drop_count(monkeypatch):
    depths = make_numbered_frames(100)
    device = install_scripted_device(monkeypatch, depths)
    with depthjax.Camera("scripted://", buffer_seconds=0.2) as camera:
        assert device.exhausted.wait(WAIT_TIMEOUT_SECONDS)
    frames = list(camera)
    np.testing.assert_array_equal([frame.depth for frame in frames], depths[-5:])
    assert frames[0].timestamp == 0
    assert camera.dropped_frame_count == 95


@pytest.mark.parametrize(("lost_numbers", "warning_count"), [({3, 4}, 0), ({40, 41, 45}, 1)])
def test_lost_frames_are_counted_and_warned_of_after_startup(
    monkeypatch, caplog, lost_numbers, warning_count
):
    numbers = sorted(set(range(50)) - lost_numbers)
    install_scripted_device(monkeypatch, make_numbered_frames(50), frame_numbers=numbers)
    with depthjax.Camera("scripted://", buffer_seconds=10) as camera:
        timestamps = [frame.timestamp for frame in islice(camera, len(numbers))]
    assert timestamps == pytest.approx(np.array(numbers) / 25)
    assert camera.dropped_frame_count == len(lost_numbers)
    assert caplog.text.count("dropped frames") == warning_count


@pytest.mark.parametrize(
    ("is_plugged_in", "error", "expected_message"),
    [(True, None, "stalled"), (False, None, "disconnected"), (True, OSError("EPIPE"), "EPIPE")],
)
def test_failure_is_raised_after_buffered_frames(
    monkeypatch, is_plugged_in, error, expected_message
):
    device = install_scripted_device(monkeypatch, make_numbered_frames(4), error=error)
    device.is_plugged_in = is_plugged_in
    set_camera_defaults(monkeypatch, timeout_seconds=0.1)
    frames, message = read_until_error(depthjax.open_source("scripted://"))
    assert len(frames) == 4
    assert expected_message in message
    assert device.is_closed


def test_close_from_another_thread_ends_iteration(monkeypatch):
    device = install_scripted_device(monkeypatch, make_numbered_frames(4))
    camera = depthjax.Camera("scripted://", timeout_seconds=600)
    with ThreadPoolExecutor(1) as pool:
        frames = pool.submit(list, camera)
        assert device.exhausted.wait(WAIT_TIMEOUT_SECONDS)
        camera.close()
        assert len(frames.result(WAIT_TIMEOUT_SECONDS)) == 4
    assert device.is_closed
    assert "scripted://" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("rows", "expected_timestamps", "expected_indices"),
    [  # a row is the device's time, its frame number and the arrival time
        pytest.param([(9, 5, 0), (9.11, 6, 0), (9.4, 9, 0)], [0, 0.11, 0.4], [0, 1, 4], id="burst"),
        pytest.param([(4294.9, 1, 0), (0.13, 3, 0.2)], [0, 0.2], [0, 2], id="wraparound"),
        pytest.param([(3, 1, 0), (1.7e9, 2, 0.1)], [0, 0.1], [0, 1], id="new_epoch"),
        pytest.param([(3, 70, 0), (3, 1, 0.1)], [0, 0.1], [0, 1], id="counter_restart"),
        pytest.param([(3, 1, 0), (3.1, 9000, 0.1)], [0, 0.1], [0, 1], id="counter_jump"),
        pytest.param(
            [(3, 1, 0), (3.1, 2, 20), (23, 201, 20)], [0, 0.1, 20], [0, 1, 200], id="suspension"
        ),
    ],
)
def test_clock_keeps_real_gaps_and_ignores_jumps(rows, expected_timestamps, expected_indices):
    clock, timestamps, indices = CameraClock(fps=10), [], []
    for device_time, number, arrival_time in rows:
        clock.advance(DeviceFrame(depthjax.DepthFrame(None, device_time), number), arrival_time)
        timestamps.append(clock.timestamp)
        indices.append(clock.frame_index)
    assert timestamps == pytest.approx(expected_timestamps)
    assert indices == expected_indices


@pytest.mark.parametrize(
    ("mode_request", "default", "expected"),
    [
        (ModeRequest(), MODES[4], (640, 480, 15)),
        (ModeRequest(), None, (848, 480, 30)),
        (ModeRequest(frame_size=(1280, 720)), MODES[2], (1280, 720, 30)),
        (ModeRequest(fps=30), MODES[0], (1280, 720, 30)),
        (ModeRequest((848, 480), 90), MODES[2], (848, 480, 90)),
    ],
)
def test_mode_is_nearest_match_to_default(mode_request, default, expected):
    assert mode_request.select_mode(MODES, default) == expected


def test_unavailable_mode_error_lists_modes():
    with pytest.raises(ArgumentError, match=r"640x480 and fps=30.*848x480 at 30, 90 fps"):
        ModeRequest((640, 480), 30).select_mode(MODES, None)


@pytest.mark.parametrize(
    "options", [{"buffer_seconds": 0}, {"timeout_seconds": np.nan}, {"frame_size": "640x480"}]
)
def test_camera_rejects_invalid_argument(monkeypatch, options):
    install_scripted_device(monkeypatch, make_numbered_frames(1))
    with pytest.raises(ArgumentError, match=next(iter(options))):
        depthjax.Camera("scripted://", **options)


def test_unknown_scheme_error_lists_schemes():
    with pytest.raises(ArgumentError, match=r"realsense://.*kinect://"):
        next(depthjax.open_source("kinect://"))


def test_read_clip_rejects_camera():
    with pytest.raises(MissingFileError, match="depthjax record"):
        depthjax.read_clip("realsense://123")
