"""Normalization, filtering and imputation of one person's joints."""

import numpy as np
from jaxtyping import Float

from depthjax.preprocessing.geometry import unproject
from depthjax.structures import JOINT_PARENTS, JOINTS, Intrinsics

_HEAD, _NECK, _PELVIS = map(JOINTS.index, ("head", "neck", "pelvis"))
_MAX_FILTERED_DISPLACEMENT = 0.25  # over two frames, relative to the distance from head to pelvis
# In spine lengths. Without intrinsics, the scale of depth relative to pixels is unknown, so this
# is an assumption, which augmentation varies.
_CAMERA_DISTANCE = 5.0
_MAX_COORDINATE = 6.0  # in spine lengths
_SPINE_TO_NECK_RATIO = 2.2  # of the neck-to-pelvis distance to the head-to-neck distance


def normalize_joints(joints: Float[np.ndarray, "T J 3"]) -> Float[np.ndarray, "T J 3"]:
    """Converts joints to 3D coordinates that do not depend on the person's size or position.

    Args:
        joints: Column, row and depth, or NaN where a joint is not visible.

    Returns:
        Finite x, y and z in spine lengths from the pelvis's median position. They are all 0 if no
        joint is ever visible.
    """
    if np.isnan(joints).all():
        return np.zeros(joints.shape, np.float32)
    joints = _impute_missing_joints(joints)
    spine_lengths = np.linalg.norm((joints[:, _NECK] - joints[:, _PELVIS])[:, :2], axis=-1)
    spine_length = max(float(np.quantile(spine_lengths, 0.75)), 1.0)  # bending foreshortens it
    center = np.median(joints[:, _PELVIS], axis=0)
    # A virtual camera that looks at the pelvis from a fixed number of spine lengths.
    focal_length = spine_length * _CAMERA_DISTANCE
    joints[..., 2] *= _CAMERA_DISTANCE / max(center[2], 1e-6)
    normalized = unproject(joints, Intrinsics(focal_length, focal_length, *center[:2]))
    normalized[..., 2] -= _CAMERA_DISTANCE
    return normalized.clip(-_MAX_COORDINATE, _MAX_COORDINATE).astype(np.float32)


def median_filter_joints(joints: Float[np.ndarray, "T J 3"]) -> Float[np.ndarray, "T J 3"]:
    """Applies a three-frame median to each joint whose previous and next positions are close.

    That removes jitter and single-frame jumps, and keeps fast motion at any frame rate.
    """
    before, current, after = joints[:-2], joints[1:-1], joints[2:]
    torso = np.linalg.norm((current[:, _HEAD] - current[:, _PELVIS])[:, :2], axis=-1)
    displacement = np.linalg.norm((after - before)[..., :2], axis=-1)
    is_slow = displacement < _MAX_FILTERED_DISPLACEMENT * torso[:, None]
    filtered = joints.copy()
    filtered[1:-1][is_slow] = np.median([before[is_slow], current[is_slow], after[is_slow]], axis=0)
    return filtered


def _impute_missing_joints(joints: np.ndarray) -> np.ndarray:
    """Interpolates NaNs in time, and extrapolates a never visible joint along its parent's bone."""
    imputed, times = joints.astype(np.float64), np.arange(len(joints))
    is_visible = ~np.isnan(joints).any(-1)
    is_ever_visible = is_visible.any(0)
    for joint in np.flatnonzero(is_ever_visible & ~is_visible.all(0)).tolist():
        mask = is_visible[:, joint]
        for axis in range(3):
            imputed[:, joint, axis] = np.interp(times, times[mask], joints[mask, joint, axis])
    if not is_ever_visible[_PELVIS]:  # as for a person who is visible from the waist up
        neck, head = (
            imputed[:, joint] if is_ever_visible[joint] else imputed[:, is_ever_visible].mean(1)
            for joint in (_NECK, _HEAD)
        )
        imputed[:, _PELVIS] = neck + (neck - head) * (_SPINE_TO_NECK_RATIO, _SPINE_TO_NECK_RATIO, 0)
    for joint in (_NECK, _HEAD, *range(_PELVIS + 1, len(JOINTS))):  # parents first
        if not is_ever_visible[joint]:
            parent = JOINT_PARENTS[joint]
            imputed[:, joint] = 2 * imputed[:, parent] - imputed[:, JOINT_PARENTS[parent]]
    return imputed
