"""Feeds the tracker from a whole clip, then merges its tracks and fills their gaps."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from jaxtyping import Float

from depthjax.detection.detections import DepthArray, Detection, Proposal
from depthjax.detection.detector import PersonDetector
from depthjax.preprocessing.activity import compute_changed_fraction
from depthjax.preprocessing.frames import compute_subsampling_stride
from depthjax.structures import DepthClip
from depthjax.tracking.config import TrackerConfig
from depthjax.tracking.tracker import (
    TIME_TOLERANCE_SECONDS,
    Track,
    Tracker,
    compute_anchor_distance,
    has_person_score,
)

ClipTrack = dict[int, Detection]  # all of one person's detections by frame index, in time order

_PIXEL_COUNT = 5000  # of the subsampled frames in which change is measured
_MAX_SHARED_FRAME_FRACTION = 0.25  # tracks that coexist in more of their frames are two people


def get_tracking_timestamps(clip: DepthClip, config: TrackerConfig) -> Float[np.ndarray, " T"]:
    """Returns each frame's time in seconds, at `default_frame_rate` if the clip has no clock.

    Long intervals are shortened, so that a pause in the recording does not end every track.
    """
    if clip.timestamps is None:
        return np.arange(len(clip.depth)) / config.default_frame_rate
    intervals = np.diff(clip.timestamps, prepend=clip.timestamps[0])
    return intervals.clip(0, _get_max_detection_seconds(config)).cumsum()


def select_detection_frames(
    depth: DepthArray, timestamps: Float[np.ndarray, " T"], config: TrackerConfig
) -> list[int]:
    """Returns the first and last non-blank frames, and those with enough change or elapsed time."""
    non_blank = np.flatnonzero(depth.max((1, 2))).tolist()
    stride = compute_subsampling_stride(depth[0].size, _PIXEL_COUNT)
    frames = depth[:, ::stride, ::stride]
    max_seconds = _get_max_detection_seconds(config) - TIME_TOLERANCE_SECONDS
    selected = non_blank[:1]
    for index in non_blank[1:]:
        previous = selected[-1]
        if (
            index == non_blank[-1]
            or index - previous >= config.max_detection_interval
            or timestamps[index] - timestamps[previous] >= max_seconds
            or compute_changed_fraction(*frames[[index, previous]].astype(np.float32))
            > config.min_frame_change
        ):
            selected.append(index)
    return selected


def link_detections(
    detections: Iterable[Detection], timestamps: Float[np.ndarray, " T"], config: TrackerConfig
) -> list[ClipTrack]:
    """Runs the tracker over detections in frame order, and returns the tracks of people."""
    # Confirmation is deferred to the end, where it can use all of a track's scores.
    tracker = Tracker(replace(config, min_track_score=np.inf))
    histories: dict[Track, ClipTrack] = defaultdict(dict)
    for frame_index, group in groupby(detections, lambda each: each.proposal.frame_index):
        frame_detections = list(group)
        tracks = tracker.update(frame_detections, float(timestamps[frame_index]))
        for track, detection in zip(tracks, frame_detections, strict=True):
            histories[track][frame_index] = detection
    merged = _merge_alternating_tracks(histories.values(), config)
    return [track for track in merged if has_person_score(track.values(), config)]


def fill_track_gaps(
    tracks: Sequence[ClipTrack],
    depth: DepthArray,
    detection_frames: list[int],
    detector: PersonDetector,
    config: TrackerConfig,
) -> list[ClipTrack]:
    """Runs the estimator at each track's expected position in the frames that it lacks."""
    filled = [dict(track) for track in tracks]
    attempts: list[tuple[ClipTrack, Proposal, float]] = []  # with the minimum score
    for track in filled:
        first, last = min(track), max(track)
        start = max(detection_frames.index(first) - config.extrapolation_count, 0)
        stop = detection_frames.index(last) + config.extrapolation_count + 1
        missing = [index for index in detection_frames[start:stop] if index not in track]
        for proposal in interpolate_proposals(track, missing):
            is_gap = first < proposal.frame_index < last
            min_score = config.min_recovery_score if is_gap else config.detector.min_detection_score
            attempts.append((track, proposal, min_score))
    detections = detector.refine_proposals(depth, [proposal for _, proposal, _ in attempts])
    for (track, proposal, min_score), detection in zip(attempts, detections, strict=True):
        others = (other[proposal.frame_index] for other in filled if proposal.frame_index in other)
        if detection.score > min_score and detector.is_distinct(detection, others):
            track[proposal.frame_index] = detection
    return [dict(sorted(track.items())) for track in filled]


def interpolate_proposals(track: ClipTrack, frame_indices: Iterable[int]) -> list[Proposal]:
    """Returns a proposal for each frame, interpolated between the track's nearest detections."""
    known_frames, proposals = list(track), []
    for frame_index in frame_indices:
        position = bisect(known_frames, frame_index)
        before = track[known_frames[max(position - 1, 0)]].proposal
        after = track[known_frames[min(position, len(known_frames) - 1)]].proposal
        weight = np.interp(frame_index, [before.frame_index, after.frame_index], [0, 1])
        anchor = before.anchor + weight * (after.anchor - before.anchor)
        # The union of both boxes, each moved to the anchor, also covers a limb that is extending.
        boxes = np.array(
            [end.box + np.tile((anchor - end.anchor)[:2], 2) for end in (before, after)]
        )
        box = np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)]
        proposals.append(Proposal(frame_index, anchor, box))
    return proposals


def _get_max_detection_seconds(config: TrackerConfig) -> float:
    return config.max_detection_interval / config.default_frame_rate


def _merge_alternating_tracks(
    tracks: Iterable[ClipTrack], config: TrackerConfig
) -> list[ClipTrack]:
    """A person who is detected twice in one frame leaves two tracks, which then alternate."""
    merged: list[ClipTrack] = []
    for track in sorted(tracks, key=lambda track: -sum(each.score for each in track.values())):
        for index, other in enumerate(merged):
            if _are_alternating(other, track, config):
                merged[index] = dict(sorted((track | other).items()))
                break
        else:
            merged.append(track)
    return merged


def _are_alternating(track: ClipTrack, other: ClipTrack, config: TrackerConfig) -> bool:
    shared_count = len(track.keys() & other.keys())
    if not 1 <= shared_count <= _MAX_SHARED_FRAME_FRACTION * len(track.keys() | other.keys()):
        return False
    frame_indices, distances = np.array(list(track)), []
    for frame_index, detection in other.items():
        nearest = track[frame_indices[np.abs(frame_indices - frame_index).argmin()]]
        body_size = max(nearest.size, detection.size)
        distances.append(compute_anchor_distance(nearest.proposal, detection.proposal, body_size))
    return bool(np.median(distances) < config.max_merge_distance)
