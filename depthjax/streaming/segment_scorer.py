"""Proposes the segments that end at a boundary of a pose history, and scores them."""

import math
from collections.abc import Iterator, Sequence

from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.pose_history import PoseHistory
from depthjax.streaming.range_classifier import RangeClassifier
from depthjax.streaming.segment_clips import compute_final_change
from depthjax.streaming.segments import CandidateSet, Segment

_MID_MOTION_COST, _WALK_COST = 0.5, 1.0  # added to the openness, by which starts are ranked
# The fraction of the largest change in the depth that even a return can leave. A partial return
# leaves all of it, and its openness must then stay below `max_openness`.
_MAX_RETURN_CHANGE = 0.42
_MAX_REPETITION_FRACTION = 0.7  # of a segment's duration, that the first of two repetitions takes
_MERGED_REPETITIONS_FACTOR = 0.7  # of the score


class SegmentScorer:
    """Scores segments by their familiarity. `start` and `end` are indices into `history`."""

    def __init__(
        self,
        history: PoseHistory,
        classifier: RangeClassifier,
        activity: ActivityStatistics,
        config: ActionDetectorConfig,
    ) -> None:
        self._history = history
        self._classifier = classifier
        self._activity = activity
        self._config = config

    def generate_segments(self, end: int, candidates: CandidateSet) -> Iterator[Segment]:
        """Yields the likeliest segments that end at a boundary, given the earlier `candidates`."""
        history, config = self._history, self._config
        selection = candidates.selection
        actions = [each for each in selection if each.prediction.is_accepted]
        starts = self._rank_starts(end, actions)
        if starts and not history.samples[end].is_pause:
            onset_time = history.get_time(history.find_motion(starts[0], end)[0])
            last_search_time = max([onset_time, *(time for _, time in candidates.segments)])
            is_due = history.get_time(end) - last_search_time >= config.search_interval_seconds
            closed = [i for i in starts if self._compute_openness(i, end) < config.max_openness]
            starts = closed or (starts[:1] if is_due else [])
        for start in starts[: config.candidate_count]:
            previous = next((each for each in actions if each.end == history.get_time(start)), None)
            segment = self._score_segment(start, end, previous)
            # A classifier hardly distinguishes two repetitions from one.
            if any(self._is_first_repetition(part, segment) for part in selection):
                segment = segment._replace(score=_MERGED_REPETITIONS_FACTOR * segment.score)
            yield segment

    def _rank_starts(self, end: int, actions: Sequence[Segment]) -> list[int]:
        """Returns the boundaries from which motion extends to `end`, the likeliest first."""
        history = self._history
        action_ends = {action.end for action in actions}
        costs: dict[int, tuple[float, int]] = {}  # with the negated start, by the motion's onset
        for start in history.boundaries:
            if start >= end or not history.has_motion(start, end):
                continue
            cost = self._compute_openness(start, end) + history.compute_openness(start, end)
            is_rest = history.samples[start].is_pause or history.get_time(start) in action_ends
            if start and not is_rest:
                cost += _MID_MOTION_COST
            if not self._activity.locomotion_labels and history.is_walk(start, end):
                cost += _WALK_COST
            onset, _ = history.find_motion(start, end)
            costs[onset] = min(costs.get(onset, (math.inf, 0)), (cost, -start))
        return [-start for _, start in sorted(costs.values())]

    def _score_segment(self, start: int, end: int, previous: Segment | None) -> Segment:
        """Classifies a range, which directly follows the action `previous`, if there is one.

        Its score is its quality squared, times its amount of motion.
        """
        history, config, activity = self._history, self._config, self._activity
        prediction, first, last = self._classifier.classify_range(start, end)
        label = prediction.label if prediction.is_accepted else None
        follows_pause, precedes_pause = (history.samples[index].is_pause for index in (start, end))
        observations = history.get_observations(start, end)
        is_unmistakable = prediction.familiarity >= 2 * config.clear_familiarity
        is_repetition = (
            previous is not None
            and previous.prediction.label == label
            and previous.openness < config.max_openness
        )
        has_walked = label in activity.locomotion_labels and history.is_walk(start, end)
        if has_walked or (label in activity.moving_labels and precedes_pause):
            openness = 0.0  # such an action is complete without a return
        else:
            if is_repetition or (is_unmistakable and follows_pause and precedes_pause):
                openness = history.compute_openness(start, end)  # the rest pose may have changed
            else:
                openness = self._compute_openness(start, end)
            if observations[0].joints is not None and not history.is_walk(start, end):
                # Joints can appear to return, as when the tracker loses them. The depth must agree.
                openness = max(openness, compute_final_change(observations) - _MAX_RETURN_CHANGE)
        quality = config.base_score + max(prediction.familiarity, 0)
        quality = max(quality - config.openness_penalty * openness, 1e-3)
        score = quality**2 * (history.compute_steps(first, last).sum() + 1e-6)
        times = history.get_time(start), history.get_time(end)
        return Segment(*times, history.get_observations(first, last), prediction, openness, score)

    def _compute_openness(self, start: int, end: int) -> float:
        """Returns a range's openness, which is also high in the middle of a larger motion."""
        history = self._history
        origin = 0 if history.is_walk(start, end) else history.find_arrival(start)
        nesting = history.distances[origin, start] / (history.compute_amplitude(origin, end) or 1)
        return max(history.compute_openness(start, end), float(nesting))

    def _is_first_repetition(self, part: Segment, whole: Segment) -> bool:
        onset_time = whole.motion[0].timestamp
        duration = whole.motion[-1].timestamp - onset_time
        is_alike = part.prediction.label == whole.prediction.label
        max_openness = self._config.max_openness
        if not part.prediction.is_accepted:
            is_alike, max_openness = not whole.prediction.is_accepted, max_openness / 2
        return (
            is_alike
            and part.openness < max_openness
            and part.start >= whole.start
            and part.motion[-1].timestamp < onset_time + _MAX_REPETITION_FRACTION * duration
        )
