"""Sampling of one point cloud per frame, weighted by motion."""

import numpy as np
from jaxtyping import Float, Real

from depthjax.preprocessing.frames import (
    compute_bounding_box,
    compute_foreground_statistics,
    sample_grid,
    sample_indices_evenly,
)
from depthjax.preprocessing.sampling import normalize_depth, sample_frames_by_motion

_CELLS_PER_RADIUS = 20
_MAX_OFFSET_RADII = 5  # from the center; pixels beyond it are speckles
_MEDIAN_FRAME_COUNT = 9
_SATURATING_CHANGE = 0.4  # the difference in normalized depth that is scaled to 1
_NOISE_FLOOR = 0.15  # of a scaled difference
_STATIC_WEIGHT = 0.03  # the sampling weight of a cell at or below the noise floor


def sample_point_clouds(
    clip: Real[np.ndarray, "T H W"], frame_count: int, point_count: int
) -> Float[np.ndarray, "frame_count point_count 6"]:
    """Samples points, mostly on moving surfaces, in frames at equal intervals of motion.

    The result does not depend on the depth's unit, the intrinsics, frame size or frame rate.

    Returns:
        For each point, x, y and z relative to the foreground's center and size. Then, from -1 to
        1, how much nearer it is than the same pixel two sampled frames earlier, two sampled frames
        later, and at its temporal median.
    """
    cropped = clip[:, *compute_bounding_box(clip)]
    foreground = compute_foreground_statistics(cropped)
    max_cell_offset = _MAX_OFFSET_RADII * _CELLS_PER_RADIUS
    cell_size = foreground.size / _CELLS_PER_RADIUS
    offsets = np.arange(-max_cell_offset, max_cell_offset + 1) * cell_size

    def select_offsets(center: float, length: int) -> np.ndarray:
        return offsets[np.abs(center + offsets - (length - 1) / 2) <= length / 2]

    row_offsets = select_offsets(foreground.row, cropped.shape[1])
    column_offsets = select_offsets(foreground.column, cropped.shape[2])
    motion_indices = sample_frames_by_motion(cropped, foreground, frame_count)
    median_indices = sample_indices_evenly(len(cropped), _MEDIAN_FRAME_COUNT)
    frame_indices = np.concatenate([motion_indices, median_indices])
    rows, columns = foreground.row + row_offsets, foreground.column + column_offsets
    grid = sample_grid(cropped, rows, columns, frame_indices).reshape(len(frame_indices), -1)
    normalized = normalize_depth(grid, foreground)
    depth = normalized[:frame_count]
    median = np.sort(normalized[frame_count:], axis=0)[_MEDIAN_FRAME_COUNT // 2]

    # Systematic sampling: evenly spaced quantiles of each frame's cumulative weights.
    saliency = (np.abs(median - depth) / _SATURATING_CHANGE).clip(_NOISE_FLOOR, 1)
    weights = (saliency - (_NOISE_FLOOR - _STATIC_WEIGHT)) * (grid[:frame_count] > 0)
    cumulative = np.cumsum(weights + np.float32(1e-9), axis=1)
    quantiles = (np.arange(point_count, dtype=np.float32) + 0.5) / point_count
    cells = np.array(list(map(np.ndarray.searchsorted, cumulative, quantiles * cumulative[:, -1:])))

    times = np.arange(frame_count)[:, None]
    row_indices, column_indices = np.divmod(cells, len(columns))
    x = column_offsets[column_indices] / foreground.size
    y = row_offsets[row_indices] / foreground.size
    z = depth[times, cells]
    earlier, later = (depth[(times + lag).clip(0, frame_count - 1), cells] for lag in (-2, 2))
    references = earlier, later, median[cells]
    changes = [((reference - z) / _SATURATING_CHANGE).clip(-1, 1) for reference in references]
    return np.stack([x, y, z, *changes], -1)
