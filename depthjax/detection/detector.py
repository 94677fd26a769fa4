"""Two-stage person detection: proposals from whole frames, then a mask and joints for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np

from depthjax.detection.background import BackgroundModel
from depthjax.detection.body_model import DETECTOR_INPUT_SHAPE, ESTIMATOR_CROP_SIZE, BodyModel
from depthjax.detection.crops import extract_crops, map_batches
from depthjax.detection.detections import DepthArray, Detection, Proposal
from depthjax.preprocessing.frames import sample_grid

_BATCH_SIZE = 4
_MAX_ASPECT_DISTORTION = 1.35  # a frame that would be stretched more is padded instead
_EMPTY_MASK = 0, 0, np.zeros((0, 0), bool)  # top, left and mask


@dataclass(frozen=True)
class DetectorConfig:
    """Thresholds of person detection. Scores are logits, or sums of logits."""

    min_proposal_score: float = -2.6  # the detector's, for a proposal in front of the background
    min_static_proposal_score: float = -1.6  # the same, for any other proposal
    max_proposals: int = 16  # per frame
    foreground_bonus: float = 4.0  # added to the score of a mask wholly in front of the background
    min_detection_score: float = 2.5  # for a detection to reach the tracker
    max_overlap: float = 0.5  # the fraction of a mask that higher-scoring masks may cover


@dataclass(frozen=True)
class PersonDetector:
    """Detects people in single frames of a (T, H, W) uint16 array."""

    body_model: BodyModel
    config: DetectorConfig = DetectorConfig()
    background: BackgroundModel | None = None  # None scores by shape alone

    def detect(self, depth: DepthArray, frame_indices: Sequence[int]) -> list[Detection]:
        """Returns the detections in these frames, ordered by frame and then by descending score."""
        proposals = list(filter(self.is_candidate, self.generate_proposals(depth, frame_indices)))
        return self.suppress_duplicates(self.refine_proposals(depth, proposals))

    def generate_proposals(self, depth: DepthArray, frame_indices: Sequence[int]) -> list[Proposal]:
        """Runs the detector network. Proposals are ordered by frame, then by descending score."""
        frame_size, input_size = np.array(depth.shape[:0:-1]), np.array(DETECTOR_INPUT_SHAPE[::-1])
        stride = frame_size / input_size
        stride = np.maximum(stride, stride.max() / _MAX_ASPECT_DISTORTION)
        origin = (frame_size - 1) / 2 - stride * (input_size - 1) / 2
        columns, rows = (origin[i] + stride[i] * np.arange(input_size[i]) for i in (0, 1))

        def propose(batch: list[int]) -> list[list[Proposal]]:
            frames = sample_grid(depth, rows, columns, np.array(batch)).astype(np.float32)
            output = self.body_model.run_detector(frames)
            proposals_by_frame = []
            for frame_index, scores, anchors, boxes in zip(batch, *output, strict=True):
                is_kept = scores > self.config.min_proposal_score
                anchors = anchors[is_kept] * (*stride, 1) + (*origin, 0)
                boxes = boxes[is_kept] * np.tile(stride, 2) + np.tile(origin, 2)
                fields = zip(anchors, boxes, scores[is_kept].tolist(), strict=True)
                proposals = [Proposal(frame_index, *values) for values in fields]
                proposals.sort(key=lambda proposal: -proposal.score)
                proposals_by_frame.append(proposals[: self.config.max_proposals])
            return proposals_by_frame

        batch_size = _choose_batch_size(len(depth), len(frame_indices))
        return list(chain.from_iterable(map_batches(propose, frame_indices, batch_size)))

    def is_candidate(self, proposal: Proposal) -> bool:
        """Returns whether the proposal justifies the cost of the estimator network."""
        if proposal.score > self.config.min_static_proposal_score:
            return True
        return self.background is not None and self.background.is_foreground(proposal)

    def refine_proposals(
        self, depth: DepthArray, proposals: Sequence[Proposal], *, with_masks: bool = True
    ) -> list[Detection]:
        """Runs the estimator network, and returns one detection for each proposal, unfiltered."""

        def refine(batch: list[Proposal]) -> list[Detection]:
            crops = extract_crops(depth, batch, ESTIMATOR_CROP_SIZE)
            output = self.body_model.run_estimator(crops.depth, crops.anchors)
            joints = crops.map_joints_to_frame(output.joints)
            detections = []
            for i, proposal in enumerate(batch):
                frame, region = depth[proposal.frame_index], _EMPTY_MASK
                if with_masks:
                    near, far, origin = output.near[i], output.far[i], crops.origins[i]
                    region = _upsample_mask(frame, near, far, origin, crops.strides[i, 0])
                score = proposal.score + float(output.presence_logits[i])
                detection = Detection(proposal, score, *region, joints[i])
                detections.append(self._add_foreground_bonus(detection, frame))
            return detections

        return map_batches(refine, proposals, _choose_batch_size(len(depth), len(proposals)))

    def suppress_duplicates(self, detections: Iterable[Detection]) -> list[Detection]:
        """Drops low scores, and applies non-maximum suppression to the masks of each frame."""
        kept: list[Detection] = []
        for _, group in groupby(detections, lambda detection: detection.proposal.frame_index):
            frame_start = len(kept)
            for detection in sorted(group, key=lambda detection: -detection.score):
                is_person = detection.score > self.config.min_detection_score
                if is_person and self.is_distinct(detection, kept[frame_start:]):
                    kept.append(detection)
        return kept

    def is_distinct(self, detection: Detection, others: Iterable[Detection]) -> bool:
        """Returns whether `others` cover less than `max_overlap` of a non-empty mask."""
        overlap = sum(map(detection.count_overlap, others))
        return overlap < self.config.max_overlap * int(np.count_nonzero(detection.mask))

    def warm_up(self) -> None:
        """Opens or compiles both networks for single frames, as a stream passes them."""
        blank = np.zeros((1, *DETECTOR_INPUT_SHAPE), np.uint16)
        self.generate_proposals(blank, [0])
        self.refine_proposals(blank, [Proposal(0, np.ones(3), np.zeros(4))])

    def _add_foreground_bonus(self, detection: Detection, frame: np.ndarray) -> Detection:
        if self.background is None:
            return detection
        fraction = self.background.compute_foreground_fraction(detection, frame)
        return detection._replace(score=detection.score + self.config.foreground_bonus * fraction)


def _upsample_mask(
    frame: np.ndarray, near: np.ndarray, far: np.ndarray, origin: np.ndarray, stride: float
) -> tuple[int, int, np.ndarray]:
    """Thresholds the full-resolution depth by a crop's limits. Returns top, left and the mask."""
    window, crop_indices = [], []
    for axis in (0, 1):
        occupied = np.flatnonzero(far.any(1 - axis))
        if not len(occupied):
            return _EMPTY_MASK
        nearest = np.rint((np.arange(frame.shape[axis]) - origin[1 - axis]) / stride).astype(int)
        covered = np.flatnonzero((nearest >= occupied[0]) & (nearest <= occupied[-1]))
        if not len(covered):
            return _EMPTY_MASK
        window.append(slice(covered[0], covered[-1] + 1))
        crop_indices.append(nearest[window[-1]])
    depth = frame[*window]
    near, far = (limit.take(crop_indices[1], 1).take(crop_indices[0], 0) for limit in (near, far))
    return window[0].start, window[1].start, (depth >= near) & (depth <= far)


def _choose_batch_size(frame_count: int, item_count: int) -> int:
    """Returns 1 for a single frame or few items, where batches would be mostly padding."""
    return _BATCH_SIZE if frame_count > 1 and item_count > _BATCH_SIZE else 1
