"""Normalizes the resolution, rate, data type and timestamps of a stream's frames."""

import math

import numpy as np

from depthjax.errors import DepthjaxError, FrameShapeError, TimestampError
from depthjax.io.validation import convert_to_depth, reject_eight_bit
from depthjax.preprocessing.frames import compute_subsampling_stride
from depthjax.streaming.depth_quantizer import DepthQuantizer
from depthjax.structures import DepthFrame

_TARGET_PIXEL_COUNT = 320 * 240
_SAMPLING_PERIOD_SECONDS = 1 / 15  # a higher rate adds cost, but nothing that the networks use
_JITTER_TOLERANCE_SECONDS = 0.02
_MAX_BACKWARD_JUMP_SECONDS = 2.0
# This many consecutive long intervals indicate that the timestamps are not in seconds.
_LONG_INTERVAL_SECONDS = 2.0
_MAX_LONG_INTERVAL_COUNT = 10


class FrameSampler:
    """Converts frames to uint16 of about 320 x 240 pixels, at up to 15 frames per second."""

    def __init__(self, fps: float) -> None:
        """Creates a sampler that assumes `fps` frames per second for frames without a timestamp."""
        self.stride = 1  # along both axes; determined by the first frame
        self._fps = fps
        self._frame_count = 0
        self._frame_shape: tuple[int, ...] = ()
        self._quantizer = DepthQuantizer()
        self._clock_origin: float | None = None  # the time of the first frame on the source's clock
        # The following times are in seconds since the first frame.
        self._elapsed_seconds = 0.0
        self._next_sample_time = 0.0
        self._last_explicit_time = 0.0
        self._frames_since_explicit_time = -1
        self._long_interval_count = 0

    def sample_frame(self, frame: DepthFrame) -> DepthFrame | None:
        """Returns a normalized copy of the next frame, or None if it is skipped to limit the rate.

        The copy's timestamp is in seconds since the first frame. Its intrinsics and depth scale are
        adjusted for the subsampling and the quantization.
        """
        raw_depth = np.asarray(frame.depth)
        try:
            self._validate_depth(raw_depth)
            self._elapsed_seconds = elapsed = self._advance_clock(frame.timestamp)
            is_due = elapsed >= self._next_sample_time - _JITTER_TOLERANCE_SECONDS
            depth = convert_to_depth(raw_depth[:: self.stride, :: self.stride]) if is_due else None
        except DepthjaxError as error:
            raise type(error)(f"Cannot use frame {self._frame_count + 1}: {error}.") from error
        self._frame_count += 1
        if depth is None:
            return None
        sample_time = max(self._next_sample_time, elapsed - _JITTER_TOLERANCE_SECONDS / 2)
        self._next_sample_time = sample_time + _SAMPLING_PERIOD_SECONDS
        quantized, depth_scale = self._quantizer.quantize_depth(depth, frame.depth_scale)
        intrinsics = frame.intrinsics.subsample(self.stride) if frame.intrinsics else None
        return DepthFrame(quantized, elapsed, intrinsics, depth_scale)

    def _validate_depth(self, depth: np.ndarray) -> None:
        """Checks the shape and the data type. The first frame sets the expected shape."""
        if depth.ndim != 2 or not depth.size:
            raise FrameShapeError(
                f"frame.shape must be a non-empty (height, width), got {depth.shape}"
            )
        reject_eight_bit(depth.dtype)
        if not self._frame_count:
            self._frame_shape = depth.shape
            self.stride = compute_subsampling_stride(depth.size, _TARGET_PIXEL_COUNT)
        if depth.shape != self._frame_shape:
            raise FrameShapeError(
                f"frame.shape must be {self._frame_shape} as in the first frame, got {depth.shape}"
            )

    def _advance_clock(self, timestamp: float | None) -> float:
        """Returns a frame's time in seconds since the first frame, which never decreases."""
        if timestamp is None:
            self._frames_since_explicit_time += 1
            return self._last_explicit_time + self._frames_since_explicit_time / self._fps
        if not math.isfinite(timestamp):
            raise TimestampError(f"the timestamp must be finite, got {timestamp}")
        if self._clock_origin is None:
            expected_elapsed = self._elapsed_seconds + 1 / self._fps if self._frame_count else 0
            self._clock_origin = float(timestamp) - expected_elapsed
        elapsed = float(timestamp) - self._clock_origin
        interval = elapsed - self._elapsed_seconds
        if elapsed < self._elapsed_seconds - _MAX_BACKWARD_JUMP_SECONDS:
            raise TimestampError(
                f"timestamps must not decrease, got one {-interval:.3g} s before the previous one; "
                "open a new stream when the clock restarts"
            )
        is_long_interval = interval > _LONG_INTERVAL_SECONDS
        self._long_interval_count = self._long_interval_count + 1 if is_long_interval else 0
        if self._long_interval_count >= _MAX_LONG_INTERVAL_COUNT:
            raise TimestampError(
                f"frames must be at most {_LONG_INTERVAL_SECONDS:g} s apart to show an action, got "
                f"repeated intervals of {interval:.3g} s; timestamps must be in seconds"
            )
        self._last_explicit_time = max(elapsed, self._elapsed_seconds)
        self._frames_since_explicit_time = 0
        return self._last_explicit_time
