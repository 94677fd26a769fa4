"""Helpers for public benchmarks, which have numbered files and a known list of clips."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from absl import logging

from depthjax.datasets.entries import Entry, check_is_directory
from depthjax.errors import DatasetError
from depthjax.io.formats import is_system_file

ClipId = tuple[int, ...]  # action, subject and trial, each counted from 1

_MAX_LOGGED_NAME_COUNT = 8


def find_numbered_files(directory: Path, pattern: str) -> dict[ClipId, Path]:
    """Finds files recursively by a `pattern` whose groups form a `ClipId`.

    A clip that is present in two formats is returned once.
    """
    paths: dict[ClipId, Path] = {}
    for path in sorted(check_is_directory(directory).rglob("*")):
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if match and not is_system_file(path.relative_to(directory).parts):
            clip_id = tuple(map(int, match.groups()))
            if clip_id in paths and paths[clip_id].suffix == path.suffix:
                raise DatasetError(
                    f"{paths[clip_id]} and {path} have the same action, subject and trial. "
                    "Remove one."
                )
            paths[clip_id] = path
    return paths


def create_benchmark_entries(
    paths: dict[ClipId, Path], classes: Sequence[str], train_subjects: Iterable[int]
) -> list[Entry]:
    """Returns entries sorted by `ClipId`. Subjects outside `train_subjects` are tested."""
    train_subject_set = set(train_subjects)
    entries = []
    for (action, subject, _), path in sorted(paths.items()):
        if not 1 <= action <= len(classes):
            raise DatasetError(
                f"The action number of {path} must be from 1 to {len(classes)}, got {action}."
            )
        split = "train" if subject in train_subject_set else "test"
        entries.append(Entry(path, path.stem, classes[action - 1], str(subject), split))
    return entries


def report_missing_clips(
    dataset_title: str,
    source: Path,
    *,
    clip_count: int,
    expected_count: int,
    missing_names: Sequence[str],
) -> None:
    """Logs a warning if some clips are missing, and raises `DatasetError` if all are."""
    if not clip_count:
        raise DatasetError(
            f"{source} contains no {dataset_title} clips, such as {missing_names[0]}."
        )
    if missing_names:
        logged_names = ", ".join(missing_names[:_MAX_LOGGED_NAME_COUNT])
        if len(missing_names) > _MAX_LOGGED_NAME_COUNT:
            logged_names += " ..."
        logging.warning(
            "%s: found %d of the expected %d clips, so results are not comparable with published "
            "ones. Missing: %s",
            dataset_title,
            clip_count,
            expected_count,
            logged_names,
        )
