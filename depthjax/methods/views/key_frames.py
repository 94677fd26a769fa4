"""The view of a clip as its key frames."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import UInt8

from depthjax.backends import JAX_BACKEND, Backend
from depthjax.configs import check_config_field
from depthjax.methods.views.base import View
from depthjax.ops.ranking import METRICS, key_frames
from depthjax.preprocessing.images import (
    FRAMINGS,
    attenuate_static_pixels,
    convert_to_grayscale,
    downsample_to_uint8,
)
from depthjax.structures import Tree


@dataclass(frozen=True)
class KeyFrames(View):
    """Grayscale images of the `k` frames least similar to their successors."""

    metric: str  # one of `METRICS`
    k: int
    framing: str  # one of `FRAMINGS`
    size: int  # the side length in pixels
    supersample: int  # the antialiasing factor along each axis
    still: float = 1.0  # the brightness gain of static pixels
    backend: Backend = field(default=JAX_BACKEND, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_config_field(
            self.metric in METRICS, "input.metric", f"one of {', '.join(METRICS)}", self.metric
        )
        check_config_field(
            self.framing in FRAMINGS, "input.framing", " or ".join(FRAMINGS), self.framing
        )
        check_config_field(0 <= self.still <= 1, "input.still", "from 0 to 1", self.still)

    def __call__(self, clip: np.ndarray, weights: Tree) -> UInt8[np.ndarray, "k size size"]:
        indices = key_frames(clip, self.k, self.metric, backend=self.backend)
        images = convert_to_grayscale(clip, indices, self.framing, self.size * self.supersample)
        return downsample_to_uint8(attenuate_static_pixels(images, self.still), self.supersample)
