"""The pre-activation ResNet as a frozen feature extractor for grayscale images.

`converters.resnetv2` creates its parameters, and folds each batch norm that follows a convolution
into that convolution.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.models.layers import create_dense
from depthjax.structures import Tree


class ScaleAndRelu(nn.Module):
    """A frozen batch norm, followed by ReLU."""

    @nn.compact
    def __call__(self, x: Float[Array, "... C"]) -> Float[Array, "... C"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return nn.relu(x * scale + bias)


class PreActivationBlock(nn.Module):
    """A bottleneck block with `4 * inner_width` output channels."""

    inner_width: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "B H W I"]) -> Float[Array, "B h w O"]:
        output_width = 4 * self.inner_width
        activated = ScaleAndRelu(name="norm")(x)
        if x.shape[-1] != output_width:
            subsampled = activated[:, :: self.stride, :: self.stride]
            x = create_dense(output_width, self.dtype, use_bias=False, name="shortcut")(subsampled)
        y = nn.relu(create_dense(self.inner_width, self.dtype, name="conv1")(activated))
        y = nn.relu(nn.Conv(self.inner_width, (3, 3), self.stride, padding=1, name="conv2")(y))
        return x + create_dense(output_width, self.dtype, use_bias=False, name="conv3")(y)


class ResNetV2(nn.Module):
    """A ResNetV2 without its classifier."""

    block_sizes: tuple[int, ...]  # the number of residual blocks in each stage

    @nn.nowrap
    def compute_features(
        self, weights: Tree, images: Float[Array, "B H W"], dtype: DTypeLike
    ) -> Float[Array, "B F"]:
        """Returns the average of the last feature map, for grayscale `images` in [0, 1]."""
        return self.apply({"params": weights}, images, dtype)  # type: ignore[return-value]

    @nn.compact
    def __call__(self, images: Float[Array, "B H W"], dtype: DTypeLike) -> Float[Array, "B F"]:
        x = (2 * images - 1)[..., jnp.newaxis]  # the pretrained weights expect [-1, 1]
        x = nn.Conv(64, (7, 7), 2, padding=3, use_bias=False, name="stem")(x)
        x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=[(1, 1)] * 2)
        for stage, block_count in enumerate(self.block_sizes):
            for index in range(block_count):
                stride = 2 if stage > 0 and index == 0 else 1
                name = f"stage{stage}_{index}"
                x = PreActivationBlock(64 * 2**stage, stride, dtype, name=name)(x)
        return ScaleAndRelu(name="norm")(x).mean((1, 2))
