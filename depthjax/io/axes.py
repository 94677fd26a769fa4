"""Infers whether a 3D array without axis metadata is (T, H, W) or (H, W, T)."""

import math
from typing import NamedTuple

import numpy as np

from depthjax.io.validation import convert_to_depth

FIRST_AXIS = 0
LAST_AXIS = 2

# (height, width) of the Kinect, RealSense, Azure Kinect, Orbbec and iPhone depth modes.
SENSOR_SIZES = {
    (120, 160), (240, 320), (480, 640), (424, 512), (240, 424), (270, 480), (360, 640),
    (480, 848), (720, 1280), (768, 1024), (288, 320), (576, 640), (512, 512), (1024, 1024),
    (400, 640), (800, 1280), (192, 256),
}  # fmt: skip

# Thresholds on the ratio of the variation along the two outer axes.
_WEAK_RATIO = 1.5  # below it, the content is no evidence
_CLEAR_RATIO = 2.0  # confirms the format's default axis or a sensor size
_OVERRIDE_RATIO = 3.5  # overrides the default axis, if the shorter axis agrees
_CERTAIN_RATIO = 12.0  # sufficient without other evidence

_MAX_SAMPLES_PER_AXIS = 48
_MIN_SAMPLES_PER_AXIS = 4
_MIN_TIME_LAST_HEIGHT = 16  # a shorter first axis is assumed to be time


class AxisEstimate(NamedTuple):
    """The inferred time axis, and the strength of the evidence."""

    axis: int | None  # None if the evidence conflicts
    has_evidence: bool  # from the sensor size or the content, and not only the format's default
    is_certain: bool = False  # the data set's other files cannot override it


def infer_time_axis(array: np.ndarray, default_axis: int) -> AxisEstimate:
    """Infers whether time is the first or the last axis of a 3D array.

    A known sensor size or a high variation ratio is sufficient. Otherwise two of three criteria
    must agree: `default_axis` (the format's convention), the shorter axis and the stable axis.
    """
    frame_sizes = {FIRST_AXIS: array.shape[1:], LAST_AXIS: array.shape[:2]}
    sensor_axes = [axis for axis, size in frame_sizes.items() if size in SENSOR_SIZES]
    shorter_axis = _find_shorter_axis(array)
    stable_axis, ratio = _find_stable_axis(array)
    if len(sensor_axes) == 1:
        sensor_axis = sensor_axes[0]
        if stable_axis == sensor_axis and ratio >= _CLEAR_RATIO:
            return AxisEstimate(sensor_axis, has_evidence=True, is_certain=True)
        # (192, 256, 256) can be 192 square crops as well as 256 frames of an iPhone.
        other_height, other_width = frame_sizes[LAST_AXIS - sensor_axis]
        may_be_square_crops = other_height == other_width
        if sensor_axis == default_axis or not may_be_square_crops:
            if ratio < (_CLEAR_RATIO if may_be_square_crops else _CERTAIN_RATIO):
                return AxisEstimate(sensor_axis, has_evidence=True, is_certain=True)
            if stable_axis != default_axis:
                return AxisEstimate(None, has_evidence=False)

    if stable_axis == default_axis:
        required_ratio = _CLEAR_RATIO
    elif stable_axis == shorter_axis:
        required_ratio = _OVERRIDE_RATIO
    else:
        required_ratio = _CERTAIN_RATIO
    if ratio >= required_ratio:
        return AxisEstimate(stable_axis, has_evidence=True, is_certain=ratio >= _CERTAIN_RATIO)
    if default_axis == shorter_axis and (stable_axis == default_axis or ratio < _WEAK_RATIO):
        return AxisEstimate(default_axis, has_evidence=False)
    return AxisEstimate(None, has_evidence=False)


def is_time_last(array: np.ndarray) -> bool:
    """Returns whether an array that must be (T, H, W) is inferred to be (H, W, T)."""
    if len(array) < _MIN_TIME_LAST_HEIGHT or array.shape[1:] in SENSOR_SIZES:
        return False
    return infer_time_axis(array, FIRST_AXIS).axis == LAST_AXIS


def _find_shorter_axis(array: np.ndarray) -> int | None:
    first_length, _, last_length = array.shape
    if first_length == last_length:
        return None
    return FIRST_AXIS if first_length < last_length else LAST_AXIS


def _find_stable_axis(array: np.ndarray) -> tuple[int, float]:
    """Returns the outer axis with less variation, and the ratio of the variations (at least 1)."""
    strides = [math.ceil(length / _MAX_SAMPLES_PER_AXIS) for length in array.shape]
    subsampled = array[tuple(slice(None, None, stride) for stride in strides)]
    sample = convert_to_depth(np.asarray(subsampled)).astype(np.float64)
    if min(sample.shape) < _MIN_SAMPLES_PER_AXIS or not sample.any():
        return FIRST_AXIS, 1.0
    sample /= sample.mean()
    first_variation = _compute_variation(sample, FIRST_AXIS)
    last_variation = _compute_variation(sample, LAST_AXIS)
    if first_variation <= last_variation:
        return FIRST_AXIS, last_variation / first_variation
    return LAST_AXIS, first_variation / last_variation


def _compute_variation(sample: np.ndarray, axis: int) -> float:
    """Returns the per-pixel deviation along `axis`, times the deviation of the slice means.

    With a fixed camera, pixels vary less over time than across the image. Even with much motion,
    as in a close-up, the mean of a frame is nearly constant, while the mean of a row is not.
    """
    slices = np.moveaxis(sample, axis, 0)
    slice_means = slices.mean((1, 2))
    slice_means = slice_means[slice_means > 0]
    # Below this floor, the slice means of pure noise differ by chance.
    noise_floor = 0.5 * sample.std() / np.sqrt(sample.size / max(sample.shape)) + 1e-6
    mean_deviation = np.abs(slice_means - np.median(slice_means)).mean() / slice_means.mean()
    pixel_deviation = np.abs(slices - slices.mean(0)).mean() + 1e-6
    return float(pixel_deviation * (mean_deviation + noise_floor))
