"""Renders the six actions of the demo data set."""

from collections.abc import Callable

import numpy as np
from jaxtyping import UInt16
from numpy.typing import ArrayLike

from depthjax.synthetic import postures as bones
from depthjax.synthetic.clips import render_clip
from depthjax.synthetic.postures import (
    Postures,
    compute_limb_directions,
    create_standing_postures,
    lean_upper_body,
)

_RIGHT_SIDE = np.array([0, 1])  # masks over (left, right)
_BOTH_SIDES = np.array([1, 1])

# Modifies standing postures in place. It receives an amplitude, which is 0 at rest and about 1 in
# mid-action, and an oscillation in [-1, 1]. Both have shape (T, 1).
Animation = Callable[[Postures, np.ndarray, np.ndarray], None]


def _rotate_bone(
    postures: Postures, bone: slice, side_mask: np.ndarray, abduction: ArrayLike, flexion: ArrayLike
) -> None:
    """Sets a limb bone, in place. Angles are degrees from rest, as scalars or with shape (T, 1)."""
    postures[:, bone] = compute_limb_directions(
        0.1 + side_mask * np.radians(abduction), side_mask * np.radians(flexion)
    )
    postures[:, bones.HAND] = postures[:, bones.FOREARM]


def _animate_wave(postures: Postures, amplitude: np.ndarray, oscillation: np.ndarray) -> None:
    _rotate_bone(postures, bones.UPPER_ARM, _RIGHT_SIDE, 95 * amplitude, 0)
    _rotate_bone(postures, bones.FOREARM, _RIGHT_SIDE, amplitude * (165 + 35 * oscillation), 0)


def _animate_punch(postures: Postures, amplitude: np.ndarray, oscillation: np.ndarray) -> None:
    _rotate_bone(postures, bones.UPPER_ARM, _RIGHT_SIDE, 0, 85 * amplitude**2)
    _rotate_bone(postures, bones.FOREARM, _RIGHT_SIDE, 0, 90 * amplitude**0.5)


def _animate_clap(postures: Postures, amplitude: np.ndarray, oscillation: np.ndarray) -> None:
    _rotate_bone(postures, bones.UPPER_ARM, _BOTH_SIDES, 9 * amplitude, 40 * amplitude)
    abduction = 30 * amplitude * (oscillation - 1)
    _rotate_bone(postures, bones.FOREARM, _BOTH_SIDES, abduction, 95 * amplitude)


def _animate_kick(postures: Postures, amplitude: np.ndarray, oscillation: np.ndarray) -> None:
    _rotate_bone(postures, bones.THIGH, _RIGHT_SIDE, 0, 65 * amplitude)
    _rotate_bone(postures, bones.SHIN, _RIGHT_SIDE, 0, 70 * amplitude**3)


def _animate_bow(postures: Postures, amplitude: np.ndarray, oscillation: np.ndarray) -> None:
    lean_upper_body(postures, np.radians(65) * amplitude[:, 0])


def _animate_squat(postures: Postures, amplitude: np.ndarray, oscillation: np.ndarray) -> None:
    _rotate_bone(postures, bones.UPPER_ARM, _BOTH_SIDES, 0, 90 * amplitude)
    _rotate_bone(postures, bones.FOREARM, _BOTH_SIDES, 0, 100 * amplitude)
    _rotate_bone(postures, bones.THIGH, _BOTH_SIDES, 12 * amplitude, 80 * amplitude)
    _rotate_bone(postures, bones.SHIN, _BOTH_SIDES, 0, -35 * amplitude)
    lean_upper_body(postures, np.radians(20) * amplitude[:, 0])


ACTIONS: dict[str, Animation] = {  # an action's index is part of its clips' seeds
    "wave": _animate_wave,
    "punch": _animate_punch,
    "clap": _animate_clap,
    "kick": _animate_kick,
    "bow": _animate_bow,
    "squat": _animate_squat,
}


def render_demo_clip(
    action: str, performer: int, repetition: int = 0, *, room: bool = False, width: int = 160
) -> UInt16[np.ndarray, "T H W"]:
    """Returns a depth clip of one action, in millimeters.

    Args:
        action: A key of `ACTIONS`.
        performer: The seed of the body, the room, the speed and the amplitude.
        repetition: The seed that distinguishes one performer's clips of the same action.
        room: Whether to render a room. If False, the background is 0.
        width: The frame width in pixels.
    """
    performer_rng = np.random.default_rng(performer)
    speed, max_amplitude = performer_rng.uniform(0.85, 1.12, 2)
    rng = np.random.default_rng([performer, repetition, list(ACTIONS).index(action)])
    frame_count = round(rng.uniform(28, 36) / speed**2)
    phase = np.linspace(0, 1, frame_count)[:, None]
    amplitude = max_amplitude * np.minimum(1, 1.3 * np.sin(np.pi * phase) ** 2)
    postures = create_standing_postures(frame_count)
    ACTIONS[action](postures, amplitude, np.sin(6 * np.pi * phase))
    return render_clip(performer_rng, rng, postures, has_room=room, width=width)
