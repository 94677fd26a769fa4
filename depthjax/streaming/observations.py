"""The record of one person in one frame of a stream, and motion detection from its depth."""

from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt16

from depthjax.detection.detections import Window
from depthjax.structures import Intrinsics
from depthjax.tracking.saliency import compute_motion_masks

_HISTORY_INTERVAL_SECONDS = 0.19
_HISTORY_FRAME_COUNT = 5
_MIN_MOTION_FRACTION = 0.002
_MIN_UNCERTAIN_MOTION_FRACTION = 0.045  # for detections that may be furniture


class Observation(NamedTuple):
    """One person, or the whole frame in a run without a body model, at one time."""

    timestamp: float  # seconds
    top: int
    left: int
    depth: UInt16[np.ndarray, "h w"]  # cropped at `top` and `left`; 0 outside the person
    joints: Float[np.ndarray, "J 3"] | None = None  # column, row and depth in the whole frame
    motion_fraction: float = 1.0  # see `FrameHistory.compute_motion_fraction`
    is_certain: bool = False  # whether the detection's score rules out furniture
    intrinsics: Intrinsics | None = None  # of the whole frame
    depth_scale: float | None = None  # meters per unit of `depth`


class FrameHistory:
    """Reference frames from the last second, for motion detection.

    Sensor flicker repeats within them, whereas the position of a moving limb does not.
    """

    def __init__(self) -> None:
        self.frames: deque[np.ndarray] = deque(maxlen=_HISTORY_FRAME_COUNT)
        self._last_timestamp = -np.inf

    def add_frame(self, frame: np.ndarray, timestamp: float) -> None:
        """Stores the frame, unless the last stored one is too recent. Time is in seconds."""
        if timestamp - self._last_timestamp >= _HISTORY_INTERVAL_SECONDS:
            self.frames.append(frame)
            self._last_timestamp = timestamp

    def compute_motion_fraction(self, frame: np.ndarray, window: Window, mask: np.ndarray) -> float:
        """Returns the fraction of `mask` where `frame[window]` is nearer than all references."""
        references = [reference[window] for reference in self.frames or [frame]]
        motion_masks, area = compute_motion_masks(frame[window], mask, references)
        return np.count_nonzero(motion_masks.all(0)) / area


def has_moved(observations: Sequence[Observation], min_frame_count: int = 3) -> bool:
    """Returns whether the depth shows motion in at least `min_frame_count` observations.

    Joints are ignored, because they drift when they are occluded.
    """
    is_certain = median(observation.is_certain for observation in observations) > 0.5
    threshold = _MIN_MOTION_FRACTION if is_certain else _MIN_UNCERTAIN_MOTION_FRACTION
    moving_count = sum(observation.motion_fraction > threshold for observation in observations)
    return moving_count >= min_frame_count
