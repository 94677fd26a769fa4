"""Converts raw pixel values to depth, and enforces the shape and size limits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Real

from depthjax.errors import FrameShapeError, InvalidDepthError, SizeLimitError
from depthjax.structures import Intrinsics

# Sentinels: values that cameras and converters write for missing depth.
SATURATED_DEPTH = 65535  # the uint16 maximum
MAX_FLOAT_DEPTH = 1e8  # the exclusive upper bound of float depth: 100 m in micrometers
MIN_SENTINEL_RATIO = 100  # a maximum that is this many times all other values is a sentinel

MAX_FRAME_COUNT = 100_000
MAX_SIDE_PIXELS = 8192
MAX_ARRAY_BYTES = 8 * 2**30
MAX_FRAME_FILE_BYTES = 8 * MAX_SIDE_PIXELS**2

COLORIZED_MESSAGE = (
    "expected 1 channel, got color channels; colorized depth has lost its distances, so export "
    "the camera's raw single-channel 16-bit depth instead"
)
EIGHT_BIT_MESSAGE = (
    "expected at least 16 bits per pixel, got 8 bits, which may be inverted, clipped or wrapped; "
    "export the camera's raw 16-bit depth instead (if the values are true distances, larger when "
    "farther, save them as uint16)"
)


def convert_to_depth(values: np.ndarray) -> np.ndarray:
    """Returns integers as uint16 and floats as float32, with every missing-depth sentinel as 0."""
    if values.dtype.kind not in "iuf":
        raise InvalidDepthError(f"depth.dtype must be integer or float, got {values.dtype}")
    if values.dtype.kind == "f":
        return _convert_float_depth(values)
    return _convert_integer_depth(values)


def convert_to_clip(values: np.ndarray) -> Real[np.ndarray, "T H W"]:
    """Checks that `values` is a non-empty 3D array, and applies `convert_to_depth`."""
    values = np.asarray(values)
    check_clip_shape(values)
    return convert_to_depth(values)


def reject_eight_bit(dtype: np.dtype) -> None:
    """Raises `InvalidDepthError` if `dtype` is int8 or uint8."""
    if dtype.kind in "iu" and dtype.itemsize == 1:
        raise InvalidDepthError(EIGHT_BIT_MESSAGE)


def clear_sentinels(depth: np.ndarray) -> None:
    """Zeroes the maximum in place if it is `MIN_SENTINEL_RATIO` times all other values."""
    maximum = depth.max(initial=0)
    is_large = depth > maximum / MIN_SENTINEL_RATIO
    # The first comparison is nearly always false, which skips the last count.
    if np.count_nonzero(is_large) == np.count_nonzero(depth == maximum) < np.count_nonzero(depth):
        depth[is_large] = 0


def _convert_integer_depth(values: np.ndarray) -> np.ndarray:
    maximum = int(values.max(initial=0))
    dtype_maximum = np.iinfo(values.dtype).max if values.dtype.itemsize > 1 else SATURATED_DEPTH
    if values.dtype.kind == "u" and maximum < SATURATED_DEPTH:
        return np.ascontiguousarray(values, np.uint16)
    if maximum >= min(dtype_maximum, SATURATED_DEPTH):
        values = np.where(
            (values == dtype_maximum) | (values == np.int32(SATURATED_DEPTH)), 0, values
        )
        maximum = int(values.max())
        if maximum > SATURATED_DEPTH:
            raise InvalidDepthError(
                f"integer depth must fit 16 bits, got {maximum}; save it as floating point"
            )
    return np.maximum(values, 0).astype(np.uint16, order="C")


def _convert_float_depth(values: np.ndarray) -> np.ndarray:
    upper_bound = min(MAX_FLOAT_DEPTH, float(np.finfo(values.dtype).max))
    with np.errstate(over="ignore", invalid="ignore"):
        depth = values.astype(np.float32, order="C")
        is_valid = (depth > 0) & (depth < upper_bound)
    is_valid &= (depth != SATURATED_DEPTH) & (depth != np.float32(SATURATED_DEPTH / 1000))
    depth[~is_valid] = 0
    clear_sentinels(depth)
    return depth


def parse_file_intrinsics(values: Sequence[str | float]) -> Intrinsics | None:
    """Parses fx, fy, cx and cy; returns None unless they satisfy `is_calibrated`."""
    try:
        intrinsics = Intrinsics(*map(float, values))
    except ValueError:
        return None
    return intrinsics if is_calibrated(intrinsics) else None


def is_calibrated(intrinsics: Intrinsics) -> bool:
    """Returns whether all values are finite, with positive fx and fy."""
    return all(map(math.isfinite, intrinsics)) and min(intrinsics.fx, intrinsics.fy) > 0


def check_clip_shape(clip: Any) -> None:
    """Raises `FrameShapeError` unless the array has 3 non-empty axes. It reads no values."""
    shape = np.shape(clip)
    if len(shape) != 3 or 0 in shape:
        raise FrameShapeError(f"a clip must have shape (frames, height, width), got {shape}")


def check_frame_size(height: int, width: int) -> None:
    """Raises `SizeLimitError` unless both sides have 1 to `MAX_SIDE_PIXELS` pixels."""
    if not (0 < height <= MAX_SIDE_PIXELS and 0 < width <= MAX_SIDE_PIXELS):
        raise SizeLimitError(
            f"frame width and height must be 1 to {MAX_SIDE_PIXELS} pixels, got {width} x {height}"
        )


def check_byte_count(shape: Sequence[int], itemsize: int) -> None:
    """Raises `SizeLimitError` if an array of this shape would exceed `MAX_ARRAY_BYTES`."""
    byte_count = math.prod(shape) * itemsize
    if byte_count > MAX_ARRAY_BYTES:
        raise SizeLimitError(
            f"the decoded size must be at most {MAX_ARRAY_BYTES // 2**30} GiB, "
            f"got {byte_count / 2**30:,.1f} GiB for shape {tuple(shape)}"
        )


def check_frame_file_size(byte_count: int) -> None:
    """Raises `SizeLimitError` if a single-frame file exceeds `MAX_FRAME_FILE_BYTES`."""
    if byte_count > MAX_FRAME_FILE_BYTES:
        raise SizeLimitError(
            f"a frame file must have at most {MAX_FRAME_FILE_BYTES:,} bytes, got {byte_count:,}"
        )


def check_frame_count(frame_count: int) -> None:
    """Raises `SizeLimitError` if `frame_count` exceeds `MAX_FRAME_COUNT`."""
    if frame_count > MAX_FRAME_COUNT:
        raise SizeLimitError(
            f"a clip must have at most {MAX_FRAME_COUNT:,} frames, got {frame_count:,}"
        )


def check_clip_size(frame_count: int, height: int, width: int, itemsize: int) -> None:
    """Raises `SizeLimitError` if the frame count, frame size or byte count exceeds its limit."""
    check_frame_count(frame_count)
    check_frame_size(height, width)
    check_byte_count((frame_count, height, width), itemsize)
