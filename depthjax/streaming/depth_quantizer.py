"""Converts a stream's depth to uint16, in a unit that stays constant while the scene fits it."""

import math

import numpy as np
from jaxtyping import Real, UInt16

from depthjax.io.validation import SATURATED_DEPTH

_MILLIMETER = 0.001  # meters
_FAR_QUANTILE = 0.99  # of a frame's valid pixels, which defines its far depth
# Without a depth scale, a far depth in one of these ranges is taken as meters or millimeters.
_METRIC_RANGES_BY_FACTOR = {1000.0: (1.3, 50), 1.0: (1300, 50_000)}
_MAX_INITIAL_FAR_DEPTH = 13_000  # after quantization, so that five times the depth fits in uint16
_MIN_FAR_DEPTH = 100  # after quantization; below it, the resolution is too low
_SCENE_CHANGE_RATIO = 3  # between the far depths of consecutive frames


class DepthQuantizer:
    """Quantizes consecutive frames. No frame limits the range or the resolution of later ones."""

    def __init__(self) -> None:
        self._output_scale: float | None = None  # meters per unit, for frames with a depth scale
        self._factor: float | None = None  # output units per input unit, for the other frames
        self._previous_far_depth = 0.0

    def quantize_depth(
        self, depth: Real[np.ndarray, "h w"], depth_scale: float | None
    ) -> tuple[UInt16[np.ndarray, "h w"], float | None]:
        """Returns a uint16 copy of uint16 or float32 `depth`, and the copy's meters per unit.

        It is never a view, because cameras reuse their buffers.
        """
        if not depth.any():
            return depth.astype(np.uint16), self._output_scale or depth_scale
        output_scale = None
        if depth_scale is None:
            factor = self._update_factor(depth)
        else:
            output_scale = self._update_output_scale(depth, depth_scale)
            factor = depth_scale / output_scale
        scaled = np.rint(depth * np.float32(factor))
        return np.where(scaled < SATURATED_DEPTH, scaled, 0).astype(np.uint16), output_scale

    def _update_output_scale(self, depth: np.ndarray, depth_scale: float) -> float:
        """Returns the first integer frame's scale or else millimeters, enlarged if necessary."""
        is_integer = depth.dtype == np.uint16
        self._output_scale = self._output_scale or (depth_scale if is_integer else _MILLIMETER)
        if is_integer and depth_scale <= self._output_scale:
            return self._output_scale
        output_scale, far_meters = self._output_scale, _compute_far_depth(depth) * depth_scale
        while far_meters / output_scale >= SATURATED_DEPTH:
            output_scale *= 10
        if self._output_scale < output_scale <= _MILLIMETER:  # a larger unit is only temporary
            self._output_scale = output_scale
        return output_scale

    def _update_factor(self, depth: np.ndarray) -> float:
        """Returns the factor for a frame of unknown unit. Integer depth is not scaled."""
        if depth.dtype == np.uint16:
            self._factor, self._previous_far_depth = 1.0, 0.0
            return self._factor
        far_depth = _compute_far_depth(depth)
        preferred_factor = _select_factor(far_depth)
        ratio = self._previous_far_depth / far_depth
        is_scene_change = not 1 / _SCENE_CHANGE_RATIO < ratio < _SCENE_CHANGE_RATIO
        self._previous_far_depth = far_depth
        # To the tracker, another factor is a jump in depth, so the factor changes rarely.
        if (
            self._factor is None
            or not _MIN_FAR_DEPTH <= far_depth * self._factor < SATURATED_DEPTH
            or (is_scene_change and preferred_factor in _METRIC_RANGES_BY_FACTOR)
        ):
            self._factor = preferred_factor
        return self._factor


def _compute_far_depth(depth: np.ndarray) -> float:
    return float(np.quantile(depth[depth > 0], _FAR_QUANTILE))


def _select_factor(far_depth: float) -> float:
    """Returns the factor to millimeters if the unit is evident, and otherwise a power of ten."""
    for factor, (minimum, maximum) in _METRIC_RANGES_BY_FACTOR.items():
        if minimum <= far_depth < maximum:
            return factor
    return 10.0 ** min(math.floor(math.log10(_MAX_INITIAL_FAR_DEPTH / far_depth)), 30)
