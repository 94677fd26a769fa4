"""Frame similarity scores and key frame selection."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import make_tiny_clip, render_action
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from depthjax import correlation_scores, key_frames, ssim_scores
from depthjax.errors import ArgumentError
from depthjax.ops.ranking import METRICS

DATA_RANGE = 4000
CONTENT_METRICS = ["ssim", "global_ssim", "correlation"]


def compute_reference_ssim(clip, **options):
    pairs = pairwise(clip)
    return [structural_similarity(a, b, data_range=DATA_RANGE, **options) for a, b in pairs]


def make_clip_with_constant_frames():
    frame = make_tiny_clip(0)[0]
    blank = np.zeros_like(frame)
    return np.stack([blank, blank, blank + 700, frame, frame])


def make_clip_with_two_changes():
    return make_tiny_clip(0)[[0, 0, 0, 1, 1, 1, 1, 2, 2]]


@pytest.mark.parametrize(
    "clip", [render_action("kick", 1), make_tiny_clip(0, 11), 3000 + make_tiny_clip(1) // 400]
)
def test_ssim_matches_scikit_image(clip):
    expected = compute_reference_ssim(clip)
    np.testing.assert_allclose(ssim_scores(clip, DATA_RANGE), expected, atol=1e-4)


def test_ssim_of_real_clips_matches_scikit_image(real_clips):
    for clip in real_clips:
        expected = compute_reference_ssim(clip)
        np.testing.assert_allclose(ssim_scores(clip, data_range=DATA_RANGE), expected, atol=1e-6)


def test_ssim_over_several_tile_batches_matches_scikit_image():
    clip = np.random.default_rng(0).integers(1, DATA_RANGE, (2, 301, 300), np.uint16)
    clip[1] = clip[0] // 2 + clip[1] // 2
    expected = compute_reference_ssim(clip.astype(float))
    np.testing.assert_allclose(ssim_scores(clip, DATA_RANGE), expected, atol=1e-5)


def test_ssim_of_constant_frames_matches_scikit_image():
    clip = make_clip_with_constant_frames()
    expected = compute_reference_ssim(clip)
    np.testing.assert_allclose(ssim_scores(clip, DATA_RANGE), expected, atol=1e-5)


def test_global_ssim_equals_one_frame_sized_window():
    clip = render_action("kick", 1)[10:14, :119, 20:139]
    expected = compute_reference_ssim(clip, win_size=119)
    np.testing.assert_allclose(ssim_scores(clip, DATA_RANGE, windowed=False), expected, atol=1e-5)


def test_correlation_matches_numpy():
    clip = render_action("bow", 2)
    expected = np.corrcoef(clip.reshape(len(clip), -1)).diagonal(1)
    np.testing.assert_allclose(correlation_scores(clip), expected, atol=1e-5)


def test_correlation_of_constant_frames_is_defined():
    scores = correlation_scores(make_clip_with_constant_frames())
    np.testing.assert_allclose(scores, [1, 1, 0, 1], atol=1e-6)


@pytest.mark.parametrize("compute_scores", [ssim_scores, correlation_scores])
def test_single_frame_has_no_scores(compute_scores):
    assert compute_scores(make_clip_with_constant_frames()[:1]).shape == (0,)


@pytest.mark.parametrize("metric", CONTENT_METRICS)
def test_key_frames_precede_changes(metric):
    np.testing.assert_array_equal(key_frames(make_clip_with_two_changes(), 2, metric), [2, 6])


@pytest.mark.parametrize("metric", CONTENT_METRICS)
def test_key_frame_tie_selects_earliest_frame(metric):
    np.testing.assert_array_equal(key_frames(make_clip_with_two_changes(), 3, metric), [0, 2, 6])


def test_short_clip_is_padded_as_in_paper():
    expected = [1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 10, 11, 12, 12, 13]
    np.testing.assert_array_equal(key_frames(make_tiny_clip(0, 13), k=16) + 1, expected)


def test_key_frames_are_invariant_to_depth_unit():
    clip = render_action("wave", 1)
    expected = key_frames(clip, 8)
    np.testing.assert_array_equal(key_frames(clip / 1000, 8), expected)
    np.testing.assert_array_equal(key_frames(clip * 7, 8), expected)


def test_key_frames_skip_blank_frames():
    clip = render_action("wave", 1)
    padded = np.insert(clip, [0, 9, len(clip)], 0, axis=0)
    np.testing.assert_array_equal(padded[key_frames(padded, 8)], clip[key_frames(clip, 8)])


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=20),
    st.integers(1, 45),
    st.sampled_from(METRICS),
)
def test_any_clip_gives_k_ascending_indices(frame_ids, k, metric):
    frames = np.uint16([np.zeros((12, 16)), np.full((12, 16), 900), *make_tiny_clip(0, 2)])
    indices = key_frames(frames[frame_ids], k, metric)
    candidates = np.flatnonzero(frame_ids) if any(frame_ids) else np.arange(len(frame_ids))
    assert len(indices) == k
    assert (np.diff(indices) >= 0).all()
    assert set(indices) <= set(candidates)
    assert len(set(indices)) == min(k, len(candidates))


@pytest.mark.parametrize(("name", "value"), [("k", 0), ("metric", "mse")])
def test_key_frames_rejects_invalid_argument(name, value):
    with pytest.raises(ArgumentError, match=f"{name}.*{value}"):
        key_frames(make_tiny_clip(0), **{name: value})
