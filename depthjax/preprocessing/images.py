"""Conversion of depth to grayscale images, for networks that were pretrained on photographs."""

import numpy as np
from jaxtyping import Float, Int, Real, UInt8

from depthjax.preprocessing.frames import (
    compute_bounding_box,
    compute_foreground_statistics,
    resize_nearest,
    sample_grid,
    subsample_indices,
)
from depthjax.preprocessing.sampling import normalize_depth

MIN_BRIGHTNESS, MAX_BRIGHTNESS = 0.1, 1.0  # of a pixel with depth
FRAMINGS = ("performer", "frame")
# A pixel's brightness above its median: up to the first it is static, and from the second moving.
_MAX_STATIC_CHANGE, _MIN_MOVING_CHANGE = 0.014, 0.056


def convert_to_grayscale(
    clip: Real[np.ndarray, "T H W"], frame_indices: Int[np.ndarray, " t"], framing: str, size: int
) -> Float[np.ndarray, "t size size"]:
    """Returns square images in which nearer pixels are brighter, and only missing depth is 0.

    Args:
        clip: Masked depth without blank frames.
        frame_indices: The frames to convert.
        framing: `frame` resizes the whole frame. `performer` crops around the foreground, at the
            same scale for every person, with a margin for raised and spread arms.
        size: The side length in pixels.
    """
    cropped = clip[:, *compute_bounding_box(clip)]
    foreground = compute_foreground_statistics(cropped)
    if framing == "performer":
        offsets = ((np.arange(size) + 0.5) / size * 2 - 1) * foreground.size
        rows = foreground.row - 0.35 * foreground.size + 2.3 * offsets
        frames = sample_grid(cropped, rows, foreground.column + 1.9 * offsets, frame_indices)
    else:
        frames = resize_nearest(clip, size, size, frame_indices)
    brightness = 0.45 - 0.35 * normalize_depth(frames, foreground)
    return brightness.clip(MIN_BRIGHTNESS, MAX_BRIGHTNESS) * (frames > 0)


def attenuate_static_pixels(
    images: Float[np.ndarray, "T H W"], static_gain: float
) -> Float[np.ndarray, "T H W"]:
    """Multiplies the pixels that are no brighter than their temporal median by `static_gain`.

    Those pixels identify the person more than the action.
    """
    if static_gain == 1:
        return images
    median = np.median(images[subsample_indices(len(images), 9)], 0)
    excess = images - median - _MAX_STATIC_CHANGE
    motion_weight = (excess / (_MIN_MOVING_CHANGE - _MAX_STATIC_CHANGE)).clip(0, 1)
    return images * (static_gain + (1 - static_gain) * motion_weight)


def downsample_to_uint8(
    images: Float[np.ndarray, "T H W"], factor: int
) -> UInt8[np.ndarray, "T h w"]:
    """Averages blocks of `factor` x `factor` pixels for antialiasing, and scales 1 to 255.

    It is for brightness only: averaging depth would blend "no measurement" into it.
    """
    images = images.clip(0, 1)
    terms = (images[:, i::factor, j::factor] for i in range(factor) for j in range(factor))
    return np.asarray(255 * (sum(terms, np.float32(0)) / factor**2) + 0.5).astype(np.uint8)
