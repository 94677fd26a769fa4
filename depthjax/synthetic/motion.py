"""Procedural motion. It is generic, and does not imitate any action of a benchmark."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from depthjax.synthetic import postures as bones
from depthjax.synthetic.postures import (
    Postures,
    compute_limb_directions,
    create_standing_postures,
    lean_upper_body,
    solve_arm_kinematics,
)
from depthjax.synthetic.solids import normalize_vectors

_WRIST_REST_POSITION = np.array([0.1, -0.97, -0.06])  # in arm lengths from the shoulder
_GESTURE_STYLES = ("right", "left", "mirrored", "parallel", "independent", "independent")


def sample_gesture(rng: np.random.Generator, base_postures: Postures) -> Postures:
    """Returns `base_postures` with wrists that go from rest through random waypoints and back.

    Either one arm moves, or both do: mirrored, in parallel or independently.
    """
    waypoint_count = rng.integers(1, 7)
    waypoints = normalize_vectors(
        rng.normal((0.1, 0.05, -0.65), (0.55, 0.7, 0.5), (waypoint_count, 2, 3))
    )
    waypoints *= rng.uniform(0.35, 1.15, (waypoint_count, 2, 1))
    style = _GESTURE_STYLES[rng.integers(len(_GESTURE_STYLES))]
    if style in ("right", "left"):
        resting_side = 0 if style == "right" else 1
        waypoints[:, resting_side] = _WRIST_REST_POSITION + rng.normal(0, 0.04, 3)
    elif style in ("mirrored", "parallel"):
        waypoints[:, 1] = waypoints[:, 0]
        if style == "parallel":
            waypoints[:, 1, 0] = -waypoints[:, 0, 0] - 0.6
    rest_positions = np.broadcast_to(_WRIST_REST_POSITION, (2, 3))
    wrists = _interpolate_waypoints(rest_positions, waypoints, len(base_postures))

    # A wrist that crosses the trunk must pass in front of it.
    x, y, z = np.moveaxis(wrists, -1, 0)
    trunk_overlap = (-x * 8).clip(0, 1) * ((0.6 - y) * 5).clip(0, 1)
    wrists[..., 2] += trunk_overlap * (np.minimum(z, -0.33) - z)

    postures = base_postures.copy()
    solve_arm_kinematics(postures, wrists, rng.normal((0.6, -0.7, 0.35), 0.3, (2, 3)))
    hand_noise = rng.normal(0, 0.25, (2, 3))
    postures[:, bones.HAND] = normalize_vectors(postures[:, bones.HAND] + hand_noise)
    return postures


def sample_standing_motion(rng: np.random.Generator, frame_count: int) -> Postures:
    """Returns the postures of a standing person, who may lift a leg, bend the knees or lean."""
    postures = create_standing_postures(frame_count)
    waypoint_count = rng.integers(1, 4)

    def sample_trajectories(*ranges: tuple[float, float]) -> np.ndarray:
        """Returns (len(ranges), T) angles that start and end at 0."""
        low, high = np.transpose(ranges)
        waypoints = rng.uniform(low, high, (waypoint_count, len(ranges)))
        return _interpolate_waypoints(np.zeros(len(ranges)), waypoints, frame_count).T

    abduction, hip_flexion, knee_flexion = np.zeros((3, frame_count, 2))
    abduction += rng.uniform(-0.03, 0.16)
    variant = rng.random()
    side = rng.integers(2)
    if variant < 0.18:  # lifts a leg
        angles = sample_trajectories((-0.1, 1.0), (-0.5, 1.5), (0, 1.4))
        abduction[:, side], hip_flexion[:, side], knee_flexion[:, side] = angles
    elif variant < 0.3:  # squats or lunges
        bend = sample_trajectories((0.2, 1.5)).T
        hip_flexion += bend * (1, rng.choice([1, rng.uniform(-0.3, 1)]))
        knee_flexion += bend * 1.45
        abduction += bend * rng.uniform(0, 0.3)
    postures[:, bones.THIGH] = compute_limb_directions(abduction, hip_flexion)
    postures[:, bones.SHIN] = compute_limb_directions(
        abduction * 0.8, hip_flexion - knee_flexion - 0.05
    )
    lean_scale = rng.choice([0.1, 0.3, 1], p=[0.5, 0.3, 0.2])
    lean_angles = lean_scale * sample_trajectories((-0.25, 1.5), (-0.4, 0.4), (-0.9, 0.9))
    lean_upper_body(postures, *lean_angles)
    return postures


def sample_seated_postures(rng: np.random.Generator, frame_count: int) -> Postures:
    """Returns one seated posture, with the hands on the lap or a desk, `frame_count` times."""
    postures = create_standing_postures(frame_count)
    abduction = rng.uniform(-0.1, 0.45) + rng.normal(0, 0.08, 2)
    postures[:, bones.THIGH] = compute_limb_directions(abduction, rng.normal(1.48, 0.1, 2))
    postures[:, bones.SHIN] = compute_limb_directions(
        rng.normal(0, 0.12, 2), rng.normal(rng.normal(0, 0.3), 0.15, 2)
    )
    wrists = rng.normal((-0.08, -0.55, -0.6), (0.12, 0.13, 0.1), (2, 3))
    solve_arm_kinematics(
        postures, np.broadcast_to(wrists, (frame_count, 2, 3)), np.array([0.5, -0.8, 0.4])
    )
    lean_upper_body(postures, *rng.normal((0.1, 0, 0), (0.22, 0.07, 0.2)))
    return postures


def _interpolate_waypoints(rest: np.ndarray, waypoints: np.ndarray, frame_count: int) -> np.ndarray:
    """Returns a smooth trajectory from `rest` through `waypoints` and back to `rest`."""
    knots = np.concatenate([[rest], waypoints, [rest]])
    return PchipInterpolator(np.linspace(0, 1, len(knots)), knots)(np.linspace(0, 1, frame_count))
