"""Readers for a recording with one file per frame, in a directory or a zip archive."""

import os
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath

from depthjax.errors import (
    DamagedFileError,
    DepthjaxError,
    EmptyClipError,
    FrameShapeError,
    InvalidDepthError,
    UnsupportedFormatError,
)
from depthjax.io import formats, validation
from depthjax.io.readers import frame_names, raw, tum
from depthjax.io.recording import Recording, Source, escape_path
from depthjax.io.timestamps import repair_frame_timestamps
from depthjax.structures import DepthFrame

# Maps a frame's name to a file path that is valid inside the context.
_PathProvider = Callable[[str], AbstractContextManager[Path]]
# Maps a frame's name to the content of its directory's TUM index, which is empty if there is none.
_IndexReader = Callable[[str], bytes]

_MAX_INDEX_BYTES = 2**26


def open_directory(source: Source) -> Recording:
    """Opens the series of depth frames among a directory's files, without recursion."""
    names = [path.name for path in source.path.iterdir() if not path.is_dir()]
    directory = Path(os.path.abspath(source.path))  # noqa: PTH100 - `resolve` follows symlinks
    index_path = directory.parent / f"{directory.name}.txt"

    def read_index(_: str) -> bytes:
        if not index_path.is_file():
            return b""
        with index_path.open("rb") as file:
            return file.read(_MAX_INDEX_BYTES)

    return _open_sequence(
        names, lambda name: nullcontext(source.path / name), read_index, source.topic
    )


def open_zip(source: Source) -> Recording:
    """Opens the series of depth frames in a zip archive, extracting one frame at a time."""
    archive = zipfile.ZipFile(source.path)  # closed when the recording is garbage-collected
    members = {member.filename: member for member in archive.infolist() if not member.is_dir()}

    @contextmanager
    def extract_frame(name: str) -> Iterator[Path]:
        metadata_name = str(raw.get_metadata_path(PurePosixPath(name)))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            for member_name in (name, metadata_name):
                if member := members.get(member_name):
                    validation.check_frame_file_size(member.file_size)
                    # Using only the base name prevents path traversal.
                    output_path = Path(directory, PurePosixPath(member_name).name)
                    with archive.open(member) as input_file, output_path.open("wb") as output_file:
                        shutil.copyfileobj(input_file, output_file)
            yield Path(directory, PurePosixPath(name).name)

    def read_index(name: str) -> bytes:
        member = members.get(str(tum.get_index_path(name)))
        if member is None:
            return b""
        with archive.open(member) as file:
            return file.read(_MAX_INDEX_BYTES)

    return _open_sequence(list(members), extract_frame, read_index, source.topic)


def count_frames(path: Path) -> int | None:
    """Returns the frame count of an image or array file, or None if it cannot be opened."""
    try:
        return formats.FRAME_READERS[formats.get_suffix(path)](Source(path)).frame_count
    except Exception:  # reported when the clip is read
        return None


def _open_sequence(
    names: list[str], provide_path: _PathProvider, read_index: _IndexReader, topic: str
) -> Recording:
    names = [name for name in names if not formats.is_system_file(PurePosixPath(name).parts)]
    if not names:
        raise EmptyClipError("it is empty: expected at least 1 frame file")
    readable_names = [name for name in names if formats.get_suffix(name) in formats.FRAME_READERS]
    if not readable_names:
        raise UnsupportedFormatError(_describe_unsupported_files(names))

    def read_frame(name: str) -> DepthFrame:
        try:
            with provide_path(name) as path:
                return _read_single_frame(Source(path, topic))
        except (PermissionError, FileNotFoundError, ModuleNotFoundError, MemoryError):
            raise  # not corruption; `translate_read_errors` classifies these
        except DepthjaxError as error:
            raise type(error)(f"{escape_path(name)}: {error}") from error
        except Exception as error:  # decoders raise arbitrary exception types on corrupt data
            raise DamagedFileError(f"{escape_path(name)} is damaged ({error})") from error

    def has_invalid_depth(name: str) -> bool:
        try:
            read_frame(name)
        except Exception as error:  # other errors are reported if the series is selected
            return isinstance(error, InvalidDepthError)
        return False

    series = frame_names.select_depth_series(readable_names, topic, has_invalid_depth)
    tum_series = tum.apply_index(series, read_index(series.names[0]))
    series = tum_series or series

    def read_frames() -> Iterator[DepthFrame]:
        for index, name in enumerate(series.names):
            frame = read_frame(name)
            if tum_series and formats.get_suffix(name) == ".png":
                frame = replace(frame, depth_scale=tum.DEPTH_SCALE)
            if series.timestamps is not None:
                frame = replace(frame, timestamp=float(series.timestamps[index]))
            elif formats.get_suffix(name) in formats.ARRAY_READERS:
                frame = replace(frame, timestamp=None)  # each file's timestamps start at 0
            yield frame

    frames = read_frames()
    if series.timestamps is None and formats.get_suffix(series.names[0]) == ".raw":
        frames = repair_frame_timestamps(frames)
    return Recording(len(series.names), frames)


def _read_single_frame(source: Source) -> DepthFrame:
    """Copies the pixels, because Windows cannot delete a file that is still memory-mapped."""
    recording = formats.FRAME_READERS[formats.get_suffix(source.path)](source)
    frames = list(islice(recording.frames, 2))
    if len(frames) != 1:
        raise FrameShapeError(f"expected 1 frame per file, got a clip of {recording.frame_count}")
    return replace(frames[0], depth=frames[0].depth.copy())


def _describe_unsupported_files(names: list[str]) -> str:
    """Describes the most common suffix, preferring those of unsupported recording formats."""
    counts = Counter(map(formats.get_suffix, names))
    suffix = max(
        counts, key=lambda suffix: (suffix in formats.UNSUPPORTED_RECORDING_FORMATS, counts[suffix])
    )
    if suffix in formats.READERS or suffix == formats.ARCHIVE_SUFFIX:
        return f"expected frame files, got {suffix} recordings; extract them, or pass each path"
    return f"it contains no depth frames: {formats.describe_unsupported_format(suffix)}"
