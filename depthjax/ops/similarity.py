"""The similarity of consecutive frames: SSIM and Pearson's correlation."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real
from numpy.lib.stride_tricks import sliding_window_view

from depthjax.backends import JAX_BACKEND, Backend, Graph
from depthjax.errors import ArgumentError, FrameShapeError
from depthjax.io.validation import SATURATED_DEPTH, convert_to_clip
from depthjax.preprocessing.frames import compute_bounding_box
from depthjax.utils.parallel import map_parallel

SSIM_WINDOW_SIZE = 7
SSIM_K1, SSIM_K2 = 0.01, 0.03  # the stabilizing constants of the luminance and contrast terms
# Every clip is split into overlapping tiles of one shape, so that the graph compiles once.
_TILE_SHAPE = (9, 38, 38)  # frames, rows and columns
_TILE_STRIDES = (8, 32, 32)  # also a tile's numbers of frame pairs, and of windows on each axis
_TILES_PER_CALL = 32
_PAIRS_PER_BATCH = 16
_SSIM_GRAPH = Graph(
    "ssim", "depthjax.ops.ssim:compute_ssim_deficit", ("tiles", "scale"), ("deficits",)
)


class _PairMoments(NamedTuple):
    """Whole-frame statistics of each pair of consecutive frames (a, b), in the data range."""

    mean_a: np.ndarray
    mean_b: np.ndarray
    variance_a: np.ndarray
    variance_b: np.ndarray
    covariance: np.ndarray


def ssim_scores(
    clip: Real[np.ndarray, "T H W"],
    data_range: float | None = None,
    *,
    windowed: bool = True,
    backend: Backend = JAX_BACKEND,
) -> Float[np.ndarray, " T-1"]:
    """Returns the SSIM of each frame with the next, as scikit-image computes it by default.

    Args:
        clip: Depth in any unit, with 0 for no measurement.
        data_range: The positive range of possible depths. The default is the maximum depth.
        windowed: Whether to average over 7 x 7 windows. If False, the statistics are those of the
            whole frame, as in the key-frame paper's equation.
        backend: Runs the windowed SSIM graph.

    Returns:
        T - 1 scores from -1 to 1, where 1 means identical frames.
    """
    clip = convert_to_clip(clip)
    if data_range is None:
        data_range = float(clip.max()) or 1.0
    if not 0 < data_range < np.inf:
        raise ArgumentError(f"data_range must be positive and finite, got {data_range}.")
    if not windowed:
        mean_a, mean_b, variance_a, variance_b, covariance = _compute_pair_moments(clip, data_range)
        luminance = (2 * mean_a * mean_b + SSIM_K1**2) / (mean_a**2 + mean_b**2 + SSIM_K1**2)
        return luminance * (2 * covariance + SSIM_K2**2) / (variance_a + variance_b + SSIM_K2**2)
    _, height, width = clip.shape
    if min(height, width) < SSIM_WINDOW_SIZE:
        raise FrameShapeError(
            f"For windowed SSIM, the frames' height and width must be at least {SSIM_WINDOW_SIZE}, "
            f"got {height} and {width}."
        )
    window_count = (height - SSIM_WINDOW_SIZE + 1) * (width - SSIM_WINDOW_SIZE + 1)
    return 1 - _sum_ssim_deficits(clip, np.float32(1 / data_range), backend) / window_count


def correlation_scores(clip: Real[np.ndarray, "T H W"]) -> Float[np.ndarray, " T-1"]:
    """Returns Pearson's correlation of each frame with the next.

    Args:
        clip: Depth in any unit, with 0 for no measurement.

    Returns:
        T - 1 scores from -1 to 1. The correlation of a constant frame is undefined, so the score
        is 1 if both frames are constant, and 0 if only one is.
    """
    clip = convert_to_clip(clip)
    moments = _compute_pair_moments(clip, float(clip.max()) or 1.0)
    denominator = np.maximum(np.sqrt(moments.variance_a * moments.variance_b), 1e-30)
    scores = (moments.covariance / denominator).clip(-1, 1)
    is_constant = clip.max((1, 2)) == clip.min((1, 2))
    return np.where(is_constant[:-1] | is_constant[1:], is_constant[:-1] & is_constant[1:], scores)


def _compute_pair_moments(clip: np.ndarray, data_range: float) -> _PairMoments:
    cropped, pixel_count = clip[:, *compute_bounding_box(clip)], clip[0].size
    batch_sums = []
    for start in range(0, max(len(cropped) - 1, 1), _PAIRS_PER_BATCH):
        frames = cropped[start : start + _PAIRS_PER_BATCH + 1].astype(np.float64)
        frames = frames.reshape(len(frames), cropped[0].size)
        sums, square_sums = frames.sum(1), np.vecdot(frames, frames)
        cross_sums = np.vecdot(frames[:-1], frames[1:])
        batch_sums.append([sums[:-1], sums[1:], square_sums[:-1], square_sums[1:], cross_sums])
    sum_a, sum_b, sum_aa, sum_bb, sum_ab = np.concatenate(batch_sums, 1)

    def compute_covariance(product_sum: np.ndarray, sum_product: np.ndarray) -> np.ndarray:
        return (product_sum - sum_product / pixel_count) / max(pixel_count - 1, 1) / data_range**2

    return _PairMoments(
        mean_a=sum_a / pixel_count / data_range,
        mean_b=sum_b / pixel_count / data_range,
        variance_a=compute_covariance(sum_aa, sum_a * sum_a).clip(0),
        variance_b=compute_covariance(sum_bb, sum_b * sum_b).clip(0),
        covariance=compute_covariance(sum_ab, sum_a * sum_b),
    )


def _sum_ssim_deficits(
    clip: np.ndarray, scale: np.float32, backend: Backend
) -> Float[np.ndarray, " T-1"]:
    """Sums 1 - SSIM over each frame pair's windows. Unchanged tiles add 0, and are skipped."""
    padded = _crop_and_pad_to_tiles(clip)
    pairs_per_tile = _TILE_STRIDES[0]
    strides = tuple(slice(None, None, stride) for stride in _TILE_STRIDES)
    has_changed = (padded[1:] != padded[:-1]).reshape(-1, pairs_per_tile, *padded.shape[1:]).any(1)
    tile_changes = sliding_window_view(has_changed, _TILE_SHAPE[1:], (1, 2))[:, *strides[1:]]
    tile_indices = np.argwhere(tile_changes.any((3, 4)))
    tiles = sliding_window_view(padded, _TILE_SHAPE)[strides]

    def compute_batch(start: int) -> np.ndarray:
        indices = tile_indices.take(np.arange(start, start + _TILES_PER_CALL), 0, mode="clip")
        return backend.run(_SSIM_GRAPH, tiles[*indices.T], scale)[0]

    sums = np.zeros((len(has_changed), pairs_per_tile))
    if len(tile_indices):
        batches = list(map_parallel(compute_batch, range(0, len(tile_indices), _TILES_PER_CALL)))
        np.add.at(sums, tile_indices[:, 0], np.concatenate(batches)[: len(tile_indices)])
    return sums.ravel()[: len(clip) - 1]


def _crop_and_pad_to_tiles(clip: np.ndarray) -> np.ndarray:
    """Crops to the windows that contain depth, and pads each axis to a whole number of tiles.

    Rows and columns are padded with `SATURATED`, and time with the last frame.
    """
    margin = SSIM_WINDOW_SIZE - 1
    rows, columns = (
        slice(max(bounds.start - margin, 0), bounds.stop + margin)
        for bounds in compute_bounding_box(clip)
    )
    cropped = clip[:, rows, columns]
    shape = [
        tile_size + max(math.ceil((length - tile_size) / stride), 0) * stride
        for length, tile_size, stride in zip(cropped.shape, _TILE_SHAPE, _TILE_STRIDES, strict=True)
    ]
    padded = np.full(shape, SATURATED_DEPTH, clip.dtype)
    frame_count, height, width = cropped.shape
    padded[:frame_count, :height, :width] = cropped
    padded[frame_count:] = padded[frame_count - 1]
    return padded
