"""Validates a data set's files in one pass, without building it."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from depthjax.datasets import get_builder_class, resolve_dataset_name, splits
from depthjax.datasets.clip_set import resolve_builder_protocol, resolve_source
from depthjax.datasets.entries import Entry, apply_read_options, describe_missing_fields
from depthjax.datasets.reading import DecodedClip, read_entries
from depthjax.datasets.splits import ClipInfo, Split
from depthjax.errors import DepthjaxError
from depthjax.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from depthjax.structures import DepthClip
from depthjax.utils.progress import create_progress_bar

Inspection = tuple[ClipInfo, Any]  # a readable clip, and the callback's result for it


class DatasetReport(NamedTuple):
    """The result of `check_dataset`."""

    problems: list[str]  # error messages, without repetitions
    clip_counts_by_class: Counter[str]  # the number of clips of each class
    clip_counts_by_subject: Counter[str]  # the number of clips of each known subject
    folds: list[Split]  # of cross-validation, or the one holdout fold of a split by clip
    split: Split | None  # of the usable clips; None if training would fail
    split_error: str  # the reason if `split` is None, otherwise empty
    inspections: list[Inspection]


def check_dataset(
    dataset: str,
    source: str,
    protocol: str = "",
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    inspect_clip: Callable[[DepthClip], Any] = lambda clip: None,
    **split_options: Any,
) -> DatasetReport:
    """Decodes every clip, and returns all problems and the split that training would use.

    Args:
        dataset, source, protocol, read_options: As for `ClipSet`.
        inspect_clip: A callback for each readable clip. It runs on several threads.
        **split_options: Keyword arguments for `make_splits`.
    """
    name = resolve_dataset_name(dataset, source)
    entries = get_builder_class(name).list_entries(
        resolve_source(source), resolve_builder_protocol(name, protocol)
    )
    entries = apply_read_options(entries, read_options)
    field_problems = list(describe_missing_fields(entries))
    inspections, read_problems = _inspect_entries(entries, inspect_clip)
    clips = [clip for clip, _ in inspections]
    problems = [*field_problems, *read_problems, *splits.describe_motionless_clips(clips)]
    for clip, originals in splits.find_duplicates(clips):
        problems.append(f"{clip.name} is a duplicate of {originals[0].name}.")

    usable_clips = [clip for clip in clips if clip.frame_transition_hashes]
    folds: list[Split] = []
    split = None
    split_error = ""
    if field_problems:
        split_error = field_problems[0]
    elif not usable_clips:
        split_error = "No clip is usable."
    else:
        try:
            folds, split = splits.make_splits(usable_clips, protocol=protocol, **split_options)
        except DepthjaxError as error:
            split_error = str(error)
    return DatasetReport(
        problems=list(dict.fromkeys(problems)),
        clip_counts_by_class=Counter(entry.label for entry in entries),
        clip_counts_by_subject=Counter(entry.subject for entry in entries if entry.subject),
        folds=folds,
        split=split,
        split_error=split_error,
        inspections=inspections,
    )


def _inspect_entries(
    entries: list[Entry], inspect_clip: Callable[[DepthClip], Any]
) -> tuple[list[Inspection], list[str]]:
    """Returns the inspections of the readable entries, and the error messages of the others."""

    def inspect_entry(entry: Entry, clip: DecodedClip) -> Inspection:
        clip_info = ClipInfo(
            name=entry.name,
            label=entry.label,
            subject=entry.subject,
            digest=clip.digest,
            split=entry.split,
            frame_transition_hashes=clip.frame_transition_hashes,
        )
        return clip_info, inspect_clip(clip.to_clip())

    inspections = []
    problems = []
    with create_progress_bar("Checking", len(entries)) as progress_bar:
        for _, result in read_entries(entries, inspect_entry):
            if isinstance(result, DepthjaxError):
                problems.append(str(result))
            else:
                inspections.append(result)
            progress_bar.update()
    return inspections, problems
