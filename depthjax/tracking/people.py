"""Tracks everyone in a clip, and returns each person's masks and joints."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Real

from depthjax.detection.background import BackgroundModel
from depthjax.detection.body_model import BodyModel, load_body_model
from depthjax.detection.detections import DepthArray
from depthjax.detection.detector import PersonDetector
from depthjax.io.sources import load_clip
from depthjax.preprocessing.frames import quantize_clip
from depthjax.preprocessing.joints import median_filter_joints
from depthjax.structures import JOINTS, DepthClip
from depthjax.tracking.config import TrackerConfig
from depthjax.tracking.masks import TrackMasks, propagate_masks
from depthjax.tracking.offline import (
    ClipTrack,
    fill_track_gaps,
    get_tracking_timestamps,
    interpolate_proposals,
    link_detections,
    select_detection_frames,
)
from depthjax.tracking.saliency import rank_tracks


@dataclass(frozen=True, eq=False)
class Person:
    """One person throughout a clip. `mask` and `joints` are expanded to it on first access."""

    performing: bool  # True for the performer and for anyone who acts together with them
    cropped_masks: TrackMasks = field(repr=False)
    cropped_joints: Float[np.ndarray, "t J 3"] = field(repr=False)  # in the masks' frames
    clip_shape: tuple[int, ...] = field(repr=False)

    @property
    def frames(self) -> slice:
        """The range of frames outside which the person is out of view."""
        return self.cropped_masks.frames

    @cached_property
    def joints(self) -> Float[np.ndarray, "T J 3"]:
        """Column, row and depth of each joint in every frame; NaN while out of view."""
        joints = np.full((self.clip_shape[0], len(JOINTS), 3), np.nan, np.float32)
        joints[self.frames] = self.cropped_joints
        return joints

    @cached_property
    def mask(self) -> Bool[np.ndarray, "T H W"]:
        """The person's pixels in every frame."""
        mask = np.zeros(self.clip_shape, bool)
        frames, window, masks = self.cropped_masks
        mask[frames, *window] = masks
        return mask

    def get_frame_mask(self, frame_index: int) -> Bool[np.ndarray, "H W"]:
        """Returns `mask[frame_index]`, without expanding the other frames."""
        mask = np.zeros(self.clip_shape[1:], bool)
        frames, window, masks = self.cropped_masks
        frame_index = range(self.clip_shape[0])[frame_index]
        if frames.start <= frame_index < frames.stop:
            mask[window] = masks[frame_index - frames.start]
        return mask


@dataclass(frozen=True, eq=False)
class TrackedClip:
    """A uint16 clip and its tracks, each list in the order of descending saliency."""

    depth: DepthArray
    detection_frames: list[int]
    performers: list[ClipTrack]
    bystanders: list[ClipTrack]
    detector: PersonDetector

    def mask_performers(self) -> DepthArray:
        """Returns a copy of the depth that is 0 outside the performers."""
        masked = np.zeros(self.depth.shape, self.depth.dtype)
        for track in self.performers:
            frames, window, masks = propagate_masks(self.depth, track, self.detection_frames)
            masked[frames, *window] |= self.depth[frames, *window] * masks
        return masked

    def build_people(self, depth_unit: float = 1.0) -> list[Person]:
        """Returns each track's masks and joints, with the joints' depth times `depth_unit`."""
        people: list[Person] = []
        for index, track in enumerate(self.performers + self.bystanders):
            masks = propagate_masks(self.depth, track, self.detection_frames)
            for other in people:
                masks.subtract(other.cropped_masks)
            joints = self._estimate_joints(track, masks) * np.array([1, 1, depth_unit], np.float32)
            people.append(Person(index < len(self.performers), masks, joints, self.depth.shape))
        return people

    def _estimate_joints(self, track: ClipTrack, masks: TrackMasks) -> Float[np.ndarray, "t J 3"]:
        visible_frames = masks.frames.start + np.flatnonzero(masks.masks.any((1, 2)))
        undetected_frames = [index for index in visible_frames.tolist() if index not in track]
        proposals = interpolate_proposals(track, undetected_frames)
        refined = self.detector.refine_proposals(self.depth, proposals, with_masks=False)
        joints = np.full((len(masks.masks), len(JOINTS), 3), np.nan, np.float32)
        for detection in (*track.values(), *refined):
            joints[detection.proposal.frame_index - masks.frames.start] = detection.joints
        return median_filter_joints(joints)


def track_clip(clip: DepthClip, body_model: BodyModel, config: TrackerConfig) -> TrackedClip:
    """Detects, tracks and ranks the people in a uint16 clip."""
    depth, timestamps = clip.depth, get_tracking_timestamps(clip, config)
    detector = PersonDetector(body_model, config.detector, BackgroundModel(depth))
    detection_frames = select_detection_frames(depth, timestamps, config)
    tracks = link_detections(detector.detect(depth, detection_frames), timestamps, config)
    tracks = fill_track_gaps(tracks, depth, detection_frames, detector, config)
    return TrackedClip(depth, detection_frames, *rank_tracks(depth, tracks, config), detector)


def find_people(
    clip: Real[np.ndarray, "T H W"] | DepthClip, *, config: TrackerConfig | None = None
) -> list[Person]:
    """Detects and tracks everyone in a clip.

    Args:
        clip: (frames, height, width) depth in any unit, with or without background.
        config: The tracker's thresholds.

    Returns:
        Each person's masks and joints, with the performer first; [] for an empty room.
        `depthjax.JOINTS` names the joints, whose depth is in the clip's unit. No pixel belongs to
        two people.
    """
    original = load_clip(clip)
    quantized = quantize_clip(original)
    depth_unit = float(original.depth.max()) / max(float(quantized.depth.max()), 1)
    tracked = track_clip(quantized, load_body_model(), config or TrackerConfig())
    return tracked.build_people(depth_unit)
