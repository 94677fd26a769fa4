"""Resizing, blank frame removal and quantization of depth clips."""

import numpy as np
import pytest

from depthjax.preprocessing.frames import find_non_blank_frames, quantize_clip, resize_nearest
from depthjax.structures import DepthClip, Intrinsics

CHECKERBOARD = np.uint16([[[0, 900, 0], [900, 0, 900]]])


def test_resizing_does_not_interpolate_depth():
    assert set(resize_nearest(CHECKERBOARD, 7, 5).ravel()) == {0, 900}


def test_resizing_by_integer_factor_repeats_pixels():
    expected = CHECKERBOARD.repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(resize_nearest(CHECKERBOARD, 4, 6), expected)


def test_non_blank_index_excludes_leading_interior_and_trailing_blanks():
    depth = np.uint16([0, 3, 0, 4, 0]).reshape(5, 1, 1)
    np.testing.assert_array_equal(depth[find_non_blank_frames(depth)].ravel(), [3, 4])


def test_quantization_of_arbitrary_unit_preserves_ratios():
    clip = quantize_clip(DepthClip(np.float32([[[0, 1e-9, 0.30007, 0.60014]]])))
    np.testing.assert_array_equal(clip.depth.ravel(), [0, 1, 32767, 65534])


@pytest.mark.parametrize(
    ("depth", "depth_scale", "expected_depth", "expected_scale"),
    [
        pytest.param(np.uint16([500, 2000]), 0.001, [500, 2000], 0.001, id="uint16"),
        pytest.param(np.float32([500, 2000]), 0.001, [500, 2000], 0.001, id="float_millimeters"),
        pytest.param(np.float32([0.5, 2]), 1.0, [500, 2000], 0.001, id="meters"),
        pytest.param(np.int32([65534, 131068]), 1e-5, [32767, 65534], 2e-5, id="beyond_uint16"),
    ],
)
def test_quantization_adjusts_depth_scale(depth, depth_scale, expected_depth, expected_scale):
    clip = quantize_clip(DepthClip(depth.reshape(1, 1, 2), depth_scale=depth_scale))
    np.testing.assert_array_equal(clip.depth.ravel(), np.uint16(expected_depth), strict=True)
    assert clip.depth_scale == pytest.approx(expected_scale)


def test_quantization_keeps_unknown_depth_scale():
    assert quantize_clip(DepthClip(np.float32([[[0.5, 2]]]))).depth_scale is None


def test_quantization_keeps_timestamps_and_intrinsics():
    intrinsics = Intrinsics(500, 400, 320, 240)
    clip = quantize_clip(DepthClip(np.float32([[[0.5, 2]]]), np.array([0.25]), intrinsics))
    assert clip.timestamps.tolist() == [0.25]
    assert clip.intrinsics == intrinsics
