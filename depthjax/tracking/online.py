"""Feeds the tracker from a stream, and limits how often the networks run."""

from collections import deque
from dataclasses import replace

import numpy as np
from jaxtyping import UInt16

from depthjax.detection.background import BACKGROUND_FRAME_COUNT, BackgroundModel
from depthjax.detection.body_model import BodyModel
from depthjax.detection.detections import DepthArray, Detection, Proposal
from depthjax.detection.detector import PersonDetector
from depthjax.tracking.config import TrackerConfig
from depthjax.tracking.tracker import Track, Tracker, compute_anchor_distance, has_person_score


class OnlineTracking:
    """Detects and tracks people in consecutive frames, using only the frames so far."""

    def __init__(self, body_model: BodyModel, config: TrackerConfig) -> None:
        self._config = config
        self._detector = PersonDetector(body_model, config.detector)
        self._tracker = Tracker(config)
        self._background_frames: deque[np.ndarray] = deque(maxlen=BACKGROUND_FRAME_COUNT)
        self._last_search_time = self._last_background_time = -np.inf
        self._previous_tracks: list[Track] = []  # those with a detection in the previous frame

    @property
    def track_ids(self) -> set[int]:
        """The IDs of the confirmed tracks that have not expired."""
        return {track.track_id for track in self._tracker.tracks if track.is_confirmed}

    def update(self, frame: UInt16[np.ndarray, "H W"], timestamp: float) -> dict[int, Detection]:
        """Returns the frame's detections of confirmed tracks by track ID. Time is in seconds."""
        self._tracker.remove_expired_tracks(timestamp)
        if not frame.any():
            self._previous_tracks = []
            return {}
        self._update_background(frame, timestamp)
        depth = frame[None]
        refined = self._detector.refine_proposals(depth, self._select_proposals(depth, timestamp))
        current_tracks = self._tracker.update(
            self._detector.suppress_duplicates(refined), timestamp
        )
        for track in self._tracker.tracks:
            if track not in current_tracks and self._recover(
                track, depth, timestamp, current_tracks
            ):
                current_tracks.append(track)
        self._previous_tracks = current_tracks
        return {
            track.track_id: track.detections[-1]
            for track in self._tracker.tracks
            if track.is_confirmed and track in current_tracks
        }

    def _update_background(self, frame: np.ndarray, timestamp: float) -> None:
        if timestamp - self._last_background_time >= self._config.background_interval_seconds:
            self._background_frames.append(frame)
            background = BackgroundModel(np.stack(self._background_frames))
            self._detector = replace(self._detector, background=background)
            self._last_background_time = timestamp

    def _select_proposals(self, depth: DepthArray, timestamp: float) -> list[Proposal]:
        """Returns one proposal per tracked person and, when a search is due, all candidates."""
        config = self._config
        person_tracks = [
            track
            for track in self._tracker.tracks
            if track.is_confirmed or has_person_score(track.detections, config)
        ]
        is_search_due = timestamp - self._last_search_time >= config.search_interval_seconds
        if not person_tracks and not is_search_due:
            return []
        proposals = self._detector.generate_proposals(depth, [0])
        selected_indices = set()
        for track in person_tracks:
            last = track.detections[-1]
            nearby_indices = (
                index
                for index, proposal in enumerate(proposals)
                if compute_anchor_distance(last.proposal, proposal, last.size)
                < config.max_proposal_distance
            )
            index = next(nearby_indices, None)  # the first has the highest score
            if index is not None:
                selected_indices.add(index)
                proposals[index] = _expand_box(proposals[index], last, config.max_box_expansion)
            elif proposals and track in self._previous_tracks:
                is_search_due = True
        if is_search_due:
            self._last_search_time = timestamp
            is_candidate = list(map(self._detector.is_candidate, proposals))
            selected_indices.update(np.flatnonzero(is_candidate).tolist())
        return [proposals[index] for index in sorted(selected_indices)]

    def _recover(
        self, track: Track, depth: DepthArray, timestamp: float, current_tracks: list[Track]
    ) -> bool:
        """Runs the estimator at a recently lost track's position. Returns whether it matched."""
        if (
            not track.is_confirmed
            or timestamp - track.timestamps[-1] > self._config.recovery_seconds
        ):
            return False
        proposal = track.detections[-1].proposal._replace(score=0.0)
        (detection,) = self._detector.refine_proposals(depth, [proposal])
        others = (other.detections[-1] for other in current_tracks)
        is_person = detection.score > self._config.min_recovery_score
        if not is_person or not self._detector.is_distinct(detection, others):
            return False
        self._tracker.add_detection(track, detection, timestamp)
        return True


def _expand_box(proposal: Proposal, previous: Detection, max_expansion: float) -> Proposal:
    """Expands a box toward the previous mask, because the detector often cuts off a raised hand."""
    rows, columns = previous.window
    mask_box = np.array([columns.start, rows.start, columns.stop - 1, rows.stop - 1])
    outward = np.array([-1, -1, 1, 1])
    expansion = (outward * (mask_box - proposal.box)).clip(0, max_expansion * previous.size)
    return proposal._replace(box=proposal.box + outward * expansion)
