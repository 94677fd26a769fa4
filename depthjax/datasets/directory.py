"""Infers classes, subjects and splits from the layout of a data directory."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from absl import logging

from depthjax.datasets import names
from depthjax.datasets.entries import Entry
from depthjax.errors import DatasetError
from depthjax.io import formats, modality
from depthjax.io.discovery import filter_depth_paths, find_clips, list_directory
from depthjax.io.recording import escape_path
from depthjax.utils.filesystem import get_cache_root

_SESSION_PATTERN = re.compile(
    r"(take|trial|rep|ses|session|day|cam|camera|view)[ _-]?\d+", re.IGNORECASE
)
# Beside the class directories, an archive is the download and an MP4 file is a preview.
_IGNORED_SUFFIXES = {formats.ARCHIVE_SUFFIX, ".mp4"}


class UnlabeledClipError(DatasetError):
    """A clip is outside every class directory."""


class MixedLayoutError(DatasetError):
    """One directory level mixes classes with splits, subjects or sessions."""


class UngroupedFramesError(DatasetError):
    """A class directory contains frame files instead of a directory for each clip."""


class _LabeledClip(NamedTuple):
    path: Path
    label: str
    label_path: Path  # the directory or file whose name is the label


def read_directory(root: Path) -> list[Entry]:
    """Lists the clips under `root`.

    A clip's class is the first directory in its path that is not a split, a subject, a session or
    a depth directory. The other components of the path determine its subject and split.
    """
    clips = list(_find_labeled_clips(root, root))
    if not clips:
        raise DatasetError(
            f"{root} must contain a directory for each class, but has none. For a public "
            "benchmark, add --dataset."
        )
    entries = []
    labels = names.unify_label_spellings(clip.label for clip in clips)
    for clip, label in zip(clips, labels, strict=True):
        relative_path = clip.path.relative_to(root)
        label_index = len(clip.label_path.relative_to(root).parts) - 1
        other_parts = [
            part for index, part in enumerate(relative_path.parts) if index != label_index
        ]
        entry = Entry(
            path=clip.path,
            name=escape_path(relative_path.as_posix()),
            label=label,
            subject=names.parse_subject("/".join(other_parts)),
            split=_parse_path_split(other_parts, clip.path),
        )
        entries.append(entry)
    return _apply_file_name_splits(entries)


def _find_labeled_clips(directory: Path, root: Path) -> Iterator[_LabeledClip]:
    """Descends through grouping directories, and yields the clips of the classes below them."""
    children = [
        path
        for path in filter_depth_paths(list_directory(directory))
        if not _is_generated_directory(path)
    ]
    subdirectories = [path for path in children if path.is_dir()]
    clip_suffixes = formats.CLIP_SUFFIXES - _IGNORED_SUFFIXES
    clip_files = [
        path for path in children if formats.get_suffix(path) in clip_suffixes and not path.is_dir()
    ]
    is_within_subject = any(map(names.is_subject_name, directory.relative_to(root).parts))
    for path in clip_files:
        # In a subject's directory, the name of a file such as wave.npy can only be its class.
        is_class_name = not re.search(r"\d|depth", path.stem.lower())
        if is_within_subject and not subdirectories and is_class_name:
            yield _LabeledClip(path, path.stem, path)
        elif subdirectories or directory != root:
            raise _create_unlabeled_error(path)
    if directory != root and children and not (subdirectories or clip_files):
        raise _create_unlabeled_error(directory)

    grouping_directories = [path for path in subdirectories if _is_grouping_name(path.name)]
    if len(grouping_directories) == len(subdirectories):
        for path in subdirectories:
            yield from _find_labeled_clips(path, root)
        return
    _check_class_level(subdirectories, grouping_directories)
    for path in subdirectories:
        can_be_clip = is_within_subject and not re.search(r"\d", path.name)
        for clip_path in _list_class_clips(path, can_be_clip=can_be_clip):
            yield _LabeledClip(clip_path, path.name, path)


def _create_unlabeled_error(path: Path) -> UnlabeledClipError:
    return UnlabeledClipError(
        f"{escape_path(path)} is not inside a class directory. Create a directory for each class, "
        "or list the clips in a manifest."
    )


def _is_grouping_name(name: str) -> bool:
    """Returns whether `name` denotes a split, a subject, a session or the depth modality."""
    if modality.is_bare_modality_name(name) and modality.is_depth_name(name):
        return True
    return bool(
        names.parse_split(name) or names.is_subject_name(name) or _SESSION_PATTERN.fullmatch(name)
    )


def _check_class_level(directories: list[Path], grouping_directories: list[Path]) -> None:
    """Raises unless all `directories` can be classes.

    One class may have a grouping name, such as "train" or "p1", unless one of its subdirectories
    has the same name as a sibling or as a sibling's subdirectory.
    """
    if not grouping_directories:
        return
    siblings = [path for path in directories if path not in grouping_directories]
    if len(grouping_directories) == 1:
        sibling_keys = {names.get_class_key(path.name) for path in siblings}
        sibling_keys |= _list_child_class_keys(siblings)
        if sibling_keys.isdisjoint(_list_child_class_keys(grouping_directories)):
            return
    raise MixedLayoutError(
        f"{escape_path(grouping_directories[0])} denotes a split, subject or session, but its "
        f"sibling {escape_path(siblings[0].name)} does not. Name the directories of one level "
        "consistently, or use a manifest."
    )


def _list_child_class_keys(parents: list[Path]) -> set[str]:
    return {
        names.get_class_key(path.name)
        for parent in parents
        for path in list_directory(parent)
        if path.is_dir() and not _is_grouping_name(path.name)
    }


def _list_class_clips(directory: Path, *, can_be_clip: bool) -> list[Path]:
    """Returns a class's clips. If `can_be_clip`, `directory` may itself be a clip of frames."""
    clips = list(find_clips(directory, top=not can_be_clip))
    suffixes = {formats.get_suffix(path) for path in list_directory(directory)} - {".txt", ".md"}
    if not suffixes:
        logging.warning("Ignoring the empty class directory %s.", escape_path(directory))
        return []
    if not clips and any(suffix in formats.FRAME_READERS for suffix in suffixes):
        raise UngroupedFramesError(
            f"The class directory {escape_path(directory)} contains single frames. Move the frames "
            "of each clip into a separate subdirectory."
        )
    # Reading a directory without clips raises an error that `check` lists with the others.
    return clips or [directory]


def _is_generated_directory(path: Path) -> bool:
    """Returns whether `path` is a run, a directory of runs, the cache or a virtual environment."""
    if not path.is_dir():
        return False
    if (
        (path / "pyvenv.cfg").exists()
        or path.resolve() == get_cache_root().resolve()
        or _is_run_directory(path)
    ):
        return True
    children = list_directory(path)
    if path.name == "runs":  # which can also be the name of a class
        return not children or any(map(_is_run_directory, path.rglob("*/")))
    if any(formats.get_suffix(child) in formats.READERS for child in children):
        return False
    subdirectories = [child for child in children if child.is_dir()]
    return bool(subdirectories) and all(map(_is_generated_directory, subdirectories))


def _is_run_directory(directory: Path) -> bool:
    metadata_path = directory / "run.json"
    if metadata_path.is_file():
        with metadata_path.open("rb") as file:
            return b'"format_version"' in file.read(256)
    return (directory / ".lock").exists() and not list_directory(directory)


def _parse_path_split(parts: list[str], path: Path) -> str:
    split_names = {names.parse_split(part) for part in parts} - {""}
    if len(split_names) > 1:
        raise DatasetError(
            f"The path {escape_path(path)} must name at most one split, got "
            f"{' and '.join(sorted(split_names))}."
        )
    return split_names.pop() if split_names else ""


def _apply_file_name_splits(entries: list[Entry]) -> list[Entry]:
    """Takes the splits from the file names, if each names exactly one and "train" is among them.

    Thus train_01.npy and test_01.npy define a split, but test1.npy and test2.npy do not.
    """
    if any(entry.split for entry in entries):
        return entries
    split_names = []
    for entry in entries:
        candidates = set(map(names.parse_split, modality.split_words(entry.path.name))) - {""}
        if len(candidates) != 1:
            return entries
        split_names.append(candidates.pop())
    if "train" not in split_names:
        return entries
    return [entry._replace(split=name) for entry, name in zip(entries, split_names, strict=True)]
