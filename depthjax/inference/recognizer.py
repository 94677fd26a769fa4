"""The public interface to a trained model: predictions for clips, and events from streams."""

import math
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from jaxtyping import Float

from depthjax.errors import ArgumentError, DepthjaxError
from depthjax.inference.exported_run import ExportedRun, is_export
from depthjax.inference.model import StoredModel
from depthjax.io.sources import ClipSource, load_clip
from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.runs.metadata import read_run
from depthjax.streaming.action_detector import ActionDetector
from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.observer import Observer
from depthjax.streaming.segment_classifier import SegmentClassifier, Thresholds, resolve_thresholds
from depthjax.streaming.stream import Stream
from depthjax.structures import Prediction
from depthjax.tracking.config import TrackerConfig
from depthjax.utils.optional_dependencies import require_full_package

DEFAULT_FPS = 30  # of frames without a timestamp
_UNCALIBRATED_MARGIN = 0.25  # the default `min_confidence`, as a fraction from chance to 1


class Recognizer:
    """Classifies clips and streams. It needs neither the training data nor a network connection."""

    def __init__(self, model: StoredModel) -> None:
        self.model = model
        self.classes: list[str] = model.run.classes

    def predict(self, clip: ClipSource) -> Prediction:
        """Classifies one clip.

        Args:
            clip: A path, a `DepthClip`, or a (T, H, W) array of depth in any unit with 0 for none.

        Raises:
            NobodyError: The run recognizes people, and no person was detected.
        """
        loaded = load_clip(clip)
        try:
            return self.model.predict_clip(loaded)
        except DepthjaxError as error:
            name = clip if isinstance(clip, str | PathLike) else "the clip"
            raise type(error)(f"Cannot use {name}: {error}") from error

    def embed(self, clip: ClipSource) -> Float[np.ndarray, " D"]:
        """Returns the clip's embedding, which is the input of the network's last layer."""
        return self.predict(clip).embedding

    def stream(
        self,
        *,
        fps: float = DEFAULT_FPS,
        min_confidence: Thresholds | None = None,
        min_familiarity: Thresholds | None = None,
        include_unknown: bool = False,
        tracker_config: TrackerConfig | None = None,
        detector_config: ActionDetectorConfig | None = None,
    ) -> Stream:
        """Returns a detector of actions in untrimmed video, which takes one frame at a time.

        Args:
            fps: Frames per second, for frames that are pushed without a timestamp.
            min_confidence: The minimum probability of an event, for all classes or by class name.
                The default is 0, or a quarter of the way from chance to 1 for an uncalibrated run.
            min_familiarity: The same for its familiarity, from -1 to 1. The default is 0, which
                accepts what `predict` marks as `known`.
            include_unknown: Whether to also report other movements, with an empty label.
            tracker_config: The tracker's thresholds.
            detector_config: The action detector's thresholds.
        """
        if not 0 < fps < math.inf:
            raise ArgumentError(f"fps must be positive and finite, got {fps}.")
        classifier = self._create_segment_classifier(min_confidence, min_familiarity)
        self.model.warm_up()  # so that the first event is not delayed
        activity = ActivityStatistics.deserialize(self.model.progress["rhythm"])
        selector = self.model.method.selector
        should_track_people = selector.remove_background and activity.uses_joints
        body_mode = selector.body_mode if should_track_people else "no"
        observer = Observer(
            body_mode, activity, selector.body_model, tracker_config or selector.config
        )
        create_detector = partial(
            ActionDetector,
            classifier=classifier,
            activity=activity,
            config=detector_config or ActionDetectorConfig(),
            include_unknown=include_unknown,
        )
        return Stream(observer, [create_detector], fps)

    def _create_segment_classifier(
        self, min_confidence: Thresholds | None, min_familiarity: Thresholds | None
    ) -> SegmentClassifier:
        classes, is_calibrated = self.classes, self.model.calibration is not None
        chance = 1 / len(classes)
        default = 0.0 if is_calibrated else chance + _UNCALIBRATED_MARGIN * (1 - chance)
        return SegmentClassifier(
            self.model.predict_clip,
            resolve_thresholds("min_confidence", min_confidence, classes, default, minimum=0),
            resolve_thresholds("min_familiarity", min_familiarity, classes, 0.0, minimum=-1),
            is_calibrated=is_calibrated,
        )


def load(run: str | PathLike[str], *, trust_code: bool = False) -> Recognizer:
    """Opens a run or an export for prediction.

    Args:
        run: The directory that training or `export` wrote.
        trust_code: Allows a run with a custom method to execute its `method.py`. Code that was
            trained with on this machine is already trusted.
    """
    directory = Path(run)
    if is_export(directory):
        return Recognizer(ExportedRun(directory))
    read_run(directory)  # so that a wrong path is not reported as a missing package
    with require_full_package(f"{directory} is a run. Opening or exporting it"):
        from depthjax.inference.trained_run import TrainedRun  # imports JAX

    return Recognizer(TrainedRun(directory, trust_code=trust_code))
