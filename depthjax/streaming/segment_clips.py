"""Converts a sequence of one person's observations to a clip."""

from collections.abc import Sequence

import numpy as np

from depthjax.preprocessing.activity import compute_changed_fraction
from depthjax.preprocessing.foreground import fill_holes
from depthjax.preprocessing.frames import sample_grid, subsample_indices
from depthjax.preprocessing.geometry import estimate_intrinsics, unproject
from depthjax.streaming.motion_metrics import TRUNK_INDICES
from depthjax.streaming.observations import Observation
from depthjax.structures import JOINTS, DepthClip, PersonClip

_ANKLE_INDICES = [JOINTS.index("left ankle"), JOINTS.index("right ankle")]
_NECK_INDEX, _PELVIS_INDEX = JOINTS.index("neck"), JOINTS.index("pelvis")
_NOMINAL_INTRINSICS = estimate_intrinsics(240, 320)  # accurate enough to compare strides
_SAMPLED_FRAME_COUNT = 9
_REACH_IN_SPINES = 2.2  # from the trunk's center to the fingertips; a spine is from neck to pelvis


def assemble_clip(observations: Sequence[Observation]) -> DepthClip:
    """Returns a clip of the observations' bounding box; a `PersonClip` if they have joints.

    It omits the tracker's joints, so that a model estimates them as it did in training.
    """
    depth, origin = stack_frames(observations)
    first = observations[0]
    # Frames that repeat in reverse must not move the clock backward.
    times = np.array([observation.timestamp for observation in observations])
    timestamps = times[0] + np.abs(np.diff(times, prepend=times[0])).cumsum()
    intrinsics = first.intrinsics.crop(*origin.tolist()) if first.intrinsics else None
    if first.joints is None:
        return DepthClip(depth, timestamps, intrinsics, first.depth_scale)
    return PersonClip(fill_holes(depth), timestamps, intrinsics, first.depth_scale)


def compute_final_change(observations: Sequence[Observation]) -> float:
    """Returns the area that differs between the first and the last frame, relative to the most."""
    sampled = [
        observations[index] for index in subsample_indices(len(observations), _SAMPLED_FRAME_COUNT)
    ]
    frames = stack_frames(sampled)[0][:, ::2, ::2].astype(np.float32)
    changes = compute_changed_fraction(frames, frames[0])
    return float(changes[-1] / (changes.max() or 1))


def remove_locomotion(observations: Sequence[Observation]) -> list[Observation]:
    """Returns a walking person as if standing: with a fixed trunk, and the legs of one frame.

    That frame is the one whose ankles are nearest to each other. Frames without a trunk joint are
    omitted.
    """
    visible = [
        (observation, observation.joints)
        for observation in observations
        if observation.joints is not None and np.isfinite(observation.joints[TRUNK_INDICES]).all()
    ]
    if not visible:
        return []
    joints = np.array([frame_joints for _, frame_joints in visible])
    centers = joints[:, TRUNK_INDICES].mean(1)
    ankles = unproject(joints[:, _ANKLE_INDICES], _NOMINAL_INTRINSICS)
    stride_lengths = np.linalg.norm(ankles[:, 0] - ankles[:, 1], axis=-1)
    reference_index = int(np.fmin(stride_lengths, np.inf).argmin())
    reference, center = visible[reference_index][0], centers[reference_index]
    pelvis_row, neck_row = joints[reference_index, [_PELVIS_INDEX, _NECK_INDEX], 1]
    reach = round(_REACH_IN_SPINES * abs(pelvis_row - neck_row)) + 1
    rows = np.arange(round(center[1]) - reach, reference.top + len(reference.depth))
    columns = round(center[0]) + np.arange(-reach, reach + 1)
    frames = []
    for (observation, _), (column, row, depth) in zip(visible, centers, strict=True):
        scale = center[2] / depth
        (frame,) = sample_grid(
            observation.depth[None],
            row + scale * (rows - center[1]) - observation.top,
            column + scale * (columns - center[0]) - observation.left,
        )
        shifted = (frame + np.float32(center[2] - depth)).clip(1, np.iinfo(np.uint16).max)
        frames.append(shifted.astype(np.uint16) * (frame > 0))
    clip = np.array(frames)
    is_leg = rows > pelvis_row
    clip[:, is_leg] = frames[reference_index][is_leg]
    return [
        observation._replace(top=int(rows[0]), left=int(columns[0]), depth=frame)
        for (observation, _), frame in zip(visible, clip, strict=True)
    ]


def stack_frames(observations: Sequence[Observation]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (T, h, w) depth in the observations' bounding box, and its top and left."""
    corners = np.array([(observation.top, observation.left) for observation in observations])
    origin = corners.min(0)
    starts = corners - origin
    stops = starts + [observation.depth.shape for observation in observations]
    depth = np.zeros((len(observations), *stops.max(0)), np.uint16)
    for frame, observation, (top, left), (bottom, right) in zip(
        depth, observations, starts, stops, strict=True
    ):
        frame[top:bottom, left:right] = observation.depth
    return depth, origin
