"""Augmentation and input features of skeleton sequences, whose unit is the spine length."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from depthjax.ops.points import approximate_rotation
from depthjax.structures import JOINT_PARENTS, JOINTS, MIRRORED_JOINT_INDICES

Skeletons = Float[Array, "T J 3"]
# The `noise` of `augment_skeleton`. Stored runs' predictions depend on the order of the keys.
SKELETON_NOISE_SIZES = {
    "amplitude": 4,
    "bones": len(JOINTS),
    "wobble": 3 * len(JOINTS) * 3,
    "camera": 4,
}


def _get_joint_indices(*names: str) -> np.ndarray:
    """Returns the joints' indices. A name such as "hand" gives the left one, then the right."""
    return np.array([i for name in names for i, joint in enumerate(JOINTS) if joint.endswith(name)])


def _create_chain_matrix() -> np.ndarray:
    """Returns a (joint, bone) mask of the kinematic chain from the pelvis to each joint.

    A bone has the index of its child joint.
    """
    chains = np.zeros((len(JOINTS), len(JOINTS)), np.float32)
    for joint, chain in enumerate(chains):
        while joint != JOINT_PARENTS[joint]:
            chain[joint] = 1
            joint = JOINT_PARENTS[joint]
    return chains


_PARENTS = np.array(JOINT_PARENTS)
_CHAIN_MATRIX = _create_chain_matrix()
_HEAD = _get_joint_indices("head")
_PELVIS = _get_joint_indices("pelvis")
_HANDS = _get_joint_indices("hand")
_LIMB_JOINTS = _get_joint_indices("head", "neck", "elbow", "hand", "knee", "ankle")
_LIMB_ROOTS = _get_joint_indices("pelvis", "pelvis", "shoulder", "shoulder", "hip", "hip")
_ARM_BONES = _get_joint_indices("elbow", "hand")
_EXTREMITIES = _get_joint_indices("hand", "ankle", "head")


def interpolate_in_time(
    sequence: Float[Array, "T ..."], times: Float[Array, " t"]
) -> Float[Array, "t ..."]:
    """Interpolates linearly along axis 0, whose first item is at time 0 and last at time 1."""
    positions = times.clip(0, 1)[:, None] * (len(sequence) - 1)
    weights = jnp.maximum(1 - jnp.abs(positions - jnp.arange(len(sequence))), 0)
    return (weights @ sequence.reshape(len(sequence), -1)).reshape(len(times), *sequence.shape[1:])


def mirror_joints(joints: Skeletons) -> Skeletons:
    """Negates x, and swaps the left and right joints."""
    return joints[:, MIRRORED_JOINT_INDICES] * jnp.array([-1, 1, 1])


def augment_skeleton(
    noise: dict[str, Array],
    joints: Skeletons,
    *,
    amplitude: float,
    wobble: float,
    bones: float,
    turn: float,
    depth: float,
) -> Skeletons:
    """Randomly varies a skeleton sequence's motion, proportions and viewpoint.

    Args:
        noise: Vectors from -1 to 1, with the keys and sizes of `SKELETON_NOISE_SIZES`.
        joints: x, y and z in spine lengths.
        amplitude: The log scale of each bone's motion about its mean.
        wobble: The low-frequency drift of a moving bone, as a fraction of its length.
        bones: The log scale of each bone's length.
        turn: The rotation about the vertical axis in radians. It is smaller about the other two.
        depth: The log scale of the z axis.
    """
    bone_vectors = joints - joints[:, _PARENTS]
    lengths, mean_vectors = _compute_norm(bone_vectors), bone_vectors.mean(0)
    gain = noise["amplitude"][0] + 0.5 * noise["amplitude"][1:]
    bone_vectors = mean_vectors + (bone_vectors - mean_vectors) * jnp.exp(amplitude * gain)

    # A moving limb varies more between repetitions than a static one.
    deviation = _compute_temporal_deviation(bone_vectors)
    motion_weight = jnp.minimum(0.25 + 1.5 * deviation / (lengths.mean(0) + 1e-3), 1)
    phase = jnp.pi * jnp.linspace(0, 1, len(joints))[:, None, None]
    offset, first_harmonic, second_harmonic = noise["wobble"].reshape(3, -1, 3)
    drift = 0.8 * offset + jnp.sin(phase) * first_harmonic + jnp.sin(2 * phase) * second_harmonic
    bone_vectors += wobble * lengths * motion_weight * drift

    length_correction = jnp.sqrt(lengths / (_compute_norm(bone_vectors) + 1e-3))
    bone_vectors *= length_correction * jnp.exp(bones * noise["bones"][:, None])
    joints = joints[:, _PELVIS] + _CHAIN_MATRIX @ bone_vectors
    joints *= jnp.exp(jnp.array([0, 0, depth]) * noise["camera"][3])
    return joints @ approximate_rotation(turn * noise["camera"][:3] * jnp.array([0.5, 1, 0.3])).T


def compute_pose_features(joints: Skeletons) -> Float[Array, "T F"]:
    """Returns each frame's relative joint positions, velocities, arm directions and time."""
    trajectories = joints[:, np.r_[_LIMB_JOINTS, _PELVIS]]
    arm_vectors = joints[:, _ARM_BONES] - joints[:, _PARENTS[_ARM_BONES]]
    hands = joints[:, _HANDS]
    features = (
        joints[:, _LIMB_JOINTS] - joints[:, _LIMB_ROOTS],
        trajectories - trajectories.mean(0),
        jnp.tanh(_compute_velocity(trajectories)),
        arm_vectors / (_compute_norm(arm_vectors) + 0.05),
        jnp.tanh(hands[:, :1] - hands[:, 1:]),
        jnp.tanh(hands - joints[:, _HEAD]),
    )
    times = jnp.linspace(-1, 1, len(joints))[:, None]
    return jnp.concatenate([*(part.reshape(len(joints), -1) for part in features), times], -1)


def compute_trajectory_features(joints: Skeletons) -> Float[Array, "T F"]:
    """Returns the trajectories of the hands, ankles and head, normalized for scale and position."""
    trajectories = joints[:, _EXTREMITIES] - joints[:, _EXTREMITIES].mean(0)
    velocity = _compute_velocity(trajectories)
    quarter = len(joints) // 4
    middle = trajectories[quarter : len(joints) - quarter]  # excludes the onset and the return
    features = (
        trajectories / jnp.hypot(_compute_temporal_deviation(trajectories), 0.15),
        velocity / jnp.hypot(_compute_norm(velocity), 0.3),
        jnp.tanh((trajectories - middle.mean(0)) / (1.5 * jnp.sqrt(middle.var(0) + 0.15**2))),
    )
    return jnp.concatenate([part.reshape(len(joints), -1) for part in features], -1)


def _compute_velocity(positions: Array) -> Array:
    """Returns central differences per sixth of the clip, in which a fast hand moves about 1."""
    before = 2 * positions[:1] - positions[1:2]
    after = 2 * positions[-1:] - positions[-2:-1]
    extrapolated = jnp.concatenate([before, positions, after])
    return (extrapolated[2:] - extrapolated[:-2]) * len(positions) / 12


def _compute_norm(vectors: Array) -> Array:
    return jnp.sqrt((vectors**2).sum(-1, keepdims=True))


def _compute_temporal_deviation(vectors: Array) -> Array:
    """Returns each vector's root-mean-square distance from its mean over axis 0."""
    return jnp.sqrt(vectors.var(0).sum(-1, keepdims=True))
