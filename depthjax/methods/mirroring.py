"""Horizontal reflection of clips and examples, which swaps the performer's left and right."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from depthjax.methods.views.base import View
from depthjax.methods.views.joints import Joints
from depthjax.methods.views.key_frames import KeyFrames
from depthjax.methods.views.points import Points
from depthjax.structures import MIRRORED_JOINT_INDICES, Example, PersonClip


def mirror_clip(clip: PersonClip) -> PersonClip:
    """Returns the clip with its columns reversed, and with matching intrinsics and joints."""
    last_column = clip.depth.shape[2] - 1
    intrinsics, joints = clip.intrinsics, clip.joints
    if intrinsics:
        intrinsics = intrinsics._replace(cx=last_column - intrinsics.cx)
    if joints is not None:
        joints = joints[:, MIRRORED_JOINT_INDICES]
        joints[..., 0] = last_column - joints[..., 0]
    depth = np.ascontiguousarray(clip.depth[..., ::-1])
    return replace(clip, depth=depth, intrinsics=intrinsics, joints=joints)


def mirror_arrays(example: Example, views: Mapping[str, View]) -> Example | None:
    """Returns the example of the mirrored clip, or None if a view must be computed again for it."""
    if any(type(view) not in _ARRAY_REFLECTIONS for view in views.values()):
        return None
    return {name: _ARRAY_REFLECTIONS[type(view)](example[name]) for name, view in views.items()}


def _negate_x(coordinates: np.ndarray) -> np.ndarray:
    return np.concatenate([-coordinates[..., :1], coordinates[..., 1:]], -1)


# By exact type, because a subclass may compute another array.
_ARRAY_REFLECTIONS: dict[type[View], Callable[[np.ndarray], np.ndarray]] = {
    Points: _negate_x,
    Joints: lambda joints: _negate_x(joints[:, MIRRORED_JOINT_INDICES]),
    KeyFrames: lambda images: np.ascontiguousarray(images[..., ::-1]),
}
