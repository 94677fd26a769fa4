"""The angles of a skeleton's joints."""

import numpy as np
from jaxtyping import Float

from depthjax.errors import ArgumentError
from depthjax.structures import JOINTS

# Each angle is at the second joint, between the directions to the first and to the third.
_SIDE_ANGLES = {
    "shoulder": ("hip", "shoulder", "elbow"),
    "elbow": ("shoulder", "elbow", "hand"),
    "hip": ("shoulder", "hip", "knee"),
    "knee": ("hip", "knee", "ankle"),
}
ANGLE_JOINTS = {
    f"{side}_{name}": [JOINTS.index(f"{side} {joint}") for joint in joints]
    for name, joints in _SIDE_ANGLES.items()
    for side in ("left", "right")
}


def compute_joint_angles(
    joints_3d: Float[np.ndarray, "... J 3"],
) -> dict[str, Float[np.ndarray, " ..."]]:
    """Returns the inner angle of each shoulder, elbow, hip and knee, such as `left_knee`.

    Args:
        joints_3d: Positions in the order of `depthjax.JOINTS`, with any leading axes.

    Returns:
        Degrees from 0 to 180, where a straight elbow, hip or knee has 180 and a hanging arm about
        0. An angle is NaN if one of its three joints is.
    """
    joints_3d = np.asarray(joints_3d, float)
    if joints_3d.shape[-2:] != (len(JOINTS), 3):
        raise ArgumentError(f"joints_3d must have shape (..., 15, 3), got {joints_3d.shape}.")
    angles = {}
    for name, (first, vertex, third) in ANGLE_JOINTS.items():
        a, b = (joints_3d[..., end, :] - joints_3d[..., vertex, :] for end in (first, third))
        sine, cosine = np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(-1)
        angles[name] = np.degrees(np.arctan2(sine, cosine))
    return angles
