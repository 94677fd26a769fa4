"""Computes the statistics of the training clips that configure streaming."""

from collections.abc import Sequence

import numpy as np

from depthjax.datasets.splits import ClipInfo
from depthjax.preprocessing.activity import ActivityStatistics, fit_activity_statistics
from depthjax.preprocessing.motion_summary import MotionSummary
from depthjax.structures import Tree
from depthjax.training.examples import ExampleStore

_MIN_PEAK_CHANGE = 0.05  # of the body's area; a nod changes less, and a raised arm twice as much
_MIN_TRANSITION_CHANGE_RATIO = 0.85  # of the peak change, that remains in the last frame
_MIN_LOCOMOTION_DISPLACEMENT = 0.5  # body heights
_CYCLE_COUNT_QUANTILE = 0.9


def compute_activity_statistics(
    examples: ExampleStore, clips: Sequence[ClipInfo], base_statistics: Tree | None = None
) -> Tree:
    """Returns the serialized `ActivityStatistics` of `clips`.

    Args:
        examples: Provides each clip's activity profile and motion summary.
        clips: The training clips.
        base_statistics: The serialized statistics of a run that `clips` are added to. Its
            `threshold` and `uses_joints` are kept, and its other fields are extended.
    """
    statistics = fit_activity_statistics([examples.get_activity_profile(clip) for clip in clips])
    labels = {clip.label for clip in clips}
    transition_labels, locomotion_labels = set(), set()
    cycle_counts = {}
    trackable_class_count = 0  # classes of one person whose joints move measurably
    for label in labels:
        summaries = [examples.get_motion_summary(clip) for clip in clips if clip.label == label]
        median_summary = MotionSummary(*np.median(summaries, axis=0))
        high_summary = MotionSummary(*np.quantile(summaries, _CYCLE_COUNT_QUANTILE, axis=0))
        cycle_counts[label] = round(float(high_summary.cycle_count), 1)
        if median_summary.peak_change > _MIN_PEAK_CHANGE:
            if median_summary.final_change_ratio > _MIN_TRANSITION_CHANGE_RATIO:
                transition_labels.add(label)
            if median_summary.ground_displacement > _MIN_LOCOMOTION_DISPLACEMENT:
                locomotion_labels.add(label)
            if median_summary.person_count < 2:
                trackable_class_count += 1
    statistics = statistics._replace(uses_joints=2 * trackable_class_count >= len(labels))
    if base_statistics:
        base = ActivityStatistics.deserialize(base_statistics)
        statistics = base._replace(
            max_action_frames=max(base.max_action_frames, statistics.max_action_frames),
            max_pause_frames=max(base.max_pause_frames, statistics.max_pause_frames),
        )
        transition_labels.update(base.transition_labels)
        locomotion_labels.update(base.locomotion_labels)
        for label, count in base.cycle_counts.items():
            cycle_counts[label] = max(count, cycle_counts.get(label, 0))
    return statistics._replace(
        transition_labels=sorted(transition_labels),
        locomotion_labels=sorted(locomotion_labels),
        cycle_counts=dict(sorted(cycle_counts.items())),
    ).serialize()
