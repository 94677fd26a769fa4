"""Captures a camera's frames in a background thread, so that a slow consumer cannot block it."""

import atexit
import logging
import math
import threading
import time
from collections import deque
from contextlib import closing
from dataclasses import replace
from typing import Self

from depthjax.errors import ArgumentError, CameraError
from depthjax.io.cameras.clock import CameraClock
from depthjax.io.cameras.device import ModeRequest
from depthjax.io.cameras.drivers import open_device
from depthjax.io.validation import convert_to_depth
from depthjax.structures import DepthFrame

_POLL_SECONDS = 0.1  # between the checks for `stop`
_STARTUP_FRAME_COUNT = 30  # a consumer loads and compiles its model during these

_logger = logging.getLogger(__name__)


class Camera:
    """A running camera, which is an iterator of `DepthFrame`s and a context manager.

    Timestamps are seconds since the first frame, and increase. One thread iterates, and any thread
    may call `stop` or `close`. If the camera stalls or is disconnected, the iterator yields the
    buffered frames, and then raises `CameraError`.

    Args:
        url: realsense:// for the only RealSense camera, or realsense://SERIAL.
        frame_size: The width and the height of the mode. The default is the device's.
        fps: The frame rate of the mode. The default is the device's.
        buffer_seconds: How far the consumer may fall behind, before the oldest frames are dropped.
        timeout_seconds: How long the camera may deliver no frame.

    Attributes:
        mode: The `width`, `height` and `fps` of the frames.
        dropped_frame_count: The frames that were lost before the latest one that was yielded,
            whether by the device, by its connection or by the buffer.

    Raises:
        CameraError: The camera is not connected, or cannot be started.
        AmbiguousInputError: `url` matches several cameras.
        ArgumentError: An argument is invalid, or the camera has no such mode.
        MissingDependencyError: The camera's SDK is not installed.
    """

    def __init__(
        self,
        url: str,
        *,
        frame_size: tuple[int, int] | None = None,
        fps: float | None = None,
        buffer_seconds: float = 0.3,
        timeout_seconds: float = 5.0,
    ) -> None:
        durations = {"buffer_seconds": buffer_seconds, "timeout_seconds": timeout_seconds}
        for name, seconds in durations.items():
            if not 0 < seconds < math.inf:
                raise ArgumentError(f"{name} must be positive and finite, got {seconds}.")
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._device = open_device(url, ModeRequest(_parse_frame_size(frame_size), fps))
        self.mode = self._device.mode
        self.dropped_frame_count = 0
        self._yielded_frame_count = 0
        self._first_timestamp = 0.0
        self._has_warned = False
        self._should_stop = False
        self._condition = threading.Condition()  # guards the next three attributes
        capacity = math.ceil(buffer_seconds * self.mode.fps)
        self._buffer: deque[tuple[int, float, DepthFrame]] = deque(maxlen=capacity)
        self._is_finished = False
        self._error: CameraError | None = None
        self._thread = threading.Thread(target=self._run_capture, name=url, daemon=True)
        self._thread.start()
        atexit.register(self.close)  # the interpreter aborts if it ends a thread inside the SDK

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DepthFrame:
        with self._condition:
            self._condition.wait_for(lambda: self._buffer or self._is_finished)
            if not self._buffer:
                raise self._error or StopIteration
            frame_index, timestamp, frame = self._buffer.popleft()
        if not self._yielded_frame_count:
            self._first_timestamp = timestamp
        timestamp -= self._first_timestamp
        self._count_frame(frame_index, timestamp)
        return replace(frame, depth=convert_to_depth(frame.depth), timestamp=timestamp)

    def stop(self) -> None:
        """Ends the iteration after the buffered frames. It is safe in a signal handler."""
        self._should_stop = True

    def close(self) -> None:
        """Calls `stop`, and waits until the device is released."""
        self.stop()
        self._thread.join(self._timeout_seconds + _POLL_SECONDS)
        atexit.unregister(self.close)

    def _count_frame(self, frame_index: int, timestamp: float) -> None:
        """Updates the counters, and warns of the first drop after startup."""
        gap_length = frame_index - self._yielded_frame_count - self.dropped_frame_count
        self.dropped_frame_count += gap_length
        self._yielded_frame_count += 1
        if gap_length and self._yielded_frame_count > _STARTUP_FRAME_COUNT and not self._has_warned:
            self._has_warned = True
            _logger.warning(
                "%s dropped frames at %.1f s, because its connection or the processing is too "
                "slow. If this persists, choose a lower frame size or rate.",
                self._url,
                timestamp,
            )

    def _run_capture(self) -> None:
        """The thread's body, which passes any exception to the consumer as a `CameraError`."""
        try:
            with closing(self._device):
                self._capture_frames()
        except CameraError as error:
            self._error = error
        except Exception as error:  # each SDK has its own exception types
            self._error = CameraError(f"{self._url} failed: {error}. Reconnect the camera.")
            self._error.__cause__ = error
        finally:
            with self._condition:
                self._is_finished = True
                self._condition.notify_all()

    def _capture_frames(self) -> None:
        clock = CameraClock(self.mode.fps)
        empty_poll_count = 0  # unlike elapsed time, it excludes a suspension of this process
        while not self._should_stop:
            device_frame = self._device.read_frame(_POLL_SECONDS)
            if device_frame is None:
                empty_poll_count += 1
                if empty_poll_count * _POLL_SECONDS >= self._timeout_seconds:
                    raise self._create_timeout_error()
                continue
            empty_poll_count = 0
            clock.advance(device_frame, time.monotonic())
            with self._condition:
                self._buffer.append((clock.frame_index, clock.timestamp, device_frame.frame))
                self._condition.notify_all()

    def _create_timeout_error(self) -> CameraError:
        if not self._device.is_connected():
            return CameraError(f"{self._url} was disconnected. Check its cable and power supply.")
        return CameraError(
            f"{self._url} stalled: it delivered no frame for {self._timeout_seconds:g} s. "
            "Reconnect it, or choose a lower frame size or rate."
        )


def _parse_frame_size(frame_size: tuple[int, int] | None) -> tuple[int, int] | None:
    if frame_size is None:
        return None
    try:
        width, height = frame_size
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"frame_size must be (width, height), got {frame_size!r}.") from error
    return width, height
