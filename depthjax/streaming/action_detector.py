"""Detects one person's actions, using only the frames so far.

Each minimum of the person's speed is a possible boundary. The classifier scores a few segments
that end there, dynamic programming selects the best disjoint ones, and a selected segment is
reported as soon as further frames are unlikely to change the selection.
"""

import math
from collections.abc import Sequence

import numpy as np

from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.preprocessing.geometry import estimate_intrinsics, unproject
from depthjax.preprocessing.joints import median_filter_joints
from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.events import UNKNOWN_LABEL, ActiveAction, Event
from depthjax.streaming.motion_metrics import FrameMotionMetric, JointMotionMetric, MotionMetric
from depthjax.streaming.observations import Observation
from depthjax.streaming.observer import TrackKey
from depthjax.streaming.pose_history import PoseHistory
from depthjax.streaming.range_classifier import Classifier, RangeClassifier
from depthjax.streaming.segment_classifier import SegmentPrediction
from depthjax.streaming.segment_scorer import SegmentScorer
from depthjax.streaming.segments import CandidateSet, Segment
from depthjax.streaming.sustained_actions import find_first_repetition
from depthjax.structures import DepthFrame, Intrinsics
from depthjax.tracking.joint_angles import compute_joint_angles

_MIN_PAUSE_FRAMES = 6  # that remain of a long pause
_MAX_ONSET_SECONDS = 1.5  # to get from rest to `min_amplitude`
_CYCLE_CHECK_INTERVAL_SECONDS = 0.6


class ActionDetector:
    """An `EventDetector` for the classes of a run."""

    def __init__(
        self,
        key: TrackKey,
        frame: DepthFrame,
        *,
        classifier: Classifier,
        activity: ActivityStatistics,
        config: ActionDetectorConfig,
        include_unknown: bool = False,
    ) -> None:
        """Creates the detector of one track, whose first frame is `frame`."""
        self._track_id = key.track_id
        self._activity = activity
        self._config = config
        self._include_unknown = include_unknown
        self._intrinsics = frame.intrinsics or estimate_intrinsics(*frame.depth.shape)
        metric: MotionMetric = FrameMotionMetric(activity.threshold, config)
        if key.has_joints:
            metric = JointMotionMetric(self._intrinsics, config)
        max_pause_frames = _MIN_PAUSE_FRAMES + round(activity.max_pause_frames / 2)
        self._max_frame_count = max(config.max_frame_count, 2 * activity.max_action_frames)
        self._history = PoseHistory(metric, config, max_pause_frames)
        self._classifier = RangeClassifier(self._history, classifier, activity, config)
        self._scorer = SegmentScorer(self._history, self._classifier, activity, config)
        self._candidates = CandidateSet()
        self._unreturned_events: list[Event] = []  # kept across calls only by an exception
        self._active_actions: list[ActiveAction] = []
        self._last_event_end = self._next_cycle_check = self._next_active_update = -math.inf

    def push(self, observation: Observation) -> list[Event]:
        """Processes the next observation, and returns the events that it ends."""
        history, now = self._history, observation.timestamp
        boundary = history.append(observation)
        if boundary is not None:
            self._add_candidates(boundary)
        final_ends = [each.end for each in self._candidates.selection if self._is_final(each)]
        if final_ends:
            self._report_until(history.find_index(final_ends[-1]))
        elif history.last_index > self._max_frame_count:
            self._report_older_half()
        elif self._is_idle():
            self._report_until(history.find_index_before(history.last_index, _MAX_ONSET_SECONDS))
        elif now >= self._next_cycle_check:
            self._next_cycle_check = now + _CYCLE_CHECK_INTERVAL_SECONDS
            self._report_sustained_repetition()
        return self._take_events()

    def flush(self) -> list[Event]:
        """Ends the motion in progress, and returns its events, even after `push` has raised."""
        if self._history.samples:
            self._force_boundary(self._history.last_index)
            self._report_until(self._history.last_index)
        return self._take_events()

    def get_active_actions(self) -> list[ActiveAction]:
        """Returns the action in progress, if any. It has no effect on the events."""
        history = self._history
        if history.samples and history.get_time(-1) >= self._next_active_update:
            self._active_actions = []
            if (start := self._find_unfinished_start()) is not None:
                interval = self._config.active_interval_seconds
                self._next_active_update = history.get_time(-1) + interval
                prediction, first, _ = self._classifier.classify_prefix(start)
                if prediction.is_accepted:
                    label, confidence = prediction.label, prediction.confidence
                    action = ActiveAction(
                        self._track_id, label, history.get_time(first), confidence
                    )
                    self._active_actions = [action]
        return self._active_actions

    def _take_events(self) -> list[Event]:
        events, self._unreturned_events = self._unreturned_events, []
        return events

    def _add_candidates(self, end: int) -> None:
        for segment in self._scorer.generate_segments(end, self._candidates):
            self._candidates.add_segment(segment)

    def _force_boundary(self, index: int) -> None:
        sample = self._history.samples[index]
        sample.is_boundary = sample.is_pause = True
        self._add_candidates(index)

    def _is_final(self, segment: Segment) -> bool:
        """Returns whether a selected segment has waited long enough for a better one."""
        history, config, prediction = self._history, self._config, segment.prediction
        start, end = history.find_index(segment.start), history.find_index(segment.end)
        is_held = history.compute_amplitude(end, history.last_index) < config.min_amplitude
        if segment.openness >= config.max_openness and not is_held:
            return False
        has_left = history.get_displacements(end)[-1] > config.walking_displacement
        if has_left and prediction.is_accepted and not history.is_walk(start, end):
            return True
        openness_range = config.complete_openness, config.max_openness
        excess = float(np.interp(segment.openness, openness_range, (0, 1)))
        wait_seconds = config.max_hold_seconds * excess**2
        is_clear = not excess and prediction.familiarity >= config.clear_familiarity
        is_at_rest = history.samples[end].is_pause and excess < 0.5
        if not (prediction.is_accepted and (is_clear or is_at_rest)):
            # It may be the first part of an action, which a pause or another return would end.
            has_ended = is_held or any(
                each.end > segment.end and each.openness < config.max_openness / 2
                for each in self._candidates.segments.values()
            )
            timeout = 2 * config.max_hold_seconds  # for a hold, and the motion after it
            min_seconds = config.lookahead_seconds if has_ended else timeout
            wait_seconds = max(wait_seconds, min_seconds)
        return history.get_time(-1) - segment.motion[-1].timestamp >= wait_seconds

    def _is_idle(self) -> bool:
        """Returns whether there is no motion in the history, or in its last `max_hold_seconds`."""
        history, now = self._history, self._history.last_index
        start = history.find_index_before(now, self._config.max_hold_seconds)
        return history.compute_amplitude(start, now) < self._config.min_amplitude

    def _find_unfinished_start(self) -> int | None:
        """Returns the index at which the motion in progress starts, or None if there is none."""
        history, selection = self._history, self._candidates.selection
        ends = [each.end for each in selection if each.openness <= self._config.complete_openness]
        start, now = history.find_index(max(ends, default=0)), history.last_index
        if history.is_walk(start, now) and not history.samples[now].is_walking:
            start = max(start, history.find_arrival(now))
        return start if start < now and history.has_motion(start, now) else None

    def _report_until(self, end: int) -> None:
        """Reports the selected segments up to an index, and discards the history before it."""
        if not end:
            return
        history = self._history
        for segment in self._candidates.selection:
            if segment.motion[-1].timestamp <= history.get_time(end):
                self._report_event(segment.motion, segment.prediction)
        self._candidates.discard_before(history.get_time(end))
        history.retain(range(end, history.last_index + 1))

    def _report_older_half(self) -> None:
        """Bounds the history during motion that no segment has ended."""
        history = self._history
        middle = history.last_index // 2
        if not self._candidates.selection:
            self._force_boundary(middle)
        ends = [
            each.end for each in self._candidates.selection if each.start < history.get_time(middle)
        ]
        self._report_until(max(middle, history.find_index(max(ends, default=0))))

    def _report_sustained_repetition(self) -> None:
        """Reports a repetition and splices it out, so that the action seems to have just begun."""
        history, start = self._history, self._find_unfinished_start()
        if start is None:
            return
        repetition = find_first_repetition(
            history, start, self._classifier, self._activity, self._config
        )
        if repetition:
            prediction, first, last, splice_index = repetition
            motion = history.get_observations(first, last)
            self._report_until(start)  # which shifts the indices
            self._report_event(motion, prediction)
            self._candidates.discard_before(math.inf)
            remainder = range(last - start, history.last_index + 1)
            history.retain([*range(splice_index - start), *remainder])

    def _report_event(self, motion: Sequence[Observation], prediction: SegmentPrediction) -> None:
        """Queues an event for those frames of `motion` that no earlier event covers."""
        motion = [each for each in motion if each.timestamp >= self._last_event_end]
        if len(motion) < 2:
            return
        is_accepted = prediction.is_accepted
        event = Event(
            prediction.label if is_accepted else UNKNOWN_LABEL,
            motion[0].timestamp,
            motion[-1].timestamp,
            prediction.confidence if is_accepted else 0.0,
            self._track_id,
            mirrored=is_accepted and prediction.mirrored,
            familiarity=prediction.familiarity,
            joint_angle_ranges=_compute_angle_ranges(motion, self._intrinsics),
        )
        self._last_event_end, self._next_active_update = event.end, -math.inf
        if is_accepted or self._include_unknown:
            self._unreturned_events.append(event)


def _compute_angle_ranges(
    motion: Sequence[Observation], intrinsics: Intrinsics
) -> dict[str, tuple[float, float]]:
    """Returns the minimum and maximum degrees of each joint angle that is ever in view."""
    if motion[0].joints is None:
        return {}
    joints = median_filter_joints(np.array([observation.joints for observation in motion]))
    return {
        name: (round(float(np.nanmin(angles)), 1), round(float(np.nanmax(angles)), 1))
        for name, angles in compute_joint_angles(unproject(joints, intrinsics)).items()
        if not np.isnan(angles).all()
    }
