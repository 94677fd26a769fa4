"""The builder for DHA. It has been tested on synthetic files only, not on the published ones."""

import re
from itertools import product
from pathlib import Path
from typing import ClassVar

import tensorflow_datasets as tfds

from depthjax.datasets.builders import base, benchmark
from depthjax.datasets.entries import Entry, check_is_directory
from depthjax.datasets.manifest import read_manifest
from depthjax.datasets.names import parse_subject
from depthjax.errors import ArgumentError, DatasetError
from depthjax.io.discovery import find_clips

_SUBJECTS = range(1, 22)
_CLASS_ALIASES = {"sideclip": "side-clap"}


class Dha(base.ClipBuilder):
    """23 actions by 21 subjects, with one clip for each pair."""

    CITATION = """@inproceedings{lin2012dha,
  title={Human action recognition and retrieval using sole depth information},
  author={Lin and others},
  booktitle={ACM Multimedia},
  doi={10.1145/2393347.2396381},
  year={2012}
}"""
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="odd_even", description="483 clips; odd subjects train.")
    ]
    CLASSES = (
        "bend", "jack", "jump", "pjump", "run", "side", "skip", "walk", "one-hand-wave",
        "two-hand-wave", "front-clap", "arm-swing", "leg-kick", "rod-swing", "side-box",
        "side-clap", "arm-curl", "leg-curl", "golf-swing", "front-box", "tai-chi", "pitch", "kick",
    )  # fmt: skip

    @classmethod
    def list_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips in a manifest, or in a directory whose paths name class and subject."""
        if not source:
            raise ArgumentError(
                "DHA has no automatic download. Pass its directory or manifest as --data."
            )
        root = Path(source)
        entries: dict[tuple[str, int], Entry] = {}
        for entry in read_manifest(root) if root.is_file() else _list_directory_entries(root):
            label = cls._parse_class(entry.label)
            subject = _parse_subject_number(entry)
            if (label, subject) in entries:
                raise DatasetError(
                    f"DHA must have one clip of {label} by subject {subject}, got "
                    f"{entries[label, subject].path} and {entry.path}."
                )
            split = "train" if subject % 2 else "test"
            entries[label, subject] = entry._replace(label=label, subject=str(subject), split=split)
        expected_keys = list(product(cls.CLASSES, _SUBJECTS))
        benchmark.report_missing_clips(
            "DHA",
            root,
            clip_count=len(entries),
            expected_count=len(expected_keys),
            missing_names=[
                f"{label}/s{subject:02}"
                for label, subject in expected_keys
                if (label, subject) not in entries
            ],
        )
        return [entries[key] for key in expected_keys if key in entries]

    @classmethod
    def _parse_class(cls, text: str) -> str:
        """Returns the longest class name that matches whole words, so "leg_kick" is not "kick"."""
        spellings = {name.replace("-", ""): name for name in cls.CLASSES} | _CLASS_ALIASES
        for spelling in sorted(spellings, key=len, reverse=True):
            if re.search(rf"(?<![a-z]){'[ _-]?'.join(spelling)}(?![a-z])", text.lower()):
                return spellings[spelling]
        raise DatasetError(f"'{text}' contains no DHA class name. List the clips in a manifest.")


def _list_directory_entries(root: Path) -> list[Entry]:
    """Returns entries whose label is their relative path, which contains the class name."""
    entries = []
    for path in find_clips(check_is_directory(root), top=True):
        name = path.relative_to(root).with_suffix("").as_posix()
        entries.append(Entry(path, name, label=name, subject=parse_subject(name)))
    return entries


def _parse_subject_number(entry: Entry) -> int:
    numbers = {int(number) for number in re.findall(r"\d+", entry.subject or entry.name)}
    if len(numbers) != 1 or not numbers <= set(_SUBJECTS):
        raise DatasetError(
            f"{entry.path} must have one subject number from 1 to 21, got {sorted(numbers)}. "
            "List the clips in a manifest."
        )
    return numbers.pop()
