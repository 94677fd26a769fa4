"""Decodes a data set's entries, reading each recording only once."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from depthjax.datasets.duplicates import compute_clip_digest, compute_frame_transition_hashes
from depthjax.datasets.entries import Entry
from depthjax.datasets.segments import read_segments
from depthjax.errors import DepthjaxError, EmptyClipError
from depthjax.io import formats
from depthjax.io.read_options import CameraCalibration
from depthjax.io.recording import Source
from depthjax.io.sources import (
    open_recording,
    read_depth_clip,
)
from depthjax.io.timestamps import create_timestamps, estimate_frame_rate
from depthjax.preprocessing.frames import quantize_clip, subsample_indices
from depthjax.structures import DepthClip
from depthjax.utils import parallel

DECODER_VERSION = 2  # increment when any file would decode differently, to invalidate builds

Result = TypeVar("Result")
_ClipOrError = DepthClip | DepthjaxError

_MAX_AXIS_VOTE_COUNT = 15
_MIN_AXIS_VOTE_FRACTION = 0.66


class DecodedClip(NamedTuple):
    """A clip as a build stores it."""

    depth: np.ndarray  # (T, H, W) uint16
    digest: str
    frame_transition_hashes: str
    fps: float | None
    calibration: CameraCalibration

    def to_clip(self) -> DepthClip:
        """Returns the clip as training reads it from a build."""
        timestamps = create_timestamps(len(self.depth), self.fps)
        return DepthClip(self.depth, timestamps, *self.calibration)


def read_entries(
    entries: Sequence[Entry],
    process_clip: Callable[[Entry, DecodedClip], Result],
    all_entries: Sequence[Entry] = (),
) -> Iterator[tuple[Entry, Result | DepthjaxError]]:
    """Decodes `entries` in parallel, and yields each with its result or its error.

    The results are grouped by recording, in the order of each recording's first entry.

    Args:
        entries: The entries to decode.
        process_clip: Computes the result for a decoded clip. It runs on several threads.
        all_entries: The whole data set, which resolves ambiguous axis orders. Defaults to
            `entries`.
    """
    entries_by_recording: dict[tuple[Path, str, CameraCalibration, bool], list[Entry]] = {}
    for entry in entries:
        recording_key = (entry.path, entry.topic, entry.calibration, entry.segment is not None)
        entries_by_recording.setdefault(recording_key, []).append(entry)
    axis_resolver = _TimeAxisResolver(all_entries or entries)

    def read_recording(group: list[Entry]) -> list[tuple[Entry, Result | DepthjaxError]]:
        path = group[0].path
        get_time_axis = partial(axis_resolver.get_time_axis, formats.get_suffix(path))
        source = Source(path, group[0].topic, get_time_axis, group[0].calibration)
        results: dict[Entry, Result | DepthjaxError] = {}
        try:
            for entry, clip in _read_clips(source, group):
                if isinstance(clip, DepthjaxError):
                    results[entry] = clip
                    continue
                try:
                    results[entry] = process_clip(entry, _create_decoded_clip(entry, clip))
                except DepthjaxError as error:
                    results[entry] = error
        except DepthjaxError as error:  # a read error also invalidates the earlier segments
            results = dict.fromkeys(group, error)
        return [(entry, results[entry]) for entry in group]

    for recording_results in parallel.map_parallel(read_recording, entries_by_recording.values()):
        yield from recording_results


def _create_decoded_clip(entry: Entry, clip: DepthClip) -> DecodedClip:
    clip = quantize_clip(clip)
    depth = clip.depth
    if not depth.any():
        raise EmptyClipError(f"Cannot use {entry.location}: it is empty; no pixel has depth.")
    return DecodedClip(
        depth=depth,
        digest=compute_clip_digest(depth),
        frame_transition_hashes=compute_frame_transition_hashes(depth),
        fps=estimate_frame_rate(clip.timestamps),
        calibration=CameraCalibration(clip.intrinsics, clip.depth_scale),
    )


def _read_clips(source: Source, entries: list[Entry]) -> Iterator[tuple[Entry, _ClipOrError]]:
    """Yields the clips of one recording. Either all `entries` have a segment, or none has."""
    if segments := {entry: entry.segment for entry in entries if entry.segment}:
        yield from read_segments(source, segments)
    else:
        yield from dict.fromkeys(entries, read_depth_clip(source)).items()


class _TimeAxisResolver:
    """Resolves an array's ambiguous axis order by a vote among files with the same suffix."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._axes_by_suffix: dict[str, int | None] = {}
        self._lock = threading.Lock()

    def get_time_axis(self, suffix: str) -> int | None:
        """Returns the time axis of files with `suffix`, or None without a majority. Thread-safe."""
        with self._lock:
            if suffix not in self._axes_by_suffix:
                self._axes_by_suffix[suffix] = self._find_majority_axis(suffix)
            return self._axes_by_suffix[suffix]

    def _find_majority_axis(self, suffix: str) -> int | None:
        entries = (entry for entry in self._entries if formats.get_suffix(entry.path) == suffix)
        recordings = sorted({(entry.path, entry.topic) for entry in entries})
        # An evenly spaced sample votes first. The rest vote only if it has ambiguous files.
        sample_indices = subsample_indices(len(recordings), _MAX_AXIS_VOTE_COUNT)
        sample = [recordings[index] for index in sample_indices]
        votes: Counter[int] = Counter()
        for path, topic in dict.fromkeys(sample + recordings):
            try:
                axis = open_recording(Source(path, topic)).time_axis
            except Exception:  # reported when that file is decoded
                continue
            if axis is not None:
                votes[axis] += 1
            if votes.total() == _MAX_AXIS_VOTE_COUNT:
                break
        min_vote_count = _MIN_AXIS_VOTE_FRACTION * votes.total()
        return next((axis for axis, count in votes.items() if count >= min_vote_count), None)
