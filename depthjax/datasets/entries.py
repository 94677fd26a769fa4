"""Descriptions of a data set's clips before they are decoded."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from depthjax.errors import MissingFileError
from depthjax.io.read_options import CameraCalibration, ReadOptions
from depthjax.io.recording import escape_path


class Segment(NamedTuple):
    """The half-open interval [`start`, `end`) of a recording, which begins at 0."""

    start: float
    end: float  # infinite for the end of the recording
    is_in_frames: bool  # whether `start` and `end` are frame indices instead of seconds
    fps: float | None = None  # converts seconds for a recording without timestamps
    column_range: tuple[int, int | None] = (0, None)  # the half-open range of pixel columns to keep

    def __str__(self) -> str:
        # Builds and runs store this text in clip names, so it must not change.
        unit = "frames" if self.is_in_frames else "seconds"
        end = "the end" if self.end == math.inf else f"{self.end:.10g}"
        left, right = self.column_range
        crop = f", columns {left} to {right or 'the edge'}" if left or right else ""
        return f"{unit} {self.start:.10g} to {end}{crop}"


class Entry(NamedTuple):
    """A clip's source file or directory, with its annotations."""

    path: Path
    name: str  # identifies the clip in results and messages
    label: str
    subject: str = ""  # empty if unknown
    split: str = ""  # train, validation or test; empty if the data set defines none
    segment: Segment | None = None  # None for the whole recording
    topic: str = ""  # the depth topic, track or variable, if the file has several
    calibration: CameraCalibration = CameraCalibration()  # supplies or overrides the file's

    @property
    def location(self) -> str:
        """The path and the segment, for error messages."""
        return escape_path(self.path) + (f" ({self.segment})" if self.segment else "")


def serialize_segment(segment: Segment | None) -> list[Any] | None:
    """Returns the JSON value that cache keys hash. Changing it invalidates existing builds."""
    if segment is None:
        return None
    return [segment.start, segment.end, segment.is_in_frames, segment.fps, segment.column_range]


def serialize_entry(entry: Entry) -> list[Any]:
    """Returns the JSON value that build keys hash. Changing it invalidates existing builds.

    It omits the path, so that copies of the data share a build.
    """
    segment = serialize_segment(entry.segment)
    return [entry.name, entry.label, entry.subject, entry.split, segment, entry.topic]


def check_is_directory(path: Path) -> Path:
    """Returns `path`, or raises `MissingFileError` if it is not a directory."""
    if not path.is_dir():
        problem = "is not a directory" if path.exists() else "does not exist"
        raise MissingFileError(f"The data path {path} {problem}.")
    return path


def describe_missing_fields(entries: list[Entry]) -> Iterator[str]:
    """Yields an error message for each field that is set in only some of the entries."""
    for field in ("subject", "split"):
        incomplete_names = [entry.name for entry in entries if not getattr(entry, field)]
        if 0 < len(incomplete_names) < len(entries):
            yield (
                f"{len(incomplete_names)} of {len(entries)} clips have no {field}, such as "
                f"{incomplete_names[0]}. Specify the {field} of every clip or of none."
            )


def apply_read_options(entries: list[Entry], options: ReadOptions) -> list[Entry]:
    """Returns the entries with the options' calibration, and their topic where none is set."""
    return [
        entry._replace(topic=entry.topic or options.topic, calibration=options.calibration)
        for entry in entries
    ]
