"""Reads tables from delimited text and Excel workbooks, and writes CSV."""

import csv
import datetime
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from depthjax.errors import (
    DamagedFileError,
    DepthjaxError,
    ManifestError,
    SizeLimitError,
    UnsupportedFormatError,
)
from depthjax.utils.filesystem import write_text

MAX_TABLE_BYTES = 2**28
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # those that Excel writes
_DELIMITERS = (",", ";", "\t", "|")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_FORMATS = {
    ".xls": "an Excel 97 workbook",
    ".ods": "an OpenDocument spreadsheet",
    ".numbers": "a Numbers spreadsheet",
}
_FORMULA_PREFIXES = ("=", "+", "-", "@")

Row = tuple[int, list[str]]  # the 1-based line number, and the cells


class Table(NamedTuple):
    """A header and the rows below it, as text without surrounding whitespace."""

    header: list[str]
    rows: list[Row]  # excluding blank rows and repetitions of the header


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Returns the table under the first row that satisfies `is_header`, or None if no row does."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_FORMATS:
        raise UnsupportedFormatError(
            f"{path} is {_UNSUPPORTED_FORMATS[suffix]}; save it as .xlsx or CSV."
        )
    _check_byte_count(path, path.stat().st_size)
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook_table(path, is_header)
    return _read_text_table(path, is_header)


def get_cell(row: list[str], index: int) -> str:
    """Returns a cell without the apostrophe with which `write_csv` escapes a formula.

    A cell past the end of a short row is empty.
    """
    cell = row[index] if index < len(row) else ""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _check_byte_count(path: Path, byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise SizeLimitError(
            f"The manifest {path} must be at most {MAX_TABLE_BYTES // 2**20} MiB uncompressed, "
            f"got {byte_count / 2**20:,.1f} MiB."
        )


def _find_table(rows: list[Row], is_header: Callable[[list[str]], bool]) -> Table | None:
    for header_index, (_, header) in enumerate(rows):
        if is_header(header):
            folded_header = [cell.casefold() for cell in header]
            data_rows = [
                (line_number, cells)
                for line_number, cells in rows[header_index + 1 :]
                if any(cells) and [cell.casefold() for cell in cells] != folded_header
            ]
            return Table(header, data_rows)
    return None


def _read_text(path: Path) -> str:
    """Decodes a file by its byte order mark, or else as UTF-8 if it is valid, or as cp1252."""
    import charset_normalizer

    # A one-byte sample disables the statistical ranking, which misjudges short labels.
    match = charset_normalizer.from_path(
        path,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise UnsupportedFormatError(
            f"{path} is neither a directory nor a manifest in CSV or .xlsx format."
        )
    return str(match)


def _read_text_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    # With the extra blank line, a quote that opens on the last line also spans several lines.
    lines = [*io.StringIO(_read_text(path), newline=None), "\n"]
    for delimiter in _DELIMITERS:
        records = list(_parse_records(path, lines, delimiter))
        rows = [(span.start + 1, [cell.strip() for cell in cells]) for span, cells in records]
        if table := _find_table(rows, is_header):
            for span, cells in records:
                if len(span) > 1 and _has_unclosed_quote(
                    lines[span.start : span.stop], cells, delimiter, len(table.header)
                ):
                    raise ManifestError(
                        f'{path}, line {span.start + 1}: a cell opens with " and is not closed '
                        f"on that line, so it extends to line {min(span.stop, len(lines) - 1)}. "
                        "Close or delete the quote, or remove the cell's line breaks."
                    )
            return table
    return None


def _parse_records(
    path: Path, lines: list[str], delimiter: str
) -> Iterator[tuple[range, list[str]]]:
    """Yields each record's range of line indices, and its cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start_index = 0
    try:
        for cells in reader:
            yield range(start_index, reader.line_num), cells
            start_index = reader.line_num
    except csv.Error as error:
        raise ManifestError(
            f'{path}, line {start_index + 1}: {error}. Check the line for an unclosed ".'
        ) from error


def _has_unclosed_quote(
    lines: list[str], cells: list[str], delimiter: str, column_count: int
) -> bool:
    """Returns whether a record of several lines is malformed, or has another row in a cell.

    From an unmatched quote to one in the same column of a later row is valid CSV. Such a cell
    contains at least the delimiters of one row.
    """
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    row_delimiter_count = min(len(cells), column_count) - 1
    return any("\n" in cell and cell.count(delimiter) >= row_delimiter_count > 0 for cell in cells)


def _read_workbook_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Returns the only table that has rows, or else the first that has a header."""
    tables = {
        sheet_name: table
        for sheet_name, rows in _read_sheets(path).items()
        if (table := _find_table(rows, is_header))
    }
    non_empty_names = [sheet_name for sheet_name, table in tables.items() if table.rows]
    if len(non_empty_names) > 1:
        raise ManifestError(
            f"{path} must list clips in one sheet, got {', '.join(non_empty_names)}. Keep one."
        )
    if non_empty_names:
        return tables[non_empty_names[0]]
    return next(iter(tables.values()), None)


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl

    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                _check_byte_count(path, sum(member.file_size for member in archive.infolist()))
            rows_by_sheet = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs write incorrect ones
                rows_by_sheet[sheet.title] = [
                    (line_number, [_format_cell(cell.value, cell.number_format) for cell in cells])
                    for line_number, cells in enumerate(sheet.iter_rows(), 1)
                ]
            return rows_by_sheet
    except (DepthjaxError, PermissionError):
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl have no common exception type
        raise DamagedFileError(f"{path} is damaged, or not an Excel workbook ({error}).") from error


def _format_cell(value: Any, number_format: str | None) -> str:
    if isinstance(value, datetime.time | datetime.timedelta):
        return _format_time(value, number_format or "")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int | float) and re.search(r'[0#][\\"]?:"?0', number_format or ""):
        return _describe_formatted_value(value, number_format)  # 130 is displayed as 1:30
    return "" if value is None else str(value).strip()


def _format_time(value: datetime.time | datetime.timedelta, number_format: str) -> str:
    """Returns text that means what the cell displays, as in a CSV file.

    Excel stores a typed 0:05 as five minutes, with the format h:mm.
    """
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    minutes, seconds = divmod(round(value.total_seconds(), 6), 60)
    hours, minutes = divmod(int(minutes), 60)
    seconds_text = f"{seconds:09.6f}".rstrip("0").rstrip(".")
    text = f"{hours}:{minutes:02}:{seconds_text}"
    # Removes literals, locales and colors, and keeps the elapsed-time fields [h], [m] and [s].
    codes = re.sub(r'"[^"]*"|\\.|\[(?![hms]+\])[^]]*\]', "", number_format.lower()).split(";")[0]
    fields = "".join(dict.fromkeys(re.findall("[a-z]", codes)))
    if fields == "hm" and not seconds:
        return f"{hours}:{minutes:02}"
    is_truncated = "[" not in codes and (hours or (fields == "s" and minutes))
    if fields == "hms" or (fields in ("ms", "s") and not is_truncated):
        return text
    return _describe_formatted_value(text, number_format)


def _describe_formatted_value(value: object, number_format: str | None) -> str:
    """Returns text that does not parse as a number, for a cell that displays another value."""
    return f"{value} displayed in the cell format {number_format}"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a CSV file atomically, escaping text that a spreadsheet would run as a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    writer.writerows([_escape_cell(cell) for cell in row] for row in rows)
    write_text(path, buffer.getvalue())


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_PREFIXES)


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell
