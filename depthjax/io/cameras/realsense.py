"""The driver for realsense://[SERIAL], through pyrealsense2."""

from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

import numpy as np

from depthjax.errors import AmbiguousInputError, CameraError, MissingDependencyError
from depthjax.io.cameras.device import CameraMode, Device, DeviceFrame, ModeRequest
from depthjax.io.validation import parse_file_intrinsics
from depthjax.structures import DepthFrame
from depthjax.utils.optional_dependencies import format_install_hint

_QUEUE_FRAME_COUNT = 64  # the SDK buffers these while another thread holds the interpreter lock


def open_device(serial_number: str, request: ModeRequest) -> Device:
    """Starts the depth stream of a camera. An empty `serial_number` selects the only camera."""
    sdk = _import_sdk()
    try:
        return _RealSenseDevice(sdk, serial_number, request)
    except RuntimeError as error:  # the type of all SDK errors
        raise CameraError(
            f"Cannot start realsense://{serial_number}: {str(error).strip()}. Close other programs "
            "that use the camera, and on Linux install the SDK's udev rules."
        ) from error


class _RealSenseDevice:
    """Uses the sensor API, because a pipeline discards all frames but the newest."""

    def __init__(self, sdk: Any, serial_number: str, request: ModeRequest) -> None:
        self._context = sdk.context()
        self._device = _select_device(sdk, self._context, serial_number)
        sensor = self._device.first_depth_sensor()
        profiles = _index_depth_profiles(sdk, sensor)
        default_mode = next((mode for mode in profiles if profiles[mode].is_default()), None)
        self.mode = request.select_mode(profiles, default_mode)
        profile = profiles[self.mode]
        values = profile.get_intrinsics()
        self._intrinsics = parse_file_intrinsics((values.fx, values.fy, values.ppx, values.ppy))
        self._depth_scale = float(f"{sensor.get_depth_scale():.6g}")  # float32's precision
        self._queue = sdk.frame_queue(_QUEUE_FRAME_COUNT, keep_frames=True)
        with ExitStack() as stack:
            sensor.open(profile)
            stack.callback(sensor.close)
            sensor.start(self._queue)
            stack.callback(sensor.stop)
            self._exit_stack = stack.pop_all()

    def read_frame(self, timeout_seconds: float) -> DeviceFrame | None:
        has_frame, frame = self._queue.try_wait_for_frame(round(1000 * timeout_seconds))
        if not has_frame:
            return None
        depth = np.array(frame.get_data())  # a copy, because the SDK reuses its buffers
        seconds = frame.get_timestamp() / 1000
        depth_frame = DepthFrame(depth, seconds, self._intrinsics, self._depth_scale)
        return DeviceFrame(depth_frame, frame.get_frame_number())

    def is_connected(self) -> bool:
        return bool(self._context.query_devices().contains(self._device))

    def close(self) -> None:
        with suppress(RuntimeError):  # both calls fail for a disconnected device
            self._exit_stack.close()


def _import_sdk() -> Any:
    try:
        return import_module("pyrealsense2")
    except ModuleNotFoundError as error:
        raise MissingDependencyError(f"realsense:// needs {format_install_hint(error)}.") from error
    except ImportError as error:
        raise MissingDependencyError(
            f"pyrealsense2 is installed, but cannot be loaded: {error}. On Debian and Ubuntu, run "
            "`sudo apt install libusb-1.0-0 libudev1`."
        ) from error


def _select_device(sdk: Any, context: Any, serial_number: str) -> Any:
    devices = {
        device.get_info(sdk.camera_info.serial_number): device
        for device in context.query_devices()
        if device.supports(sdk.camera_info.serial_number)  # one in recovery mode has none
        and any(sensor.is_depth_sensor() for sensor in device.query_sensors())  # not a webcam
    }
    urls = ", ".join(f"realsense://{number}" for number in sorted(devices))
    if not devices:
        raise CameraError(
            "No RealSense depth camera is connected. Check its cable, and on Linux install the "
            "SDK's udev rules."
        )
    if not serial_number and len(devices) > 1:
        raise AmbiguousInputError(
            f"Several RealSense cameras are connected. Specify one of {urls}."
        )
    if serial_number and serial_number not in devices:
        raise CameraError(f"realsense://{serial_number} is not connected. Specify one of {urls}.")
    return devices[serial_number or next(iter(devices))]


def _index_depth_profiles(sdk: Any, sensor: Any) -> dict[CameraMode, Any]:
    profiles = [
        profile.as_video_stream_profile()
        for profile in sensor.get_stream_profiles()
        if profile.stream_type() == sdk.stream.depth and profile.format() == sdk.format.z16
    ]
    if not profiles:
        raise CameraError("The RealSense camera offers no Z16 depth stream. Update its firmware.")
    return {
        CameraMode(profile.width(), profile.height(), profile.fps()): profile
        for profile in profiles
    }
