"""Finds the files into which `rosbag record --split` divided one ROS 1 recording."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthjax.io.readers.bag_messages import IMAGE_MESSAGE_TYPES

# PREFIX_N.bag, PREFIX_DATE_N.bag or DATE_N.bag. Each part has the date of its own start.
_PART_NAME_PATTERN = re.compile(r"(.*?)(?:\d{4}(?:-\d\d){5})?_(0|[1-9]\d*)\.bag")
_MAX_GAP_INTERVALS = 5  # frame intervals; restarting a recorder takes longer


class _PartSummary(NamedTuple):
    """A bag's image topics, and the range of their receive times."""

    topics: frozenset[str]
    start_nanoseconds: int
    end_nanoseconds: int
    interval_nanoseconds: float  # the fastest topic's median, or 0 if each has one message


def list_bag_parts(path: Path) -> list[Path]:
    """Returns the files of the recording that contains `path`, in order; `[path]` if not split.

    Consecutively numbered bags are parts only if each starts when the previous one ends, and has
    its topics. Separate recordings are often numbered in the same way.
    """
    parts = [path]
    while previous_part := _find_adjacent_part(parts[0], -1):
        parts.insert(0, previous_part)
    while next_part := _find_adjacent_part(parts[-1], 1):
        parts.append(next_part)
    return parts


def is_first_part(path: Path) -> bool:
    """Returns False only for a bag that continues another bag."""
    return _find_adjacent_part(path, -1) is None


def _find_adjacent_part(path: Path, step: int) -> Path | None:
    """Returns the next part if `step` is 1, or the previous part if it is -1."""
    if not (name_match := _PART_NAME_PATTERN.fullmatch(path.name)):
        return None
    prefix, number = name_match[1], int(name_match[2]) + step
    for sibling in sorted(path.parent.glob(f"*_{number}.bag")):
        sibling_match = _PART_NAME_PATTERN.fullmatch(sibling.name)
        if sibling_match and sibling_match[1] == prefix:
            earlier, later = (path, sibling) if step > 0 else (sibling, path)
            if _is_continuation(_get_summary(earlier), _get_summary(later)):
                return sibling
    return None


def _is_continuation(earlier: _PartSummary | None, later: _PartSummary | None) -> bool:
    if earlier is None or later is None:
        return False
    # A short first or last part may lack a topic.
    has_same_topics = earlier.topics <= later.topics or later.topics <= earlier.topics
    gap_nanoseconds = later.start_nanoseconds - earlier.end_nanoseconds
    max_gap_nanoseconds = _MAX_GAP_INTERVALS * (
        earlier.interval_nanoseconds or later.interval_nanoseconds
    )
    return has_same_topics and 0 <= gap_nanoseconds < max_gap_nanoseconds


def _get_summary(path: Path) -> _PartSummary | None:
    """Returns None for a bag that is unreadable or has no images, which is then read alone."""
    try:
        stat = path.stat()
        return _read_summary(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns))
    except Exception:  # rosbags raises arbitrary exception types on corrupt data
        return None


@functools.lru_cache(maxsize=1024)
def _read_summary(path: Path, file_version: tuple[int, ...]) -> _PartSummary | None:
    """Reads the bag's index. `file_version` is only part of the cache key."""
    from rosbags.rosbag1 import Reader

    with Reader(path) as reader:
        if "/file_version" in reader.topics:  # the RealSense SDK never splits a recording
            return None
        connections = [item for item in reader.connections if item.msgtype in IMAGE_MESSAGE_TYPES]
        topics = frozenset(connection.topic for connection in connections)
        times = [[entry.time for entry in reader.indexes[item.id]] for item in connections]
    all_times = [time for topic_times in times for time in topic_times]
    if not all_times:
        return None
    intervals = [float(np.median(np.diff(values))) for values in times if len(values) > 1]
    return _PartSummary(topics, min(all_times), max(all_times), min(intervals, default=0))
