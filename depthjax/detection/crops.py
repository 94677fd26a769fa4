"""Prepares the networks' inputs: square crops around proposals, in batches of a fixed size."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from depthjax.detection.detections import DepthArray, Proposal
from depthjax.preprocessing.frames import sample_grid
from depthjax.utils.parallel import run_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

_CROP_SCALE = 1.16  # a crop's side relative to the longer side of its box, as in training
_MIN_BOX_SIDE = 4  # pixels


class Crops(NamedTuple):
    """Square crops. A crop's pixel p is the frame's pixel `origin + stride * p`."""

    depth: Float[np.ndarray, "N S S"]
    anchors: Float[np.ndarray, "N 3"]  # column and row within the crop, and depth
    origins: Float[np.ndarray, "N 2"]  # column and row
    strides: Float[np.ndarray, "N 1"]

    def map_joints_to_frame(self, joints: Float[np.ndarray, "N J 3"]) -> Float[np.ndarray, "N J 3"]:
        """Converts the joints' columns and rows from each crop's pixels to the frame's."""
        pixels = joints[..., :2] * self.strides[:, None] + self.origins[:, None]
        return np.concatenate([pixels, joints[..., 2:]], axis=-1)


def extract_crops(depth: DepthArray, proposals: Sequence[Proposal], size: int) -> Crops:
    """Samples a crop of `size` x `size` pixels around each proposal's box."""
    boxes = np.array([proposal.box for proposal in proposals])
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], _MIN_BOX_SIDE).max(1, keepdims=True)
    strides = sides * _CROP_SCALE / size
    origins = (boxes[:, :2] + boxes[:, 2:]) / 2 - strides * (size - 1) / 2
    grids = origins[..., None] + strides[..., None] * np.arange(size)
    crops = [
        sample_grid(depth, rows, columns, np.array([proposal.frame_index]))
        for proposal, (columns, rows) in zip(proposals, grids, strict=True)
    ]
    anchors = np.array([proposal.anchor for proposal in proposals], np.float32)
    anchors[:, :2] = (anchors[:, :2] - origins) / strides
    return Crops(np.concatenate(crops, dtype=np.float32), anchors, origins, strides)


def map_batches(
    function: Callable[[list[Item]], list[Result]], items: Sequence[Item], batch_size: int
) -> list[Result]:
    """Applies `function` to batches in parallel, and returns one result for each item.

    The last batch is padded with its last item, because a new shape would recompile.
    """
    last_index = len(items) - 1
    batches = [
        [items[min(start + offset, last_index)] for offset in range(batch_size)]
        for start in range(0, len(items), batch_size)
    ]
    results = run_parallel([partial(function, batch) for batch in batches])
    return list(chain.from_iterable(results))[: len(items)]
