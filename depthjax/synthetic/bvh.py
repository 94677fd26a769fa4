"""Reads motion capture from BVH files."""

import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from depthjax.errors import DamagedFileError, UnsupportedFormatError
from depthjax.synthetic.postures import Postures
from depthjax.synthetic.solids import normalize_vectors

# Matches the start of a node, or the brace that closes one.
_NODE_PATTERN = re.compile(
    r"(?:ROOT|JOINT|End)\s+(?P<name>\S+)\s*\{\s*OFFSET(?P<offset>(?:\s+\S+){3})"
    r"(?:\s+CHANNELS\s+\d+(?P<channels>(?:\s+[XYZ]\w+)*))?|\}"
)
# The names of each limb's three joints in CMU's conversions, Mixamo and Poser.
_ARM_PATTERNS = ("shldr|arm|upperarm|humerus", "forearm|lowerarm|radius", "hand|wrist")
_LEG_PATTERNS = ("thigh|upleg|upperleg|femur", "shin|leg|lowerleg|calf|tibia", "foot|ankle")
_SIDE_PATTERNS = ("l|left", "r|right")


def read_bvh(path: Path, fps: float) -> Postures:
    """Reads the postures of a BVH file whose y axis points up.

    Args:
        path: The BVH file.
        fps: The approximate frame rate of the result. A lower rate in the file is unchanged.

    Raises:
        DamagedFileError: The file cannot be parsed.
        UnsupportedFormatError: A required joint has none of the known names.
    """
    try:
        hierarchy, motion = path.read_text(encoding="utf-8").split("MOTION")
        _, _, frame_time_line, *frame_lines = motion.splitlines()
        frame_seconds = float(frame_time_line.split()[-1])
        stride = max(1, round(1 / (fps * frame_seconds)))
        channel_values = np.loadtxt(frame_lines[::stride], ndmin=2)
        return _compute_postures(*_compute_node_positions(hierarchy, channel_values))
    except UnsupportedFormatError as error:
        raise type(error)(f"Cannot read {path} as a human skeleton: {error}.") from error
    except (ValueError, IndexError, ZeroDivisionError) as error:
        raise DamagedFileError(f"Cannot parse {path} as BVH: {error}.") from error


def _compute_node_positions(
    hierarchy: str, channel_values: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Returns the normalized node names, and (node, frame, 3) positions relative to the root."""
    names, positions = [], []
    channel_offset = 0
    parent_stack = [(np.zeros((len(channel_values), 3)), np.eye(3))]
    for node in _NODE_PATTERN.finditer(hierarchy):
        if node[0] == "}":
            parent_stack.pop()
            continue
        parent_position, rotation = parent_stack[-1]
        position = parent_position + rotation @ np.array(node["offset"].split(), float)
        channels = (node["channels"] or "").split()
        rotation_indices = [i for i, name in enumerate(channels) if name.endswith("rotation")]
        if rotation_indices:
            axis_order = "".join(channels[i][0] for i in rotation_indices)
            angles = channel_values[:, channel_offset:][:, rotation_indices]
            rotation = rotation @ Rotation.from_euler(axis_order, angles, degrees=True).as_matrix()
        channel_offset += len(channels)
        parent_stack.append((position, rotation))
        names.append(re.sub(r".*:|[_.]", "", node["name"]).lower())
        positions.append(position * (1, 1, -1))  # in BVH, z points toward the viewer
    return names, np.array(positions)


def _compute_postures(names: list[str], positions: np.ndarray) -> Postures:
    def find_node(pattern: str) -> int:
        for index, name in enumerate(names):
            if re.fullmatch(pattern, name):
                return index
        raise UnsupportedFormatError(f"expected a joint whose name matches {pattern}")

    def get_limb_positions(joint_patterns: tuple[str, ...], side_pattern: str) -> np.ndarray:
        """Returns the limb's three joints, and the next node with a different position."""
        indices = [find_node(f"({side_pattern})({joint})") for joint in joint_patterns]
        tip_index = indices[-1] + 1
        while np.allclose(positions[tip_index], positions[indices[-1]]):
            tip_index += 1
        return positions[[*indices, tip_index]]

    # Both have the axes (joint, side, frame, 3).
    arms = np.stack([get_limb_positions(_ARM_PATTERNS, side) for side in _SIDE_PATTERNS], 1)
    legs = np.stack([get_limb_positions(_LEG_PATTERNS, side) for side in _SIDE_PATTERNS], 1)
    shoulders, hips = arms[0], legs[0]
    waist = positions[find_node("chest|spine1|upperback|spine")]
    collar = shoulders.mean(0)
    trunk = [
        waist - hips.mean(0),
        collar - waist,
        positions[find_node("head")] - collar,
        shoulders[0] - shoulders[1],
        hips[0] - hips[1],
    ]
    bones = np.concatenate([trunk, *np.diff(arms, axis=0), *np.diff(legs, axis=0)])
    return normalize_vectors(bones).swapaxes(0, 1).astype(np.float32)
