"""Tests that every frame of a bag is read in order, at a plausible time."""

import numpy as np
import pytest
from helpers import make_tiny_clip
from writers import BAG_FRAME_INTERVAL, BAG_START_TIME, write_bag

from depthjax.io.sources import read_depth_clip

DEPTH = make_tiny_clip(0, 12)
INDICES = np.arange(12)
TIMES = BAG_START_TIME + INDICES * BAG_FRAME_INTERVAL
MINUTE = 60 * 10**9
REPAIRABLE_TIMES = {
    "backward_step": TIMES - MINUTE * (INDICES >= 5),
    "short_backward_step": TIMES - 130_000_000 * (INDICES >= 5),
    "spike": TIMES + MINUTE * (INDICES == 5),
    "negative_spike": TIMES - MINUTE * (INDICES == 5),
    "first_spike": TIMES + MINUTE * (INDICES == 0),
    "last_spike": TIMES + MINUTE * (INDICES == 11),
    "first_zero": TIMES * (INDICES > 0),
    "three_zeros": TIMES * (INDICES > 2),
}
INVALID_TIMES = REPAIRABLE_TIMES | {
    "forward_step": TIMES + MINUTE * (INDICES >= 5),
    "small_spike": TIMES + 300_000_000 * (INDICES == 5),
    "constant": np.full(12, BAG_START_TIME),
    "zeros": np.zeros(12, int),
    "zero_then_constant": BAG_START_TIME * (INDICES > 0),
    "whole_seconds": (TIMES + 800_000_000) // 10**9 * 10**9,
}
CONVERSION_TIMES = BAG_START_TIME + INDICES * 10**6


def assert_clip_matches(path, expected_seconds=INDICES / 25):
    clip = read_depth_clip(path)
    np.testing.assert_array_equal(clip.depth, DEPTH)
    np.testing.assert_allclose(clip.timestamps, expected_seconds, atol=1e-5)


def write_depth(path, header_times, receive_times, depth=DEPTH):
    write_bag(path, {"/depth": ("16UC1", depth)}, header_times, receive_times)
    return path


@pytest.mark.parametrize("fault", INVALID_TIMES)
def test_receive_times_replace_invalid_header_stamps(tmp_path, fault):
    assert_clip_matches(write_depth(tmp_path / "a.bag", INVALID_TIMES[fault], TIMES))


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap"])
@pytest.mark.parametrize("fault", REPAIRABLE_TIMES)
def test_fault_in_both_clocks_is_repaired_in_write_order(tmp_path, fault, name):
    times = REPAIRABLE_TIMES[fault]
    assert_clip_matches(write_depth(tmp_path / name, times, times))


def test_header_stamps_of_converted_bag_are_repaired(tmp_path):
    header_times = REPAIRABLE_TIMES["backward_step"]
    assert_clip_matches(write_depth(tmp_path / "a.bag", header_times, CONVERSION_TIMES))


@pytest.mark.parametrize("is_converted", [False, True])
def test_pause_is_preserved(tmp_path, is_converted):
    times = INVALID_TIMES["forward_step"]
    path = write_depth(tmp_path / "a.bag", times, CONVERSION_TIMES if is_converted else times)
    assert_clip_matches(path, INDICES / 25 + 60 * (INDICES >= 5))


def test_valid_header_stamps_are_preferred_to_receive_times(tmp_path):
    assert_clip_matches(write_depth(tmp_path / "a.bag", TIMES, TIMES + INDICES % 2 * 15_000_000))


def test_frames_written_out_of_order_are_sorted(tmp_path):
    order = sorted(INDICES, key=str)
    assert_clip_matches(write_depth(tmp_path / "a.bag", TIMES[order], TIMES[order], DEPTH[order]))


def test_bag_with_two_constant_clocks_has_no_timestamps(tmp_path):
    times = INVALID_TIMES["constant"]
    clip = read_depth_clip(write_depth(tmp_path / "a.bag", times, times))
    np.testing.assert_array_equal(clip.depth, DEPTH)
    assert clip.timestamps is None
