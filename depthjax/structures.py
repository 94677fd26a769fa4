"""The records that pass between stages, and the skeleton's definition.

Pixel coordinates are (column, row), with the center of the top left pixel at (0, 0). A depth of 0
means "no measurement". Metadata that the source does not provide is None.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, Real

Example = dict[str, Any]  # one clip's model inputs: an array for each view name
Tree = dict[str, Any]  # nested dictionaries of arrays

BACKGROUND_CLASS = "background"

# Left and right are the person's own.
JOINTS = (
    "head", "neck", "pelvis", "left shoulder", "right shoulder", "left elbow", "right elbow",
    "left hand", "right hand", "left hip", "right hip", "left knee", "right knee",
    "left ankle", "right ankle",
)  # fmt: skip
JOINT_PARENTS = (1, 2, 2, 1, 1, 3, 4, 5, 6, 2, 2, 9, 10, 11, 12)  # the pelvis is its own parent
MIRRORED_JOINT_INDICES = np.r_[0:3, np.arange(3, len(JOINTS)).reshape(-1, 2)[:, ::-1].ravel()]


class Intrinsics(NamedTuple):
    """A pinhole camera's focal lengths and principal point, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float

    def subsample(self, stride: int) -> "Intrinsics":
        """Returns the intrinsics of `frame[::stride, ::stride]`."""
        return Intrinsics(*(value / stride for value in self))

    def crop(self, top: int, left: int) -> "Intrinsics":
        """Returns the intrinsics of `frame[top:, left:]`."""
        return self._replace(cx=self.cx - left, cy=self.cy - top)


@dataclass(frozen=True, eq=False)
class DepthFrame:
    """One depth image with its metadata."""

    depth: Real[np.ndarray, "H W"]
    timestamp: float | None = None  # seconds
    intrinsics: Intrinsics | None = None
    depth_scale: float | None = None  # meters per unit of `depth`


@dataclass(frozen=True, eq=False)
class DepthClip:
    """A sequence of depth images with their metadata."""

    depth: Real[np.ndarray, "T H W"]
    timestamps: Float[np.ndarray, " T"] | None = None  # seconds, non-decreasing
    intrinsics: Intrinsics | None = None
    depth_scale: float | None = None  # meters per unit of `depth`

    def select_frames(self, indices: Int[np.ndarray, " t"] | slice) -> Self:
        """Returns the clip with only these frames. A slice does not copy the depth."""
        timestamps = None if self.timestamps is None else self.timestamps[indices]
        return replace(self, depth=self.depth[indices], timestamps=timestamps)


@dataclass(frozen=True, eq=False)
class PersonClip(DepthClip):
    """A clip whose uint16 depth is 0 outside the performer, and which has no blank frame."""

    joints: Float[np.ndarray, "T J 3"] | None = None  # column, row and depth, if already estimated

    def select_frames(self, indices: Int[np.ndarray, " t"] | slice) -> Self:
        """Returns the clip with only these frames, and their joints."""
        joints = None if self.joints is None else self.joints[indices]
        return replace(super().select_frames(indices), joints=joints)


@dataclass(frozen=True)
class Prediction:
    """The classification of one clip."""

    label: str  # the most probable class, even if the clip is not `known`
    probabilities: dict[str, float]  # of every class, in descending order
    synthetic: bool  # whether the model was trained on synthetic data
    embedding: np.ndarray = field(repr=False, compare=False)
    known: bool = True  # False if the open-set classifier rejects the clip
    familiarity: float = 0.0  # the open-set score minus its threshold; `known` if at least 0
    mirrored: bool = False  # whether left and right are swapped, relative to the class's clips
