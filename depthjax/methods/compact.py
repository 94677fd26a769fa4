"""The compact method: an ensemble of small networks on point clouds and joints, not pretrained."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from depthjax.configs import check_config_field
from depthjax.methods.base import Method
from depthjax.methods.views.base import View
from depthjax.methods.views.joints import Joints
from depthjax.methods.views.points import Points
from depthjax.models.compact import Compact
from depthjax.ops import joints, points
from depthjax.ops.sampling import (
    TIME_WARP_NOISE_SIZE,
    drop_features,
    sample_named_noise,
    sample_warped_frames,
    sample_warped_times,
)
from depthjax.structures import Example, Tree

_TEST_AUGMENTATION_STRENGTH = 0.5  # relative to training
_AFFINE_STRENGTH_RANGE = 0.75, 1.25  # from the first ensemble member to the last
_JOINTS_RNG_STREAM = 2**16  # folded into a key; larger than the index of any of its splits
_MINIMUM_VALUES = {
    "model.members": 1,
    "model.frames": 1,
    "model.test_views": 1,
    "joints.members": 0,
    "joints.frames": 2,
}


class CompactMethod(Method):
    """Classifies point clouds and, in clips of people, joints."""

    negative_gesture_count = 20

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        point_count = config.model.points
        check_config_field(
            1 <= point_count <= config.input.points,
            "model.points",
            f"from 1 to input.points ({config.input.points})",
            point_count,
        )
        for field, minimum in _MINIMUM_VALUES.items():
            check_config_field(
                config[field] >= minimum, field, f"at least {minimum}", config[field]
            )

    def views(self) -> dict[str, View]:
        """Returns `points`, and `joints` if `data.body` is `yes` and a member uses them."""
        config = self.config
        views: dict[str, View] = {"points": Points(**config.input)}
        if config.data.body == "yes" and config.joints.members:
            views["joints"] = Joints(config.joints.frames, body_model=self.body_model)
        return views

    def model(self, num_classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
        """Returns the ensemble, whose number of members follows from the shape of its inputs."""
        fields = ("point_width", "width", "dilations", "channel_dropout", "dropout")
        hyperparameters = {name: self.config.model[name] for name in fields}
        return Compact(num_classes, **hyperparameters, dtype=dtype)

    def augment(self, key: jax.Array, row: Example, statistics: Tree) -> dict[str, jax.Array]:
        """Returns an independently augmented input for each ensemble member."""
        sample_key, dropout_key = jax.random.split(key)
        inputs = self._sample_inputs(sample_key, row, 1.0)
        clouds, rate = inputs["points"], self.config.augment.feature_dropout
        mask_shape = (len(clouds), 1, 1, clouds.shape[-1])
        return {**inputs, "points": drop_features(dropout_key, clouds, rate, mask_shape)}

    def test_inputs(self, row: Example, statistics: Tree) -> dict[str, jax.Array]:
        """Returns `model.test_views` weaker augmentations, with the same keys for every clip."""
        keys = jax.random.split(jax.random.key(0), self.config.model.test_views)
        strength = _TEST_AUGMENTATION_STRENGTH
        return jax.vmap(lambda key: self._sample_inputs(key, row, strength))(keys)

    def _sample_inputs(self, key: jax.Array, row: Example, strength: float) -> dict[str, jax.Array]:
        inputs = {"points": self._sample_point_features(key, jnp.asarray(row["points"]), strength)}
        if "joints" in row:
            joints_key = jax.random.fold_in(key, _JOINTS_RNG_STREAM)
            skeletons = jnp.asarray(row["joints"])
            inputs["joints"] = self._sample_joint_features(joints_key, skeletons, strength)
        return inputs

    def _sample_point_features(self, key: jax.Array, pool: jax.Array, strength: float) -> jax.Array:
        """Samples frames, points and an affine transform for each ensemble member.

        To decorrelate the members' errors, their transforms differ in strength, and only every
        second member receives the points' local positions.
        """
        augment, model = self.config.augment, self.config.model
        time_limits = {name: strength * augment[name] for name in ("crop", "warp")}
        affine_limits = {name: augment[name] for name in ("turn", "stretch", "shift")}

        def sample_member(
            key: jax.Array, affine_strength: jax.Array, local_position_mask: jax.Array
        ) -> jax.Array:
            noise = sample_named_noise(
                key, time=TIME_WARP_NOISE_SIZE, affine=9, mirror=1, gain=3, start=model.frames
            )
            indices = sample_warped_frames(noise["time"], len(pool), model.frames, **time_limits)
            cloud = points.subsample_points(noise["start"], pool, indices, model.points)
            affine_noise = affine_strength * noise["affine"].reshape(3, 3)
            xyz = points.apply_random_affine(affine_noise, cloud[..., :3], **affine_limits)
            if augment.mirror:
                xyz *= jnp.array([jnp.where(noise["mirror"][0] < 0, -1, 1), 1, 1])
            cloud = jnp.concatenate([xyz, cloud[..., 3:]], -1)
            changes = cloud[..., 3:] * jnp.exp(strength * augment.gain * noise["gain"])
            local_positions = local_position_mask * points.compute_local_positions(cloud)
            clip_positions = points.compute_clip_relative_positions(cloud)
            return jnp.concatenate([xyz, changes, local_positions, clip_positions], -1)

        keys = jax.random.split(key, model.members)
        affine_strengths = strength * jnp.linspace(*_AFFINE_STRENGTH_RANGE, model.members)
        local_position_masks = jnp.arange(model.members, 0, -1) % 2
        return jax.vmap(sample_member)(keys, affine_strengths, local_position_masks)

    def _sample_joint_features(
        self, key: jax.Array, skeletons: jax.Array, strength: float
    ) -> jax.Array:
        """Augments the skeletons for each member. Every second one gets trajectory features."""
        augment, joints_config = self.config.augment, self.config.joints
        time_limits = {name: strength * augment[name] for name in ("crop", "warp")}
        fields = ("amplitude", "wobble", "bones", "turn", "depth")
        skeleton_limits = {name: strength * joints_config[name] for name in fields}

        def sample_member(key: jax.Array, trajectory_mask: jax.Array) -> jax.Array:
            noise = sample_named_noise(
                key, time=TIME_WARP_NOISE_SIZE, mirror=1, **joints.SKELETON_NOISE_SIZES
            )
            times = sample_warped_times(noise["time"], joints_config.frames, **time_limits)
            resampled = joints.interpolate_in_time(skeletons, times)
            augmented = joints.augment_skeleton(noise, resampled, **skeleton_limits)
            if augment.mirror:
                is_mirrored = noise["mirror"][0] < 0
                augmented = jnp.where(is_mirrored, joints.mirror_joints(augmented), augmented)
            pose_features = joints.compute_pose_features(augmented)
            trajectory_features = trajectory_mask * joints.compute_trajectory_features(augmented)
            return jnp.concatenate([pose_features, trajectory_features], -1)

        keys = jax.random.split(key, joints_config.members)
        return jax.vmap(sample_member)(keys, jnp.arange(joints_config.members) % 2)
