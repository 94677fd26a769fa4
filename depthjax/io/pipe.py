"""Reads headerless little-endian uint16 frames from a pipe, live or prerecorded."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from statistics import median
from typing import BinaryIO

import numpy as np

from depthjax.errors import DamagedFileError, EmptyClipError, FrameShapeError
from depthjax.io import validation
from depthjax.structures import DepthFrame

_MAX_LIVE_FRAME_RATE = 100  # frames per second; faster input is prerecorded
_RATE_INTERVAL_COUNT = 9  # frame intervals per frame rate estimate
_MAX_PROBE_BYTES = 2**26
_MAX_PROBE_FRAME_COUNT = 120
_MIN_PROBE_FRAME_COUNT = 3 * _RATE_INTERVAL_COUNT
_MIN_BLOCKING_FRACTION = 0.25  # of the frame period; a longer read means that the pipe was empty
_MAX_LATENCY_SECONDS = 0.3
_WIDTH_SAMPLE_COUNT = 1000  # pixels
_MIN_SIDE_PIXELS = 32
_MAX_WIDTH_PIXELS = 2048

_logger = logging.getLogger(__name__)


class Pipe:
    """A frame reader that drops frames of a live source when the consumer falls behind.

    The constructor buffers the first frames, and classifies the source as live or prerecorded
    from their arrival times. No frame of a prerecorded source is dropped.

    Args:
        file: The binary input. A seekable file is always prerecorded.
        height: The frame height in pixels.
        width: The frame width in pixels.
        clock: Returns a monotonic time in seconds.
    """

    def __init__(
        self, file: BinaryIO, height: int, width: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        validation.check_frame_size(height, width)
        self._file = file
        self._shape = (height, width)
        self._clock = clock
        self._frame_bytes = 2 * height * width
        self._trailing_bytes = 0
        self._frame_count = 0
        self._is_width_checked = False
        self._buffer: deque[np.ndarray] = deque()
        is_regular_file = file.seekable() and os.name != "nt"  # Windows pipes claim to be seekable
        self._live_frame_rate = None if is_regular_file else self._probe_frame_rate()

    def read_frames(
        self, fps: float | None = None, *, keep_all_frames: bool = False
    ) -> Iterator[DepthFrame]:
        """Yields the frames until the input ends.

        Only a live source's frames have timestamps: multiples of 1 / `fps`, or arrival times if
        `fps` is None. With `keep_all_frames`, a slow consumer blocks a live source, and no frame
        is dropped.
        """
        if self._live_frame_rate:
            yield from self._read_live_frames(fps, keep_all_frames)
        else:
            while (depth := self._pop_frame()) is not None:
                yield DepthFrame(depth)
        height, width = self._shape
        if self._trailing_bytes:
            raise DamagedFileError(
                f"The last frame has {self._trailing_bytes:,} of {self._frame_bytes:,} bytes. "
                f"The input is truncated, or its frames are not uint16 of {width} x {height}."
            )
        if not self._frame_count:
            raise EmptyClipError("The input is empty: expected at least 1 frame, got 0 bytes.")

    def _read_live_frames(self, fps: float | None, keep_all_frames: bool) -> Iterator[DepthFrame]:
        """Once the latency exceeds its limit, drops frames until the pipe is empty."""
        period = 1 / (fps or self._live_frame_rate or 1)
        start_time = self._clock() - period * (len(self._buffer) - 1)  # clock time of timestamp 0
        timestamp = -period
        startup_latency = 0.0  # from loading the model; tolerated, but it can only shrink
        is_late = False
        has_warned = False
        while True:
            is_buffered = bool(self._buffer)
            request_time = self._clock()
            depth = self._pop_frame()
            if depth is None:
                return
            arrival_time = self._clock()
            timestamp += period
            if arrival_time - request_time > _MIN_BLOCKING_FRACTION * period:
                # The read blocked, so this frame has no latency: resynchronize the clocks.
                if not fps:
                    timestamp = max(arrival_time - start_time, timestamp - period)
                start_time = arrival_time - timestamp
                startup_latency = 0.0
                is_late = False
            latency = arrival_time - start_time - timestamp
            startup_latency = latency if is_buffered else min(startup_latency, latency)
            if latency > max(startup_latency, 0) + _MAX_LATENCY_SECONDS:
                is_late = True
            if is_late and not has_warned:
                has_warned = True
                effect = "their sender may drop some" if keep_all_frames else "some are dropped"
                _logger.warning("Frames arrive faster than they are processed; %s.", effect)
            if keep_all_frames or not is_late:
                yield DepthFrame(depth, timestamp)

    def _probe_frame_rate(self) -> float | None:
        """Buffers frames until their arrival rate is a camera's; returns None if it never is.

        The window slides, because the frames that a camera queued at startup arrive in a burst.
        """
        arrival_times: deque[float] = deque(maxlen=_RATE_INTERVAL_COUNT + 1)
        max_frame_count = min(_MAX_PROBE_FRAME_COUNT, _MAX_PROBE_BYTES // self._frame_bytes)
        max_frame_count = max(max_frame_count, _MIN_PROBE_FRAME_COUNT)
        while len(self._buffer) < max_frame_count and (depth := self._read_frame()) is not None:
            self._buffer.append(depth)
            arrival_times.append(self._clock())
            intervals = sorted(np.diff(arrival_times))
            if len(intervals) == _RATE_INTERVAL_COUNT and intervals[1] > 1 / _MAX_LIVE_FRAME_RATE:
                return float(1 / median(intervals))
        return None

    def _pop_frame(self) -> np.ndarray | None:
        return self._buffer.popleft() if self._buffer else self._read_frame()

    def _read_frame(self) -> np.ndarray | None:
        if self._trailing_bytes:
            return None
        data = self._file.read(self._frame_bytes)
        if len(data) < self._frame_bytes:
            self._trailing_bytes = len(data)
            return None
        self._frame_count += 1
        depth = np.frombuffer(data, "<u2").reshape(self._shape)
        if not self._is_width_checked and depth.any():
            self._is_width_checked = True
            _check_width(depth)
        return depth


def _check_width(frame: np.ndarray) -> None:
    """Raises `FrameShapeError` if another width makes vertical neighbors much more similar."""
    height, width = frame.shape
    pixels = frame.ravel().astype(np.float32)
    max_width = min(_MAX_WIDTH_PIXELS, frame.size // _MIN_SIDE_PIXELS)
    widths = [width, *range(_MIN_SIDE_PIXELS, max_width + 1)]
    indices = np.flatnonzero(pixels[: frame.size - max(widths)])
    if len(indices) < _WIDTH_SAMPLE_COUNT / 4:
        return
    indices = np.random.default_rng(0).choice(indices, _WIDTH_SAMPLE_COUNT)
    # The mean relative difference from the pixel below, clipped to limit the effect of edges.
    costs = {
        candidate: np.abs(pixels[indices + candidate] / pixels[indices] - 1).clip(0, 0.1).mean()
        for candidate in widths
    }
    best_width = min(costs, key=costs.__getitem__)
    if costs[width] > 2 * costs[best_width] + 0.005:
        is_swapped = height in costs and costs[height] < 1.2 * costs[best_width]
        hint = f"try {height}x{width}" if is_swapped else f"the estimated width is {best_width}"
        raise FrameShapeError(
            f"The input does not match --frame_size={width}x{height} (WIDTHxHEIGHT); {hint}."
        )
