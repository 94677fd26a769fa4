"""Splits an action that continues for many cycles, such as waving, into repetitions."""

from typing import NamedTuple

import numpy as np

from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.preprocessing.motion_summary import count_cycles
from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.pose_history import PoseHistory
from depthjax.streaming.range_classifier import RangeClassifier
from depthjax.streaming.segment_classifier import SegmentPrediction
from depthjax.streaming.segment_clips import stack_frames

_MIN_CYCLE_SECONDS = 0.3
_DEFAULT_CYCLE_COUNT = 4.0  # of a class in a run that stores none


class Repetition(NamedTuple):
    """The first cycles of a sustained action, as indices into the pose history."""

    prediction: SegmentPrediction
    first: int
    last: int
    splice_index: int  # the earliest index with the pose of `last`


def find_first_repetition(
    history: PoseHistory,
    start: int,
    classifier: RangeClassifier,
    activity: ActivityStatistics,
    config: ActionDetectorConfig,
) -> Repetition | None:
    """Returns as many cycles as the class's training clips have, once many more have followed.

    Counting cycles instead of seconds keeps a slow performance in one piece.
    """
    now = history.last_index
    first, _ = history.find_motion(start, now)
    duration = history.get_time(now) - history.get_time(first)
    if duration < config.min_sustained_cycles * _MIN_CYCLE_SECONDS or history.is_walk(start, now):
        return None
    cycle_count = count_cycles(stack_frames(history.get_observations(first, now))[0])
    if cycle_count < config.min_sustained_cycles:
        return None
    prediction = classifier.classify_prefix(start).prediction
    class_count = max(activity.cycle_counts.get(prediction.label, _DEFAULT_CYCLE_COUNT), 1)
    if not prediction.is_accepted or cycle_count <= config.sustained_cycle_ratio * class_count + 1:
        return None
    cycle_length = (now - first) / cycle_count  # in frames
    last = min(first + round((class_count + 0.5) * cycle_length), now)  # with the lead-in
    distances = history.distances[last, first : first + round(1.5 * cycle_length) + 1]
    splice_index = first + int(np.argmax(distances < distances.min() + config.noise_distance))
    return Repetition(prediction, first, last, min(splice_index, last))
