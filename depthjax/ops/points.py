"""Augmentation and positional features of point clouds.

A point has the six channels of `preprocessing.point_clouds.sample_point_clouds`.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def approximate_rotation(angles: Float[Array, " 3"]) -> Float[Array, "3 3"]:
    """Returns the second-order approximation of a rotation by radians about x, y and z."""
    skew = jnp.cross(jnp.eye(3), angles)
    return jnp.eye(3) + skew + skew @ skew / 2


def apply_random_affine(
    noise: Float[Array, "3 3"],
    xyz: Float[Array, "... 3"],
    *,
    turn: float,
    stretch: float,
    shift: float,
) -> Float[Array, "... 3"]:
    """Scales, rotates and translates points.

    Args:
        noise: From -1 to 1. Its rows are for the rotation, the scale and the translation.
        xyz: The points' coordinates.
        turn: The rotation about the vertical axis in radians. It is smaller about the other two.
        stretch: The log scale of x and y. That of z is 1.5 times as large.
        shift: The translation along each axis.
    """
    turn_noise, stretch_noise, shift_noise = noise
    rotation = approximate_rotation(turn * turn_noise * jnp.array([0.5, 1, 0.4]))
    matrix = rotation * jnp.exp(stretch * stretch_noise * jnp.array([1, 1, 1.5]))
    return sum((xyz[..., axis, None] * matrix[:, axis] for axis in range(3)), shift * shift_noise)


def compute_local_positions(points: Float[Array, "T N 6"]) -> Float[Array, "T N 3"]:
    """Returns each point's offset from its frame's motion-weighted centroid, bounded by tanh."""
    xyz, changes = points[..., :3], jnp.maximum(points[..., 3:], 0)
    weights = (changes[..., 2:] ** 2 + 1e-4) * (0.05 + changes[..., :2].max(-1, keepdims=True))
    centroid = (xyz * weights).sum(-2, keepdims=True) / weights.sum(-2, keepdims=True)
    return jnp.tanh(2 * (xyz - centroid))


def compute_clip_relative_positions(points: Float[Array, "T N 6"]) -> Float[Array, "T N 3"]:
    """Returns positions standardized by the clip's motion-weighted moments, bounded by tanh."""
    xyz, weights = points[..., :3], jnp.maximum(points[..., 5:], 0) ** 2 + 1e-4

    def compute_weighted_mean(values: Array) -> Array:
        return (values * weights).mean((0, 1)) / weights.mean()

    offsets = xyz - compute_weighted_mean(xyz)
    return 2 * jnp.tanh(offsets / (2 * jnp.sqrt(compute_weighted_mean(offsets**2) + 0.01)))


def subsample_points(
    noise: Float[Array, " T"],
    pool: Float[Array, "F P C"],
    frame_indices: Int[Array, " T"],
    point_count: int,
) -> Float[Array, "T point_count C"]:
    """Returns evenly spaced points of each frame, from an offset set by `noise` in [-1, 1]."""
    stride = pool.shape[1] // point_count
    offsets = ((noise + 1) / 2 * stride).astype(int)
    grouped = pool[:, : stride * point_count].reshape(len(pool), point_count, stride, -1)
    return grouped[frame_indices, :, offsets]
