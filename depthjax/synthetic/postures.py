"""Postures as one unit direction per bone, which makes them independent of body proportions.

A person at rest faces the camera, along -z, with their left side toward +x.
"""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from depthjax.synthetic.solids import (
    create_orthonormal_frames,
    create_rotation_matrix,
    normalize_vectors,
)

# Bone indices. `SHOULDERS` and `HIPS` point to the left. A limb's slice selects (left, right).
LOWER_SPINE, UPPER_SPINE, NECK, SHOULDERS, HIPS = range(5)
UPPER_ARM, FOREARM, HAND, THIGH, SHIN, FOOT = (slice(n, n + 2) for n in range(5, 17, 2))
_UPPER_BODY = np.r_[0:4, 5:11]
_MIRRORED_BONE_INDICES = np.r_[0:5, np.arange(5, 17).reshape(-1, 2)[:, ::-1].ravel()]
_SIDE_SIGNS = np.array([[1.0, 1, 1], [-1, 1, 1]])  # maps an outward x to (left, right)

Postures = Float[np.ndarray, "T 17 3"]


def create_standing_postures(frame_count: int) -> Postures:
    """Returns the rest posture, upright with the arms down, repeated `frame_count` times."""
    trunk = [(0, 1, 0), (0, 1, 0), (0, 1, -0.15), (1, 0, 0), (1, 0, 0)]
    left_arm = [(0.12, -1, 0.05), (0.06, -1, -0.2), (0, -1, -0.2)]
    left_leg = [(0.05, -1, 0), (0.02, -1, 0.06), (0.2, -0.25, -1)]
    limb_pairs = np.array([*left_arm, *left_leg])[:, None] * _SIDE_SIGNS
    return np.tile(normalize_vectors(np.concatenate([trunk, *limb_pairs])), (frame_count, 1, 1))


def compute_limb_directions(
    abduction: ArrayLike, flexion: ArrayLike
) -> Float[np.ndarray, "... 2 3"]:
    """Returns the directions of a left and a right bone.

    Args:
        abduction: The outward angle from straight down. Its last axis is (left, right).
        flexion: The forward angle from straight down, with the same axes.
    """
    abduction, flexion = np.broadcast_arrays(abduction, flexion)
    x = np.sin(abduction)
    y = -np.cos(abduction) * np.cos(flexion)
    z = -np.cos(abduction) * np.sin(flexion)
    return np.stack([x, y, z], -1) * _SIDE_SIGNS


def lean_upper_body(
    postures: Postures, forward: ArrayLike, lateral: ArrayLike = 0, twist: ArrayLike = 0
) -> None:
    """Rotates the upper body about the hips, in place. Each angle is a scalar or has shape (T,).

    The lower spine rotates by about 80% of the angle.
    """
    angles = np.broadcast_arrays(twist, np.negative(forward), lateral, np.zeros(len(postures)))[:3]
    rotations = np.stack([create_rotation_matrix(*row) for row in zip(*angles, strict=True)])
    original_spine = postures[:, LOWER_SPINE].copy()
    postures[:, _UPPER_BODY] = postures[:, _UPPER_BODY] @ rotations
    postures[:, LOWER_SPINE] = normalize_vectors(postures[:, LOWER_SPINE] + 0.25 * original_spine)


def solve_arm_kinematics(
    postures: Postures, wrists: Float[np.ndarray, "T 2 3"], elbow_directions: np.ndarray
) -> None:
    """Sets both arms by two-bone inverse kinematics, in place.

    Args:
        postures: The postures to modify.
        wrists: The target positions in arm lengths, relative to each shoulder. The coordinate
            frame rotates with the chest, and its x axis points outward.
        elbow_directions: The direction in which each elbow bends, in the same frame.
    """
    distance = np.linalg.norm(wrists, axis=-1, keepdims=True).clip(0.25, 0.995)
    arm_frames = create_orthonormal_frames(wrists, elbow_directions)
    elbow_offset = arm_frames[..., 0, :] * np.sqrt(1 - distance**2)
    wrist_offset = arm_frames[..., 2, :] * distance
    spine_frames = create_orthonormal_frames(postures[:, UPPER_SPINE], postures[:, SHOULDERS])
    left, forward, up = np.moveaxis(spine_frames, 1, 0)
    chest_frames = np.stack([left, up, -forward], 1)
    postures[:, UPPER_ARM] = (wrist_offset + elbow_offset) * _SIDE_SIGNS @ chest_frames
    postures[:, FOREARM] = (wrist_offset - elbow_offset) * _SIDE_SIGNS @ chest_frames
    postures[:, HAND] = postures[:, FOREARM]


def mirror_postures(postures: Postures) -> Postures:
    """Returns the postures with left and right exchanged."""
    mirrored = postures[:, _MIRRORED_BONE_INDICES] * _SIDE_SIGNS[1]
    mirrored[:, [SHOULDERS, HIPS]] *= -1
    return mirrored


def align_to_camera(postures: Postures) -> Postures:
    """Returns each posture rotated about y, so that its hips are parallel to the image plane."""
    hip_x, _, hip_z = postures[:, HIPS].T
    angle = np.arctan2(hip_z, hip_x)[:, None]
    x, y, z = np.moveaxis(postures, -1, 0)
    return np.stack(
        [x * np.cos(angle) + z * np.sin(angle), y, z * np.cos(angle) - x * np.sin(angle)], -1
    )
