"""Groups numbered file names into series, and parses their order and timestamps.

A series is the files whose names differ only in a frame counter or a timestamp. Its key is the
name pattern, such as "depth2_#.png".
"""

import re
from collections.abc import Callable, Container, Iterable
from pathlib import PurePosixPath
from statistics import median_high
from typing import NamedTuple

import numpy as np

from depthjax.io import modality
from depthjax.io.timestamps import convert_to_seconds, is_frame_counter, parse_split_timestamps

# A field is one number, or one timestamp that consists of several numbers.
_FIELD_PATTERN = re.compile(
    r"""
    (?:
        \d{4}[-_.]?\d\d[-_.]?\d\d[-_T ]+\d\d[-_.:]?\d\d[-_.:]?\d\d  # a date and time
        | \d\d[-_.:]\d\d[-_.:]\d\d  # or a time of day,
    )(?:[-_.]\d+)?(?!\d)  # with an optional fraction
    | \d{9,10}[-_]\d+  # Unix seconds and a fraction
    | (?<=[a-z]{2})\d(?=\.\d)  # the camera index in "cam1.0005"
    | \d+(?:\.\d+)?  # an integer or a decimal
    """,
    re.VERBOSE,
)
_SPLIT_TIMESTAMP_PATTERN = re.compile(r"(\d+(?=\.)|\d{9,10})[-_.](\d+)")
_COPY_PATTERN = re.compile(r"copy|\(#\)")  # file managers' names for duplicates
_MIN_UNIX_TIMESTAMP = 10**9
_MIN_TIMESTAMP_LENGTH = 6  # characters


class FrameSeries(NamedTuple):
    """The frame files of one recording."""

    names: list[str]  # in chronological order
    timestamps: np.ndarray | None  # seconds, if the names contain timestamps


class _Column(NamedTuple):
    """One field, parsed in every name of a series."""

    sort_keys: list[float]
    is_timestamp: bool
    origin: int = 0  # subtracted from the parsed values, to preserve their precision


def select_depth_series(
    names: Iterable[str], topic: str, has_invalid_depth: Callable[[str], bool]
) -> FrameSeries:
    """Returns the series of depth frames among the file names.

    Args:
        names: File names or archive member paths, in any order.
        topic: The key of the requested series, or "".
        has_invalid_depth: Returns whether a file's pixels are not depth, as in a color image.
    """
    series = _group_into_series(names)
    if len(series) > 1 and topic not in series:
        # Each filter applies only if at least one series passes it.
        keys = [key for key in series if not has_invalid_depth(series[key][0])] or list(series)
        keys = [key for key in keys if len(series[key]) > 1] or keys
        keys = [key for key in keys if not _COPY_PATTERN.search(key)] or keys
        series = {key: series[key] for key in keys}
    return _sort_series(series[modality.select_depth_name(series, topic, "series of frames")])


def _extract_fields(name: str) -> list[str]:
    return _FIELD_PATTERN.findall(name.removesuffix(PurePosixPath(name).suffix))


def _extract_columns(names: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*map(_extract_fields, names), strict=False))


def _create_pattern(name: str, kept_indices: Container[int] = ()) -> str:
    """Replaces each field with "#", except those at `kept_indices`."""
    suffix = PurePosixPath(name).suffix
    replacements = (
        field if index in kept_indices else "#" for index, field in enumerate(_extract_fields(name))
    )
    stem = _FIELD_PATTERN.sub(lambda _: next(replacements), name.removesuffix(suffix))
    return stem + suffix.lower()


def _group_into_series(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups case-insensitively. Each key has the case of its series' first name."""
    names_by_pattern: dict[str, list[str]] = {}
    for name in sorted(names):
        names_by_pattern.setdefault(_create_pattern(name).lower(), []).append(name)
    series: dict[str, list[str]] = {}
    for group in names_by_pattern.values():
        identifier_indices = _find_identifier_fields(group)
        keys_by_lowercase: dict[str, str] = {}
        for name in group:
            pattern = _create_pattern(name, identifier_indices)
            key = keys_by_lowercase.setdefault(pattern.lower(), pattern)
            series.setdefault(key, []).append(name)
    return series


def _find_identifier_fields(names: list[str]) -> list[int]:
    """Returns the indices of the fields that identify a camera or a recording, by repeating."""
    columns = _extract_columns(names)
    unique_counts = [len(set(column)) for column in columns]
    repeating_indices = [index for index, count in enumerate(unique_counts) if count < len(names)]
    if len(repeating_indices) == len(columns) > 1:
        counter_index = max(repeating_indices, key=lambda index: (unique_counts[index], index))
        return [index for index in repeating_indices if index != counter_index]
    # Next to a unique frame counter, a long field that varies is a low-resolution timestamp.
    return [
        index
        for index in repeating_indices
        if max(map(len, columns[index])) < _MIN_TIMESTAMP_LENGTH or unique_counts[index] == 1
    ]


def _sort_series(names: list[str]) -> FrameSeries:
    columns = [_parse_column(fields) for fields in _extract_columns(names) if len(set(fields)) > 1]
    order = sorted(range(len(names)), key=lambda row: [column.sort_keys[row] for column in columns])
    sorted_names = [names[row] for row in order]
    for column in columns:
        values = [column.sort_keys[row] for row in order]
        if column.is_timestamp and not is_frame_counter(values, column.origin):
            return FrameSeries(sorted_names, convert_to_seconds(values, column.origin))
    return FrameSeries(sorted_names, None)


def _parse_column(fields: tuple[str, ...]) -> _Column:
    if all(field.isdecimal() for field in fields):
        minimum = min(map(int, fields))
        offsets: list[float] = [int(field) - minimum for field in fields]
        return _Column(offsets, minimum + median_high(offsets) >= _MIN_UNIX_TIMESTAMP, minimum)
    matches = [
        _SPLIT_TIMESTAMP_PATTERN.fullmatch(f"{field}.0" if field.isdecimal() else field)
        for field in fields
    ]
    if all(matches):
        pairs = [(match[1], match[2]) for match in matches if match]
        origin = min(int(integer) for integer, _ in pairs)
        return _Column(parse_split_timestamps(pairs), is_timestamp=True, origin=origin)
    # A date or a time of day determines only the order.
    ranks = {field: rank for rank, field in enumerate(sorted(fields, key=_parse_integers))}
    return _Column([ranks[field] for field in fields], is_timestamp=False)


def _parse_integers(field: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", field)]
