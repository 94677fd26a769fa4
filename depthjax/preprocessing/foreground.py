"""Foreground segmentation without the body model, such as of a hand in front of a desk."""

import numpy as np
from jaxtyping import Real

from depthjax.preprocessing.frames import compute_bounding_box, subsample_indices
from depthjax.preprocessing.morphology import label_components, maximum_filter, minimum_filter

_SAMPLE_SIDE_PIXELS = 80  # the approximate shorter side of the subsampled frames
_SAMPLE_FRAME_COUNT = 16
_MAX_SUBJECT_WIDTH = 0.55  # as a fraction of the frame's shorter side
_MIN_DISPARITY_RATIO = 1.04  # of the subject to its background
_MAX_SUBJECT_DEPTH_RATIO = 1.35  # of its maximum depth to its minimum
_MIN_MOTION_FRACTION = 0.002  # of all pixels


def segment_foreground(clip: Real[np.ndarray, "T H W"]) -> Real[np.ndarray, "T H W"]:
    """Zeros all but the moving surface that protrudes from the background.

    If nothing moves, the largest protruding surface is kept. A masked clip is returned unchanged,
    and a clip of a planar wall as zeros.
    """
    if not has_background(clip):
        return clip
    sample, stride = _subsample_clip(clip)
    disparity = np.divide(1, sample, out=np.zeros_like(sample), where=sample > 0)
    disparity = minimum_filter(maximum_filter(disparity, (1, 3, 3)), (1, 3, 3))
    temporal_background = np.quantile(disparity, 0.1, axis=0, method="nearest")
    spatial_background = _remove_protrusions(temporal_background)
    is_protruding = minimum_filter(disparity > _MIN_DISPARITY_RATIO * spatial_background, (1, 2, 2))
    is_moving = minimum_filter(disparity > _MIN_DISPARITY_RATIO * temporal_background, (1, 3, 3))
    has_motion = is_moving.mean() > _MIN_MOTION_FRACTION
    seeds = is_moving if has_motion else is_protruding
    if not seeds.any():
        return np.zeros_like(clip)

    # The nearest seeds belong to the subject. Those far behind them are sensor flicker.
    seed_disparity = np.quantile(disparity[seeds], 0.9 if has_motion else 0.98)
    min_disparity = seed_disparity / _MAX_SUBJECT_DEPTH_RATIO
    is_smooth = maximum_filter(disparity, (1, 2, 2)) < _MIN_DISPARITY_RATIO * disparity
    labels, label_count = label_components(is_protruding & is_smooth & (disparity > min_disparity))
    votes = np.bincount(labels[seeds], minlength=label_count + 1)
    votes[0] = 0
    is_subject = votes[labels] > 0.5 * votes[labels].max((1, 2), keepdims=True)
    region = maximum_filter(is_subject.any(0), 9)

    # Where the subject is static, the temporal background is the subject itself.
    matches_background = is_subject & (disparity < _MIN_DISPARITY_RATIO * temporal_background)
    is_static = maximum_filter(matches_background.mean(0) > 0.3, 5)
    background = np.where(
        is_static, spatial_background, maximum_filter(temporal_background * ~is_static, 3)
    )
    disparity_threshold = np.maximum(_MIN_DISPARITY_RATIO * background, min_disparity)
    max_depth = np.where(region, 1 / disparity_threshold, 0)
    max_depth = max_depth.repeat(stride, 0).repeat(stride, 1)[: clip.shape[1], : clip.shape[2]]
    return clip * (clip < max_depth)


def has_background(clip: Real[np.ndarray, "T H W"]) -> bool:
    """Returns whether a clip is unmasked.

    A masked clip has a small depth range, and no depth in the corners of its frames.
    """
    sample, _ = _subsample_clip(clip)
    _, height, width = sample.shape
    is_persistent = (sample > 0).mean(0) > 0.7
    if min(height, width) < 24 or is_persistent.mean() < 0.25:
        return False
    near, far = np.quantile(sample[sample > 0], [0.02, 0.9])
    # Sensors leave a blank margin, so the corners are sampled at an inset.
    rows, columns = (np.array([length // 16, -1 - length // 16]) for length in (height, width))
    corner_count = is_persistent[np.ix_(rows, columns)].sum()
    return bool(far > _MAX_SUBJECT_DEPTH_RATIO * near or corner_count > 2)


def fill_holes(clip: Real[np.ndarray, "T H W"]) -> Real[np.ndarray, "T H W"]:
    """Fills small holes with a neighbor's depth, in place, since their flicker resembles motion."""
    cropped = clip[:, *compute_bounding_box(clip)]
    radius = max(1, round(np.sqrt(clip[0].size / (240 * 320))))
    # A morphological closing by shifts, which is faster than two window filters.
    diameter = 2 * radius
    closed = np.pad(cropped, ((0, 0), (diameter, diameter), (diameter, diameter)))
    for combine in (np.maximum, np.minimum):
        for _ in range(diameter):
            closed = combine(closed[:, 1:], closed[:, :-1])
            closed = combine(closed[:, :, 1:], closed[:, :, :-1])
    cropped += closed * (cropped == 0)
    return clip


def _subsample_clip(clip: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns the clip subsampled in time and space as float32, and the spatial stride."""
    stride = max(1, round(min(clip.shape[1:]) / _SAMPLE_SIDE_PIXELS))
    frame_indices = subsample_indices(len(clip), _SAMPLE_FRAME_COUNT)
    return clip[frame_indices, ::stride, ::stride].astype(np.float32), stride


def _remove_protrusions(disparity: np.ndarray) -> np.ndarray:
    """Applies a morphological opening. It preserves planes, which are linear in disparity."""
    size = round(_MAX_SUBJECT_WIDTH * min(disparity.shape)) | 1
    # Pixels without depth are infinite, so that the erosion ignores them.
    padded = np.pad(np.where(disparity > 0, disparity, np.inf), size, "edge")
    eroded = minimum_filter(padded, size)
    return maximum_filter(np.where(np.isinf(eroded), 0, eroded), size)[size:-size, size:-size]
