"""A fixed camera's background. It can raise a detection's score, and never lowers it."""

import numpy as np

from depthjax.detection.detections import DepthArray, Detection, Proposal
from depthjax.preprocessing.frames import compute_subsampling_stride, subsample_indices

BACKGROUND_FRAME_COUNT = 9
_PIXEL_COUNT = 5000  # after subsampling
_MIN_DEPTH_RATIO = 1.08  # of the background to a foreground pixel
_MAX_FOREGROUND_FRACTION = 0.25  # of the median frame; more means that the camera moves


class BackgroundModel:
    """Each pixel's background depth, estimated from a few frames of a (T, H, W) clip."""

    def __init__(self, depth: DepthArray) -> None:
        stride = self._stride = compute_subsampling_stride(depth[0].size, _PIXEL_COUNT)
        frames = depth[subsample_indices(len(depth), BACKGROUND_FRAME_COUNT), ::stride, ::stride]
        # The second farthest value, because the farthest may be a flying pixel.
        background = np.sort(frames, axis=0)[-min(len(frames), 2)]
        self._max_foreground_depth = background / np.float32(_MIN_DEPTH_RATIO)
        is_foreground = (frames > 0) & (frames < self._max_foreground_depth)
        if np.median(is_foreground.mean((1, 2))) > _MAX_FOREGROUND_FRACTION:
            self._max_foreground_depth[:] = 0

    def is_foreground(self, proposal: Proposal) -> bool:
        """Returns whether the proposal's anchor is in front of the background."""
        row, column = (proposal.anchor[1::-1] // self._stride).astype(int).clip(0)
        limits = self._max_foreground_depth[row : row + 2, column : column + 2]
        return bool(proposal.anchor[2] < limits.min(initial=np.inf))

    def compute_foreground_fraction(self, detection: Detection, frame: np.ndarray) -> float:
        """Returns the fraction of the mask that is in front of the background in `frame`."""
        stride = self._stride
        mask = detection.mask[-detection.top % stride :: stride, -detection.left % stride :: stride]
        top, left = -(-detection.top // stride), -(-detection.left // stride)
        window = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
        is_foreground = frame[::stride, ::stride][window] < self._max_foreground_depth[window]
        return float(np.count_nonzero(is_foreground & mask) / (np.count_nonzero(mask) or 1))
