"""The reader for PGM images, including the raw disparity that libfreenect's `record` writes."""

import re

import numpy as np

from depthjax.errors import DamagedFileError, InvalidDepthError, UnsupportedFormatError
from depthjax.io import validation
from depthjax.io.recording import Recording, Source
from depthjax.structures import DepthFrame

# The variant (2 is ASCII, 5 is binary), width, height and maximum value, with optional comments.
_HEADER_PATTERN = re.compile(rb"P([25])" + rb"(?:\s|#.*\n)+(\d+)" * 3 + rb"\s")
_MAX_HEADER_BYTES = 4096
_MISSING_DISPARITY = 2047  # the 11-bit maximum
_MAX_DISPARITY = 1087  # 60 m; larger values overflow uint16 millimeters or pass the tangent's pole
_MIN_BYTE_CHANGE_RATIO = 2  # of the low byte to the high byte, between neighboring pixels


def open_pgm(source: Source) -> Recording:
    """Opens a PGM file as one frame. Pillow is avoided, because it rescales the values."""
    validation.check_frame_file_size(source.path.stat().st_size)
    with source.path.open("rb") as file:
        header = _HEADER_PATTERN.match(file.read(_MAX_HEADER_BYTES))
        if not header:
            raise DamagedFileError("it is truncated or not a PGM image: expected a P2 or P5 header")
        variant, width, height, max_value = map(int, header.groups())
        validation.check_frame_size(height, width)
        if max_value < 256:
            raise InvalidDepthError(validation.EIGHT_BIT_MESSAGE)
        file.seek(header.end())
        pixels = np.fromfile(file, ">u2") if variant == 5 else np.fromfile(file, np.int32, sep=" ")
    if pixels.size != height * width:
        raise DamagedFileError(
            f"it is truncated or not one image: expected {width} x {height} pixels, "
            f"got {pixels.size:,}"
        )
    pixels = pixels.reshape(height, width)
    if variant == 5 and _is_kinect_disparity(pixels.view("<u2")):
        depth = _convert_disparity_to_millimeters(pixels.view("<u2"))
        return Recording(1, [DepthFrame(depth, depth_scale=0.001)])
    if variant == 5 and _is_little_endian(pixels):
        raise UnsupportedFormatError(
            "expected big-endian pixels, as PGM specifies, got little-endian ones; read them with "
            f"numpy.fromfile(path, '<u2', offset={header.end()}).reshape({height}, {width}), "
            "and save them with numpy.save if they are depth and not raw disparity"
        )
    return Recording(1, [DepthFrame(pixels)])


def _is_kinect_disparity(values: np.ndarray) -> bool:
    """Returns whether the values have 11 bits, and mark missing depth with 2047 and not 0.

    Every Kinect v1 frame has such pixels, at least in its last 8 columns. Big-endian depth would
    match only if it contained 65,287 and no pixel had a low byte over 7.
    """
    if values.max() != _MISSING_DISPARITY:
        return False
    return bool(np.count_nonzero(values == _MISSING_DISPARITY) > np.count_nonzero(values == 0))


def _convert_disparity_to_millimeters(disparity: np.ndarray) -> np.ndarray:
    """Applies Stéphane Magnenat's fit of the Kinect v1's disparity to distance."""
    levels = np.arange(_MISSING_DISPARITY + 1)
    millimeters = np.round(123.6 * np.tan(levels / 2842.5 + 1.1863))
    return np.where(levels <= _MAX_DISPARITY, millimeters, 0).astype(np.uint16)[disparity]


def _is_little_endian(pixels: np.ndarray) -> bool:
    """Returns whether the first byte varies like a low byte: far more often than the second."""
    changed_bits = pixels[:, 1:] ^ pixels[:, :-1]
    first_change_count = np.count_nonzero(changed_bits >> 8)
    second_change_count = np.count_nonzero(changed_bits & 0xFF)
    # The second byte is constant in big-endian depth that is quantized to multiples of 256.
    return bool(0 < _MIN_BYTE_CHANGE_RATIO * second_change_count < first_change_count)
