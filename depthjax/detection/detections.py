"""The records of the two detection stages."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt16

DepthArray = UInt16[np.ndarray, "T H W"]
Window = tuple[slice, slice]  # rows and columns


class Proposal(NamedTuple):
    """A region of one frame that may contain a person."""

    frame_index: int
    anchor: Float[np.ndarray, " 3"]  # column, row and depth of a point on the trunk
    box: Float[np.ndarray, " 4"]  # left, top, right and bottom, in pixels
    score: float = 0.0  # the detector's logit, or 0 if the proposal comes from elsewhere


class Detection(NamedTuple):
    """One person in one frame."""

    proposal: Proposal
    score: float  # the sum of the detector's logit, the estimator's and the foreground bonus
    top: int
    left: int
    mask: Bool[np.ndarray, "h w"]  # of the pixels in `window`
    joints: Float[np.ndarray, "J 3"]  # column, row and depth in the frame; NaN if out of view

    @property
    def window(self) -> Window:
        """The rows and columns of the frame that `mask` covers."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @property
    def size(self) -> int:
        """The longer side of `mask` in pixels, which is the unit "body size"."""
        return max(*self.mask.shape, 1)

    def count_overlap(self, other: "Detection") -> int:
        """Returns the number of pixels that are in both masks."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        first, second = (each.mask[top - each.top :, left - each.left :] for each in (self, other))
        height, width = np.minimum(first.shape, second.shape)
        return int(np.count_nonzero(first[:height, :width] & second[:height, :width]))
