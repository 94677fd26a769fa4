"""Classifies ranges of a pose history, whether the person is stationary or walks."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.observations import Observation
from depthjax.streaming.pose_history import PoseHistory, PoseSample
from depthjax.streaming.segment_classifier import NO_PREDICTION, SegmentPrediction
from depthjax.streaming.segment_clips import remove_locomotion

Classifier = Callable[[Sequence[Observation]], SegmentPrediction]

_CACHE_SIZE = 4  # predictions; several boundaries in one pause give the same frames
_MARGIN_FRAME_COUNT = 3  # static frames that a clip keeps at each end, as a training clip has some
_RETURN_FRACTION = 0.8  # of the distance from the first pose, at which a reversed beginning starts


class ClassifiedRange(NamedTuple):
    """A prediction, with the first and the last index of the motion that it is for."""

    prediction: SegmentPrediction
    first: int
    last: int


class RangeClassifier:
    """Selects the frames that the classifier sees. `start` and `end` are indices into `history`."""

    def __init__(
        self,
        history: PoseHistory,
        classifier: Classifier,
        activity: ActivityStatistics,
        config: ActionDetectorConfig,
    ) -> None:
        self._history = history
        self._classify_samples = lru_cache(_CACHE_SIZE)(partial(_classify_samples, classifier))
        self._activity = activity
        self._config = config

    def classify_prefix(self, start: int) -> ClassifiedRange:
        """Classifies an unfinished action, which is completed by its own beginning in reverse."""
        return self.classify_range(start, self._history.last_index, is_finished=False)

    def classify_range(self, start: int, end: int, *, is_finished: bool = True) -> ClassifiedRange:
        """Classifies a range. A walk counts only as a class that moves, or by its upper body."""
        history, config = self._history, self._config

        def select_samples(amplitude: float) -> tuple[tuple[PoseSample, ...], int, int]:
            first, last = history.find_motion(start, end, amplitude)
            last = last if is_finished else end
            margin = _MARGIN_FRAME_COUNT
            indices = history.skip_holds(max(first - margin, start), min(last + margin, end))
            if not is_finished:
                distances = history.distances[start, indices]
                indices += indices[np.argmax(distances >= _RETURN_FRACTION * distances[-1]) :: -1]
            return tuple(history.samples[index] for index in indices), first, last

        samples, first, last = select_samples(config.min_amplitude)
        if not history.is_walk(start, end):
            prediction = self._classify_samples(samples)
            if prediction.label in self._activity.locomotion_labels and self._is_in_place(
                start, end
            ):
                prediction = prediction._replace(is_accepted=False)
            return ClassifiedRange(prediction, first, last)
        results = [ClassifiedRange(NO_PREDICTION, first, last)]
        if self._activity.moving_labels and is_finished and history.has_stopped_at(end):
            prediction = self._classify_samples(samples)
            if prediction.label in self._activity.moving_labels:
                results.append(ClassifiedRange(prediction, first, last))
        is_far = history.get_displacements(start) > config.walking_displacement
        upper_body_distances = (history.distances[start] * is_far)[start : end + 1]
        if upper_body_distances.max() > config.min_walking_amplitude:
            samples, first, last = select_samples(config.min_walking_amplitude)
            prediction = self._classify_samples(samples, is_walking=True)
            if prediction.familiarity < config.min_walking_familiarity:
                prediction = prediction._replace(is_accepted=False)
            results.append(ClassifiedRange(prediction, first, last))
        return max(results, key=lambda result: result.prediction.familiarity)

    def _is_in_place(self, start: int, end: int) -> bool:
        """Returns whether joints show that a range is neither a step nor a fall."""
        history, config = self._history, self._config
        return bool(
            history.samples[start].observation.joints is not None
            and history.get_displacements(start)[end] < config.min_amplitude
            and history.distances[start, end] < config.min_fall_distance
        )


def _classify_samples(
    classifier: Classifier, samples: Sequence[PoseSample], *, is_walking: bool = False
) -> SegmentPrediction:
    observations = [sample.observation for sample in samples]
    return classifier(remove_locomotion(observations) if is_walking else observations)
