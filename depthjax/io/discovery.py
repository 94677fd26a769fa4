"""Finds the clips in a directory tree, without decoding them."""

import re
from collections.abc import Iterator
from pathlib import Path

from absl import logging
from natsort import natsorted

from depthjax.errors import DatasetError
from depthjax.io import formats, modality
from depthjax.io.readers import bag_parts, bags, frame_sequence
from depthjax.io.recording import escape_path

_DOCUMENT_SUFFIXES = {
    ".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".yml", ".db", ".ini", ".log", ".pdf",
}  # fmt: skip
_COLOR_VIDEO_SUFFIXES = {".mp4", ".mov", ".avi"}  # assumed to be color unless named as depth
_IMAGE_SUFFIXES = {*formats.IMAGE_READERS, *formats.TIFF_SUFFIXES}
_RECORDING_SUFFIXES = {*formats.CLIP_SUFFIXES, *formats.UNSUPPORTED_RECORDING_FORMATS}
_PROBED_FILE_COUNT = 3  # per name pattern; more than 1, because a file may be damaged


def find_clips(directory: Path, *, top: bool = False) -> Iterator[Path]:
    """Yields the clip files and frame directories at or under `directory`, in natural order.

    If a recording also has infrared, color or masks, only its depth is yielded. A split ROS 1
    recording is yielded once, as its first file.

    Args:
        directory: The directory to search recursively.
        top: Whether `directory` is a collection of clips, and so is never a clip itself.
    """
    if not top and (
        bags.is_bag_directory(directory) or modality.is_bare_lookalike_name(directory.name)
    ):
        yield directory
        return
    children = filter_depth_paths(list_directory(directory))
    subdirectories = [path for path in children if path.is_dir()]
    files = [path for path in children if not path.is_dir()]
    frame_files = _find_single_frame_files(files)
    if top:  # a 2D array is then a clip of one frame, which `depthjax check` reports
        frame_files = {path for path in frame_files if formats.get_suffix(path) in _IMAGE_SUFFIXES}
    clip_files = {path for path in files if formats.get_suffix(path) in _RECORDING_SUFFIXES}
    clip_files -= frame_files
    candidate_count = len(clip_files) + len(subdirectories)
    # A directory without usable content is yielded too, so that reading it reports the cause.
    if not top and (len(frame_files) > candidate_count or candidate_count == 0):
        yield directory
        return
    for path in children:
        if path in clip_files:
            if bag_parts.is_first_part(path):
                yield path
        elif path.is_dir():
            yield from find_clips(path)
    ignored_files = [
        path
        for path in files
        if path not in clip_files and formats.get_suffix(path) not in _DOCUMENT_SUFFIXES
    ]
    if ignored_files and candidate_count > 0:
        logging.warning(
            "Ignoring %d files in %s that are not clips, such as %s.",
            len(ignored_files), escape_path(directory), escape_path(ignored_files[0].name),
        )  # fmt: skip


def list_directory(directory: Path) -> list[Path]:
    """Returns the children in natural order, without system files. Rejects symlink cycles."""
    resolved_directory = directory.resolve()
    children = [path for path in directory.iterdir() if not formats.is_system_file([path.name])]
    children = natsorted(sorted(children))  # `sorted` breaks ties such as "1" and "01"
    for path in children:
        if path.is_symlink() and resolved_directory.is_relative_to(path.resolve()):
            raise DatasetError(
                f"The symbolic link {escape_path(path)} points to an ancestor directory, which "
                "forms a cycle. Remove the link."
            )
    return children


def filter_depth_paths(paths: list[Path]) -> list[Path]:
    """Removes the other modalities and unconverted originals of recordings that have depth."""
    candidate_names = {_get_base_name(path) for path in paths if _may_be_depth(path)}
    recording_ids = set(map(modality.strip_modality, candidate_names))
    explicit_depth_ids = {
        modality.strip_modality(name) for name in candidate_names if modality.is_depth_name(name)
    }
    # A bare name such as "depth" implies that all the paths belong to one recording.
    is_single_recording = "" in explicit_depth_ids

    def is_redundant(path: Path) -> bool:
        name = _get_base_name(path)
        suffix = formats.get_suffix(path)
        recording_id = modality.strip_modality(name)
        if modality.is_other_modality_name(name):
            if is_single_recording or recording_id in explicit_depth_ids:
                return True
            # The directories "wave", "wave_mask" and "mask" may be three classes.
            if path.is_dir() and not modality.is_depth_lookalike_name(name):
                return False
            return recording_id in recording_ids or (
                bool(candidate_names) and modality.is_bare_modality_name(name)
            )
        if _may_be_depth(path):
            is_ignored = is_single_recording and not modality.is_depth_name(name)
            if is_ignored and suffix not in _IMAGE_SUFFIXES:
                logging.warning(
                    "Ignoring %s, because a sibling is named as the recording's depth.",
                    escape_path(path),
                )
            return is_ignored
        is_unconverted_original = name in candidate_names
        is_color_video = recording_id in recording_ids and suffix in _COLOR_VIDEO_SUFFIXES
        return is_unconverted_original or is_color_video

    return [path for path in paths if not is_redundant(path)]


def _get_base_name(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _may_be_depth(path: Path) -> bool:
    name = _get_base_name(path)
    suffix = formats.get_suffix(path)
    if suffix in _COLOR_VIDEO_SUFFIXES and not path.is_dir():
        return modality.is_depth_name(name)
    is_readable = path.is_dir() or suffix in formats.READERS
    return is_readable and not modality.is_other_modality_name(name)


def _find_single_frame_files(files: list[Path]) -> set[Path]:
    """Returns the image files, and the array files whose name pattern has one frame per file."""
    frame_files = {path for path in files if formats.get_suffix(path) in formats.IMAGE_READERS}
    files_by_pattern: dict[tuple[str, str], list[Path]] = {}
    for path in files:
        if formats.get_suffix(path) in formats.ARRAY_READERS:
            pattern = re.sub(r"\d+", "#", path.stem), path.suffix
            files_by_pattern.setdefault(pattern, []).append(path)
    for group in files_by_pattern.values():
        if _has_one_frame_per_file(group):
            frame_files.update(group)
    return frame_files


def _has_one_frame_per_file(group: list[Path]) -> bool:
    """Probes the first files. If none is readable, only TIFF files are assumed to be frames."""
    is_tiff = formats.get_suffix(group[0]) in formats.TIFF_SUFFIXES
    if len(group) == 1 and not is_tiff:
        return False
    has_readable_file = False
    for path in group[:_PROBED_FILE_COUNT]:
        frame_count = frame_sequence.count_frames(path)
        if frame_count == 1:
            has_readable_file = True
        elif frame_count is not None:
            return False
    return has_readable_file or is_tiff
