"""Summarizes a masked performer's motion over a clip, relative to the performer's size."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Real

from depthjax.preprocessing import morphology
from depthjax.preprocessing.activity import compute_changed_fraction
from depthjax.preprocessing.frames import (
    compute_bounding_box,
    compute_subsampling_stride,
    subsample_indices,
)
from depthjax.preprocessing.geometry import estimate_intrinsics, unproject
from depthjax.structures import Intrinsics, PersonClip

_SAMPLED_FRAME_COUNT = 9
_TARGET_PIXEL_COUNT = 4000
_MIN_PERSON_HEIGHT_FRACTION = 0.6  # of the mask's height, for a connected component to be a person
_MAX_CYCLE_FRAME_COUNT = 96
_CYCLE_REFERENCE_COUNT = 7
_MIN_SWING_FRACTION = 0.4  # of the largest change, for an oscillation to count as more than noise
_VISIT_THRESHOLDS = 0.45, 0.6  # fractions of the swing, to enter and to leave a pose


class MotionSummary(NamedTuple):
    """How a clip's frames differ from its first frame."""

    peak_change: float = 0.0  # the largest changed area, relative to the performer's area
    final_change_ratio: float = 0.0  # the changed area in the last frame, relative to the largest
    ground_displacement: float = 0.0  # from the first frame to the last, in body heights
    person_count: float = 1.0  # separate silhouettes in the first or last frame, whichever has more
    cycle_count: float = 1.0  # see `count_cycles`


def summarize_motion(clip: PersonClip) -> MotionSummary:
    """Returns a clip's summary, or the default one if subsampling leaves an end frame blank."""
    sampled = clip.depth[subsample_indices(len(clip.depth), _SAMPLED_FRAME_COUNT)]
    row_range, column_range = compute_bounding_box(sampled)
    cropped = sampled[:, row_range, column_range]
    stride = compute_subsampling_stride(cropped[0].size, _TARGET_PIXEL_COUNT)
    frames = cropped[:, ::stride, ::stride].astype(np.float32)
    first, last = frames[0], frames[-1]
    if not (first.any() and last.any()):
        return MotionSummary()
    intrinsics = clip.intrinsics or estimate_intrinsics(*sampled.shape[1:])
    intrinsics = intrinsics.crop(row_range.start, column_range.start).subsample(stride)
    changes = [compute_changed_fraction(frame, first) for frame in frames]
    body_height = max(_measure_height(first), _measure_height(last), 1)
    return MotionSummary(
        peak_change=max(changes) * first.size / np.count_nonzero(first),
        final_change_ratio=changes[-1] / (max(changes) or 1),
        ground_displacement=float(_measure_displacement(first, last, intrinsics) / body_height),
        person_count=max(_count_people(frame > 0, body_height) for frame in (first, last)),
        cycle_count=count_cycles(clip.depth),
    )


def count_cycles(clip: Real[np.ndarray, "T H W"]) -> float:
    """Estimates how often a clip returns to the poses of its middle part: 1 if it is not periodic.

    It does not depend on the speed, or on pauses.
    """
    sampled = clip[subsample_indices(len(clip), _MAX_CYCLE_FRAME_COUNT)]
    cropped = sampled[:, *compute_bounding_box(sampled[:: max(len(sampled) // 8, 1)])]
    if not cropped.size:
        return 1.0
    stride = compute_subsampling_stride(cropped[0].size, _TARGET_PIXEL_COUNT)
    frames = cropped[:, ::stride, ::stride].astype(np.float32)
    reference_indices = (len(frames) * np.linspace(0.3, 0.7, _CYCLE_REFERENCE_COUNT)).astype(int)
    profiles = np.array([compute_changed_fraction(frames, frames[i]) for i in reference_indices])
    swings = profiles[:, reference_indices[0] : reference_indices[-1] + 1].max(1)
    swings = np.maximum(swings, _MIN_SWING_FRACTION * profiles.max())
    # A pose in mid-swing is visited twice per cycle, and one outside the cycles only once.
    return float(sorted(map(_count_visits, profiles, swings))[1])


def _count_visits(distances: np.ndarray, swing: float) -> int:
    """Counts the approaches of `distances` to 0, with a hysteresis that is relative to `swing`."""
    near, far = np.multiply(_VISIT_THRESHOLDS, swing)
    is_near = distances[(distances <= near) | (distances > far)] <= near
    return int(np.count_nonzero(np.diff(is_near, prepend=False) & is_near))


def _measure_height(frame: np.ndarray) -> int:
    return int(np.ptp(np.nonzero(frame)[0]))


def _measure_displacement(first: np.ndarray, last: np.ndarray, intrinsics: Intrinsics) -> float:
    """Returns the performer's displacement in x and z, in pixels at the geometric mean depth."""
    columns = [np.nonzero(frame)[1].mean() for frame in (first, last)]
    depths = [np.median(frame[frame > 0]) for frame in (first, last)]
    start, end = unproject(np.column_stack([columns, [0, 0], depths]), intrinsics)
    return np.linalg.norm((end - start)[::2]) * intrinsics.fx / np.sqrt(depths[0] * depths[1])


def _count_people(mask: np.ndarray, body_height: int) -> int:
    labels, count = morphology.label_components(mask, diagonal=True)
    heights = [np.count_nonzero((labels == label).any(1)) for label in range(1, count + 1)]
    return int(np.count_nonzero(np.array(heights) > _MIN_PERSON_HEIGHT_FRACTION * body_height))
