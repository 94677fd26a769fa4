"""Parses the segment of a recording that a manifest row specifies."""

import math
import re
from typing import NamedTuple

from depthjax.datasets.entries import Segment
from depthjax.datasets.manifest_cells import Cell, parse_integer, parse_number
from depthjax.datasets.time_columns import Role, TimeColumn, TimeColumns, UnreadColumn
from depthjax.errors import ManifestError
from depthjax.io.spreadsheets import get_cell

_MAX_ROUNDING_SECONDS = 0.1  # between columns that state one time in different units
_IGNORE_REMEDY = "To ignore a column, add the word 'note' to its title"


class _Value(NamedTuple):
    column: TimeColumn
    number: float  # in frames or seconds


def parse_segment(row: list[str], columns: TimeColumns) -> Segment | None:
    """Returns the row's interval, or None if it specifies no time.

    Raises:
        ManifestError: A time is invalid or ambiguous, or a cell that may be a time is not read.
    """
    filled = [column for column in columns.read if get_cell(row, column.column_index)]
    frame_columns = [column for column in filled if column.unit == "frames"]
    time_columns = [column for column in filled if column.unit != "frames"]
    # Beside both bounds, a duration and the columns in the other unit are redundant.
    complete_columns = _select_complete(frame_columns, time_columns)
    for column in columns.unread:
        if not complete_columns or column.shifts_bounds():
            _check_is_not_time(column, get_cell(row, column.column_index))
    if not filled:
        return None
    if not complete_columns:
        _check_single_bound(filled, columns.read)
    segment = _compute_segment(row, complete_columns or filled)
    if segment.end <= segment.start:
        raise ManifestError(f"the end must be greater than the start, got {segment}")
    return segment


def _select_complete(*groups: list[TimeColumn]) -> list[TimeColumn]:
    """Returns the columns of the first group that determines both bounds, or an empty list."""
    for end_roles in ({"end"}, {"last"}, {"duration"}):
        for group in groups:
            starts = [column for column in group if column.role == "start"]
            ends = [column for column in group if column.role in end_roles]
            if starts and ends:
                return starts + ends
    return []


def _check_is_not_time(column: UnreadColumn, text: str) -> None:
    is_zero_shift = column.shifts_bounds() and re.fullmatch(r"[0.,:]+", text)
    if column.may_be_time(text) and not is_zero_shift:
        raise ManifestError(
            f"the column '{column.title}' may be a time, got '{text}', but is not read. Specify "
            "segments as 'start' and 'end' in seconds from the first frame, or as 'start_frame' "
            f"and 'end_frame'. {_IGNORE_REMEDY}"
        )


def _check_single_bound(filled: list[TimeColumn], columns: list[TimeColumn]) -> None:
    """Checks a row whose segment extends to the start or to the end of the recording."""
    first = filled[0]
    other = next((column for column in filled if column.role != first.role), None)
    if other and (first.unit == "frames") != (other.unit == "frames"):
        raise ManifestError(
            f"both bounds must have the same unit, got '{first.title}' in frames and "
            f"'{other.title}' in {'no stated unit' if other.unit == 'unspecified' else 'seconds'}. "
            "Use 'start_frame' with 'end_frame' or 'num_frames', or 'start' with 'end' or "
            "'duration'"
        )
    for column in columns:
        if (column.role == "start") != (first.role == "start") and column not in filled:
            raise ManifestError(
                f"'{column.title}' must not be empty when '{first.title}' is specified"
            )
    # A frame count is exact, so it selects a whole recording that it describes. A time is rounded.
    if other or (first.role == "duration" and first.unit != "frames"):
        raise ManifestError(
            f"'{(other or first).title}' requires a 'start' column. {_IGNORE_REMEDY}"
        )


def _compute_segment(row: list[str], columns: list[TimeColumn]) -> Segment:
    values: dict[Role, _Value] = {}
    for column in columns:
        number = _parse_value(column, get_cell(row, column.column_index))
        first = values.setdefault(column.role, _Value(column, number))
        if abs(first.number - number) > _MAX_ROUNDING_SECONDS:
            raise ManifestError(
                f"'{first.column.title}' and '{column.title}' must be equal, got "
                f"{first.number:.10g} and {number:.10g}. {_IGNORE_REMEDY}"
            )
    start = values["start"].number if "start" in values else 0
    end = math.inf
    if "end" in values:
        end = values["end"].number
    elif "last" in values:
        end = values["last"].number + 1
    elif "duration" in values:
        duration = values["duration"]
        if duration.column.unit == "unspecified" and values["start"].column.unit == "milliseconds":
            raise ManifestError(
                f"'{duration.column.title}' must state its unit beside "
                f"'{values['start'].column.title}'. Rename it to 'duration_ms' or 'duration_s'"
            )
        end = start + duration.number
    return Segment(start, end, is_in_frames=columns[0].unit == "frames")


def _parse_value(column: TimeColumn, text: str) -> float:
    """Returns a cell's value in frames or seconds."""
    cell = Cell(column.title, text)
    if column.unit == "frames":
        return parse_integer(cell)
    if column.unit == "milliseconds":
        return parse_integer(cell) / 1000
    seconds = parse_number(cell)
    if column.unit == "clock" and ":" not in text and seconds:
        raise ManifestError(f"'{column.title}' must be a time such as 1:30, got '{text}'")
    return seconds
