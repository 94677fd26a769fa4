"""Selects what a model sees of a clip. Training, `predict`, `show` and `check` all use this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from jaxtyping import Real

from depthjax.detection.body_model import BodyModel, load_body_model
from depthjax.detection.detections import DepthArray
from depthjax.detection.detector import PersonDetector
from depthjax.detection.silhouettes import estimate_masked_joints, propose_from_silhouettes
from depthjax.errors import NobodyError
from depthjax.io.sources import load_clip
from depthjax.preprocessing.foreground import fill_holes, has_background, segment_foreground
from depthjax.preprocessing.frames import (
    compute_bounding_box,
    compute_depth_range,
    find_non_blank_frames,
    quantize_clip,
    subsample_indices,
)
from depthjax.preprocessing.morphology import label_components
from depthjax.structures import DepthClip, PersonClip
from depthjax.tracking.config import TrackerConfig
from depthjax.tracking.masks import TrackMasks
from depthjax.tracking.offline import link_detections
from depthjax.tracking.people import Person, TrackedClip, track_clip
from depthjax.tracking.tracker import has_person_score

Item = TypeVar("Item")

BODY_MODES = ("auto", "yes", "no")  # the values of the config field `data.body`
_SAMPLE_CLIP_COUNT, _SAMPLE_FRAME_COUNT = 12, 4  # that decide `data.body`
_MIN_PERSON_CLIP_FRACTION = 0.75  # if the detector misses more, a run does better without it
# A clip is one masked person only within these limits:
_MAX_FILLED_FRACTION = 0.6  # of the middle frame's pixels
_MAX_DEPTH_RATIO = 1.6  # of the farthest depth to the nearest, allowing for steps and reaching
_MIN_MASK_COVERAGE = 0.85  # the fraction of the pixels with depth that the estimator's mask covers


@dataclass(frozen=True, eq=False)
class PerformerSelection:
    """The result of `PerformerSelector.select`."""

    clip: DepthClip  # the input in uint16, without its blank frames
    foreground: DepthArray  # the same frames, 0 outside the performers; all 0 if there are none
    tracked: TrackedClip | None = None  # None if tracking was unnecessary
    is_masked_person: bool = False  # whether the input was already one masked person

    @property
    def person_count(self) -> int:
        """The largest number of people who are tracked in the same frame."""
        if self.tracked is None:
            return int(self.is_masked_person)
        tracks = self.tracked.performers + self.tracked.bystanders
        frame_indices = [index for track in tracks for index in track]
        return int(np.bincount(frame_indices).max()) if tracks else 0

    def to_person_clip(self) -> PersonClip:
        """Returns the frames that show a performer, or raises `NobodyError` if there are none."""
        clip = self.clip
        result = PersonClip(self.foreground, clip.timestamps, clip.intrinsics, clip.depth_scale)
        if self.foreground is clip.depth:
            return result
        if not self.foreground.any():
            raise NobodyError("no person was detected in any frame.")
        return result.select_frames(find_non_blank_frames(self.foreground))


@dataclass(frozen=True)
class PerformerSelector:
    """Removes the background and the bystanders from clips, as a run's `data` config specifies."""

    body_model: BodyModel
    remove_background: bool = True
    body_mode: str = "yes"  # `auto`, which only format 1 runs keep, falls back to `no` per clip
    config: TrackerConfig = field(default_factory=TrackerConfig)

    def select(self, clip: DepthClip) -> PerformerSelection:
        """Separates the performers from the rest of a clip with depth in any unit."""
        clip = quantize_clip(clip.select_frames(find_non_blank_frames(clip.depth)))
        if not self.remove_background:
            return PerformerSelection(clip, clip.depth)
        if self.body_mode != "no":
            if self.is_masked_person(clip.depth):
                return PerformerSelection(clip, clip.depth, is_masked_person=True)
            tracked = track_clip(clip, self.body_model, self.config)
            foreground = tracked.mask_performers()
            if foreground.any():
                return PerformerSelection(clip, fill_holes(foreground), tracked)
            if self.body_mode == "yes":
                return PerformerSelection(clip, foreground, tracked)
        foreground = segment_foreground(clip.depth)
        # An object that fills the frame has no background to be separated from.
        if foreground is clip.depth or not foreground.any():
            return PerformerSelection(clip, clip.depth)
        return PerformerSelection(clip, fill_holes(foreground))

    def build_people(self, selection: PerformerSelection) -> list[Person]:
        """Returns the masks and joints of the people in a selection, with the performer first."""
        if selection.tracked is not None:
            return selection.tracked.build_people()
        if not selection.is_masked_person:
            return []
        depth = selection.clip.depth
        rows, columns = window = compute_bounding_box(depth)
        joints = estimate_masked_joints(depth[:, *window], range(len(depth)), self.body_model)
        masks = TrackMasks(slice(0, len(depth)), window, depth[:, *window] > 0)
        return [Person(True, masks, joints + np.array([columns.start, rows.start, 0]), depth.shape)]

    def is_masked_person(self, depth: DepthArray) -> bool:
        """Returns whether a clip is one person without background. It runs on two frames only."""
        if depth[len(depth) // 2].astype(bool).mean() > _MAX_FILLED_FRACTION:
            return False
        farthest = depth.max(0, keepdims=True)
        window = compute_bounding_box(farthest)
        if not farthest.any() or label_components(farthest[0, *window] > 0, diagonal=True)[1] > 1:
            return False
        cropped = np.ascontiguousarray(depth[:, *window])
        near, far = compute_depth_range(cropped)
        if far > _MAX_DEPTH_RATIO * near:
            return False
        non_blank = np.flatnonzero(cropped.max((1, 2)))
        frame_indices = non_blank[[len(non_blank) // 4, 3 * len(non_blank) // 4]].tolist()
        proposals = propose_from_silhouettes(cropped, frame_indices)
        detector = PersonDetector(self.body_model, self.config.detector)
        detections = detector.refine_proposals(cropped, proposals)
        coverage = min(
            np.count_nonzero(detection.mask) / np.count_nonzero(cropped[index])
            for index, detection in zip(frame_indices, detections, strict=True)
        )
        return bool(coverage > _MIN_MASK_COVERAGE) and has_person_score(detections, self.config)

    def has_person(self, depth: DepthArray) -> bool:
        """Returns whether a few frames show a person. It ignores motion, since hands also move."""
        non_blank = np.flatnonzero(depth.max((1, 2)))
        frame_indices = non_blank[subsample_indices(len(non_blank), _SAMPLE_FRAME_COUNT)].tolist()
        detector = PersonDetector(self.body_model, self.config.detector)
        timestamps = np.arange(len(depth)) / self.config.default_frame_rate
        return bool(link_detections(detector.detect(depth, frame_indices), timestamps, self.config))


def infer_body_mode(training_clips: Sequence[Item], has_person: Callable[[Item], bool]) -> str:
    """Returns `yes` if at least 9 of 12 evenly spaced clips show a person, and otherwise `no`."""
    indices = subsample_indices(len(training_clips), _SAMPLE_CLIP_COUNT)
    person_count = sum(has_person(training_clips[index]) for index in indices)
    return "yes" if person_count >= _MIN_PERSON_CLIP_FRACTION * len(indices) else "no"


def remove_background(
    clip: Real[np.ndarray, "T H W"] | DepthClip, *, body: bool = True
) -> Real[np.ndarray, "T H W"]:
    """Sets everything but the performers to 0: the room, bystanders, speckles and blobs.

    Args:
        clip: (frames, height, width) depth in any unit.
        body: False for something other than a whole person, such as a hand in front of a desk.

    Returns:
        An array of the same shape and unit. A cleanly masked clip is returned unchanged, whatever
        it shows, and an empty room becomes all zeros.
    """
    original = load_clip(clip)
    depth = original.depth
    if not body:
        return segment_foreground(depth)
    selector, quantized = PerformerSelector(load_body_model()), quantize_clip(original)
    if selector.is_masked_person(quantized.depth):
        return depth.copy()
    mask = track_clip(quantized, selector.body_model, selector.config).mask_performers() > 0
    return depth * mask if mask.any() or has_background(depth) else depth
