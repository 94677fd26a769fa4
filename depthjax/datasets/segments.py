"""Cuts segments from a recording in one pass, in time that is linear in the result's size."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from depthjax.datasets.entries import Entry, Segment
from depthjax.errors import DepthjaxError, EmptyClipError, ManifestError, TimestampError
from depthjax.io.recording import Source
from depthjax.io.sources import FrameStack, open_source, translate_read_errors
from depthjax.structures import DepthClip, DepthFrame

SegmentResult = tuple[Entry, DepthClip | DepthjaxError]

_TIMESTAMP_TOLERANCE_SECONDS = 0.002  # Matroska rounds timestamps to milliseconds
# How far a segment may extend past the recording, since its end may have been rounded up.
_MAX_OVERRUN_SECONDS = 1
_MAX_OVERRUN_FRAMES = 1


def read_segments(source: Source, segments: Mapping[Entry, Segment]) -> Iterator[SegmentResult]:
    """Yields each segment as soon as it ends, so the recording need not fit in memory."""
    segments_by_unit: dict[tuple[bool, float | None], list[tuple[Entry, Segment]]] = {}
    for entry, segment in segments.items():
        unit = (segment.is_in_frames, segment.fps)
        segments_by_unit.setdefault(unit, []).append((entry, segment))
    sweeps = [_SegmentSweep(source, group, *unit) for unit, group in segments_by_unit.items()]
    for frame_index, frame in enumerate(open_source(source)):
        for sweep in sweeps:
            yield from sweep.add_frame(frame_index, frame)
        sweeps = [sweep for sweep in sweeps if not sweep.is_finished]
        if not sweeps:
            return
    for sweep in sweeps:
        yield from sweep.finish()


class _SegmentSweep:
    """A sweep line over segments of one time unit. A frame visits only those that contain it."""

    def __init__(
        self,
        source: Source,
        segments: list[tuple[Entry, Segment]],
        is_in_frames: bool,
        fps: float | None,
    ) -> None:
        self._source = source
        self._is_in_frames = is_in_frames
        self._fps = fps
        self._pending = sorted(segments, key=lambda item: -item[1].start)  # the earliest is last
        self._active: list[tuple[Entry, Segment, FrameStack]] = []
        self._position = 0.0  # of the latest frame, in the segments' unit

    @property
    def is_finished(self) -> bool:
        """Whether every segment has been yielded."""
        return not (self._pending or self._active)

    def add_frame(self, frame_index: int, frame: DepthFrame) -> Iterator[SegmentResult]:
        """Appends `frame` to the segments that contain it, and yields those that have ended."""
        timestamp = frame.timestamp
        if timestamp is None and self._fps:
            timestamp = frame_index / self._fps
        if self._is_in_frames:
            self._position = frame_index
        elif timestamp is not None:
            self._position = timestamp + _TIMESTAMP_TOLERANCE_SECONDS
        else:
            while self._pending:
                entry, _ = self._pending.pop()
                message = (
                    f"Cannot use {entry.location}: the file has no timestamps; specify "
                    "'start_frame' and 'end_frame', or 'fps'."
                )
                yield entry, TimestampError(message)
            return

        while self._pending and self._pending[-1][1].start <= self._position:
            self._active.append((*self._pending.pop(), FrameStack()))
        started, self._active = self._active, []
        for entry, segment, frame_stack in started:
            if self._position >= segment.end:
                yield entry, _finish_segment(entry, frame_stack)
                continue
            with translate_read_errors(self._source):
                depth = _mask_columns(frame.depth, segment.column_range)
                frame_stack.append(replace(frame, depth=depth, timestamp=timestamp))
            self._active.append((entry, segment, frame_stack))

    def finish(self) -> Iterator[SegmentResult]:
        """Yields the segments that remain at the end of the recording."""
        if self._is_in_frames:
            frame_count = self._position + 1
            max_end = frame_count + _MAX_OVERRUN_FRAMES
            length = f"{frame_count} frames"
        else:
            max_end = self._position + _MAX_OVERRUN_SECONDS
            length = f"{self._position:.1f} seconds"
        unstarted = [(entry, segment, FrameStack()) for entry, segment in self._pending]
        for entry, segment, frame_stack in self._active + unstarted:
            if not len(frame_stack) or max_end < segment.end < math.inf:
                message = f"Cannot use {entry.location}: the recording ends after {length}."
                yield entry, ManifestError(message)
            else:
                yield entry, frame_stack.to_clip()


def _mask_columns(depth: np.ndarray, column_range: tuple[int, int | None]) -> np.ndarray:
    """Zeroes the pixels outside `column_range`. Cropping would shift the pixel coordinates."""
    columns = slice(*column_range)
    masked_depth = np.zeros_like(depth)
    masked_depth[:, columns] = depth[:, columns]
    return masked_depth


def _finish_segment(entry: Entry, frame_stack: FrameStack) -> DepthClip | DepthjaxError:
    if not len(frame_stack):
        return EmptyClipError(f"Cannot use {entry.location}: the segment contains no frames.")
    return frame_stack.to_clip()
