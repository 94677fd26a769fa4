"""Classifies a manifest's columns: segment bounds, possible times, and unrelated columns."""

import re
import unicodedata
from typing import Literal, NamedTuple

from depthjax.datasets.manifest_cells import normalize_title
from depthjax.io.spreadsheets import Table, get_cell

Role = Literal["start", "end", "last", "duration"]  # "last" is an inclusive end
Unit = Literal["frames", "milliseconds", "seconds", "clock", "unspecified"]

# A title that is read consists of one role, at most one unit, and any qualifiers.
_ROLE_PATTERNS: dict[Role, str] = {
    "start": "start|begin|beginning|onset|from|first",
    "end": "end|stop|finish|offset|to|until",
    "last": "last",
    "duration": "duration|dur|length",
}
_UNIT_PATTERNS: dict[Unit, str] = {  # in order of precedence
    "frames": "frames?(?:index|idx|id|number|num|no)?",
    "milliseconds": "ms|msecs?|millis|milliseconds?",
    "seconds": "s|secs?|seconds?|ssmsec",
    "unspecified": "",
    "clock": "(?:h?h)?m?mss(?:ms)?|minsec",
}
_QUALIFIERS = "(?:time|timestamp|t|at|in|clip|segment|action|event|gesture|activity){0,3}"
_TITLE_PATTERNS = {
    (role, unit): re.compile(
        f"{_QUALIFIERS}(?:({role_pattern}){_QUALIFIERS}(?:{unit_pattern})"
        f"|(?:{unit_pattern})({role_pattern}))"
    )
    for unit, unit_pattern in _UNIT_PATTERNS.items()
    for role, role_pattern in _ROLE_PATTERNS.items()
}
_FRAME_COUNT_PATTERN = re.compile("(n|nb|no|num|number|total)?(of)?frames|framecount")
_DOCUMENTED_TITLES = {"start", "end", "duration", "startframe", "endframe"}

# The following patterns match the words of a title that is not read, joined by spaces.
_COMMENT_PATTERN = re.compile(r"\b(note|comment|remark|description)s?\b")
_UNRELATED_PATTERN = re.compile(
    r"\b(date|day|recorded|created|modified|updated|wall|age|width|height|size|rate|ratio|fps"
    r"|resolution|exposure|x|y|z|confidence|score|track|take)\b"
)
_BOUND_PATTERN = re.compile(
    r"start|begin|onset|offset|finish|stop\b|\bend(ed|ing|time|frame|pos|point|sec)?s?\b"
    r"|\b(anfang|ende|debut|fin|inicio|inizio|fine|fim|einde?|slut)\b|开始|结束|開始|終了|начало|конец"
)
_TIME_PATTERN = re.compile(
    r"time(?!s\b)|frame|duration|\b(ts|tc|dur|m?secs?|(milli)?seconds|ms|minutes?"
    r"|zeit|dauer|temps|duree|tiempo|duracion|durata)\b|. s$|时间|時間|время"
)
# These words denote a time only if the title has no others: "to", but not "distance to camera".
_GENERIC_TITLE_PATTERN = re.compile(
    r"((t|f|in|out|from|to|until|till|first|last|min|max|tmin|tmax|len|length|point|inpoint"
    r"|outpoint|mark|cut|trim|clip|video|von|bis|desde|hasta|second|\d) ?){1,3}"
)
_INTERVAL_PATTERN = re.compile(r"\b(segment|interval|range|span|window|period|when)s?\b")
_COARSE_UNIT_PATTERN = re.compile(r"\b(m|mins?|minutes?|h|hrs?|hours?)\b")

# The following patterns match cells.
_NUMBER = r"\d[\d.,:]*"
_DATE_PATTERN = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{4}|\d{4}-\d\d-\d\d|\d\d?/\d\d?/|\d{10}")
_CLOCK_PATTERN = re.compile(
    rf"\d+:\d\d[\d.,:;]*( ?(-|\u2013|to) ?{_NUMBER})?|\d[\d.,\u2013-]* ?(s|ms|secs?|seconds)"
)
_RANGE_PATTERN = re.compile(rf"[\[(]*{_NUMBER}( ?(-|\u2013|to|;) ?| ){_NUMBER}[\])]*|\[.*\d.*\]")


class TimeColumn(NamedTuple):
    """A column that specifies a bound or the duration of each row's segment."""

    column_index: int
    title: str
    role: Role
    unit: Unit


class UnreadColumn(NamedTuple):
    """A column that is not read, but whose cells may be times."""

    column_index: int
    title: str
    words: str  # of the title, in lowercase and joined by spaces
    follows_start: bool  # whether it is right after a start column, where an end usually is

    def shifts_bounds(self) -> bool:
        """Returns whether the column may add to other bounds, as an offset or `start_min` does."""
        has_coarse_unit = _COARSE_UNIT_PATTERN.search(self.words)
        return "offset" in self.words or bool(has_coarse_unit and _BOUND_PATTERN.search(self.words))

    def may_be_time(self, text: str) -> bool:
        """Returns whether `text`, a cell of this column, may be a position in a recording."""
        if not re.search(r"\d", text):
            return False
        if _BOUND_PATTERN.search(self.words):
            return True
        if _DATE_PATTERN.match(text):
            return False
        has_time_title = _TIME_PATTERN.search(self.words) or _GENERIC_TITLE_PATTERN.fullmatch(
            self.words
        )
        if has_time_title or self.follows_start:
            return re.match(r"[^\w]*\d", text) is not None
        if _INTERVAL_PATTERN.search(self.words) and _RANGE_PATTERN.fullmatch(text):
            return True
        return _CLOCK_PATTERN.fullmatch(text) is not None


class TimeColumns(NamedTuple):
    """The columns that determine, or might determine, a row's segment."""

    read: list[TimeColumn]  # in order of precedence
    unread: list[UnreadColumn]


def find_time_columns(table: Table, assigned_indices: set[int]) -> TimeColumns:
    """Classifies the columns of `table` whose index is not in `assigned_indices`."""
    titles = {i: title for i, title in enumerate(table.header) if i not in assigned_indices}
    has_onset = any("onset" in normalize_title(title) for title in titles.values())
    columns = [
        column
        for index, title in titles.items()
        if (column := _parse_title(index, title))
        # Without an onset, an offset may be a start, an end or a shift of both.
        and (has_onset or "offset" not in normalize_title(title))
        and not _is_text_column(table, column)
    ]
    documented = {
        (column.role, column.unit)
        for column in columns
        if normalize_title(column.title) in _DOCUMENTED_TITLES
    }
    read_columns = [
        column
        for column in columns
        if normalize_title(column.title) in _DOCUMENTED_TITLES
        or (column.role, column.unit) not in documented
    ]
    read_columns.sort(key=lambda column: list(_UNIT_PATTERNS).index(column.unit))
    read_indices = {column.column_index for column in read_columns}
    start_indices = {column.column_index for column in read_columns if column.role == "start"}
    unread_columns = [
        UnreadColumn(index, title, words, follows_start=index - 1 in start_indices)
        for index, title in titles.items()
        if index not in read_indices and not _is_unrelated(words := _split_words(title))
    ]
    return TimeColumns(read_columns, unread_columns)


def _parse_title(index: int, title: str) -> TimeColumn | None:
    normalized_title = normalize_title(title)
    if _FRAME_COUNT_PATTERN.fullmatch(normalized_title):
        return TimeColumn(index, title, "duration", "frames")
    for (role, unit), pattern in _TITLE_PATTERNS.items():
        match = pattern.fullmatch(normalized_title)
        if match and (unit == "frames" or (match[1] or match[2]) not in ("first", "last")):
            return TimeColumn(index, title, role, unit)
    return None


def _is_text_column(table: Table, column: TimeColumn) -> bool:
    """Returns whether a title with several meanings has only words below it, as "from: door"."""
    if normalize_title(column.title) not in ("from", "to", "finish", "length"):
        return False
    text = "".join(get_cell(row, column.column_index) for _, row in table.rows)
    return bool(text) and not re.search(r"\d", text)


def _is_unrelated(words: str) -> bool:
    """Returns whether a title's words rule out a time: "start x", but not "start frame 30 fps"."""
    if _COMMENT_PATTERN.search(words):
        return True
    is_time_bound = _BOUND_PATTERN.search(words) and (_TIME_PATTERN.search(words) or "fps" in words)
    return not is_time_bound and _UNRELATED_PATTERN.search(words) is not None


def _split_words(title: str) -> str:
    """Returns "debut 2 s" for "Début2 (s)", and splits camel case."""
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", title))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))
