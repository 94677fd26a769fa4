"""The view of a clip as point clouds."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from depthjax.methods.views.base import View
from depthjax.preprocessing.point_clouds import sample_point_clouds
from depthjax.structures import Tree


@dataclass(frozen=True)
class Points(View):
    """A pool of `points` points in each of `frames` frames, from `sample_point_clouds`."""

    frames: int
    points: int

    def __call__(self, clip: np.ndarray, weights: Tree) -> Float32[np.ndarray, "frames points 6"]:
        return sample_point_clouds(clip, self.frames, self.points).astype(np.float32)
