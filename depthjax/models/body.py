"""The body model's networks: a person detector for frames, and estimators for crops of a person.

Their inputs are depth ratios, so they depend on neither the depth unit nor the intrinsics.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

CELL_SIZE = 4  # the stride of the finest feature map, in pixels


class DetectorLogits(NamedTuple):
    """The detector's raw outputs. An anchor is the center of a person's visible trunk and head."""

    anchors: Float[Array, "B h w"]  # logits that the cell contains an anchor
    boxes: Float[Array, "B h w 4"]  # log distances in pixels to the left, top, right and bottom
    masks: Float[Array, "B H W"]  # logits that the pixel belongs to any person


class EstimatorLogits(NamedTuple):
    """An estimator's raw outputs for the person at each crop's anchor."""

    presence_logits: Float[Array, " B"]  # that the anchor is on a person
    masks: Float[Array, "B H W"]  # logits that the pixel belongs to that person
    in_view: Float[Array, "B J"]  # logits that the joint is inside the frame
    heatmap_logits: Float[Array, "B J cells"]  # that the cell contains the joint
    # Each cell's estimate of the joint's column, row and log depth ratio to the anchor.
    coordinate_votes: Float[Array, "B 3 J cells"]


class UNet(nn.Module):
    """A residual U-Net whose output has a stride of `CELL_SIZE`."""

    widths: tuple[int, ...]  # channels at each level, from fine to coarse
    bottleneck_layer_count: int

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"], *, train: bool) -> tuple[Array, Array]:
        """Returns each cell's features, and the spatial mean of the coarsest features."""

        def apply_conv_block(x: Array, width: int, kernel_size: int = 3, stride: int = 1) -> Array:
            x = nn.Conv(width, (kernel_size, kernel_size), stride, use_bias=False)(x)
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.95)(x))

        skips = []
        for level, width in enumerate(self.widths):
            if level == 0:
                x = apply_conv_block(x, width, kernel_size=CELL_SIZE + 2, stride=CELL_SIZE)
            else:
                x = apply_conv_block(x, width, stride=2)
            x += apply_conv_block(x, width)
            skips.append(x)
        for _ in range(self.bottleneck_layer_count):
            x += apply_conv_block(x, self.widths[-1])
        global_features = x.mean((1, 2))
        for skip in reversed(skips[:-1]):
            # Sub-pixel upsampling gives each of a coarse cell's four fine cells distinct features.
            x = skip + _shuffle_pixels(nn.Dense(4 * skip.shape[-1])(x), 2)
            x += apply_conv_block(x, skip.shape[-1])
        return x, global_features


class Detector(nn.Module):
    """A CenterNet-style person detector, with a segmentation head."""

    widths: tuple[int, ...] = (32, 64, 112, 128)

    @nn.compact
    def __call__(self, depth: Float[Array, "B H W"], *, train: bool = False) -> DetectorLogits:
        """Returns the logits for frames whose depth has any unit, and is 0 where it is invalid."""
        is_valid, log_depth = _compute_log_depth(depth)
        mean = log_depth.sum((1, 2), keepdims=True) / (is_valid.sum((1, 2), keepdims=True) + 1e-6)
        channels = [
            is_valid,
            is_valid * jnp.tanh(log_depth - mean),
            *_compute_gradient_features(is_valid, log_depth),
        ]
        features, _ = UNet(self.widths, 1)(jnp.stack(channels, -1), train=train)
        outputs = _create_head(5 + CELL_SIZE**2)(features)
        masks = _shuffle_pixels(outputs[..., 5:], CELL_SIZE)[..., 0]
        # The constant offsets are priors for the untrained head.
        return DetectorLogits(outputs[..., 0] - 4, outputs[..., 1:5] + 2.5, masks - 2)


class Estimator(nn.Module):
    """Estimates one person's presence, mask and joints in a square crop."""

    num_joints: int
    widths: tuple[int, ...] = (48, 88, 144)

    @nn.compact
    def __call__(
        self, depth: Float[Array, "B H W"], anchors: Float[Array, "B 3"], *, train: bool = False
    ) -> EstimatorLogits:
        """Returns the logits for the person at each anchor, which is a column, row and depth."""
        batch_size, crop_size, _ = depth.shape
        column, row, anchor_depth = anchors.T[..., None, None]
        pixels = jnp.arange(crop_size)
        column_weights = jnp.exp(-((pixels - column) ** 2) / 50)
        anchor_heatmap = column_weights * jnp.exp(-((pixels[:, None] - row) ** 2) / 50)
        is_valid, log_depth = _compute_log_depth(depth)
        log_ratio = log_depth - jnp.log(anchor_depth)
        # Invalid depth is encoded as far, so that a masked person resembles one in a large room.
        levels = [jnp.where(is_valid, jnp.tanh(log_ratio / scale), 1) for scale in (0.07, 0.35)]
        gradients = _compute_gradient_features(is_valid, log_depth)
        channels = jnp.stack([is_valid, anchor_heatmap, *levels, *gradients], -1)
        features, global_features = UNet(self.widths, 2)(channels, train=train)

        # Flax names layers in construction order, and those names are the stored weight keys.
        mask_head = _create_head(CELL_SIZE**2)
        joint_head = _create_head(4 * self.num_joints)
        global_head = _create_head(1 + self.num_joints)
        global_hidden_layer = nn.Dense(64)

        masks = _shuffle_pixels(mask_head(features), CELL_SIZE)[..., 0]
        joint_outputs = joint_head(features).reshape(batch_size, -1, 4, self.num_joints)
        joint_outputs = joint_outputs.transpose(0, 2, 3, 1)
        votes = joint_outputs[:, 1:] * jnp.array([CELL_SIZE, CELL_SIZE, 0.1])[:, None, None]
        cell_centers = compute_cell_centers(crop_size, crop_size).reshape(-1, 2)
        votes += jnp.pad(cell_centers.T, ((0, 1), (0, 0)))[:, None]
        global_logits = global_head(nn.relu(global_hidden_layer(global_features)))
        return EstimatorLogits(
            presence_logits=global_logits[:, 0],
            masks=masks,
            in_view=global_logits[:, 1:],
            heatmap_logits=joint_outputs[:, 0],
            coordinate_votes=votes,
        )


def create_pose_network(num_joints: int) -> Estimator:
    """Returns the estimator for masked crops, for which a quarter of the computation suffices."""
    return Estimator(num_joints, (32, 48, 96))


def compute_cell_centers(height: int, width: int) -> Float[Array, "h w 2"]:
    """Returns the column and row of each cell's center, in pixels, for an input of this size."""
    cell_indices = jnp.stack(jnp.indices((height // CELL_SIZE, width // CELL_SIZE))[::-1], -1)
    return CELL_SIZE * cell_indices + (CELL_SIZE - 1) / 2


def decode_joint_positions(logits: EstimatorLogits) -> Float[Array, "B J 3"]:
    """Returns each joint's column, row and log depth ratio to the anchor.

    Votes are averaged only near the heatmap's maximum, so that two modes are never blended.
    """
    crop_size = logits.masks.shape[-1]
    centers = compute_cell_centers(crop_size, crop_size).reshape(-1, 2)
    peaks = centers[logits.heatmap_logits.argmax(-1)][..., None]
    squared_distance = (peaks[:, :, 0] - centers[:, 0]) ** 2 + (peaks[:, :, 1] - centers[:, 1]) ** 2
    weights = nn.softmax(logits.heatmap_logits - squared_distance / (2 * (2 * CELL_SIZE) ** 2))
    return (weights[:, None] * logits.coordinate_votes).sum(-1).swapaxes(1, 2)


def _create_head(output_count: int) -> nn.Dense:
    return nn.Dense(output_count, kernel_init=nn.initializers.normal(0.01))


def _compute_log_depth(depth: Array) -> tuple[Array, Array]:
    """Returns the validity mask, and the log depth, which is 0 at invalid pixels."""
    return depth > 0, jnp.log(jnp.where(depth > 0, depth, 1))


def _compute_gradient_features(is_valid: Array, log_depth: Array) -> list[Array]:
    """Returns forward differences, saturated at two scales: for surfaces and for edges."""
    features = []
    for axis in (1, 2):
        difference = jnp.roll(log_depth, -1, axis) - log_depth
        difference *= is_valid & jnp.roll(is_valid, -1, axis)
        features += [difference / (jnp.abs(difference) + scale) for scale in (0.012, 0.15)]
    return features


def _shuffle_pixels(x: Float[Array, "B h w C"], factor: int) -> Float[Array, "B H W c"]:
    """Rearranges channels into blocks of `factor` x `factor` pixels (depth-to-space)."""
    batch_size, height, width, _ = x.shape
    x = x.reshape(batch_size, height, width, factor, factor, -1).swapaxes(2, 3)
    return x.reshape(batch_size, height * factor, width * factor, -1)
