"""The view of a clip as the four-stream paper's images."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import UInt8

from depthjax.backends import JAX_BACKEND, Backend
from depthjax.configs import check_config_field
from depthjax.methods.views.base import View
from depthjax.ops.motion import temporal_motion_frames
from depthjax.preprocessing.frames import (
    compute_bounding_box,
    compute_foreground_statistics,
    resize_nearest,
)
from depthjax.preprocessing.images import (
    FRAMINGS,
    MAX_BRIGHTNESS,
    MIN_BRIGHTNESS,
    attenuate_static_pixels,
    convert_to_grayscale,
    downsample_to_uint8,
)
from depthjax.preprocessing.morphology import mean_filter
from depthjax.preprocessing.sampling import sample_frames_by_motion
from depthjax.structures import Tree

STREAMS = ("depth", "xy", "yz", "xz")
_MIN_IMAGE_SIZE = 32
_FRONT_GAIN = 6  # xy saturates at a sixth of a chunk's maximum possible change
_OCCUPANCY_GAIN = 1.5  # yz and xz saturate at two thirds of it


@dataclass(frozen=True)
class StreamPictures(View):
    """A depth image and three motion images, in the order of `STREAMS`, for each time step."""

    framing: str  # one of `FRAMINGS`
    size: int  # the side length in pixels
    supersample: int  # the antialiasing factor along each axis
    frames: int  # sampled at equal intervals of motion; 0 keeps all
    length: int  # of a motion chunk, in frames
    stride: int  # between motion chunks, in frames
    edge_pad: bool  # whether to repeat the first and last frames, to center the chunks
    bins: int  # of depth, in the side and top projections
    still: float = 1.0  # the brightness gain of the depth image's static pixels
    backend: Backend = field(default=JAX_BACKEND, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_config_field(
            self.framing in FRAMINGS, "input.framing", " or ".join(FRAMINGS), self.framing
        )
        check_config_field(
            self.size >= _MIN_IMAGE_SIZE, "input.size", f"at least {_MIN_IMAGE_SIZE}", self.size
        )
        check_config_field(0 <= self.still <= 1, "input.still", "from 0 to 1", self.still)

    def __call__(self, clip: np.ndarray, weights: Tree) -> UInt8[np.ndarray, "steps 4 size size"]:
        size = self.size * self.supersample
        images = convert_to_grayscale(clip, self._sample_frame_indices(clip), self.framing, size)
        padding = self.length - 2 if self.edge_pad else 0  # gives T - 1 chunks at a stride of 1
        xy, yz, xz = temporal_motion_frames(
            images.take(np.arange(len(images) + padding) - padding // 2, axis=0, mode="clip"),
            self.length,
            self.stride,
            bins=self.bins,
            near_far=(MIN_BRIGHTNESS, MAX_BRIGHTNESS),
            backend=self.backend,
        )
        pair_count = self.length - 1
        streams = [
            attenuate_static_pixels(images, self.still)[: len(xy)],
            xy * (_FRONT_GAIN / pair_count),
        ]
        blur_size = size // self.bins + 1
        for change_counts in (yz, xz):
            brightness = (change_counts * (_OCCUPANCY_GAIN / pair_count)).clip(0, 1)
            resized = resize_nearest(brightness, size, size)
            streams.append(mean_filter(resized, (1, blur_size, blur_size)))
        return np.stack([downsample_to_uint8(stream, self.supersample) for stream in streams], 1)

    def _sample_frame_indices(self, clip: np.ndarray) -> np.ndarray:
        if not self.frames:
            return np.arange(len(clip))
        cropped = clip[:, *compute_bounding_box(clip)]
        return sample_frames_by_motion(cropped, compute_foreground_statistics(cropped), self.frames)
