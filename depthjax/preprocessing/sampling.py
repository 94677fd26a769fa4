"""Sampling of frames at equal intervals of motion, which is invariant to frame rate and pauses."""

import numpy as np
from jaxtyping import Float, Int, Real

from depthjax.preprocessing.frames import ForegroundStatistics

_MISSING_DEPTH = 2.5  # the normalized value of "no measurement", behind all measured depth
_MOTION_NOISE_FLOOR, _MAX_CELL_MOTION = 0.05, 0.3  # differences in normalized depth
_UNIFORM_WEIGHT = 0.2  # of elapsed time, in its mixture with cumulative motion
_CELLS_PER_RADIUS = 10


def normalize_depth(
    depth: Real[np.ndarray, "..."], foreground: ForegroundStatistics
) -> Float[np.ndarray, "..."]:
    """Returns depth relative to the foreground's median and size, from -3 to 2; 2.5 if missing."""
    depth = depth.astype(np.float32)
    normalized = (depth - foreground.depth) / np.float32(foreground.depth_size)
    normalized.clip(-3, 2, out=normalized)
    normalized[depth <= 0] = _MISSING_DEPTH
    return normalized


def sample_frames_by_motion(
    clip: Real[np.ndarray, "T H W"], foreground: ForegroundStatistics, count: int
) -> Int[np.ndarray, " count"]:
    """Returns frame indices that divide a cropped clip's cumulative motion into equal parts."""
    if len(clip) == 1:
        return np.zeros(count, int)
    stride = max(1, round(foreground.size / _CELLS_PER_RADIUS))
    differences = np.abs(np.diff(normalize_depth(clip[:, ::stride, ::stride], foreground), axis=0))
    motion = (differences - _MOTION_NOISE_FLOOR).clip(0, _MAX_CELL_MOTION).sum((1, 2))
    motion = motion - motion.min() / 2 + 1e-6  # the minimum is mostly sensor flicker
    weights = (1 - _UNIFORM_WEIGHT) * motion / motion.sum() + _UNIFORM_WEIGHT / len(motion)
    cumulative = np.concatenate([[0], np.cumsum(weights)])
    positions = np.interp(np.linspace(0, cumulative[-1], count), cumulative, np.arange(len(clip)))
    return np.rint(positions).astype(int)
