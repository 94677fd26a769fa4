"""The layers and the base class of the video networks."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.kernels.conv3d import convolve_3d
from depthjax.kernels.stem import Moments, compute_moments
from depthjax.models.layers import (
    BATCH_NORM_EPSILON,
    BATCH_NORM_MOMENTUM,
    CLASSIFIER,
    DEVICE_AXIS,
    DropoutKeys,
    Output,
    create_dense,
    dropout,
)

Video = Float[Array, "B T H W C"]
Features = Float[Array, "B F"]
Window = tuple[int, int, int]  # sizes along time, height and width


def create_conv3d(features: int, window: Window, dtype: DTypeLike, **options: object) -> nn.Conv:
    """Returns an `nn.Conv` that uses `convolve_3d`, by default centered and without a bias."""
    defaults = {"padding": [size // 2 for size in window], "use_bias": False}
    return nn.Conv(
        features,
        window,
        kernel_init=nn.initializers.he_uniform(),
        conv_general_dilated=partial(convolve_3d, dtype=dtype),
        **defaults | options,  # type: ignore[arg-type]
    )


class BatchNorm(nn.Module):
    """Batch norm with the variables of `nn.BatchNorm`, applied as one gain and one offset.

    Unlike `nn.BatchNorm`, it stores no second copy of its input for the backward pass, and it
    accepts `moments` that were computed before pooling.
    """

    train: bool

    @nn.compact
    def __call__(self, x: Video, moments: Moments | None = None) -> Video:
        shape = x.shape[-1:]
        rows = x.reshape(-1, *shape)  # one shape throughout, because a scan would store each one
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if self.train:
            moments = compute_moments(rows) if moments is None else moments
            mean, mean_square = jax.lax.pmean(moments, DEVICE_AXIS)
            variance = jnp.maximum(mean_square - mean**2, 0)
            update_rate = 1 - BATCH_NORM_MOMENTUM
            running_mean.value += update_rate * (mean - running_mean.value)
            running_variance.value += update_rate * (variance - running_variance.value)
        scale = self.param("scale", nn.initializers.ones, shape)
        gain = scale / jnp.sqrt(variance + BATCH_NORM_EPSILON)
        offset = self.param("bias", nn.initializers.zeros, shape) - mean * gain
        return (rows * gain + offset).reshape(x.shape)


class VideoNetwork(nn.Module):
    """Classifies grayscale clips in [0, 1]. A subclass implements `compute_features`."""

    num_classes: int
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    def compute_features(self, x: Video, train: bool, keys: DropoutKeys) -> Features:
        """Returns the classifier's input, for clips with three identical channels."""
        raise NotImplementedError

    @nn.compact
    def __call__(
        self, clips: Float[Array, "B T H W"], *, train: bool = False, keys: DropoutKeys = None
    ) -> Output:
        embedding = self.compute_features(jnp.stack([clips] * 3, -1), train, keys)
        x = dropout(embedding, self.dropout, keys, site=0, train=train)
        return Output(create_dense(self.num_classes, self.dtype, name=CLASSIFIER)(x), embedding)

    @nn.nowrap
    def apply_conv_norm(
        self, x: Video, features: int, window: Window, train: bool, **options: object
    ) -> Video:
        """Applies a convolution with `nn.Conv`'s `options`, and then batch norm."""
        return BatchNorm(train)(create_conv3d(features, window, self.dtype, **options)(x))
