"""Parses a manifest: a table with a row for each clip."""

import logging
import math
import re
import unicodedata
from pathlib import Path

from depthjax.datasets import names
from depthjax.datasets.boris import BorisExport, is_boris_header
from depthjax.datasets.entries import Entry, Segment
from depthjax.datasets.manifest_cells import Cell, normalize_title, parse_integer, parse_number
from depthjax.datasets.manifest_segments import parse_segment
from depthjax.datasets.time_columns import find_time_columns
from depthjax.errors import DatasetError, ManifestError
from depthjax.io.spreadsheets import Table, get_cell, read_table

Cells = dict[str, str]  # one row's text, by canonical column name

_logger = logging.getLogger(__name__)

# The normalized titles of each column. The first is the documented one, and takes precedence.
_COLUMN_ALIASES = {
    "path": (
        *("path", "file", "filename", "filepath", "clip", "clippath", "video", "recording"),
        *("mediafile", "mediafilename", "mediafilepath"),
    ),
    "label": (
        *("label", "class", "classname", "action", "gesture", "activity", "category"),
        *("behavior", "behaviour"),
    ),
    "subject": (
        *(
            word + suffix
            for word in names.SUBJECT_WORDS
            for suffix in ("", "id", "no", "number", "name")
        ),
        *("who", "pid", "speaker", "player"),
    ),
    "split": ("split", "set", "subset", "partition"),
    "crop_left": ("cropleft",),
    "crop_right": ("cropright",),
    "fps": ("fps", "framerate", "fpsframes"),
    "topic": ("topic",),
}
_REQUIRED_COLUMNS = ("path", "label")
_BOOLEAN_SPLIT_TITLES = {"train", "test", "istrain", "istest", "training", "istraining"}
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def read_manifest(manifest_path: Path) -> list[Entry]:
    """Returns an entry for each row, except for time intervals with an empty label.

    Clip paths are relative to the manifest's directory.
    """
    table = read_table(manifest_path, _is_header)
    if table is None:
        raise ManifestError(
            f"{manifest_path} has no header row with the columns 'path' and 'label'."
        )
    column_indices = _find_column_indices(manifest_path, table)
    time_columns = find_time_columns(table, set(column_indices.values()))
    boris_export = BorisExport(table.header) if is_boris_header(table.header) else None
    entries: list[Entry] = []
    first_occurrences: dict[tuple[Path, Segment | None, str], tuple[int, Entry]] = {}
    unlabeled_line_numbers = []
    for line_number, row in table.rows:
        try:
            if any(row[len(table.header) :]):
                raise ManifestError(
                    f"the row must have at most {len(table.header)} cells, got {len(row)}; quote "
                    "any text that contains the delimiter"
                )
            cells = {column: get_cell(row, index) for column, index in column_indices.items()}
            if boris_export:
                boris_export.check_is_state_event(row)
            segment = parse_segment(row, time_columns)
            if boris_export:
                cells, segment = boris_export.convert_row(row, cells, segment)
            if segment and cells["path"] and not cells["label"]:
                unlabeled_line_numbers.append(line_number)
                continue
            entry = _parse_entry(manifest_path.parent, cells, segment)
            first_line_number, first_entry = first_occurrences.setdefault(
                (entry.path, entry.segment, entry.topic), (line_number, entry)
            )
            if names.get_class_key(first_entry.label) != names.get_class_key(entry.label):
                raise ManifestError(
                    f"{entry.name} has the label '{entry.label}', but '{first_entry.label}' on "
                    f"line {first_line_number}; specify 'start' and 'end' for each segment"
                )
        except DatasetError as error:
            message = str(error).rstrip(".")
            raise ManifestError(f"{manifest_path}, line {line_number}: {message}.") from error
        entries.append(entry)
    if not entries:
        remedy = " Fill in the 'label' column." if unlabeled_line_numbers else ""
        raise ManifestError(f"{manifest_path} lists no labeled clips.{remedy}")
    if unlabeled_line_numbers:
        _logger.warning(
            "Skipping %d row(s) of %s with an empty label, such as line %d.",
            len(unlabeled_line_numbers),
            manifest_path,
            unlabeled_line_numbers[0],
        )
    labels = names.unify_label_spellings(entry.label for entry in entries)
    return [entry._replace(label=label) for entry, label in zip(entries, labels, strict=True)]


def _is_header(row: list[str]) -> bool:
    titles = set(map(normalize_title, row))
    return all(titles.intersection(_COLUMN_ALIASES[column]) for column in _REQUIRED_COLUMNS)


def _find_column_indices(manifest_path: Path, table: Table) -> dict[str, int]:
    """Returns the index of each recognized column, by its canonical name."""
    titles = [normalize_title(title) for title in table.header]
    candidates: dict[str, list[int]] = {}
    for column, aliases in _COLUMN_ALIASES.items():
        accepted_titles = aliases[:1] if aliases[0] in titles else aliases
        candidates[column] = [i for i, title in enumerate(titles) if title in accepted_titles]
    if "split" not in titles:
        candidates["split"] = _infer_split_indices(table, candidates)
    boolean_titles = _BOOLEAN_SPLIT_TITLES.intersection(titles)
    if boolean_titles and not candidates["split"]:
        raise ManifestError(
            f"{manifest_path} appears to define a split in the column '{min(boolean_titles)}'. "
            "Rename it to 'split', with the values train, validation or test."
        )
    for column, indices in candidates.items():
        if len(indices) > 1:
            conflict = " and ".join(f"'{table.header[index]}'" for index in indices[:2])
            raise ManifestError(
                f"{manifest_path} must have at most one '{column}' column, got {conflict}. "
                f"Name exactly one of them '{column}'."
            )
    return {column: indices[0] for column, indices in candidates.items() if indices}


def _infer_split_indices(table: Table, candidates: dict[str, list[int]]) -> list[int]:
    """Finds the split column by its values, for a table without the title "split".

    An alias counts only if it contains a split name: a "set" of 1, 2 and 3 numbers exercise sets.
    Otherwise any column counts that contains only split names, including "train".
    """
    assigned_indices = {*candidates["path"], *candidates["label"], *candidates["subject"]}
    splits_by_index = {
        index: [names.parse_split(get_cell(row, index)) for _, row in table.rows]
        for index in range(len(table.header))
        if index not in assigned_indices
    }
    if alias_indices := [index for index in candidates["split"] if any(splits_by_index[index])]:
        return alias_indices
    return [index for index, splits in splits_by_index.items() if "train" in splits and all(splits)]


def _parse_entry(base_directory: Path, cells: Cells, segment: Segment | None) -> Entry:
    for column in _REQUIRED_COLUMNS:
        if not cells[column] or _SPREADSHEET_ERROR_PATTERN.fullmatch(cells[column]):
            row_name = f" for the path '{cells['path']}'" if column != "path" else ""
            raise ManifestError(
                f"'{column}' is required{row_name}, got {cells[column] or 'an empty cell'}"
            )
    split_text = cells.get("split", "")
    split = names.parse_split(split_text)
    if split_text and not split:
        raise ManifestError(f"'split' must be train, validation or test, got '{split_text}'")
    name = cells["path"].replace("\\", "/")
    if segment and not segment.is_in_frames and cells.get("fps"):
        segment = segment._replace(fps=parse_number(Cell("fps", cells["fps"])))
    segment = _apply_crop(segment, cells)
    return Entry(
        path=_resolve_clip_path(base_directory, name),
        name=unicodedata.normalize("NFC", name) + (f" ({segment})" if segment else ""),
        label=names.normalize_name(cells["label"]),
        subject=names.normalize_subject(cells.get("subject", "")) or names.parse_subject(name),
        split=split,
        segment=segment,
        topic=cells.get("topic", ""),
    )


def _resolve_clip_path(base_directory: Path, name: str) -> Path:
    """Tries each Unicode normal form: macOS stores names as NFD, and spreadsheets write NFC."""
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if (base_directory / spelling).exists():
            return base_directory / spelling
    return base_directory / name


def _apply_crop(segment: Segment | None, cells: Cells) -> Segment | None:
    """Adds the row's range of pixel columns, which selects one of several people."""
    bounds = {
        column: int(parse_integer(Cell(column, cells[column])))
        for column in ("crop_left", "crop_right")
        if cells.get(column)
    }
    if not bounds:
        return segment
    left = bounds.get("crop_left", 0)
    right = bounds.get("crop_right")
    if right is not None and right <= left:
        raise ManifestError(f"'crop_right' must be greater than 'crop_left' ({left}), got {right}")
    segment = segment or Segment(0, math.inf, is_in_frames=True)
    return segment._replace(column_range=(left, right))
