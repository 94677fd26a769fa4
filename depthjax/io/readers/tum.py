"""Parses the frame index of the TUM RGB-D format: "depth.txt" beside the directory "depth"."""

import re
from pathlib import PurePosixPath

from depthjax.io.readers.frame_names import FrameSeries
from depthjax.io.timestamps import convert_to_seconds

DEPTH_SCALE = 1 / 5000  # meters per unit

# A timestamp and a path in a subdirectory. Comment lines start with "#", and so do not match.
_LINE_PATTERN = re.compile(r"^[ \t]*(\d+\.?\d*(?:e\+?\d+)?)[ \t]+.*[/\\](.+?)\s*$", re.MULTILINE)


def get_index_path(frame_name: str) -> PurePosixPath:
    """Maps "take/depth/1.png" to "take/depth.txt"."""
    return PurePosixPath(f"{PurePosixPath(frame_name).parent}.txt")


def apply_index(series: FrameSeries, index_data: bytes) -> FrameSeries | None:
    """Returns the series with the index's timestamps, or None if the index lists none of it.

    Lines of deleted frames are ignored. If every frame has a line, the lines determine the order.
    Otherwise the order is unchanged, and the missing timestamps are interpolated.
    """
    lines = _LINE_PATTERN.findall(index_data.decode("utf-8-sig", errors="replace"))
    timestamps = {file_name: float(timestamp) for timestamp, file_name in lines}
    names = {PurePosixPath(name).name: name for name in series.names}
    listed_names = [file_name for file_name in timestamps if file_name in names]
    if not listed_names:
        return None
    order = listed_names if len(listed_names) == len(names) else list(names)
    seconds = convert_to_seconds([timestamps.get(file_name, float("nan")) for file_name in order])
    return FrameSeries([names[file_name] for file_name in order], seconds)
