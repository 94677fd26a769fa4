"""Cutting many segments from one recording."""

import numpy as np
from helpers import make_tiny_clip, write_bin

from depthjax.datasets.entries import Entry, Segment
from depthjax.datasets.segments import read_segments
from depthjax.io.recording import Source


class CountingBound(float):
    """A segment's bound that counts its comparisons with a frame index."""

    comparison_count = 0

    def __le__(self, other):
        CountingBound.comparison_count += 1
        return float(self) <= other


def cut_segments(path, depth, segments):
    write_bin(path, depth)
    entries = {Entry(path, str(index), "a"): segment for index, segment in enumerate(segments)}
    clips = dict(read_segments(Source(path), entries))
    return [clips[entry].depth for entry in entries]


def test_unordered_overlapping_segments_equal_slices(tmp_path):
    depth = make_tiny_clip(0, 60)
    bounds = np.sort(np.random.default_rng(0).choice(61, (30, 2), replace=False)).tolist()
    segments = [Segment(start, end, True) for start, end in bounds]
    segments += [Segment(start / 10, end / 10, False, fps=10) for start, end in bounds]
    clips = cut_segments(tmp_path / "a.bin", depth, segments)
    for clip, (start, end) in zip(clips, 2 * bounds, strict=True):
        np.testing.assert_array_equal(clip, depth[start:end])


def test_comparison_count_is_linear_in_frame_count(tmp_path):
    frame_count = 400
    segments = [
        Segment(CountingBound(start), CountingBound(start + 2), True)
        for start in range(0, frame_count, 2)
    ]
    cut_segments(tmp_path / "a.bin", make_tiny_clip(0, frame_count), segments)
    assert frame_count < CountingBound.comparison_count < 5 * frame_count
