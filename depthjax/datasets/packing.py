"""Compresses a data set's clips for its shards, decoding only those that no other build has."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs

from depthjax.datasets.entries import Entry
from depthjax.datasets.prepared import ClipMetadata, CompressedDepth, PreparedDataset
from depthjax.datasets.reading import DecodedClip, read_entries
from depthjax.errors import DepthjaxError

PackedClip = tuple[CompressedDepth, ClipMetadata]
_ClipLoader = Callable[[], PackedClip]

_COMPRESSION_LEVEL = 2


class BuildPlan(NamedTuple):
    """The inputs of a build."""

    entries: list[Entry]
    content_keys: list[str]  # one for each entry, from `compute_content_keys`
    reusable_builds: Sequence[PreparedDataset] = ()  # to copy compressed clips from


class _ClipSpool:
    """Buffers compressed segments in a file, since they are not decoded in shard order."""

    def __init__(self, file: BinaryIO, content_keys: dict[Entry, str]) -> None:
        self._file = file
        self._content_keys = content_keys
        self._file_lock = threading.Lock()

    def store_clip(self, entry: Entry, clip: DecodedClip) -> _ClipLoader:
        """Compresses `clip`, and returns a function that retrieves it. Thread-safe."""
        data = bytes(imagecodecs.zlibng_encode(clip.depth.tobytes(), _COMPRESSION_LEVEL))
        metadata = ClipMetadata(
            content_key=self._content_keys[entry],
            digest=clip.digest,
            frame_transition_hashes=clip.frame_transition_hashes,
            fps=clip.fps,
            calibration=clip.calibration,
        )
        shape = clip.depth.shape
        if not entry.segment:  # whole recordings are decoded in order, so they need no buffering
            return lambda: ({"value": data, "shape": shape}, metadata)
        with self._file_lock:
            offset = self._file.seek(0, os.SEEK_END)
            byte_count = self._file.write(data)
        return lambda: ({"value": self._read_bytes(offset, byte_count), "shape": shape}, metadata)

    def _read_bytes(self, offset: int, byte_count: int) -> bytes:
        with self._file_lock:
            self._file.seek(offset)
            return self._file.read(byte_count)


def pack_clips(
    plan: BuildPlan, ordered_entries: Sequence[Entry], temporary_directory: Path
) -> Iterator[PackedClip]:
    """Yields a compressed clip for each of `ordered_entries`, a permutation of `plan.entries`."""
    content_keys = dict(zip(plan.entries, plan.content_keys, strict=True))
    builds_by_key = {
        key: build for build in plan.reusable_builds for key in build.metadata_by_content_key
    }
    last_indices = {entry: index for index, entry in enumerate(ordered_entries)}
    new_entries = [entry for entry in last_indices if content_keys[entry] not in builds_by_key]
    with tempfile.TemporaryFile(dir=temporary_directory) as file:
        spool = _ClipSpool(file, content_keys)
        decoder = read_entries(new_entries, spool.store_clip, plan.entries)
        decoded: dict[Entry, _ClipLoader | DepthjaxError] = {}
        for index, entry in enumerate(ordered_entries):
            if build := builds_by_key.get(content_keys[entry]):
                metadata = build.metadata_by_content_key[content_keys[entry]]
                if compressed_depth := build.read_compressed_depth(metadata.digest):
                    yield compressed_depth, metadata
                    continue
                # That build's copy is damaged.
                decoded.update(read_entries([entry], spool.store_clip, plan.entries))
            while entry not in decoded:
                decoded.update([next(decoder)])
            result = decoded.pop(entry) if index == last_indices[entry] else decoded[entry]
            if isinstance(result, DepthjaxError):
                raise result
            yield result()
