"""The key-frame method: a video backbone on the frames least similar to their successors."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from depthjax.configs import check_config_field
from depthjax.methods.base import Method
from depthjax.methods.views.base import View
from depthjax.methods.views.key_frames import KeyFrames
from depthjax.models.backbones import VIDEO_BACKBONES
from depthjax.ops.images import DISTORTION_NOISE_SIZE, distort_images, get_distortion_limits
from depthjax.ops.sampling import (
    TIME_WARP_NOISE_SIZE,
    create_test_noise,
    sample_signed_uniform,
    sample_warped_frames,
)
from depthjax.structures import Example, Tree

_NOISE_SIZE = TIME_WARP_NOISE_SIZE + DISTORTION_NOISE_SIZE


class KeyFrameMethod(Method):
    """Fine-tunes or trains the video backbone that `model.backbone` names."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        name = config.model.backbone
        check_config_field(
            name in VIDEO_BACKBONES, "model.backbone", f"one of {', '.join(VIDEO_BACKBONES)}", name
        )
        self._backbone = VIDEO_BACKBONES[name](config.model)
        view_count = config.model.test_views
        check_config_field(view_count >= 1, "model.test_views", "at least 1", view_count)

    def views(self) -> dict[str, View]:
        """Returns `frames`, the key frames as grayscale images."""
        return {"frames": KeyFrames(**self.config.input)}

    def model(self, num_classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
        """Returns the backbone with a classifier."""
        return self._backbone.create_model(num_classes, dtype)

    def pretrained(self, variables: Tree) -> Tree:
        """Substitutes the weights that `model.weights` names, if any."""
        return self._backbone.load_pretrained(variables)

    def is_trainable(self, module_name: str) -> bool:
        """Returns False for the backbone's frozen modules."""
        return self._backbone.is_trainable(module_name)

    def augment(self, key: jax.Array, row: Example, statistics: Tree) -> jax.Array:
        """Returns the key frames with a random time warp and image distortion."""
        return self._create_input(row, sample_signed_uniform(key, _NOISE_SIZE))

    def test_inputs(self, row: Example, statistics: Tree) -> jax.Array:
        """Returns `model.test_views` fixed augmentations, of which the first has zero noise."""
        noise_vectors = create_test_noise(self.config.model.test_views, _NOISE_SIZE)
        return jnp.stack([self._create_input(row, noise) for noise in noise_vectors])

    def _create_input(self, row: Example, noise: Any) -> jax.Array:
        augment, frames = self.config.augment, jnp.asarray(row["frames"])
        frame_count = self.config.model.frames or len(frames)
        if frame_count == len(frames) and not any(augment.values()):
            return frames / 255
        time_noise, image_noise = noise[:TIME_WARP_NOISE_SIZE], noise[TIME_WARP_NOISE_SIZE:]
        indices = sample_warped_frames(
            time_noise, len(frames), frame_count, crop=augment.crop, warp=augment.warp
        )
        return distort_images(frames[indices] / 255, image_noise, **get_distortion_limits(augment))
