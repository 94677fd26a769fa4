"""Cameras for tests: a scripted driver, and the RealSense SDK's software device. No hardware."""

import json
import threading
import time
from itertools import count

import numpy as np

from depthjax.io.cameras import drivers, realsense
from depthjax.io.cameras.camera import Camera
from depthjax.io.cameras.device import CameraMode, DeviceFrame
from depthjax.structures import DepthFrame, Intrinsics

INTRINSICS = Intrinsics(143.0, 142.5, 79.5, 59.25)
DEPTH_SCALE = 0.00025
WAIT_TIMEOUT_SECONDS = 60  # elapses only if a test fails


def make_numbered_frames(frame_count, height=12, width=16):
    """Returns frames whose pixel i of frame n is 1000 + 50 i + n."""
    pixels = np.arange(height * width).reshape(height, width)
    return (1000 + 50 * pixels + np.arange(frame_count)[:, None, None]).astype(np.uint16)


def set_camera_defaults(monkeypatch, **defaults):
    """Changes the defaults of `Camera`, for the code that does not pass these keywords."""
    for name, value in defaults.items():
        monkeypatch.setitem(Camera.__init__.__kwdefaults__, name, value)


def call_after_frames(monkeypatch, frame_count, callback):
    """Runs `callback` in the consumer's thread, when it requests frame `frame_count` + 1."""
    read_next, call_indices = Camera.__next__, count()

    def read_or_call(camera):
        if next(call_indices) == frame_count:
            callback()
        return read_next(camera)

    monkeypatch.setattr(Camera, "__next__", read_or_call)


class ScriptedDevice:
    """Delivers frames at once, and then stalls, or raises `error`."""

    def __init__(self, depths, fps=25, frame_numbers=None, error=None):
        self.mode = CameraMode(depths.shape[2], depths.shape[1], fps)
        self.is_closed = False
        self.is_plugged_in = True
        self.exhausted = threading.Event()  # set when the camera has buffered the last frame
        self._items = zip(depths, frame_numbers or count(), strict=False)
        self._error = error

    def read_frame(self, timeout_seconds):
        for depth, number in self._items:
            frame = DepthFrame(depth, 5000 + number / self.mode.fps, INTRINSICS, 0.001)
            return DeviceFrame(frame, number)
        self.exhausted.set()
        if self._error:
            raise self._error
        time.sleep(timeout_seconds)
        return None

    def is_connected(self):
        return self.is_plugged_in

    def close(self):
        self.is_closed = True


def install_scripted_device(monkeypatch, depths, scheme="scripted", **options):
    """Adds a row to the table of drivers, and returns the device that it opens."""
    device = ScriptedDevice(depths, **options)
    monkeypatch.setitem(drivers.DRIVERS, scheme, lambda address, request: device)
    return device


def install_software_context(monkeypatch, sdk):
    """Returns the context that the driver will use. It ignores USB and network devices."""
    device_mask = int(sdk.product_line.sw_only) | int(sdk.product_line.any_intel)
    context = sdk.context(json.dumps({"dds": False, "device-mask": device_mask}))
    monkeypatch.setattr(sdk, "context", lambda: context)
    return context


class SoftwareCamera:
    """An SDK software device, with one infrared profile and a depth profile for each mode."""

    def __init__(self, sdk, context, serial_number, modes, default_mode=None):
        self._sdk = sdk
        self._device = sdk.software_device()
        self._device.register_info(sdk.camera_info.name, "Software camera")
        self._device.register_info(sdk.camera_info.serial_number, serial_number)
        self.sensor = self._device.add_sensor("Stereo Module")
        self.sensor.add_read_only_option(sdk.option.depth_units, DEPTH_SCALE)
        self._profile_ids = count()
        self._add_profile(CameraMode(640, 480, 30), sdk.stream.infrared, sdk.format.y16, True)
        for mode in map(CameraMode._make, modes):
            self._add_profile(mode, sdk.stream.depth, sdk.format.z16, mode == default_mode)
        # A context lists a software device only while a reference from its callback exists.
        self._references = references = []
        context.set_devices_changed_callback(
            lambda event: references.append(event.get_new_devices())
        )
        self._device.add_to(context)

    def send_frame(self, depth, frame_number, milliseconds):
        (profile,) = self.sensor.get_active_streams()
        frame = self._sdk.software_video_frame()
        frame.pixels = np.ascontiguousarray(depth)
        frame.bpp, frame.stride = 2, 2 * depth.shape[1]
        frame.frame_number, frame.timestamp = frame_number, milliseconds
        frame.domain = self._sdk.timestamp_domain.hardware_clock
        frame.profile, frame.depth_units = profile.as_video_stream_profile(), DEPTH_SCALE
        self.sensor.on_video_frame(frame)

    def schedule_frames(self, monkeypatch, depths, frame_numbers=None):
        """Sends one frame into the SDK before each read of the driver, and then stalls."""
        items = zip(depths, frame_numbers or count(1), strict=False)
        read_frame = realsense._RealSenseDevice.read_frame

        def send_and_read(device, timeout_seconds):
            depth, number = next(items, (None, None))
            if depth is not None:
                self.send_frame(depth, number, 7e6 + 1000 * number / device.mode.fps)
            return read_frame(device, timeout_seconds)

        monkeypatch.setattr(realsense._RealSenseDevice, "read_frame", send_and_read)

    def _add_profile(self, mode, stream_type, pixel_format, is_default):
        intrinsics = self._sdk.intrinsics()
        intrinsics.width, intrinsics.height = mode.width, mode.height
        intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = INTRINSICS
        stream = self._sdk.video_stream()
        stream.type, stream.fmt, stream.bpp = stream_type, pixel_format, 2
        stream.width, stream.height, stream.fps = mode
        stream.uid, stream.intrinsics = next(self._profile_ids), intrinsics
        self.sensor.add_video_stream(stream, is_default)
