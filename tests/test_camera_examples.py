"""The scripts in examples/, with mocks of the camera libraries."""

import json
import runpy
import signal
import sys
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from cameras import call_after_frames, install_scripted_device, set_camera_defaults
from helpers import ROOT
from stream_recordings import FPS, make_action_recording, make_unfinished_kick

from depthjax.errors import CameraError

ROS_MODULE_NAMES = (
    "rclpy", "rclpy.duration", "rclpy.qos", "rclpy.signals", "sensor_msgs.msg", "std_msgs.msg"
)  # fmt: skip


def run_example(script_name, mock_modules, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script_name, *map(str, arguments)])
        for name, module in mock_modules.items():
            patch.setitem(sys.modules, name, module)
        previous_handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            runpy.run_path(str(ROOT / "examples" / script_name))
        finally:
            signal.signal(signal.SIGTERM, previous_handler)


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def send_sigterm():
    signal.raise_signal(signal.SIGTERM)
    pytest.fail("SIGTERM was ignored")


def raise_camera_error():
    raise CameraError("the camera was disconnected")


STOP_FUNCTIONS = [send_sigint, send_sigterm, raise_camera_error]


def run_realsense_example(run, monkeypatch, recording, stop_camera):
    """Delivers the recording, then calls `stop_camera`. Returns the scripted device."""
    device = install_scripted_device(monkeypatch, recording, scheme="realsense", fps=FPS)
    set_camera_defaults(monkeypatch, buffer_seconds=60, timeout_seconds=600)
    call_after_frames(monkeypatch, len(recording), stop_camera)
    run_example("realsense.py", {}, run)
    return device


def test_realsense_example_prints_events(run, monkeypatch, capsys):
    run_realsense_example(run, monkeypatch, make_action_recording("wave"), send_sigint)
    assert capsys.readouterr().out.count("label='wave'") == 1


@pytest.mark.parametrize("send_signal", [send_sigint, send_sigterm])
def test_realsense_example_ends_cleanly_on_signal(run, monkeypatch, capsys, send_signal):
    device = run_realsense_example(run, monkeypatch, make_unfinished_kick(), send_signal)
    assert capsys.readouterr().out.count("label='kick'") == 1
    assert device.is_closed


def test_realsense_example_exits_with_message_after_camera_error(run, monkeypatch, capsys):
    with pytest.raises(SystemExit, match="disconnected"):
        run_realsense_example(run, monkeypatch, make_unfinished_kick(), raise_camera_error)
    assert capsys.readouterr().out.count("label='kick'") == 1


@pytest.mark.parametrize("script_name", ["realsense.py", "ros2.py"])
@pytest.mark.parametrize("send_signal", [send_sigint, send_sigterm])
def test_example_ends_cleanly_on_signal_during_startup(monkeypatch, script_name, send_signal):
    load = mock.Mock(side_effect=lambda path: send_signal())
    monkeypatch.setattr("depthjax.inference.recognizer.load", load)
    try:
        run_example(script_name, dict.fromkeys(ROS_MODULE_NAMES, mock.Mock()), "run", "/depth")
    except (KeyboardInterrupt, SystemExit) as error:
        assert repr(error) == "SystemExit()"
    load.assert_called_once()


def run_ros_example(run, recording, encoding, dtype, stop_camera):
    """Delivers the recording on a mock topic, and returns the published labels."""

    def deliver_images(node, timeout_sec):
        _, topic, handle_image, _ = node.create_subscription.call_args.args
        assert topic == "/depth"
        for index, depth in enumerate(recording):
            stamp = SimpleNamespace(sec=index // FPS, nanosec=index % FPS * 10**9 // FPS)
            image = SimpleNamespace(
                data=np.pad(depth, ((0, 0), (0, 4))).astype(dtype).tobytes(),
                encoding=encoding,
                header=SimpleNamespace(stamp=stamp),
                height=120,
                width=160,
                is_bigendian=dtype.startswith(">"),
            )
            handle_image(image)
        stop_camera()

    ros = mock.Mock(spin_once=deliver_images, String=SimpleNamespace)
    with suppress(CameraError):
        run_example("ros2.py", dict.fromkeys(ROS_MODULE_NAMES, ros), run, "/depth")
    calls = ros.create_node().create_publisher().publish.call_args_list
    return [json.loads(call.args[0].data)["label"] for call in calls]


@pytest.mark.parametrize(
    ("encoding", "dtype", "millimeters_per_unit"), [("16UC1", ">u2", 1), ("32FC1", "<f4", 1000)]
)
def test_ros_example_publishes_events(run, encoding, dtype, millimeters_per_unit):
    recording = make_action_recording("bow") / millimeters_per_unit
    assert run_ros_example(run, recording, encoding, dtype, send_sigint) == ["bow"]


@pytest.mark.parametrize("stop_camera", STOP_FUNCTIONS)
def test_ros_example_publishes_action_in_progress(run, stop_camera):
    assert run_ros_example(run, make_unfinished_kick(), "16UC1", "<u2", stop_camera) == ["kick"]
