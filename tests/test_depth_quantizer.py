"""A stream's conversion to uint16, after frames that differ from the later ones."""

import numpy as np
import pytest
from stream_recordings import FPS, make_action_recording

import depthjax
from depthjax.streaming.depth_quantizer import DepthQuantizer

SCENE_MILLIMETERS = np.linspace(800, 7000, 400).astype(np.uint16).reshape(20, 20)


def convert_millimeters(millimeters, depth_scale, dtype=np.float32):
    return np.round(millimeters * (0.001 / depth_scale), 6).astype(dtype)


@pytest.mark.parametrize("has_depth_scale", [False, True])
@pytest.mark.parametrize("depth_scale", [1.0, 0.001])
@pytest.mark.parametrize(
    "early_millimeters",
    [[120], [0, 5], [200], [1000], [20_000], [90_000], [3000, 120], np.geomspace(100, 7000, 40)],
)
def test_early_frames_do_not_affect_later_frames(early_millimeters, depth_scale, has_depth_scale):
    quantizer, stated_scale = DepthQuantizer(), depth_scale if has_depth_scale else None
    for millimeters in [*(np.full((20, 20), x) for x in early_millimeters), SCENE_MILLIMETERS]:
        depth = convert_millimeters(millimeters, depth_scale)
        actual, actual_scale = quantizer.quantize_depth(depth, stated_scale)
    np.testing.assert_array_equal(actual, SCENE_MILLIMETERS)
    assert actual_scale == (0.001 if has_depth_scale else None)


@pytest.mark.parametrize("depth_scale", [10.0, 0.3048, 0.01, 1e-6])
def test_other_unit_keeps_range_and_resolution_after_covered_lens(depth_scale):
    quantizer = DepthQuantizer()
    for millimeters in (np.full((20, 20), 120), SCENE_MILLIMETERS):
        actual, _ = quantizer.quantize_depth(convert_millimeters(millimeters, depth_scale), None)
    ratios = actual / SCENE_MILLIMETERS
    assert ratios.min() > 0.99 * ratios.max()


@pytest.mark.parametrize("depth_scale", [1.0, 0.01, 0.001])
def test_factor_is_constant_while_person_walks_away(depth_scale):
    quantizer = DepthQuantizer()
    for millimeters in range(800, 5000, 100):
        depth = convert_millimeters(np.full((2, 2), millimeters), depth_scale)
        actual, _ = quantizer.quantize_depth(depth, None)
        if millimeters == 800:
            expected_ratio = actual / millimeters
        np.testing.assert_allclose(actual / millimeters, expected_ratio)


@pytest.mark.parametrize("step", [1, -1])
def test_dtype_change_with_depth_scale_keeps_one_correct_scale(step):
    quantizer, scales = DepthQuantizer(), set()
    for depth_scale, dtype in [(1.0, np.float32), (0.00025, np.uint16), (0.001, np.uint16)][::step]:
        depth = convert_millimeters(SCENE_MILLIMETERS, depth_scale, dtype)
        actual, actual_scale = quantizer.quantize_depth(depth, depth_scale)
        np.testing.assert_allclose(actual * actual_scale, SCENE_MILLIMETERS / 1000)
        scales.add(actual_scale)
    assert len(scales) == 1


def test_dtype_change_without_depth_scale_keeps_millimeters():
    quantizer = DepthQuantizer()
    for depth_scale, dtype in [(1.0, np.float32), (0.001, np.uint16), (0.001, np.float32)] * 2:
        depth = convert_millimeters(SCENE_MILLIMETERS, depth_scale, dtype)
        np.testing.assert_array_equal(quantizer.quantize_depth(depth, None)[0], SCENE_MILLIMETERS)


def test_float_stream_after_covered_lens_has_events_of_integer_stream(run):
    recording = make_action_recording("wave")
    millimeters = np.concatenate([np.full_like(recording[:1], 120), recording])
    recognizer = depthjax.load(run)
    expected = list(recognizer.stream(fps=FPS).over(millimeters))
    assert [event.label for event in expected] == ["wave"]
    assert list(recognizer.stream(fps=FPS).over(millimeters / 1000)) == expected
