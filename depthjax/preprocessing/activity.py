"""Measures each frame's activity: the fraction of its pixels that are in motion.

The measure is insensitive to sensor noise, body sway and splices in a recording.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Real

from depthjax.preprocessing.frames import compute_subsampling_stride

_LAG_FRAMES = 3  # between the two frames that are compared
_TARGET_PIXEL_COUNT = 160 * 120
_MIN_RELATIVE_DEPTH_CHANGE = 0.025
_THRESHOLD_PEAK_FRACTION = 0.08
# The stored keys, by the attribute that holds each.
_STORED_KEYS = {
    "threshold": "threshold",
    "max_action_frames": "longest",
    "max_pause_frames": "hold",
    "transition_labels": "one_way",
    "locomotion_labels": "travelling",
    "uses_joints": "by_joints",
    "cycle_counts": "cycle_counts",
}


class ActivityStatistics(NamedTuple):
    """Statistics of the training clips' motion, which configure streaming."""

    threshold: float  # the activity above which a frame is in motion
    max_action_frames: float  # the 98th percentile of the motion's duration
    max_pause_frames: float  # the 95th percentile of the longest pause within an action
    transition_labels: Sequence[str] = ()  # classes whose final pose differs from the first
    locomotion_labels: Sequence[str] = ()  # classes whose final position differs from the first
    uses_joints: bool = True  # False if most classes have two people, or barely move a joint
    cycle_counts: Mapping[str, float] = {}  # of each class's clips, as a high quantile

    @property
    def moving_labels(self) -> list[str]:
        """The classes that end in another pose or position."""
        return [*self.transition_labels, *self.locomotion_labels]

    def serialize(self) -> dict[str, Any]:
        """Returns the JSON object that runs and exports store under `rhythm`."""
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()}

    @classmethod
    def deserialize(cls, stored: Mapping[str, Any]) -> Self:
        """Inverts `serialize`. Missing keys take the field's default, and others are ignored."""
        return cls(**{name: stored[key] for name, key in _STORED_KEYS.items() if key in stored})


def subsample_frame(frame: Real[np.ndarray, "H W"]) -> Float[np.ndarray, "h w"]:
    """Returns a float32 frame of about 160 x 120 pixels, for `compute_changed_fraction`."""
    stride = compute_subsampling_stride(frame.size, _TARGET_PIXEL_COUNT)
    return frame[::stride, ::stride].astype(np.float32)


def compute_changed_fraction(
    first: Float[np.ndarray, "... h w"], second: Float[np.ndarray, "h w"]
) -> Any:
    """Returns the fraction of pixels whose depth differs from `second`, for each frame of `first`.

    The change mask is eroded by 2 x 2 pixels, which removes speckles and thin edges.
    """
    changed = np.abs(first - second) > _MIN_RELATIVE_DEPTH_CHANGE * np.maximum(first, second)
    changed = changed[..., 1:, :] & changed[..., :-1, :]
    axes = (-2, -1) if changed.ndim > 2 else None  # counting is much faster without axes
    return np.count_nonzero(changed[..., 1:] & changed[..., :-1], axis=axes) / second.size


def compute_activity_profile(clip: Real[np.ndarray, "T H W"]) -> Float[np.ndarray, " t"]:
    """Returns the activity of each non-blank frame, from 0 to 1."""
    recent_frames: deque[np.ndarray] = deque(maxlen=_LAG_FRAMES + 1)
    recent_changes: deque[float] = deque(maxlen=_LAG_FRAMES + 1)
    profile = []
    for frame in clip:
        if frame.any():
            recent_frames.append(subsample_frame(frame))
            recent_changes.append(compute_changed_fraction(recent_frames[-1], recent_frames[0]))
            # A splice affects only one of these two adjacent intervals, and real motion both.
            profile.append(min(recent_changes[0], recent_changes[-1]))
    return np.array(profile, np.float32)


def fit_activity_statistics(profiles: Sequence[Float[np.ndarray, " T"]]) -> ActivityStatistics:
    """Returns the threshold and the durations of the training clips' activity profiles.

    The threshold is a fraction of the 10th percentile of the clips' peak activity, so that it suits
    the actions with little motion.
    """
    peaks = np.array([profile.max() for profile in profiles])
    threshold = 0.0
    if peaks.any():
        threshold = _THRESHOLD_PEAK_FRACTION * float(np.quantile(peaks[peaks > 0], 0.1))
    durations = [_measure_durations(profile > threshold) for profile in profiles]
    action_frames, pause_frames = np.transpose(durations)
    return ActivityStatistics(
        threshold,
        max_action_frames=float(np.quantile(action_frames, 0.98)),
        max_pause_frames=float(np.quantile(pause_frames, 0.95)),
    )


def _measure_durations(is_active: Bool[np.ndarray, " T"]) -> tuple[int, int]:
    """Returns the frame counts of a clip's motion and of the longest pause within it."""
    active_indices = np.flatnonzero(is_active)
    if not len(active_indices):
        return len(is_active), 0
    start = max(active_indices[0] - 2 * _LAG_FRAMES, 0)  # the activity lags behind the motion
    stop = active_indices[-1] + 1
    return stop - start, np.diff(active_indices).max(initial=1) - 1
