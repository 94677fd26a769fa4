"""Readers and public array functions treat every missing-depth sentinel as 0."""

from functools import partial

import numpy as np
import pytest
from helpers import make_tiny_clip, render_action

import depthjax

ARRAY_FUNCTIONS = [
    depthjax.temporal_motion_frames,
    partial(depthjax.project, near=1000, far=4000, bins=8),
    depthjax.remove_background,
    depthjax.ssim_scores,
    depthjax.correlation_scores,
    partial(depthjax.key_frames, k=4),
]
SENTINELS = [
    np.uint16(65535),
    *np.float32([np.nan, np.inf, -1, 65535, 1e6, 1e10, np.finfo("f4").max]),
]


def compute_outputs(function, clip):
    result = function(clip)
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("function", ARRAY_FUNCTIONS)
@pytest.mark.parametrize("sentinel", SENTINELS)
def test_function_treats_sentinel_as_zero_without_mutating_input(function, sentinel):
    clip = render_action("wave", 1)[:12, ::4, ::4].astype(sentinel.dtype)
    clip_with_sentinels = np.where(clip > 0, clip, sentinel)
    original = clip_with_sentinels.copy()
    actual_outputs = compute_outputs(function, clip_with_sentinels)
    for actual, expected in zip(actual_outputs, compute_outputs(function, clip), strict=True):
        np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(clip_with_sentinels, original)


def test_reader_zeroes_frame_of_only_sentinels(tmp_path):
    clip = make_tiny_clip(0, 10) / 1000
    clip[3] = 9999
    np.save(tmp_path / "a.npy", clip)
    clip[3] = 0
    np.testing.assert_array_equal(depthjax.read_clip(tmp_path / "a.npy"), np.float32(clip))
