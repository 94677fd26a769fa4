"""Derives the order and timestamps of a bag's frames from its two clocks.

A header stamp is the capture time, which has no network jitter but which drivers get wrong. The
receive time is the recorder's.
"""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from depthjax.io.readers.bag_messages import FieldReader, IndexEntry
from depthjax.io.timestamps import repair_timestamps

_MIN_INTERVAL_SECONDS = 1e-4
_MAX_INTERVAL_SECONDS = 3600
_MAX_LATENCY_CHANGE_SECONDS = 1.0  # between consecutive frames
_MAX_INTERVAL_RATIO = 2  # between two intervals that count as the same frame rate


def order_messages(messages: list[IndexEntry]) -> list[IndexEntry]:
    """Returns the messages in write order, or by receive time if that is the more regular order.

    Sorting would shuffle a recording during which the system clock stepped back. A converter,
    however, may write correctly timed frames in any order.
    """
    times = np.array([message.receive_nanoseconds for message in messages], np.int64)
    if (np.diff(times) >= 0).all():
        return messages
    if _count_irregular_intervals(np.sort(times)) < _count_irregular_intervals(times):
        return sorted(messages, key=lambda message: message.receive_nanoseconds)
    return messages


def generate_timestamps(messages: Sequence[IndexEntry]) -> Iterator[float | None]:
    """Yields each image's seconds since the first, or None if neither clock advances."""
    receive_times = np.array([message.receive_nanoseconds for message in messages], np.int64)
    # The first frame then needs no pass over the file, so an oversized clip is refused quickly.
    is_first_known = len(messages) == 1 or _estimate_interval(receive_times) is not None
    if is_first_known:
        yield 0.0
    header_times = np.array([FieldReader(message).read_header() for message in messages], np.int64)
    seconds = _select_clock(header_times, receive_times)
    if seconds is None:
        yield from repeat(None, len(messages) - is_first_known)
    else:
        yield from (seconds - seconds[0])[int(is_first_known) :].tolist()


def _select_clock(header_times: np.ndarray, receive_times: np.ndarray) -> np.ndarray | None:
    """Returns valid header stamps, or else the receive times or repaired stamps, in seconds."""
    header_interval = _estimate_interval(header_times)
    receive_interval = _estimate_interval(receive_times)
    if header_interval is None:
        return None if receive_interval is None else repair_timestamps(receive_times / 1e9)
    header_seconds = (header_times - header_times[0]) / 1e9
    receive_seconds = repair_timestamps(receive_times / 1e9)
    max_intervals = np.diff(receive_seconds) + _MAX_LATENCY_CHANGE_SECONDS
    if ((np.diff(header_seconds) > 0) & (np.diff(header_seconds) <= max_intervals)).all():
        return header_seconds
    # A converted or replayed bag's receive times do not advance at the camera's rate.
    rate_ratio = (receive_interval or 0) / header_interval
    if 1 / _MAX_INTERVAL_RATIO < rate_ratio < _MAX_INTERVAL_RATIO:
        return receive_seconds
    return repair_timestamps(header_times / 1e9)


def _estimate_interval(nanoseconds: np.ndarray) -> float | None:
    """Returns the median interval in seconds, or None if no camera has that interval."""
    if len(nanoseconds) < 2:
        return None
    interval = float(np.median(np.diff(nanoseconds))) / 1e9
    return interval if _MIN_INTERVAL_SECONDS <= interval <= _MAX_INTERVAL_SECONDS else None


def _count_irregular_intervals(times: np.ndarray) -> int:
    intervals = np.diff(times)
    median = np.median(np.abs(intervals))
    is_regular = np.abs(intervals - median) < median / 2
    return int(np.count_nonzero(~is_regular))
