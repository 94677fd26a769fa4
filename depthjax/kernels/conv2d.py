"""A 2D convolution whose backward pass is matmuls, because XLA's is slow on a CPU.

Speedup: 1.8x on the `keyframes` training step.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.kernels.matmul import apply_linear, matmul, matmul_transposed_left
from depthjax.kernels.windows import slice_window_offsets

Pair = tuple[int, int]


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def convolve_2d(
    x: Float[Array, "B H W I"],
    kernel: Float[Array, "k l I O"],
    strides: Pair,
    padding: tuple[Pair, Pair],
    dtype: DTypeLike,
) -> Float[Array, "B h w O"]:
    """Returns the convolution of `x`, optimized for a CPU. Matmul operands are cast to `dtype`."""
    if x.shape[1] < len(kernel):  # XLA has no fast path for an image smaller than the window
        return convolve_2d_with_im2col(x, kernel, strides, padding, dtype)
    return convolve_2d_with_xla(x, kernel, strides, padding)


def convolve_2d_with_xla(
    x: Array, kernel: Array, strides: Pair, padding: tuple[Pair, Pair] | str
) -> Array:
    """Returns `convolve_2d` by the reference implementation."""
    axis_orders = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=axis_orders)


def convolve_2d_with_im2col(
    x: Array, kernel: Array, strides: Pair, padding: tuple[Pair, Pair], dtype: DTypeLike
) -> Array:
    """Returns `convolve_2d` as one matmul of the flattened patches and the flattened kernel."""
    patches = _extract_patches(x, kernel.shape[:2], strides, padding)
    return apply_linear(patches, kernel.reshape(-1, kernel.shape[-1]), dtype)


def _extract_patches(
    x: Array, window: tuple[int, ...], strides: Pair, padding: tuple[Pair, ...]
) -> Array:
    # One axis at a time takes fewer slices, each of which XLA compiles separately.
    for axis in (1, 0):
        slices = slice_window_offsets(x, axis + 1, window[axis], strides[axis], padding[axis])
        x = jnp.concatenate(slices, -1)
    return x


def _compute_gradients(
    strides: Pair, padding: tuple[Pair, Pair], dtype: DTypeLike, residuals: tuple, d_output: Array
) -> tuple[Array, Array]:
    x, kernel = residuals
    window = kernel.shape[:2]
    in_channels, out_channels = kernel.shape[2:]
    if strides != (1, 1) or 2 * in_channels < out_channels:
        convolve = partial(convolve_2d_with_im2col, strides=strides, padding=padding, dtype=dtype)
        return jax.vjp(convolve, x, kernel)[1](d_output)
    # Both gradients are matmuls with the patches of `d_output`, which avoids a scatter.
    transposed_padding = tuple(
        (size - 1 - before, size - 1 - after)
        for size, (before, after) in zip(window, padding, strict=True)
    )
    patches = _extract_patches(d_output.astype(dtype), window, strides, transposed_padding)
    patches = patches.reshape(-1, patches.shape[-1])
    flipped_kernel = kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, in_channels)
    d_x = matmul(patches, flipped_kernel, dtype).reshape(x.shape)
    d_flipped_kernel = matmul_transposed_left(x.reshape(-1, in_channels), patches, dtype)
    d_flipped_kernel = d_flipped_kernel.reshape(in_channels, *window, -1).transpose(1, 2, 0, 3)
    return d_x, d_flipped_kernel[::-1, ::-1]


convolve_2d.defvjp(
    lambda x, kernel, *options: (convolve_2d(x, kernel, *options), (x, kernel)), _compute_gradients
)
