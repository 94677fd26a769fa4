"""The input and output types of every reader."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from depthjax.io.read_options import CameraCalibration
from depthjax.structures import DepthFrame


@dataclass(frozen=True)
class Source:
    """A path with its read options. It is path-like, so it is accepted wherever a path is.

    Attributes:
        path: The recording's file or directory.
        topic: The topic, track, variable or frame series to read, if there are several.
        get_shared_time_axis: Returns the time axis of the data set's other arrays, or None. It is
            called only if an array's axis order is not certain from its shape and content.
        calibration: Supplies or overrides the file's. `io.sources` applies it, not the readers.
    """

    path: Path
    topic: str = ""
    get_shared_time_axis: Callable[[], int | None] = field(default=lambda: None, compare=False)
    calibration: CameraCalibration = field(default_factory=CameraCalibration)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return escape_path(self.path)


class Recording(NamedTuple):
    """A file's unvalidated frames, decoded lazily where the format allows it."""

    frame_count: int  # as the header states or implies it; 0 if unknown
    frames: Iterable[DepthFrame]
    time_axis: int | None = None  # of a stored array, if its shape or content determines it


def escape_path(path: str | os.PathLike[str]) -> str:
    """Returns the path with non-UTF-8 bytes backslash-escaped, so that a report can store it."""
    return os.fspath(path).encode(errors="surrogateescape").decode(errors="backslashreplace")
