"""The body model's graphs in JAX: each network, followed by the decoding of its outputs."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import Array, Float

from depthjax import kernels
from depthjax.models.body import (
    CELL_SIZE,
    Detector,
    Estimator,
    EstimatorLogits,
    compute_cell_centers,
    create_pose_network,
    decode_joint_positions,
)
from depthjax.structures import JOINT_PARENTS, JOINTS, Tree

_MAX_SURFACE_STEP = 0.015  # relative depth difference between neighboring pixels of one surface
_MAX_DEPTH_BEHIND_JOINTS = 0.12  # of the body's surface, relative to the farthest joint's depth
_BACKGROUND_LOGIT = -0.5  # a pixel with a lower mask logit never joins a neighboring surface
# Moves elbows and hands outward by this fraction of their bone, to the Kinect's convention.
_BONE_EXTENSIONS = np.array([[0.08 if name.endswith(("elbow", "hand")) else 0] for name in JOINTS])
_MAX_DEPTH = 2**16 - 1


def run_detector(frames: Float[Array, "B H W"], *, weights_path: Path) -> tuple[Array, ...]:
    """Returns the fields of `body_model.DetectorOutput`."""
    with kernels.use_full_precision():
        return _run_detector(_load_variables(weights_path)["detector"], frames)


def run_estimator(
    crops: Float[Array, "B H W"], anchors: Float[Array, "B 3"], *, weights_path: Path
) -> tuple[Array, ...]:
    """Returns the fields of `body_model.EstimatorOutput`."""
    with kernels.use_full_precision():
        return _run_estimator(_load_variables(weights_path)["estimator"], crops, anchors)


def run_pose_network(
    crops: Float[Array, "B H W"], anchors: Float[Array, "B 3"], *, weights_path: Path
) -> tuple[Float[Array, "B J 3"]]:
    """Returns the joints in masked crops, as in `body_model.EstimatorOutput`."""
    with kernels.use_full_precision():
        return (_run_pose_network(_load_variables(weights_path)["pose"], crops, anchors),)


@cache
def _load_variables(path: Path) -> Tree:
    tensors = safetensors.numpy.load_file(path)
    with jax.ensure_compile_time_eval():  # the first call may occur while an export is tracing
        return jax.device_put(traverse_util.unflatten_dict(tensors, sep="."))


def _cast_to_float32(variables: Tree) -> Tree:
    """Called inside the jitted functions, so that the ONNX files also store float16 weights."""
    return jax.tree.map(lambda x: x.astype(jnp.float32), variables)


@jax.jit
def _run_detector(variables: Tree, frames: Array) -> tuple[Array, ...]:
    logits: Any = Detector().apply(_cast_to_float32(variables), frames)
    batch_size, height, width = logits.anchors.shape

    def group_by_cell(x: Array) -> Array:
        x = x.reshape(batch_size, height, CELL_SIZE, width, CELL_SIZE).swapaxes(2, 3)
        return x.reshape(batch_size, height, width, -1)

    # The anchor is the pixel with the highest mask logit, because a cell may straddle the outline.
    best = group_by_cell(jnp.where(frames > 0, logits.masks, -jnp.inf)).argmax(-1, keepdims=True)
    depth = jnp.take_along_axis(group_by_cell(frames), best, -1)
    centers = compute_cell_centers(*frames.shape[1:])
    pixels = (
        centers - (CELL_SIZE - 1) / 2 + jnp.concatenate([best % CELL_SIZE, best // CELL_SIZE], -1)
    )
    is_peak = (logits.anchors >= _max_filter_3x3(logits.anchors)) & (depth[..., 0] > 0)
    return (
        jnp.where(is_peak, logits.anchors, -jnp.inf),
        jnp.concatenate([pixels, depth], -1),
        jnp.tile(centers, 2) + jnp.exp(logits.boxes) * jnp.array([-1, -1, 1, 1]),
    )


@jax.jit
def _run_estimator(variables: Tree, crops: Array, anchors: Array) -> tuple[Array, ...]:
    anchors, has_surface = jax.vmap(_snap_to_surface)(crops, anchors)
    logits: Any = Estimator(len(JOINTS)).apply(_cast_to_float32(variables), crops, anchors)
    joints = _decode_joints(logits, anchors)
    # Only the far side is bounded, because an arm can reach far toward a near camera.
    max_depth = joints[..., 2].max(1)[:, None, None] * (1 + _MAX_DEPTH_BEHIND_JOINTS)
    mask = (crops > 0) & (crops < max_depth) & (logits.masks > 0)
    near = -_max_filter_3x3(jnp.where(mask, -crops, -_MAX_DEPTH)) * (1 - _MAX_SURFACE_STEP)
    far = _max_filter_3x3(jnp.where(mask, crops, 0)) * (1 + _MAX_SURFACE_STEP)
    # Where the floor or a chair continues the body's surface, only the logit separates them.
    far = jnp.where((crops >= near) & (crops <= far) & (logits.masks < _BACKGROUND_LOGIT), 0, far)
    near, far = (
        jnp.minimum(limit, _MAX_DEPTH).astype(jnp.uint16)
        for limit in (jnp.maximum(near, 1), jnp.ceil(far))
    )
    presence_logits = jnp.where(has_surface, logits.presence_logits, -jnp.inf)
    return presence_logits, near, far, _postprocess_joints(joints, logits)


@jax.jit
def _run_pose_network(variables: Tree, crops: Array, anchors: Array) -> Array:
    anchors, _ = jax.vmap(_snap_to_surface)(crops, anchors)
    logits: Any = create_pose_network(len(JOINTS)).apply(
        _cast_to_float32(variables), crops, anchors
    )
    return _postprocess_joints(_decode_joints(logits, anchors), logits)


def _decode_joints(logits: EstimatorLogits, anchors: Array) -> Array:
    """Returns column, row and depth. The network gives depth as a log ratio to the anchor's."""
    joints = decode_joint_positions(logits)
    return jnp.concatenate([joints[..., :2], anchors[:, None, 2:] * jnp.exp(joints[..., 2:])], -1)


def _postprocess_joints(joints: Array, logits: EstimatorLogits) -> Array:
    """Applies `_BONE_EXTENSIONS`, and sets the joints that are out of view to NaN."""
    joints += _BONE_EXTENSIONS * (joints - joints[:, np.array(JOINT_PARENTS)])
    return jnp.where(logits.in_view[..., None] > 0, joints, jnp.nan)


def _snap_to_surface(crop: Array, anchor: Array) -> tuple[Array, Array]:
    """Moves an anchor, possibly from another frame, to the closest pixel in position and depth.

    Returns:
        The new anchor, and whether that pixel is close enough to be the same surface.
    """
    pixels = jnp.arange(len(crop))
    squared_distance = (pixels - anchor[0]) ** 2 + (pixels[:, None] - anchor[1]) ** 2
    cost = squared_distance / (len(crop) / 5) ** 2 + ((crop / anchor[2] - 1) / 0.2) ** 2
    row, column = jnp.divmod(cost.argmin(), len(crop))
    is_close = cost[row, column] < 1
    return jnp.stack([column, row, jnp.where(is_close, crop[row, column], anchor[2])]), is_close


def _max_filter_3x3(x: Float[Array, "B H W"]) -> Float[Array, "B H W"]:
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3), (1, 1, 1), "SAME")
