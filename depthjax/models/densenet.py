"""DenseNet as a frozen feature extractor for grayscale images.

`converters.densenet` creates its weights, and folds each batch norm that follows a convolution into
that convolution.
"""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.kernels.conv2d import convolve_2d_with_xla
from depthjax.kernels.dense_block import DenseLayer, FeatureMaps, apply_dense_block
from depthjax.kernels.matmul import apply_linear, matmul
from depthjax.kernels.stem import convolve_ones
from depthjax.structures import Tree

STEM_WIDTH = 64
GROWTH_RATE = 32  # channels that each layer adds
BOTTLENECK_WIDTH = 128


class DenseNet(NamedTuple):
    """A DenseNet without its classifier."""

    block_sizes: tuple[int, ...]  # the number of layers in each dense block

    def compute_features(
        self, weights: Tree, images: Float[Array, "B H W"], dtype: DTypeLike
    ) -> Float[Array, "B F"]:
        """Returns the average of the last feature map, for grayscale `images` in [0, 1]."""
        x = _apply_stem(weights["stem"], images)
        for block, layer_count in enumerate(self.block_sizes, 1):
            names = [f"block{block}_layer{layer}" for layer in range(1, layer_count + 1)]
            x = apply_dense_block(x, [_create_layer(weights[name], dtype) for name in names], dtype)
            x = _apply_norm_relu(weights[f"norm{block}"], x)
            if block < len(self.block_sizes):
                x = _apply_transition(weights[f"transition{block}"], x, dtype)
        return x.mean((1, 2))


def _apply_stem(weights: Tree, images: Float[Array, "B H W"]) -> FeatureMaps:
    # The second input channel is constant, and subtracts ImageNet's mean.
    grayscale_kernel, offset_kernel = jnp.split(weights["kernel"], 2, axis=2)
    x = convolve_2d_with_xla(images[..., None], grayscale_kernel, (2, 2), ((3, 3), (3, 3)))
    x += convolve_ones(offset_kernel[:, :, 0], images.shape[1:])
    return jnp.maximum(
        nn.max_pool(x, (3, 3), strides=(2, 2), padding=[(1, 1)] * 2) + weights["bias"], 0
    )


def _create_layer(weights: Tree, dtype: DTypeLike) -> DenseLayer:
    kernel = weights["taps"]["kernel"].reshape(BOTTLENECK_WIDTH, 3, 3, GROWTH_RATE)
    return DenseLayer(partial(_apply_bottleneck, weights, dtype), kernel)


def _apply_bottleneck(weights: Tree, dtype: DTypeLike, x: FeatureMaps) -> FeatureMaps:
    rows = _apply_norm_relu(weights["norm"], x.reshape(-1, x.shape[-1]))
    rows = matmul(rows, weights["squeeze"]["kernel"], dtype) + weights["squeeze"]["bias"]
    return jnp.maximum(rows, 0).reshape(*x.shape[:3], BOTTLENECK_WIDTH)


def _apply_transition(weights: Tree, x: FeatureMaps, dtype: DTypeLike) -> FeatureMaps:
    # Average pooling commutes with the 1 x 1 convolution, and leaves it a quarter of the pixels.
    x = (x[:, :-1:2] + x[:, 1::2]) / 2
    x = (x[:, :, :-1:2] + x[:, :, 1::2]) / 2
    return apply_linear(x, weights["kernel"], dtype)


def _apply_norm_relu(weights: Tree, x: Array) -> Array:
    return jnp.maximum(x * weights["scale"] + weights["bias"], 0)
