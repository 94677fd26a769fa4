"""The loss functions of the body model's networks. `samples.py` describes their targets."""

import jax
import jax.numpy as jnp
import optax

from depthjax.models.body import (
    CELL_SIZE,
    DetectorLogits,
    EstimatorLogits,
    compute_cell_centers,
    decode_joint_positions,
)
from depthjax.structures import JOINTS, MIRRORED_JOINT_INDICES

Targets = dict[str, jax.Array]
_JOINT_WEIGHTS = jnp.array(
    [2.0 if "hand" in name else 1.3 if "elbow" in name else 0.8 for name in JOINTS]
)
_LEFT_RIGHT_SWAP_PENALTY = 0.35
_MAX_CORRECT_JOINT_ERROR = 0.04  # in crop sizes; about 9 cm for a fully visible adult


def compute_detection_loss(logits: DetectorLogits, targets: Targets) -> jax.Array:
    """Returns the sum of CenterNet's focal loss, an L1 box loss and a mask cross-entropy."""
    probability = jax.nn.sigmoid(logits.anchors)
    heatmap = targets["heatmap"]
    positive_loss = -jax.nn.log_sigmoid(logits.anchors) * (1 - probability) ** 2
    negative_loss = -jax.nn.log_sigmoid(-logits.anchors) * probability**2 * (1 - heatmap) ** 4
    negative_loss *= targets["negative_weights"]
    anchor_loss = jnp.where(heatmap == 1, positive_loss, negative_loss).sum((1, 2)).mean()
    box_errors = jnp.abs(logits.boxes - targets["boxes"]).sum(-1)
    box_loss = (box_errors * targets["box_weights"]).sum((1, 2)).mean()
    return 0.6 * anchor_loss + box_loss + 12 * _compute_mask_loss(logits.masks, targets).mean()


def compute_estimation_loss(
    logits: EstimatorLogits, targets: Targets
) -> tuple[jax.Array, jax.Array]:
    """Returns an estimator's loss, and the fraction of joints in view that it locates correctly.

    Left and right are ambiguous from behind. The loss accepts swapped sides for a small penalty,
    so that the network predicts one of the two skeletons instead of their average.
    """
    is_present, joints, in_view = targets["is_present"], targets["joints"], targets["in_view"]
    unswapped_loss = _compute_joint_loss(logits, joints, in_view)
    swapped_loss = _compute_joint_loss(
        logits, joints[:, MIRRORED_JOINT_INDICES], in_view[:, MIRRORED_JOINT_INDICES]
    )
    joint_loss = jnp.minimum(unswapped_loss, swapped_loss + _LEFT_RIGHT_SWAP_PENALTY)
    person_loss = is_present * (joint_loss + 10 * _compute_mask_loss(logits.masks, targets))
    presence_loss = optax.sigmoid_binary_cross_entropy(
        logits.presence_logits, is_present.astype(float)
    )
    loss = person_loss + 1.5 * presence_loss

    errors = jnp.linalg.norm((decode_joint_positions(logits) - joints)[..., :2], axis=-1)
    is_scored = in_view & is_present[:, None]
    is_correct = errors < _MAX_CORRECT_JOINT_ERROR * logits.masks.shape[-1]
    return loss.mean(), (is_correct & is_scored).sum() / jnp.maximum(is_scored.sum(), 1)


def _compute_mask_loss(mask_logits: jax.Array, targets: Targets) -> jax.Array:
    # optax's cross-entropy uses log1p, which XLA does not vectorize on a CPU.
    signed_logits = jnp.where(targets["mask"], -mask_logits, mask_logits)
    cross_entropy = jnp.log(1 + jnp.exp(jnp.minimum(signed_logits, 60)))
    return (cross_entropy * (targets["depth"] > 0)).mean((1, 2))


def _compute_joint_loss(
    logits: EstimatorLogits, joints: jax.Array, in_view: jax.Array
) -> jax.Array:
    """Returns each sample's heatmap, vote and visibility losses, averaged over the joints."""
    crop_size = logits.masks.shape[-1]
    columns, rows = compute_cell_centers(crop_size, crop_size).reshape(-1, 2).T
    squared_distance = (joints[..., :1] - columns) ** 2 + (joints[..., 1:2] - rows) ** 2
    heatmap = jax.nn.softmax(-squared_distance / (2 * (0.55 * CELL_SIZE) ** 2))
    vote_weights = jax.nn.softmax(-squared_distance / (2 * CELL_SIZE**2))
    heatmap_loss = -(heatmap * jax.nn.log_softmax(logits.heatmap_logits)).sum(-1)
    errors = jnp.abs(logits.coordinate_votes - joints.swapaxes(1, 2)[..., None])
    vote_errors = (errors[:, 0] + errors[:, 1]) / (2 * CELL_SIZE) + 10 * errors[:, 2]
    vote_loss = (vote_weights * vote_errors).sum(-1)
    is_in_crop = (jnp.abs(joints[..., :2] - (crop_size - 1) / 2) < crop_size / 2).all(-1)
    visibility_loss = optax.sigmoid_binary_cross_entropy(logits.in_view, in_view.astype(float))
    position_loss = _JOINT_WEIGHTS * (in_view & is_in_crop) * (heatmap_loss + vote_loss)
    return (position_loss + visibility_loss).mean(-1)
