"""Classifies a sequence of one person's observations as a clip."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from depthjax.datasets.names import is_background
from depthjax.errors import ArgumentError, NobodyError
from depthjax.streaming.events import UNKNOWN_LABEL
from depthjax.streaming.observations import Observation
from depthjax.streaming.segment_clips import assemble_clip
from depthjax.structures import DepthClip, Prediction

Thresholds = float | Mapping[str, float]  # one for all classes, or by class name


class SegmentPrediction(NamedTuple):
    """The classification of a candidate segment."""

    label: str
    confidence: float
    familiarity: float
    is_accepted: bool  # whether it reaches its class's thresholds
    mirrored: bool = False


NO_PREDICTION = SegmentPrediction(UNKNOWN_LABEL, 0.0, -1.0, is_accepted=False)


@dataclass(frozen=True)
class SegmentClassifier:
    """Adapts a function that classifies clips to the action detector. Thresholds are by class."""

    predict_clip: Callable[[DepthClip], Prediction]
    min_confidences: Mapping[str, float]
    min_familiarities: Mapping[str, float]
    is_calibrated: bool  # if False, the confidence's margin stands in for the familiarity

    def __call__(self, observations: Sequence[Observation]) -> SegmentPrediction:
        """Classifies observations. Returns `NO_PREDICTION` if they show no person."""
        # Speckle removal can leave no pixel of an almost occluded person.
        visible = [observation for observation in observations if observation.depth.any()]
        if not visible:
            return NO_PREDICTION
        try:
            prediction = self.predict_clip(assemble_clip(visible))
        except NobodyError:
            return NO_PREDICTION
        label = prediction.label
        confidence = prediction.probabilities[label]
        margin = confidence - self.min_confidences[label]
        familiarity = prediction.familiarity if self.is_calibrated else margin
        is_accepted = (
            not is_background(label)
            and margin >= 0
            and familiarity >= self.min_familiarities[label]
        )
        return SegmentPrediction(label, confidence, familiarity, is_accepted, prediction.mirrored)


def resolve_thresholds(
    name: str,
    thresholds: Thresholds | None,
    classes: Sequence[str],
    default: float,
    *,
    minimum: float,
) -> dict[str, float]:
    """Returns each class's threshold, from `minimum` to 1. `name` is the argument's, for errors."""
    if not isinstance(thresholds, Mapping):
        thresholds = dict.fromkeys(classes, default if thresholds is None else thresholds)
    for label, threshold in thresholds.items():
        if label not in classes:
            raise ArgumentError(
                f"{name} names the class {label!r}, but the classes are {', '.join(classes)}."
            )
        if not minimum <= threshold <= 1:
            raise ArgumentError(f"{name} must be from {minimum:g} to 1, got {threshold}.")
    return {label: thresholds.get(label, default) for label in classes}
