"""Ranks a clip's tracks by saliency, to separate performers from bystanders."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from depthjax.detection.detections import DepthArray, Detection
from depthjax.preprocessing.frames import subsample_indices
from depthjax.tracking.config import TrackerConfig
from depthjax.tracking.offline import ClipTrack

_SAMPLE_FRAME_COUNT = 9
_MOTION_MASK_SIZE = 70  # pixels along the longer side, after subsampling
_MIN_DEPTH_CHANGE = 0.03  # relative to the depth
_PARTNER_LOG_DEPTH_WEIGHT = 4.0  # body sizes per unit of log depth ratio


def rank_tracks(
    depth: DepthArray, tracks: list[ClipTrack], config: TrackerConfig
) -> tuple[list[ClipTrack], list[ClipTrack]]:
    """Returns the performer with any partners, and the bystanders, each by descending saliency."""
    if len(tracks) < 2:
        return tracks, []
    motions = [_measure_motion(depth, track) for track in tracks]
    saliencies = [
        _compute_saliency(track, max(motion, config.min_motion))
        for track, motion in zip(tracks, motions, strict=True)
    ]
    first, *others = np.argsort(saliencies)[::-1]
    min_motion = max(config.min_motion, config.min_partner_motion * motions[first])
    performers, bystanders = [tracks[first]], []
    for index in others:
        if motions[index] > min_motion and _stays_close(tracks[first], tracks[index], config):
            performers.append(tracks[index])
        else:
            bystanders.append(tracks[index])
    return performers, bystanders


def compute_motion_masks(
    depth: np.ndarray, mask: np.ndarray, reference_depths: Sequence[np.ndarray]
) -> tuple[Bool[np.ndarray, "N h w"], int]:
    """Finds the parts of a mask that are nearer than in each of N reference frames.

    Pixels that are farther do not count, so that a passing occluder is not the person's motion.

    Args:
        depth: (H, W) depth, cropped to the mask.
        mask: (H, W), the person's pixels.
        reference_depths: The same region of other frames.

    Returns:
        A subsampled and eroded motion mask for each reference, and the subsampled mask's area.
    """
    stride = max(1, round(max(mask.shape) / _MOTION_MASK_SIZE))
    depth, mask = depth[::stride, ::stride], mask[::stride, ::stride]
    references = np.array([each[::stride, ::stride] for each in reference_depths], np.float32)
    moved = mask & ((references == 0) | (references > depth * np.float32(1 + _MIN_DEPTH_CHANGE)))
    moved = moved[:, 1:] & moved[:, :-1]
    return moved[..., 1:] & moved[..., :-1], max(int(mask.sum()), 1)


def _compute_saliency(track: ClipTrack, motion: float) -> float:
    """The score is squared, so that flickering furniture never outranks a person."""
    area = np.median([np.count_nonzero(detection.mask) for detection in track.values()])
    score = np.median([max(detection.score, 1) for detection in track.values()])
    return float(motion * len(track) * np.sqrt(area) * score**2)


def _measure_motion(depth: DepthArray, track: ClipTrack) -> float:
    """Returns the smaller of the depth's motion and the joints' motion.

    A moving camera changes only the depth, and estimation noise changes only the joints.
    """
    detections = list(track.values())
    sample = [detections[i] for i in subsample_indices(len(detections), _SAMPLE_FRAME_COUNT)]
    return min(_measure_depth_motion(depth, sample), _measure_joint_motion(detections))


def _measure_depth_motion(depth: DepthArray, detections: list[Detection]) -> float:
    """Returns the largest fraction of the body that is away from its median position."""
    frame_indices, fractions = [each.proposal.frame_index for each in detections], []
    for detection in detections:
        cropped = depth[:, *detection.window]
        moved, area = compute_motion_masks(
            cropped[detection.proposal.frame_index],
            detection.mask,
            [cropped[index] for index in frame_indices],
        )
        fractions.append(np.median(moved.sum((1, 2)) / area))
    return float(max(fractions))


def _measure_joint_motion(detections: list[Detection]) -> float:
    """Returns the largest displacement of a joint relative to the body, in body sizes."""
    joints = np.ma.masked_invalid([detection.joints[:, :2] for detection in detections])
    joints = joints - np.ma.median(joints, axis=1, keepdims=True)
    distances = np.hypot(*(joints - np.ma.median(joints, axis=0)).filled(0).T)
    body_size = np.median([detection.size for detection in detections])
    return float(np.quantile(distances, 0.9, axis=1).max() / body_size)


def _stays_close(performer: ClipTrack, other: ClipTrack, config: TrackerConfig) -> bool:
    """Returns whether `other` is near the performer for most of the performer's track."""
    close_count = 0
    for index in performer.keys() & other.keys():
        first, second = performer[index].proposal.anchor, other[index].proposal.anchor
        body_size = max(performer[index].size, other[index].size)
        image_distance = np.linalg.norm((first - second)[:2]) / body_size
        depth_distance = _PARTNER_LOG_DEPTH_WEIGHT * np.log(first[2] / second[2])
        if np.hypot(image_distance, depth_distance) < config.max_partner_distance:
            close_count += 1
    return close_count > config.min_partner_time * len(performer)
