"""Joint estimation in masked clips, where the silhouette replaces the detector network."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from depthjax.detection.body_model import POSE_BATCH_SIZE, POSE_CROP_SIZE, BodyModel
from depthjax.detection.crops import extract_crops, map_batches
from depthjax.detection.detections import DepthArray, Proposal
from depthjax.preprocessing.frames import compute_subsampling_stride

_PIXEL_COUNT = 2000  # per frame, after subsampling
_CHEST_QUANTILE = 0.33  # the fraction of a body's pixels that lie above the chest
_TRUNK_RADIUS = 0.15  # half of the trunk's width and height, in body heights
_ARM_REACH = 0.8  # sideways from the trunk, in body heights


def estimate_masked_joints(
    depth: DepthArray, frame_indices: Sequence[int], body_model: BodyModel
) -> Float[np.ndarray, "t J 3"]:
    """Estimates one person's joints with the pose network.

    Args:
        depth: A masked clip, cropped to its bounding box.
        frame_indices: Frames that are not blank. They may repeat.
        body_model: Provides the pose network.

    Returns:
        Column, row and depth of each joint in each of those frames; NaN if out of view.
    """
    unique_indices, inverse = np.unique(frame_indices, return_inverse=True)
    proposals = propose_from_silhouettes(depth, unique_indices.tolist())
    crops = extract_crops(depth, proposals, POSE_CROP_SIZE)

    def estimate(batch: list[int]) -> list[np.ndarray]:
        return list(body_model.run_pose_network(crops.depth[batch], crops.anchors[batch]))

    joints = np.array(map_batches(estimate, range(len(proposals)), POSE_BATCH_SIZE), float)
    return crops.map_joints_to_frame(joints)[inverse]


def propose_from_silhouettes(depth: DepthArray, frame_indices: list[int]) -> list[Proposal]:
    """Returns a proposal for each frame. Of two people, all proposals cover the larger one."""
    frames, (height, width) = depth[frame_indices], depth.shape[1:]
    masks, stride = frames > 0, compute_subsampling_stride(height * width, _PIXEL_COUNT)
    stride = stride if masks[:, ::stride, ::stride].any((1, 2)).all() else 1
    coarse_masks = masks[:, ::stride, ::stride].copy()
    reach = max(_ARM_REACH * height, 0.5 * width)  # the second term is for a person lying down
    trunk_columns = stride * _find_trunk_columns(coarse_masks)
    is_within_reach = np.abs(np.arange(width) - trunk_columns[:, None]) <= reach
    masks &= is_within_reach[:, None]
    coarse_masks &= is_within_reach[:, None, ::stride]
    (left, right), (top, bottom) = _find_bounds(masks.max(1)), _find_bounds(masks.max(2))

    chest_rows = stride * _find_quantile_index(coarse_masks.sum(2), _CHEST_QUANTILE)
    row_distances = np.abs(np.arange(0, height, stride) - chest_rows[:, None])
    is_chest_row = row_distances <= _TRUNK_RADIUS * (bottom - top)[:, None]
    chest_masks = coarse_masks & is_chest_row[..., None]
    chest_columns = stride * _find_quantile_index(chest_masks.sum(1), 0.5)
    sorted_depths = (
        np.sort(frame[::stride, ::stride][mask])
        for frame, mask in zip(frames, chest_masks, strict=True)
    )
    chest_depths = [values[len(values) // 2] for values in sorted_depths]
    anchors = np.stack([chest_columns, chest_rows, chest_depths], -1, dtype=float)
    boxes = np.stack([left, top, right, bottom], -1, dtype=float)
    return list(map(Proposal, frame_indices, anchors, boxes))


def _find_trunk_columns(masks: Bool[np.ndarray, "t H W"]) -> Int[np.ndarray, " t"]:
    """Returns each frame's densest occupied column, preferring those near the clip's densest."""
    column_counts, (_, height, width) = masks.sum(1), masks.shape
    window_size = 2 * round(_TRUNK_RADIUS * height) + 1
    padded = np.zeros((len(masks), width + window_size), int)
    padded[:, window_size // 2 + 1 :][:, :width] = column_counts
    cumulative = padded.cumsum(1)
    window_sums = cumulative[:, window_size:] - cumulative[:, :-window_size]
    offsets = (np.arange(width) - window_sums.sum(0).argmax()) / height
    return np.where(column_counts > 0, window_sums / (1 + offsets**2), 0).argmax(1)


def _find_bounds(is_occupied: Bool[np.ndarray, "t n"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first and the last occupied index of each row."""
    return is_occupied.argmax(1), is_occupied.shape[1] - 1 - is_occupied[:, ::-1].argmax(1)


def _find_quantile_index(counts: Int[np.ndarray, "t n"], quantile: float) -> Int[np.ndarray, " t"]:
    """Returns the index at which each row's cumulative sum exceeds `quantile` of its total."""
    cumulative = counts.cumsum(1)
    return (cumulative > quantile * cumulative[:, -1:]).argmax(1)
