"""Pinhole camera geometry."""

import numpy as np
from jaxtyping import Float

from depthjax.structures import Intrinsics

_TYPICAL_FOCAL_LENGTH = 0.89  # relative to the frame's longer side; a field of view of 59 degrees


def estimate_intrinsics(height: int, width: int) -> Intrinsics:
    """Returns a typical depth camera's intrinsics, for a recording without calibration."""
    focal_length = _TYPICAL_FOCAL_LENGTH * max(height, width)
    return Intrinsics(focal_length, focal_length, width / 2, height / 2)


def unproject(
    points: Float[np.ndarray, "... 3"], intrinsics: Intrinsics
) -> Float[np.ndarray, "... 3"]:
    """Converts image points to camera coordinates.

    Args:
        points: Column, row and depth along the last axis.
        intrinsics: Of the image that the columns and rows refer to.

    Returns:
        x (right), y (down) and z (away from the camera), in the unit of the depth.
    """
    depth = points[..., 2:]
    offsets = points[..., :2] - (intrinsics.cx, intrinsics.cy)
    return np.concatenate([offsets * depth / (intrinsics.fx, intrinsics.fy), depth], axis=-1)
