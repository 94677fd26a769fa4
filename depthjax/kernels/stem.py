"""The 3D ResNet's stem, whose convolution produces the network's largest array.

Speedup: 1.13x on the `keyframes` training step.

The conversion from grayscale to RGB is folded into the kernel, which leaves a third of the
arithmetic, and max pooling precedes batch norm, which then normalizes an eighth of the elements.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.kernels.conv3d import convolve_3d, create_band_matrices
from depthjax.kernels.matmul import apply_linear

Moments = tuple[Float[Array, " C"], Float[Array, " C"]]  # the mean and the mean square

_WINDOW_SIZE = 7
_PADDING = (3, 3)
_STRIDES = (1, 2, 2)  # along time, height and width


def convolve_and_pool(
    clips: Float[Array, "B T H W"],
    kernel: Float[Array, "7 7 7 3 C"],
    color_transform: Float[Array, "2 3"],
    scale_signs: Float[Array, " C"],
    dtype: DTypeLike,
) -> tuple[Float[Array, "B t h w C"], Moments]:
    """Returns the pooled convolution, and the moments before pooling for the following batch norm.

    Args:
        clips: Grayscale frames.
        kernel: The convolution's weights, for RGB input.
        color_transform: The gains and the offsets that convert grayscale to RGB.
        scale_signs: The signs of the batch norm's scales. A channel with a negative scale is
            min-pooled, because the batch norm reverses its order.
        dtype: The dtype of matmul operands.
    """
    gains, offsets = color_transform
    signed_kernel = kernel * scale_signs
    grayscale_kernel = jnp.einsum("abcko,k->abco", signed_kernel, gains)
    offset_kernel = jnp.einsum("abcko,k->abco", signed_kernel, offsets)
    y = convolve_3d(
        clips[..., None], grayscale_kernel[..., None, :], _STRIDES, [_PADDING] * 3, dtype
    )
    y += convolve_ones(offset_kernel, clips.shape[1:])
    mean, mean_square = compute_moments(y)
    pooled = nn.max_pool(y, (3, 3, 3), strides=(2, 2, 2), padding=[(1, 1)] * 3)
    return pooled * scale_signs, (mean * scale_signs, mean_square)


def convolve_ones(kernel: Float[Array, "... C"], shape: Sequence[int]) -> Float[Array, "... C"]:
    """Returns a 2D or 3D stem's convolution of an all-ones input of `shape`.

    The result is constant except near the borders, where some taps read the zero padding.
    """
    strides = _STRIDES[-len(shape) :]
    y = kernel
    for axis in reversed(range(len(shape))):  # so that the largest matmul needs no transpose
        is_inside = create_band_matrices(_WINDOW_SIZE, shape[axis], strides[axis], _PADDING).sum(1)
        taps = jnp.moveaxis(y, axis, 0)
        sums = apply_linear(is_inside.T, taps.reshape(_WINDOW_SIZE, -1))
        y = jnp.moveaxis(sums.reshape(-1, *taps.shape[1:]), 0, axis)
    return y


def compute_moments(x: Float[Array, "... C"]) -> Moments:
    """Returns each channel's mean and mean square."""
    rows = x.reshape(-1, x.shape[-1])
    return rows.mean(0), (rows * rows).mean(0)
