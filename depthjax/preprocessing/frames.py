"""Quantization, bounding boxes, foreground statistics and resampling of depth clips.

These use NumPy because clips differ in shape, and JAX would recompile for each shape.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from depthjax.errors import EmptyClipError
from depthjax.structures import DepthClip

MAX_CLIP_FRAMES = 500
# `depth_size` in mean absolute deviations of the depth. For a standing person, this makes
# `depth_size` about the same physical length as `size`.
_DEPTH_SIZE_IN_DEVIATIONS = 7.0
_MAX_QUANTIZED_DEPTH = 65534  # 65535 marks a saturated pixel


class ForegroundStatistics(NamedTuple):
    """The center and size of a clip's foreground, which need neither a unit nor intrinsics."""

    row: float
    column: float
    size: float  # the root-mean-square radius, in pixels
    depth: float  # the median
    depth_size: float  # the counterpart of `size`, in the unit of the depth


def compute_depth_range(clip: Real[np.ndarray, "T H W"]) -> tuple[float, float]:
    """Returns the minimum and maximum nonzero depth, or zeros for a blank clip."""
    far = clip.max(initial=0)
    if clip.dtype.kind == "u":  # 0 - 1 wraps to the largest value, which excludes it
        near = min(int((clip[i : i + 16] - 1).min()) + 1 for i in range(0, len(clip), 16))
    else:
        near = min(frame.min(where=frame > 0, initial=far) for frame in clip)
    return float(min(near, float(far))), float(far)


def quantize_clip(clip: DepthClip) -> DepthClip:
    """Converts a clip to uint16, so that meters and millimeters give the same array.

    Integers and multiples of 0.001 are kept exactly, and other depth gets 65,534 levels.
    `depth_scale` is adjusted to the new unit.
    """
    depth = clip.depth
    if depth.dtype == np.uint16:
        return clip
    far = float(depth.max()) or 1.0

    def is_exact(scale: float) -> bool:
        if not 1 <= far * scale < _MAX_QUANTIZED_DEPTH + 1:
            return False
        scaled_frames = (frame * np.float32(scale) for frame in depth)
        return all(np.abs(frame - np.rint(frame)).max() < 0.01 for frame in scaled_frames)

    scale = next(filter(is_exact, (1, 1000)), _MAX_QUANTIZED_DEPTH / far)
    quantized = np.empty(depth.shape, np.uint16)
    for frame, output in zip(depth, quantized, strict=True):
        output[:] = np.maximum(np.rint(frame * np.float64(scale)), frame > 0)
    depth_scale = None if clip.depth_scale is None else clip.depth_scale / scale
    return replace(clip, depth=quantized, depth_scale=depth_scale)


def compute_bounding_box(clip: Real[np.ndarray, "T H W"]) -> tuple[slice, slice]:
    """Returns the rows and columns that have depth in any frame; empty slices for a blank clip."""
    is_occupied = clip.max(0) > 0
    rows, columns = np.flatnonzero(is_occupied.any(1)), np.flatnonzero(is_occupied.any(0))
    if not len(rows):
        return slice(0, 0), slice(0, 0)
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def find_non_blank_frames(clip: Real[np.ndarray, "T H W"]) -> Int[np.ndarray, " t"] | slice:
    """Returns an index of the frames with depth: a slice if they are contiguous, to avoid a copy.

    Blank frames would look like the largest motion. Beyond `MAX_CLIP_FRAMES`, the frames are also
    subsampled evenly, which bounds the memory of preprocessing.
    """
    has_depth = clip[:, ::16].max((1, 2)) > 0  # every 16th row is enough for most clips
    indices = np.flatnonzero(has_depth if has_depth.all() else clip.max((1, 2)) > 0)
    if not len(indices):
        raise EmptyClipError("it is empty: no pixel of any frame has depth.")
    indices = indices[subsample_indices(len(indices), MAX_CLIP_FRAMES)]
    if indices[-1] - indices[0] + 1 == len(indices):
        return slice(indices[0], indices[-1] + 1)
    return indices


def compute_foreground_statistics(clip: Real[np.ndarray, "T H W"]) -> ForegroundStatistics:
    """Measures a masked clip that is cropped to its bounding box and has no blank frames."""
    frames = clip[subsample_indices(len(clip), 9)]
    stride = max(1, round(max(clip.shape[1:]) / 100))
    if not frames[:, ::stride, ::stride].any():
        stride = 1
    sample = frames[:, ::stride, ::stride]
    is_inlier = _find_inliers(sample)

    def compute_mean_and_variance(counts: np.ndarray) -> tuple[float, float]:
        positions = np.arange(len(counts)) * stride
        mean = (positions * counts).sum() / counts.sum()
        return mean, ((positions - mean) ** 2 * counts).sum() / counts.sum()

    counts = is_inlier.sum(0)
    row, row_variance = compute_mean_and_variance(counts.sum(1))
    column, column_variance = compute_mean_and_variance(counts.sum(0))
    size = max(float(np.sqrt(row_variance + column_variance)), 1.0)
    depths = sample[is_inlier].astype(np.float32)
    depth = float(_compute_quantiles(depths, [0.5])[0])
    deviation = max(float(np.abs(depths - depth).mean()), 1e-4 * depth)
    depth_size = _DEPTH_SIZE_IN_DEVIATIONS * deviation
    return ForegroundStatistics(float(row), float(column), size, depth, depth_size)


def _find_inliers(clip: Real[np.ndarray, "T H W"]) -> Bool[np.ndarray, "T H W"]:
    """Returns the pixels with depth, except those too far from the median to be a limb."""
    mask = clip > 0
    rows, columns = np.indices(clip.shape[1:], np.float32)
    points = np.stack([np.broadcast_to(axis, mask.shape)[mask] for axis in (rows, columns, clip)])
    points = points.astype(np.float32, copy=False)
    quantiles = _compute_quantiles(points, [0, 0.1, 0.5, 0.9, 1])
    minimum, first_decile, median, last_decile, maximum = quantiles.T[..., None]
    decile_range = last_decile - first_decile
    max_pixel_offset = 2 * decile_range[:2].max() + 2
    max_depth_offset = max(10 * decile_range[2, 0], 0.5 * median[2, 0])
    max_offsets = np.array([max_pixel_offset, max_pixel_offset, max_depth_offset])
    if (np.maximum(maximum - median, median - minimum)[:, 0] > max_offsets).any():
        mask[mask] = (np.abs(points - median) <= max_offsets[:, None]).all(0)
    return mask


def _compute_quantiles(
    values: Float[np.ndarray, "... n"], fractions: list[float]
) -> Float[np.ndarray, "... q"]:
    """Equals `np.quantile` along the last axis, but a vectorized sort is several times faster."""
    sorted_values = np.sort(values)
    positions = np.multiply(fractions, values.shape[-1] - 1)
    lower = sorted_values[..., np.floor(positions).astype(int)]
    upper = sorted_values[..., np.ceil(positions).astype(int)]
    return lower + (upper - lower) * (positions % 1)


def sample_indices_evenly(length: int, count: int) -> Int[np.ndarray, " count"]:
    """Returns `count` evenly spaced indices from 0 to `length - 1`, with repeats if necessary."""
    return np.rint(np.linspace(0, length - 1, count)).astype(int)


def subsample_indices(length: int, max_count: int) -> Int[np.ndarray, " n"]:
    """Returns at most `max_count` evenly spaced indices from 0 to `length - 1`, without repeats."""
    return sample_indices_evenly(length, min(length, max_count))


def compute_subsampling_stride(pixel_count: int, target_pixel_count: int) -> int:
    """Returns the stride along both axes that reduces a frame to about `target_pixel_count`."""
    return max(1, round(np.sqrt(pixel_count / target_pixel_count)))


def sample_grid(
    clip: Real[np.ndarray, "T H W"],
    rows: Float[np.ndarray, " h"],
    columns: Float[np.ndarray, " w"],
    frame_indices: Int[np.ndarray, " t"] | None = None,
) -> Real[np.ndarray, "t h w"]:
    """Samples the nearest pixel to each grid position, or 0 outside the frame.

    Interpolation would blend "no measurement" into the depth. The default is all frames.
    """
    rows, columns = np.floor(rows + 0.5).astype(int), np.floor(columns + 0.5).astype(int)
    frame_count, height, width = clip.shape
    is_inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
    if frame_indices is None:
        frame_indices = np.arange(frame_count)
    sampled_rows = clip[frame_indices[:, None], rows.clip(0, height - 1)]
    return sampled_rows.take(columns, axis=2, mode="clip") * is_inside


def resize_nearest(
    clip: Real[np.ndarray, "T H W"],
    height: int,
    width: int,
    frame_indices: Int[np.ndarray, " t"] | None = None,
) -> Real[np.ndarray, "t h w"]:
    """Resizes frames by nearest-neighbor sampling. The default is all frames."""
    rows = (np.arange(height) + 0.5) * clip.shape[1] / height - 0.5
    columns = (np.arange(width) + 0.5) * clip.shape[2] / width - 0.5
    return sample_grid(clip, rows, columns, frame_indices)
