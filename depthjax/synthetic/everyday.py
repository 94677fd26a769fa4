"""Renders everyday movements, which are the negatives of open-set calibration."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt16

from depthjax.synthetic import postures as bones
from depthjax.synthetic.clips import render_clip
from depthjax.synthetic.motion import sample_seated_postures
from depthjax.synthetic.postures import (
    Postures,
    compute_limb_directions,
    create_standing_postures,
    lean_upper_body,
)
from depthjax.synthetic.solids import create_rotation_matrix, normalize_vectors

Movement = tuple[Postures, Float[np.ndarray, "T 3"]]  # postures, and displacements in meters
_GAIT_PHASE_OFFSETS = np.array([0, np.pi])  # left, right


def _sample_standing(rng: np.random.Generator, times: np.ndarray) -> Movement:
    postures = create_standing_postures(len(times))
    sway = np.sin(rng.uniform(2, 7, (3, 1)) * times + rng.uniform(0, 7, (3, 1)))
    lean_upper_body(postures, *rng.uniform(0, 0.06) * sway)
    return postures, 0.02 * sway.T * (1, 0, 1)


def _sample_walking(rng: np.random.Generator, times: np.ndarray) -> Movement:
    postures = create_standing_postures(len(times))
    stride_count = rng.uniform(1, 1.8)
    amplitude = rng.uniform(0.25, 0.45)
    phase = 2 * np.pi * (stride_count * times[:, None] + rng.random()) + _GAIT_PHASE_OFFSETS
    hip_flexion = amplitude * np.sin(phase)
    knee_flexion = 2.2 * amplitude * np.cos(phase).clip(0) ** 2
    postures[:, bones.THIGH] = compute_limb_directions(0.04, hip_flexion + 0.08)
    postures[:, bones.SHIN] = compute_limb_directions(0.02, hip_flexion - knee_flexion - 0.05)
    postures[:, bones.UPPER_ARM] = compute_limb_directions(0.12, -0.7 * hip_flexion)
    postures[:, bones.FOREARM] = compute_limb_directions(0.06, 0.3 - hip_flexion)
    postures[:, bones.HAND] = postures[:, bones.FOREARM]
    rotation = create_rotation_matrix(rng.uniform(-np.pi, np.pi))
    return postures @ rotation, np.outer(3 * amplitude * stride_count * (0.5 - times), rotation[2])


def _sample_sitting_down(rng: np.random.Generator, times: np.ndarray) -> Movement:
    progress = np.sin(np.pi / 2 * (1.4 * times - 0.2).clip(0, 1)) ** 2
    standing = create_standing_postures(len(times))
    seated = sample_seated_postures(rng, len(times))
    postures = normalize_vectors(standing + progress[:, None, None] * (seated - standing))
    lean_upper_body(postures, rng.uniform(0.3, 0.8) * np.sin(np.pi * progress))
    rotation = create_rotation_matrix(rng.normal(0, 0.5))
    return postures @ rotation, np.outer(0.4 * progress, rotation[2])


def _sample_standing_up(rng: np.random.Generator, times: np.ndarray) -> Movement:
    return _sample_sitting_down(rng, times[::-1])


def _sample_turning(rng: np.random.Generator, times: np.ndarray) -> Movement:
    postures, displacements = _sample_standing(rng, times)
    yaws = rng.choice([-1, 1]) * rng.uniform(1.2, np.pi) * np.sin(np.pi / 2 * times) ** 2
    return postures @ np.stack([create_rotation_matrix(yaw) for yaw in yaws]), displacements


# Each function receives frame times from 0 to 1. A movement's index is part of its clips' seeds.
MOVEMENTS: dict[str, Callable[[np.random.Generator, np.ndarray], Movement]] = {
    "standing": _sample_standing,
    "walking": _sample_walking,
    "sitting down": _sample_sitting_down,
    "standing up": _sample_standing_up,
    "turning": _sample_turning,
}


def render_everyday_clip(
    movement: str, seed: int, *, frame_count: int = 24, width: int = 240
) -> UInt16[np.ndarray, "T H W"]:
    """Returns a masked clip in millimeters, for a key of `MOVEMENTS`. `seed` selects the person."""
    rng = np.random.default_rng([seed, list(MOVEMENTS).index(movement)])
    postures, displacements = MOVEMENTS[movement](rng, np.linspace(0, 1, frame_count))
    return render_clip(rng, rng, postures, displacements, width=width)
