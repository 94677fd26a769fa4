"""Writes depth as lossless video with timestamps and calibration, which survives a kill."""

import math
import os
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from depthjax.errors import (
    ArgumentError,
    FrameShapeError,
    InvalidDepthError,
    OutputPathError,
    TimestampError,
)
from depthjax.io import validation, video_tag
from depthjax.io.formats import get_suffix
from depthjax.io.read_options import CameraCalibration
from depthjax.io.timestamps import estimate_frame_rate
from depthjax.structures import DepthFrame
from depthjax.utils.optional_dependencies import require_writer_package
from depthjax.utils.output_files import OutputFile

_TIME_BASE = Fraction(1, 1000)  # seconds per unit of a presentation timestamp, as in Matroska
_PIXEL_FORMAT = "gray16le"
_RATE_FRAME_COUNT = 5  # the first frames are buffered, to estimate the header's nominal rate
# The muxer buffers one cluster, so each frame starts a new one and flushes the previous one.
_CONTAINER_OPTIONS = {"cluster_size_limit": "1", "flush_packets": "1"}
_ENCODER_OPTIONS = {"g": "1"}  # only key frames, so that seeking decodes one frame


class DepthVideoWriter:
    """A context manager that writes frames as FFV1 in Matroska. It never drops a frame.

    The file is readable while it grows, and after a kill or a write error. It then lacks at most
    the last two frames, or does not exist if there were fewer than five.

    Args:
        output: The path of the .mkv file, or an `OutputFile` that has validated it.
        fps: The rate of frames that have no timestamp.
        overwrite: Whether a path that exists may be replaced. That happens only if the `with`
            block ends without an exception. Until then, the frames are in NAME.partial.mkv.

    Attributes:
        frame_count: The number of frames that were added.
        duration_seconds: The time from the first frame to the latest.
        max_interval_seconds: The longest time between two consecutive frames.

    Raises:
        OutputPathError: The path is not a writable .mkv file, or exists and may not be replaced.
    """

    def __init__(
        self,
        output: str | os.PathLike[str] | OutputFile,
        *,
        fps: float = 30,
        overwrite: bool = False,
    ) -> None:
        if not 0 < fps < math.inf:
            raise ArgumentError(f"fps must be positive and finite, got {fps}.")
        if not isinstance(output, OutputFile):
            output = OutputFile(Path(output), [], overwrite=overwrite)
        if get_suffix(output.path) != ".mkv":
            raise OutputPathError(f"A recording's name must end in .mkv, got {output.path}.")
        with require_writer_package(output.path.name):
            import av
        self._av: Any = av
        self._output = output
        self._fps = fps
        self.frame_count = 0
        self.duration_seconds = 0.0
        self.max_interval_seconds = 0.0
        self._first_timestamp = 0.0
        self._last_timestamp = 0.0
        self._last_pts = -1
        self._shape: tuple[int, ...] = ()
        self._tag = ""
        self._pending_frames: list[Any] = []
        self._track: Any = None  # opened with the file
        self._is_closed = False

    @property
    def path(self) -> Path:
        """The file that has the frames: the output path, or else NAME.partial.mkv."""
        return self._output.partial_path or self._output.path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        self.close(is_complete=exception_type is None)

    def add_frame(self, frame: DepthFrame | np.ndarray) -> None:
        """Encodes and writes the next frame. A rejected frame leaves the writer usable.

        Args:
            frame: Integer depth. Its timestamp is in seconds on any clock, and is stored in
                milliseconds since the first frame, at least 1 after the previous frame's.

        Raises:
            FrameShapeError: The depth is not 2D, or its shape differs from the first frame's.
            InvalidDepthError: The depth is 8-bit or floating point.
            TimestampError: The timestamp is not finite, or precedes the previous frame's.
            ArgumentError: The calibration is invalid, or differs from the first frame's.
        """
        if self._is_closed:
            raise ArgumentError(f"Cannot add a frame to {self.path}: the writer is closed.")
        if not isinstance(frame, DepthFrame):
            frame = DepthFrame(frame)
        depth = self._validate_depth(np.asarray(frame.depth))
        tag = self._validate_calibration(frame, *depth.shape)
        timestamp = self._validate_timestamp(frame.timestamp)
        if not self.frame_count:
            self._shape, self._tag = depth.shape, tag
            self._first_timestamp = self._last_timestamp = timestamp
        self.frame_count += 1
        self.duration_seconds = timestamp - self._first_timestamp
        self.max_interval_seconds = max(self.max_interval_seconds, timestamp - self._last_timestamp)
        self._last_timestamp = timestamp
        self._last_pts = max(round(self.duration_seconds / _TIME_BASE), self._last_pts + 1)
        # The copy is needed because the caller may reuse its array while the frame is pending.
        video_frame = self._av.VideoFrame.from_ndarray(depth.copy(), format=_PIXEL_FORMAT)
        video_frame.pts, video_frame.time_base = self._last_pts, _TIME_BASE
        self._pending_frames.append(video_frame)
        if self.frame_count >= _RATE_FRAME_COUNT:
            self._write_pending_frames()

    def close(self, *, is_complete: bool = True) -> None:
        """Writes the duration and the index. Without a frame, it creates no file.

        Args:
            is_complete: Whether the recording may replace an existing file.
        """
        if self._is_closed or not self.frame_count:
            self._is_closed = True
            return
        self._is_closed = True
        self._write_pending_frames()
        with self._track.container as container:
            container.mux(self._track.encode())
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
        if is_complete:
            self._output.commit()

    def _validate_depth(self, depth: np.ndarray) -> np.ndarray:
        if depth.ndim != 2 or (self.frame_count and depth.shape != self._shape):
            expected = f"{self._shape} as in the first frame" if self._shape else "(height, width)"
            raise FrameShapeError(f"frame.shape must be {expected}, got {depth.shape}.")
        validation.check_frame_size(*depth.shape)
        validation.reject_eight_bit(depth.dtype)
        if depth.dtype.kind == "f":
            raise InvalidDepthError(
                f"Lossless video requires integer depth, got {depth.dtype}. Keep the source in its "
                "format, or round it to millimeters as uint16."
            )
        return validation.convert_to_depth(depth)

    def _validate_calibration(self, frame: DepthFrame, height: int, width: int) -> str:
        """Returns the tag that stores the frame's calibration."""
        calibration = CameraCalibration(*(getattr(frame, key) for key in CameraCalibration._fields))
        tag = video_tag.format_tag(calibration, width, height)
        if self.frame_count and tag != self._tag:
            raise ArgumentError(
                f"The calibration of frame {self.frame_count + 1} must be {self._tag} as in the "
                f"first frame, got {tag}. Start another recording."
            )
        return tag

    def _validate_timestamp(self, timestamp: float | None) -> float:
        if timestamp is None:
            return self._last_timestamp + 1 / self._fps if self.frame_count else 0.0
        if not math.isfinite(timestamp):
            raise TimestampError(f"frame.timestamp must be finite, got {timestamp}.")
        if self.frame_count and timestamp < self._last_timestamp:
            raise TimestampError(
                f"frame.timestamp must not decrease, got {timestamp} after {self._last_timestamp}."
            )
        return float(timestamp)

    def _write_pending_frames(self) -> None:
        if self._track is None:
            self._track = self._open_track()
        while self._pending_frames:
            self._track.container.mux(self._track.encode(self._pending_frames.pop(0)))

    def _open_track(self) -> Any:
        seconds = np.array([frame.time for frame in self._pending_frames])
        nominal_rate = max(round(estimate_frame_rate(seconds) or self._fps), 1)
        # Without the protocol, FFmpeg would take the text before a colon for one.
        url = f"file:{self._output.create_incremental_file()}"
        container = self._av.open(url, "w", "matroska", container_options=dict(_CONTAINER_OPTIONS))
        height, width = self._shape
        track = container.add_stream(
            "ffv1",
            nominal_rate,
            dict(_ENCODER_OPTIONS),
            time_base=_TIME_BASE,
            pix_fmt=_PIXEL_FORMAT,
            width=width,
            height=height,
        )
        track.metadata.update({"title": "depth", video_tag.TAG_NAME: self._tag})
        return track
