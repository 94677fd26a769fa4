"""The tracker: detections and timestamps in, tracks out. It runs no network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from depthjax.detection.detections import Detection, Proposal
from depthjax.tracking.config import TrackerConfig

TIME_TOLERANCE_SECONDS = 1e-6  # absorbs rounding error in differences of timestamps
# Without calibration, depth has no scale relative to pixels. These weights suit a typical lens.
_IMAGE_DISTANCE_WEIGHT, _LOG_DEPTH_WEIGHT = 1.2, 2.0
_VELOCITY_WINDOW = 3  # detections
_MAX_EXTRAPOLATION = 2.0  # relative to the duration of that window


@dataclass(eq=False)
class Track:
    """The most recent detections of one person, oldest first."""

    detections: list[Detection] = field(default_factory=list)
    timestamps: list[float] = field(default_factory=list)  # seconds
    track_id: int = 0  # from 1 in the order of confirmation; 0 while the track is tentative

    @property
    def is_confirmed(self) -> bool:
        """Whether the track's scores have shown that it is a person."""
        return self.track_id > 0


class Tracker:
    """Associates detections over time, for clips and for streams."""

    def __init__(self, config: TrackerConfig | None = None) -> None:
        self.config = config or TrackerConfig()
        self.tracks: list[Track] = []  # confirmed and tentative, but not expired
        self._track_ids = count(1)

    def update(self, detections: Sequence[Detection], timestamp: float) -> list[Track]:
        """Assigns one frame's detections to tracks, and starts a track for each that is left.

        Matching is greedy by `compute_association_cost`. Confirmed tracks match first.

        Args:
            detections: All of the frame's detections, without duplicates. It may be empty.
            timestamp: The frame's time in seconds. It must not decrease between calls.

        Returns:
            The track of each detection, in the same order.
        """
        self.remove_expired_tracks(timestamp)
        candidates = sorted(
            (not track.is_confirmed, cost, track_index, detection_index)
            for track_index, track in enumerate(self.tracks)
            for detection_index, detection in enumerate(detections)
            if (cost := compute_association_cost(track, detection, timestamp, self.config))
            < self.config.max_association_cost
        )
        matches: dict[int, Track] = {}
        for *_, track_index, detection_index in candidates:
            track = self.tracks[track_index]
            if detection_index not in matches and track not in matches.values():
                matches[detection_index] = track
        for detection_index, detection in enumerate(detections):
            if detection_index not in matches:
                matches[detection_index] = Track()
                self.tracks.append(matches[detection_index])
            self.add_detection(matches[detection_index], detection, timestamp)
        for track in self.tracks:
            if not track.is_confirmed and self._should_confirm(track):
                track.track_id = next(self._track_ids)
        return [matches[index] for index in range(len(detections))]

    def add_detection(self, track: Track, detection: Detection, timestamp: float) -> None:
        """Appends a detection whose track is already known."""
        track.detections = [*track.detections, detection][-self.config.history_length :]
        track.timestamps = [*track.timestamps, timestamp][-self.config.history_length :]

    def remove_expired_tracks(self, timestamp: float) -> None:
        """Drops the tracks whose last detection is older than `max_age_seconds`."""
        oldest = timestamp - self.config.max_age_seconds - TIME_TOLERANCE_SECONDS
        self.tracks = [track for track in self.tracks if track.timestamps[-1] >= oldest]

    def _should_confirm(self, track: Track) -> bool:
        detections = track.detections
        is_supported = len(detections) > 1 or detections[-1].score > self.config.certain_score
        return is_supported and has_person_score(detections, self.config)


def has_person_score(detections: Iterable[Detection], config: TrackerConfig) -> bool:
    """Returns whether the mean of the higher half of the scores exceeds `min_track_score`.

    The lower half is ignored because a person scores low in some frames, and furniture in all.
    """
    scores = sorted(detection.score for detection in detections)
    return bool(np.mean(scores[len(scores) // 2 :]) > config.min_track_score)


def compute_association_cost(
    track: Track, detection: Detection, timestamp: float, config: TrackerConfig
) -> float:
    """Returns the distance to the track's predicted position in body sizes, plus penalties."""
    first_index = -min(len(track.detections), _VELOCITY_WINDOW)
    first, last = track.detections[first_index], track.detections[-1]
    age = timestamp - track.timestamps[-1]
    duration = max(track.timestamps[-1] - track.timestamps[first_index], TIME_TOLERANCE_SECONDS)
    displacement = (last.proposal.anchor - first.proposal.anchor)[:2]
    shift = config.velocity_gain * min(age / duration, _MAX_EXTRAPOLATION) * displacement
    penalty = config.age_penalty * age / config.max_age_seconds
    penalty += config.score_penalty * abs(detection.score - last.score)
    body_size = max(last.size, detection.size)
    return compute_anchor_distance(last.proposal, detection.proposal, body_size, shift) + penalty


def compute_anchor_distance(
    first: Proposal, second: Proposal, body_size: float, shift: np.ndarray | float = 0
) -> float:
    """Returns the distance between two anchors in body sizes.

    Args:
        first: The earlier proposal.
        second: The later proposal.
        body_size: In pixels.
        shift: Columns and rows that are added to the first anchor.
    """
    image_distance = np.linalg.norm(second.anchor[:2] - first.anchor[:2] - shift) / body_size
    log_depth_ratio = np.log(second.anchor[2] / first.anchor[2])
    return float(
        np.hypot(_IMAGE_DISTANCE_WEIGHT * image_distance, _LOG_DEPTH_WEIGHT * log_depth_ratio)
    )
