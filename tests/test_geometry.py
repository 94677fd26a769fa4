"""Pinhole camera geometry, against hand-computed values."""

import numpy as np
import pytest

from depthjax.preprocessing.geometry import estimate_intrinsics, unproject
from depthjax.structures import Intrinsics

INTRINSICS = Intrinsics(fx=500, fy=400, cx=320, cy=240)


@pytest.mark.parametrize(
    ("image_point", "expected"),
    [
        pytest.param([320, 240, 2], [0, 0, 2], id="principal_point"),
        pytest.param([420, 340, 2], [0.4, 0.5, 2], id="right_and_down"),
        pytest.param([70, 40, 3000], [-1500, -1500, 3000], id="left_and_up_in_millimeters"),
        pytest.param([10, 20, 0], [0, 0, 0], id="no_measurement"),
    ],
)
def test_unprojection_matches_hand_computed_values(image_point, expected):
    np.testing.assert_allclose(unproject(np.float64(image_point), INTRINSICS), expected)


def test_unprojection_preserves_batch_axes():
    points = np.tile([420.0, 340, 2], (4, 15, 1))
    expected = np.tile([0.4, 0.5, 2], (4, 15, 1))
    np.testing.assert_allclose(unproject(points, INTRINSICS), expected, strict=True)


def test_unprojection_is_invariant_to_subsampling():
    point = np.array([420 / 4, 340 / 4, 2])
    np.testing.assert_allclose(unproject(point, INTRINSICS.subsample(4)), [0.4, 0.5, 2])


def test_unprojection_is_invariant_to_cropping():
    point = np.array([420 - 100, 340 - 30, 2.0])
    np.testing.assert_allclose(unproject(point, INTRINSICS.crop(top=30, left=100)), [0.4, 0.5, 2])


@pytest.mark.parametrize(
    ("height", "width", "expected"),
    [(240, 320, (284.8, 284.8, 160, 120)), (320, 240, (284.8, 284.8, 120, 160))],
)
def test_estimated_intrinsics_scale_with_longer_side(height, width, expected):
    assert estimate_intrinsics(height, width) == pytest.approx(expected)
