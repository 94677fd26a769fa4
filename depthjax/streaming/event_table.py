"""Writes a stream's events as a CSV manifest, which a user can correct and train on."""

import os
from collections import deque
from itertools import chain
from pathlib import Path
from typing import Any

from depthjax.errors import OutputPathError
from depthjax.io.recording import Source
from depthjax.io.spreadsheets import write_csv
from depthjax.streaming.events import Event
from depthjax.streaming.observations import Observation
from depthjax.streaming.stream import FrameResult
from depthjax.tracking.joint_angles import ANGLE_JOINTS
from depthjax.utils.output_files import OutputFile

# `Event.person` is written as `track`. A manifest reads a `person` column as the subject, but a
# track ID changes each time that the subject enters the view.
_REQUIRED_COLUMNS = ("path", "label", "subject", "start", "end", "confidence", "track")
_ANGLE_COLUMNS = {name: (f"{name}_min", f"{name}_max") for name in ANGLE_JOINTS}
_OPTIONAL_COLUMNS = (  # omitted if empty in every row
    *("crop_left", "crop_right", "fps", "topic", "duration", "mirrored", "familiarity"),
    *chain.from_iterable(_ANGLE_COLUMNS.values()),
)
_HISTORY_FRAME_COUNT = 2000
_CROP_MARGIN_FRACTION = 0.05  # of the person's height, added to the left and to the right

_ColumnRanges = dict[int, tuple[int, int]]  # start and stop column in the source frame, by track ID


class EventTableWriter:
    """Replaces the table atomically after each event, so that it is always a complete manifest."""

    def __init__(self, output: OutputFile, source: Source, fps: float | None) -> None:
        """Creates a writer without accessing the file.

        Args:
            output: The CSV file to write.
            source: The recording that the rows refer to.
            fps: The frame rate of a recording without timestamps, and otherwise None.
        """
        self._output = output
        self._path: Path | None = None  # created for the first event
        self._file_version: tuple[int, int] | None = None  # after the last write
        self._source_cells = {
            "path": _format_recording_path(source.path, output.path),
            "fps": fps,
            "topic": source.topic,
        }
        self._rows: list[dict[str, Any]] = []
        self._history: deque[tuple[float, _ColumnRanges]] = deque(maxlen=_HISTORY_FRAME_COUNT)

    def add_frame(self, result: FrameResult | None, events: list[Event]) -> None:
        """Records a frame's result, which is None if it was skipped, and the events it ended."""
        if result:
            column_ranges = {
                track_id: _compute_column_range(observation, result.stride)
                for track_id, observation in result.people.items()
            }
            self._history.append((result.timestamp, column_ranges))
        for event in events:
            cells = _create_event_cells(event) | self._compute_crop_cells(event)
            self._rows.append(self._source_cells | cells)
        if events:
            self._write_table()

    def close(self, *, is_complete: bool) -> None:
        """Writes a header without rows, if the stream is complete and had no event."""
        if is_complete and not self._rows:
            self._write_table()

    def _write_table(self) -> None:
        """Writes the rows in order of start time."""
        if self._path and _get_file_version(self._path) not in (self._file_version, None):
            raise OutputPathError(
                f"{self._path} was modified while the stream was writing it, and was not replaced. "
                "Edit the table after the stream has ended, or edit a copy."
            )
        used_columns = [
            column
            for column in _OPTIONAL_COLUMNS
            if any(row.get(column) not in (None, "") for row in self._rows)
        ]
        header = [*_REQUIRED_COLUMNS, *used_columns]
        rows = sorted(self._rows, key=lambda row: row["start"])
        path = self._path or self._output.create_incremental_file()
        try:
            write_csv(path, header, ([row.get(column) for column in header] for row in rows))
        except OSError:
            if self._path is None:
                self._output.remove_incremental_file()
            raise
        self._path, self._file_version = path, _get_file_version(path)

    def _compute_crop_cells(self, event: Event) -> dict[str, int]:
        """Returns the crop that identifies the performer for training, if others are in view."""
        frames = [
            ranges for timestamp, ranges in self._history if event.start <= timestamp <= event.end
        ]
        performer_ranges = [ranges[event.person] for ranges in frames if event.person in ranges]
        is_alone = all(ranges.keys() <= {event.person} for ranges in frames)
        if is_alone or not performer_ranges:
            return {}
        starts, stops = zip(*performer_ranges, strict=True)
        return {"crop_left": min(starts), "crop_right": max(stops)}


def _create_event_cells(event: Event) -> dict[str, Any]:
    """Returns an event's cells by column. An unknown movement has no label and no scores."""
    start, end = round(event.start, 2), round(event.end, 2)
    cells: dict[str, Any] = {
        "label": event.label,
        "start": start,
        "end": end,
        "duration": round(end - start, 2),
        "track": event.person,
    }
    if event.label:
        cells["confidence"] = round(event.confidence, 2)
        cells["familiarity"] = round(event.familiarity, 2)
        cells["mirrored"] = event.mirrored
    for name, angle_range in event.joint_angle_ranges.items():
        cells.update(zip(_ANGLE_COLUMNS[name], angle_range, strict=True))
    return cells


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Returns the size and the modification time, or None if the file was deleted."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _compute_column_range(observation: Observation, stride: int) -> tuple[int, int]:
    """Returns a person's start and stop column before subsampling, with a margin."""
    height, width = observation.depth.shape
    margin = round(_CROP_MARGIN_FRACTION * height)
    return stride * max(observation.left - margin, 0), stride * (observation.left + width + margin)


def _format_recording_path(recording_path: Path, manifest_path: Path) -> str:
    """Returns a path relative to the manifest, so that the two files can be moved together.

    The path is absolute if they are on different drives.
    """
    manifest_directory = manifest_path.parent.resolve()
    recording_path = recording_path.parent.resolve() / recording_path.name
    if manifest_directory.drive != recording_path.drive:
        return recording_path.as_posix()
    return Path(os.path.relpath(recording_path, manifest_directory)).as_posix()
