"""Identifies each entry by the bytes of its files, regardless of their location and times."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from depthjax.datasets.entries import Entry, serialize_segment
from depthjax.datasets.reading import DECODER_VERSION
from depthjax.errors import MissingFileError
from depthjax.io import formats
from depthjax.io.readers import bag_parts, raw, tum
from depthjax.io.recording import escape_path
from depthjax.utils import parallel
from depthjax.utils.filesystem import compute_fingerprint

HashCache = dict[str, str]  # a recording's content hash, by the fingerprint of its files' `stat`


def compute_content_keys(
    entries: Sequence[Entry], cached_hashes: HashCache
) -> tuple[list[str], HashCache]:
    """Returns a key for each entry's decoded depth, and the `cached_hashes` for the next call.

    A recording is read only if its files have changed since `cached_hashes` was computed.
    """

    def hash_recording(path: Path) -> tuple[str, str]:
        files = _list_files(path) + _list_frame_index(path)
        try:
            stat_fingerprint = _compute_stat_fingerprint(files)
            return stat_fingerprint, cached_hashes.get(stat_fingerprint) or _hash_files(path, files)
        except OSError as error:
            file_name = escape_path(error.filename or path)
            raise MissingFileError(f"Cannot read {file_name}: {error.strerror}.") from error

    paths = list(dict.fromkeys(entry.path for entry in entries))
    hashes_by_path = dict(zip(paths, parallel.map_parallel(hash_recording, paths), strict=True))
    content_keys = []
    for entry in entries:
        _, content_hash = hashes_by_path[entry.path]
        segment = serialize_segment(entry.segment)
        calibration = entry.calibration.to_json()
        content_keys.append(
            compute_fingerprint([DECODER_VERSION, content_hash, segment, entry.topic, calibration])
        )
    return content_keys, dict(hashes_by_path.values())


def _list_files(path: Path) -> list[Path]:
    """Returns a recording's files: its parts and sidecar metadata, or a directory's content."""
    if not path.exists():
        raise MissingFileError(f"The clip {escape_path(path)} does not exist.")
    if not path.is_dir():
        metadata_path = raw.get_metadata_path(path)
        parts = bag_parts.list_bag_parts(path)
        return [*parts, metadata_path] if metadata_path.exists() else parts
    files = []
    for child in sorted(path.iterdir()):
        if not formats.is_system_file([child.name]):
            files += _list_files(child) if child.is_dir() else [child]
    return files


def _list_frame_index(path: Path) -> list[Path]:
    """Returns the TUM index beside a directory of frames, which has their timestamps, if any."""
    index_path = Path(tum.get_index_path((path / "frame").as_posix()))
    return [index_path] if path.is_dir() and index_path.is_file() else []


def _compute_stat_fingerprint(files: list[Path]) -> str:
    # The ctime changes even when a copy or an editor preserves the mtime.
    stats = [file.stat() for file in files]
    fields = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    return compute_fingerprint([list(map(str, files)), fields])


def _hash_files(path: Path, files: list[Path]) -> str:
    """Hashes the content of `files`, and in a directory their names, which order the frames."""
    named_hashes = []
    for file in files:
        is_child = path in file.parents
        name = file.relative_to(path).as_posix() if is_child else formats.get_suffix(file)
        with file.open("rb") as stream:
            named_hashes.append([name, hashlib.file_digest(stream, "sha256").hexdigest()])
    return compute_fingerprint(named_hashes)
