"""Converts a stream's frames to observations: of each person, or of the whole frame."""

from typing import NamedTuple

import numpy as np

from depthjax.detection.body_model import BodyModel
from depthjax.detection.detections import Detection
from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.preprocessing.foreground import has_background
from depthjax.streaming.observations import FrameHistory, Observation, has_moved
from depthjax.structures import DepthFrame
from depthjax.tracking.config import TrackerConfig
from depthjax.tracking.masks import remove_speckles
from depthjax.tracking.online import OnlineTracking

_THRESHOLD_AREA_FRACTION = 0.1  # the activity threshold, as a fraction of the moving object's area
_MAX_BLANK_SECONDS = 0.3  # without any depth, after which a masked object has left


class TrackKey(NamedTuple):
    """Identifies a sequence of observations. The whole frame and the first person share an ID."""

    track_id: int
    has_joints: bool


_WHOLE_FRAME_KEY = TrackKey(1, has_joints=False)


class Observer:
    """Observes people if `body_mode` is `yes`, and the whole frame if it is `no`.

    With `auto`, it observes the whole frame until a person moves.
    """

    def __init__(
        self,
        body_mode: str,
        activity: ActivityStatistics,
        body_model: BodyModel,
        config: TrackerConfig,
    ) -> None:
        self._config = config
        self._tracking = OnlineTracking(body_model, config) if body_mode != "no" else None
        self._is_observing_whole_frame = body_mode != "yes"
        self._object_area_fraction = min(
            max(activity.threshold, 1e-4) / _THRESHOLD_AREA_FRACTION, 1
        )
        self._history = FrameHistory()
        self._last_whole_frame_time = -np.inf
        self.active_keys: set[TrackKey] = set()  # of the tracks that have not expired

    def update(self, frame: DepthFrame, timestamp: float) -> dict[int, Observation]:
        """Returns the observations in a uint16 frame by track ID. The whole frame has ID 1."""
        observations = self._observe_people(frame, timestamp)
        if any(has_moved([person], min_frame_count=1) for person in observations.values()):
            self._is_observing_whole_frame = False
        has_depth = frame.depth.any()
        if not observations and self._is_observing_whole_frame:
            max_age = self._config.max_age_seconds if has_depth else _MAX_BLANK_SECONDS
            if timestamp - self._last_whole_frame_time <= max_age:
                self.active_keys.add(_WHOLE_FRAME_KEY)
            if has_depth:
                self._last_whole_frame_time = timestamp
                observations = {
                    _WHOLE_FRAME_KEY.track_id: self._observe_whole_frame(frame, timestamp)
                }
        if has_depth:
            self._history.add_frame(frame.depth, timestamp)
        return observations

    def _observe_people(self, frame: DepthFrame, timestamp: float) -> dict[int, Observation]:
        if self._tracking is None:
            self.active_keys = set()
            return {}
        detections = self._tracking.update(frame.depth, timestamp)
        self.active_keys = {
            TrackKey(track_id, has_joints=True) for track_id in self._tracking.track_ids
        }
        return {
            track_id: observation
            for track_id, detection in detections.items()
            if (observation := self._observe_person(frame, timestamp, detection)).depth.any()
        }

    def _observe_person(
        self, frame: DepthFrame, timestamp: float, detection: Detection
    ) -> Observation:
        window, mask = detection.window, detection.mask
        return Observation(
            timestamp,
            detection.top,
            detection.left,
            depth=remove_speckles(frame.depth[None, *window])[0] * mask,
            joints=detection.joints.astype(np.float32),
            motion_fraction=self._history.compute_motion_fraction(frame.depth, window, mask),
            is_certain=detection.score > self._config.certain_score,
            intrinsics=frame.intrinsics,
            depth_scale=frame.depth_scale,
        )

    def _observe_whole_frame(self, frame: DepthFrame, timestamp: float) -> Observation:
        depth, mask = frame.depth, frame.depth > 0
        if has_background(depth[None]):  # background pixels drop out without any motion
            mask &= np.all(self._history.frames or [depth], axis=0)
        fraction = self._history.compute_motion_fraction(depth, np.s_[:, :], mask)
        return Observation(
            timestamp,
            top=0,
            left=0,
            depth=depth,
            motion_fraction=float(fraction * mask.mean() / self._object_area_fraction),
            intrinsics=frame.intrinsics,
            depth_scale=frame.depth_scale,
        )
