"""Projections and temporal motion frames, against the four-stream paper's equations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthjax import project, temporal_motion_frames
from depthjax.errors import ArgumentError, FrameShapeError


def compute_reference_motion(clip, length, stride, bins):
    clip = clip.astype(np.float64)
    near, far = clip[clip > 0].min(), clip.max()
    frame_count, height, width = clip.shape
    side, top = np.zeros((frame_count, height, bins)), np.zeros((frame_count, bins, width))
    for t, row, column in zip(*np.nonzero(clip), strict=True):
        bin_index = min(int((clip[t, row, column] - near) * bins // max(far - near, 1)), bins - 1)
        side[t, row, bin_index] = top[t, bin_index, column] = 1
    starts = range(0, max(frame_count - length, 0) + 1, stride)
    return [
        np.array([np.abs(np.diff(projection[i : i + length], axis=0)).sum(0) for i in starts])
        for projection in (clip, side, top)
    ]


def assert_matches_reference(motion, clip, length=10, stride=3, bins=32):
    reference = compute_reference_motion(clip, length, stride, bins)
    for actual, expected in zip(motion, reference, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_projection_matches_hand_computed_values():
    frames = np.uint16([[[100, 0, 400], [0, 250, 0]]])
    front, side, top = project(frames, 100, 400, bins=3)
    np.testing.assert_array_equal(front, frames)
    np.testing.assert_array_equal(side[0], [[1, 0, 1], [0, 1, 0]])
    np.testing.assert_array_equal(top[0], [[1, 0, 0], [0, 1, 0], [0, 0, 1]])


def test_motion_of_decreasing_uint16_depth_does_not_underflow():
    clip = np.uint16([500, 400, 450, 0]).reshape(4, 1, 1)
    xy, yz, xz = temporal_motion_frames(clip, length=3, stride=1, bins=2)
    np.testing.assert_array_equal(xy.ravel(), [100 + 50, 50 + 450])
    np.testing.assert_array_equal(yz[:, 0], [[2, 2], [1, 2]])
    np.testing.assert_array_equal(xz[..., 0], [[2, 2], [1, 2]])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 30), st.sampled_from([(10, 3, 32), (2, 1, 5), (4, 7, 70)]), st.integers(0, 99)
)
def test_motion_of_random_clip_matches_reference(frame_count, parameters, seed):
    length, stride, bins = parameters
    rng, shape = np.random.default_rng(seed), (frame_count, 5, 7)
    clip = (rng.integers(300, 650, shape) * (rng.random(shape) < 0.6)).astype(np.uint16)
    motion = temporal_motion_frames(clip, length, stride, bins=bins)
    assert_matches_reference(motion, clip, length, stride, bins)


@pytest.mark.parametrize("columns", [np.s_[:2], np.s_[2:6], np.s_[2:7], np.s_[7:]])
def test_motion_with_blank_columns_matches_reference(columns):
    clip = np.zeros((14, 5, 9), np.uint16)
    clip[..., columns] = np.random.default_rng(0).integers(300, 650, clip[..., columns].shape)
    assert_matches_reference(temporal_motion_frames(clip), clip)


def test_motion_of_real_clip_matches_reference(real_clips):
    clip = real_clips[0][10:26]
    assert_matches_reference(temporal_motion_frames(clip), clip)


def test_blank_clip_has_no_motion():
    motion = temporal_motion_frames(np.zeros((12, 5, 7), np.uint16))
    assert not any(projection.any() for projection in motion)


@pytest.mark.parametrize(("name", "value"), [("length", 1), ("stride", 0), ("bins", 0)])
def test_motion_rejects_parameter_below_minimum(name, value):
    with pytest.raises(ArgumentError, match=name):
        temporal_motion_frames(np.ones((5, 2, 2)), **{name: value})


@pytest.mark.parametrize("shape", [(8, 8), (0, 8, 8), (2, 8, 8, 1)])
def test_motion_rejects_invalid_shape(shape):
    with pytest.raises(FrameShapeError):
        temporal_motion_frames(np.ones(shape))


@pytest.mark.parametrize("shape", [(8, 8), (0, 8, 8), (2, 8, 8, 1)])
def test_projection_rejects_invalid_shape(shape):
    with pytest.raises(FrameShapeError):
        project(np.ones(shape), 1, 2, bins=4)
