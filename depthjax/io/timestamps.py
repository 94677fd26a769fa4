"""Parses, generates, repairs and validates frame timestamps, in seconds."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice, repeat

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from depthjax.errors import TimestampError
from depthjax.structures import DepthFrame

# The bounds differ by the ratio between two units, so at most one unit gives an interval in them.
_MIN_INTERVAL_SECONDS = 0.0025
_MAX_INTERVAL_SECONDS = 2.5
_MAX_UNIX_INTERVAL_SECONDS = 10  # a longer one may be a monotonic clock in the next smaller unit
_MIN_UNIX_SECONDS = 1e9  # the year 2001
_MAX_UNIX_SECONDS = 2.5e9  # the year 2049
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_MAX_INTERVAL_RATIO = 1.5  # to the median interval; a longer interval contains a dropped frame
_MAX_SWAP_RATIO = 2.5  # of the decrease between two swapped timestamps to the median interval
_MIN_UNSET_RATIO = 10  # of the nonzero timestamps to the median interval, for 0 to mean "unset"
_MAX_END_INTERVAL_RATIO = 100  # of the first or last interval to the median interval
_LOOKAHEAD_FRAME_COUNT = 8
_REPAIR_WINDOW_LENGTH = 64  # timestamps, including the lookahead
_NANOSECOND_DIGIT_COUNT = 9


def repair_timestamps(seconds: np.ndarray) -> np.ndarray:
    """Returns non-decreasing float64 timestamps, one per frame, preserving every valid interval.

    Swapped neighbors are exchanged. Unset values (0 or not finite), repeats and spikes are
    interpolated. After a backward step, the clock continues at the median interval. A forward step
    is a pause and is preserved, unless it is the first or the last interval.

    Only differences within the result are meaningful. If the input never increases, it has no
    clock, and the result is all 0.
    """
    values = np.array(seconds, np.float64)
    values[~np.isfinite(values)] = np.nan
    nonzero_values = np.where(values == 0, np.nan, values)
    period = _estimate_period(nonzero_values) or _estimate_period(values)
    if period is None:
        return np.zeros(len(values))
    if np.nanmin(np.abs(nonzero_values)) > _MIN_UNSET_RATIO * period:
        values = nonzero_values
    values = _fill_timestamps(values, period)
    _exchange_swapped_neighbors(values, period)
    intervals = np.diff(values)
    repaired_intervals = _repair_intervals(intervals, period)
    if np.array_equal(repaired_intervals, intervals):
        return values
    return values[0] + np.r_[0, np.cumsum(repaired_intervals)]


def _find_distinct_indices(values: np.ndarray) -> np.ndarray:
    """Returns the indices of the values that are neither NaN nor a repeat of the previous one."""
    indices = np.flatnonzero(~np.isnan(values))
    return indices[np.diff(values[indices], prepend=np.nan) != 0]


def _estimate_period(values: np.ndarray) -> float | None:
    """Returns the lower median of the positive intervals per frame, or None if there is none."""
    indices = _find_distinct_indices(values)
    intervals = np.diff(values[indices]) / np.diff(indices)
    intervals = np.sort(intervals[intervals > 0])
    return float(intervals[(len(intervals) - 1) // 2]) if len(intervals) else None


def _fill_timestamps(values: np.ndarray, period: float) -> np.ndarray:
    """Replaces NaN and repeats by extrapolation, at most up to the next distinct value."""
    indices = _find_distinct_indices(values)
    slopes = np.r_[np.diff(values[indices]) / np.diff(indices), period]
    slopes = np.where((slopes > 0) & (slopes < period), slopes, period)
    frame_indices = np.arange(len(values))
    runs = np.maximum(np.searchsorted(indices, frame_indices, side="right") - 1, 0)
    return values[indices[runs]] + (frame_indices - indices[runs]) * slopes[runs]


def _exchange_swapped_neighbors(values: np.ndarray, period: float) -> None:
    """Exchanges two neighbors in place, wherever that makes the four values around them sorted."""
    padded = np.r_[-np.inf, values, np.inf]
    before, first, second, after = padded[:-3], padded[1:-2], padded[2:-1], padded[3:]
    is_swapped = (before < second) & (second < first) & (first < after)
    indices = np.flatnonzero(is_swapped & (first - second < _MAX_SWAP_RATIO * period))
    values[indices], values[indices + 1] = second[indices], first[indices]


def _repair_intervals(intervals: np.ndarray, period: float) -> np.ndarray:
    """Averages each backward step with the forward step that cancels it, or sets it to `period`."""
    intervals = intervals.copy()
    gap_indices = np.flatnonzero(intervals > _MAX_INTERVAL_RATIO * period)
    for index in np.flatnonzero(intervals <= 0):
        position = int(np.searchsorted(gap_indices, index))
        step = period - intervals[index]
        intervals[index] = period
        residuals = {
            gap_index: intervals[gap_index] - period - step
            for gap_index in gap_indices[max(position - 1, 0) : position + 1]
        }
        gap_index = min(residuals, key=lambda key: abs(residuals[key]), default=None)
        if gap_index is not None and abs(residuals[gap_index]) < step / 2:
            mean_interval = period + residuals[gap_index] / 2
            intervals[[index, gap_index]] = mean_interval if mean_interval > 0 else period
    for end_index in (0, -1):
        if intervals[end_index] > _MAX_END_INTERVAL_RATIO * period:
            intervals[end_index] = period
    return intervals


def repair_frame_timestamps(frames: Iterable[DepthFrame]) -> Iterator[DepthFrame]:
    """Applies `repair_timestamps` in a sliding window, for frames that are decoded lazily.

    The timestamps are seconds since the first frame, or None if the first window has no clock.
    If `frames` raises an exception, the buffered frames are yielded before it propagates.
    """
    iterator = iter(frames)
    buffered_frames: deque[DepthFrame] = deque()
    window: deque[float] = deque(maxlen=_REPAIR_WINDOW_LENGTH)
    read_error = None
    elapsed_seconds = 0.0
    for frame_index in count():
        try:
            for frame in islice(iterator, _LOOKAHEAD_FRAME_COUNT + 1 - len(buffered_frames)):
                buffered_frames.append(frame)
                window.append(np.nan if frame.timestamp is None else frame.timestamp)
        except Exception as error:  # decoders raise arbitrary exception types on corrupt data
            read_error, iterator = error, iter(())
        if not buffered_frames:
            break
        seconds = repair_timestamps(np.array(window))
        if frame_index == 0:
            has_clock = bool(seconds.any() or (len(window) == 1 and np.isfinite(window[0])))
        else:
            position = len(window) - len(buffered_frames)
            elapsed_seconds += float(seconds[position] - seconds[position - 1])
        yield replace(buffered_frames.popleft(), timestamp=elapsed_seconds if has_clock else None)
    if read_error is not None:
        raise read_error


def convert_to_seconds(
    timestamps: Sequence[float] | np.ndarray, origin: int = 0
) -> np.ndarray | None:
    """Returns the repaired seconds since the first timestamp, inferring the unit (s, ms, µs or ns).

    The unit is the one in which the values are Unix time at 0.1 to 400 frames per second, or else
    the one that gives 0.4 to 400. Returns None if there is no such unit.

    Args:
        timestamps: One value per frame.
        origin: The value that has been subtracted from `timestamps` to preserve precision.
    """
    values = np.asarray(timestamps, np.float64)
    repaired = repair_timestamps(values)
    if not repaired.any():
        return None
    interval = np.median(np.diff(repaired))
    median_time = origin + np.nanmedian(values)
    units = [
        unit
        for unit in _UNITS_PER_SECOND
        if _MIN_UNIX_SECONDS <= median_time / unit < _MAX_UNIX_SECONDS
        and _MIN_INTERVAL_SECONDS <= interval / unit <= _MAX_UNIX_INTERVAL_SECONDS
    ] or [
        unit
        for unit in _UNITS_PER_SECOND
        if _MIN_INTERVAL_SECONDS <= interval / unit < _MAX_INTERVAL_SECONDS
    ]
    return (repaired - repaired[0]) / units[0] if units else None


def is_frame_counter(values: Sequence[float] | np.ndarray, origin: int = 0) -> bool:
    """Returns whether `values + origin` are integers with a median step of 1, and not Unix time."""
    values = np.asarray(values, np.float64)
    if len(values) < 2 or (values != np.round(values)).any():
        return False
    return bool(np.median(np.diff(values)) == 1 and origin + values.max() < _MIN_UNIX_SECONDS)


def parse_split_timestamps(pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Parses (integer, fraction) digit strings such as ("12", "5"), minus the lowest integer.

    The fraction is decimal, unless it is an unpadded counter such as ROS's nanoseconds, where
    12.5000000 precedes 12.38000000. Only decimals have leading zeros, and only counters have
    trailing zeros without them.
    """
    start = min(int(integer) for integer, _ in pairs)
    fractions = [fraction for _, fraction in pairs]
    digit_count = max(map(len, fractions))
    as_decimals = [int(integer) - start + float(f"0.{fraction}") for integer, fraction in pairs]
    as_counters = [
        int(integer) - start + int(fraction) / 10**digit_count for integer, fraction in pairs
    ]
    if any(fraction.startswith("0") and fraction != "0" for fraction in fractions):
        return as_decimals
    if any(fraction.endswith("0") and fraction != "0" for fraction in fractions):
        return as_counters
    if digit_count not in (3, 6, 9):
        return as_decimals
    # A camera's frame interval is nearly constant. The first candidate wins a tie.
    if digit_count == _NANOSECOND_DIGIT_COUNT:
        return min(as_counters, as_decimals, key=_compute_jitter)
    return min(as_decimals, as_counters, key=_compute_jitter)


def _compute_jitter(timestamps: list[float]) -> float:
    return float(np.diff(sorted(timestamps)).std()) if len(timestamps) > 1 else 0.0


def create_timestamps(frame_count: int, frame_rate: float | None) -> np.ndarray | None:
    """Returns evenly spaced timestamps in seconds, or None without a frame rate."""
    return np.arange(frame_count) / frame_rate if frame_rate else None


def generate_timestamps(frame_rate: float | None) -> Iterator[float] | None:
    """Returns an infinite timestamp iterator, or None unless the rate is positive and finite."""
    if frame_rate and 0 < frame_rate < np.inf:
        return (index / frame_rate for index in count())
    return None


def attach_timestamps(
    images: Iterable[np.ndarray], timestamps: Iterable[float] | None = None
) -> Iterator[DepthFrame]:
    """Lazily wraps each depth image in a `DepthFrame`, with its timestamp if there are any."""
    return map(DepthFrame, images, repeat(None) if timestamps is None else timestamps)


def estimate_frame_rate(timestamps: np.ndarray | None) -> float | None:
    """Returns the frames per second, ignoring gaps from dropped frames; None if it is unknown."""
    if timestamps is None or len(timestamps) < 2:
        return None
    intervals = np.diff(np.asarray(timestamps, np.float64))
    mean_interval = intervals[intervals <= _MAX_INTERVAL_RATIO * np.median(intervals)].mean()
    return float(1 / mean_interval) if mean_interval > 0 else None


def validate_timestamps(timestamps: ArrayLike, frame_count: int) -> Float[np.ndarray, " T"]:
    """Returns the timestamps as float64.

    Raises:
        TimestampError: Unless there is one finite number per frame, in non-decreasing order.
    """
    try:
        values = np.asarray(timestamps)
    except ValueError as error:  # a ragged sequence
        raise TimestampError(f"timestamps must have shape ({frame_count},): {error}") from error
    # Casting would accept datetime64 and timedelta64, and discard their unit.
    if values.dtype.kind not in "iuf":
        raise TimestampError(f"timestamps must be numbers in seconds, got dtype {values.dtype}.")
    if values.shape != (frame_count,):
        raise TimestampError(
            f"timestamps must have shape ({frame_count},), one per frame, got {values.shape}."
        )
    seconds = values.astype(np.float64)
    if not np.isfinite(seconds).all():
        index = np.flatnonzero(~np.isfinite(seconds))[0]
        raise TimestampError(f"timestamps[{index}] must be finite, got {seconds[index]}.")
    if (np.diff(seconds) < 0).any():
        index = np.flatnonzero(np.diff(seconds) < 0)[0] + 1
        raise TimestampError(
            f"timestamps must be non-decreasing, got timestamps[{index}]={seconds[index]} "
            f"after {seconds[index - 1]}."
        )
    return seconds
