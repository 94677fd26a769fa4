"""Detects clips that are copies of the same recording."""

import hashlib
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Generic, TypeVar

import imagecodecs
import numpy as np

from depthjax.preprocessing.frames import compute_bounding_box

Value = TypeVar("Value")

_TRANSITION_HASH_LENGTH = 8  # hexadecimal digits


def compute_clip_digest(clip: np.ndarray) -> str:
    """Returns a hash of uint16 depth (T, H, W), independent of file names and formats.

    Stored runs identify their clips by it, so its value must never change.
    """
    box = compute_bounding_box(clip)
    digest = hashlib.sha256(repr((clip.shape, int(box[0].start), int(box[1].start))).encode())
    for frame in clip:
        digest.update(frame[box].tobytes())
    return digest.hexdigest()[:32]


def compute_frame_transition_hashes(clip: np.ndarray) -> str:
    """Returns the concatenated hashes of each pair of consecutive, different frames.

    Blank and repeated frames do not affect the result, so it is empty for a motionless clip. A
    trimmed clip has a subset of the original's hashes.
    """
    checksums = (imagecodecs.deflate_crc32(frame.data.cast("B")) for frame in clip if frame.any())
    transitions = pairwise(checksum for checksum, _ in groupby(checksums))
    return "".join(
        hashlib.sha256(repr(transition).encode()).hexdigest()[:_TRANSITION_HASH_LENGTH]
        for transition in transitions
    )


class DuplicateIndex(Generic[Value]):
    """An inverted index from frame transition hashes to a value for each clip.

    Two clips are duplicates if the transitions of one are a non-empty subset of the other's.
    """

    def __init__(self, items: Iterable[tuple[str, Value]] = ()) -> None:
        self._items: list[tuple[str, Value]] = []
        self._indices_by_transition: dict[str, list[int]] = {}
        for transition_hashes, value in items:
            self.add(transition_hashes, value)

    def add(self, transition_hashes: str, value: Value) -> None:
        """Indexes a clip by the result of `compute_frame_transition_hashes`."""
        for transition in _split_hashes(transition_hashes):
            self._indices_by_transition.setdefault(transition, []).append(len(self._items))
        self._items.append((transition_hashes, value))

    def find(self, transition_hashes: str) -> list[Value]:
        """Returns the values of the indexed duplicates of a clip, in insertion order."""
        query = _split_hashes(transition_hashes)
        candidate_indices: set[int] = set()
        for transition in query:
            candidate_indices.update(self._indices_by_transition.get(transition, ()))
        values = []
        for index in sorted(candidate_indices):
            candidate_hashes, value = self._items[index]
            candidate = _split_hashes(candidate_hashes)
            if query <= candidate or candidate <= query:
                values.append(value)
        return values


def _split_hashes(transition_hashes: str) -> set[str]:
    starts = range(0, len(transition_hashes), _TRANSITION_HASH_LENGTH)
    return {transition_hashes[start : start + _TRANSITION_HASH_LENGTH] for start in starts}
