"""3D convolutions as 2D convolutions or matmuls, because XLA's are slow on a CPU.

Speedup: 4.7x on `keyframes` prediction.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax import kernels
from depthjax.kernels.conv2d import convolve_2d, convolve_2d_with_im2col
from depthjax.kernels.matmul import apply_linear
from depthjax.kernels.windows import slice_window_offsets

Padding = Sequence[tuple[int, int]]
_CPU_CACHE_ELEMENT_COUNT = 2**20  # larger patch matrices exceed the CPU cache


def convolve_3d(
    x: Float[Array, "B T H W C"],
    kernel: Float[Array, "t h w group_width O"],
    strides: Sequence[int],
    padding: str | Padding,
    dtype: DTypeLike = jnp.float32,
    **_: Any,
) -> Float[Array, "B t h w O"]:
    """Returns an undilated convolution with `C / group_width` groups and operands in `dtype`.

    It can serve as `nn.Conv`'s `conv_general_dilated`, whose other keywords it ignores.
    """
    group_count = x.shape[-1] // kernel.shape[-2]
    if isinstance(padding, str):
        padding = jax.lax.padtype_to_pads(x.shape[1:4], kernel.shape[:3], strides, padding)
    is_grouped = 1 < group_count < kernel.shape[-1]
    # Also on a GPU, where cuDNN would launch each group separately.
    if is_grouped and (kernels.is_cpu_optimized() or kernels.is_accelerator()):
        return _convolve_grouped(x, kernel, strides, padding, dtype)
    if not kernels.is_cpu_optimized():
        return jax.lax.conv_general_dilated(
            x.astype(dtype),
            kernel.astype(dtype),
            strides,
            padding,
            dimension_numbers=("NTHWC", "THWIO", "NTHWC"),
            feature_group_count=group_count,
        ).astype(jnp.float32)
    if group_count == 1:
        return _convolve_ungrouped(x, kernel, strides, padding, dtype)
    return _convolve_depthwise(x, kernel, strides, padding)


def create_band_matrices(
    window_size: int, input_length: int, stride: int, padding: tuple[int, int]
) -> Float[np.ndarray, "window_size input_length output_length"]:
    """Returns, for each tap of a 1D convolution, a matrix with 1 where it links input to output."""
    starts = np.arange(-padding[0], input_length + padding[1] - window_size + 1, stride)
    input_indices = starts + np.arange(window_size)[:, None, None]
    return (np.arange(input_length)[:, None] == input_indices).astype(np.float32)


def _convolve_ungrouped(
    x: Array, kernel: Array, strides: Sequence[int], padding: Padding, dtype: DTypeLike
) -> Array:
    """Convolves each frame in 2D, with its neighbors in time as additional channels."""
    x = jnp.concatenate(slice_window_offsets(x, 1, len(kernel), strides[0], padding[0]), -1)
    kernel = jnp.moveaxis(kernel, 0, 2).reshape(*kernel.shape[1:3], -1, kernel.shape[-1])
    if kernel.shape[:2] == (1, 1):
        return apply_linear(x[:, :, :: strides[1], :: strides[2]], kernel[0, 0], dtype)
    images = x.reshape(-1, *x.shape[2:])
    chunk_size = _choose_chunk_size(images, kernel, strides)
    spatial_options = _get_spatial_options(strides, padding)
    y = jax.lax.map(
        lambda chunk: convolve_2d(chunk, kernel, *spatial_options, dtype),
        images.reshape(-1, chunk_size, *images.shape[1:]),
    )
    return y.reshape(*x.shape[:2], *y.shape[2:])


def _choose_chunk_size(images: Array, kernel: Array, strides: Sequence[int]) -> int:
    """Returns the largest divisor of `len(images)` whose patch matrix fits in the CPU cache."""
    # Each chunk accumulates into the kernel's gradient, so chunks must be larger than the kernel.
    max_element_count = max(_CPU_CACHE_ELEMENT_COUNT, 4 * kernel.size)
    unstrided_element_count = images[0].size * kernel.shape[0] * kernel.shape[1]
    max_size = max(max_element_count * strides[1] * strides[2] // unstrided_element_count, 1)
    return max(size for size in range(1, max_size + 1) if len(images) % size == 0)


def _convolve_grouped(
    x: Array, kernel: Array, strides: Sequence[int], padding: Padding, dtype: DTypeLike
) -> Array:
    """Convolves each group in 2D, with all frames as channels and a kernel that is banded in time.

    A group's 4 to 32 channels alone are too few for an efficient matmul.
    """
    batch_size, frame_count, height, width, channel_count = x.shape
    group_width = kernel.shape[-2]
    group_count = channel_count // group_width
    time_bands = create_band_matrices(len(kernel), frame_count, strides[0], padding[0])
    kernel = kernel.reshape(*kernel.shape[:4], group_count, -1)
    banded_kernels = jnp.einsum("abcigo,atu->gbctiuo", kernel, time_bands)
    banded_kernels = banded_kernels.reshape(
        *banded_kernels.shape[:3], frame_count * group_width, -1
    )
    x = x.reshape(batch_size, frame_count, height, width, group_count, group_width)
    x = x.transpose(4, 0, 2, 3, 1, 5).reshape(group_count, batch_size, height, width, -1)
    strides_2d, padding_2d = _get_spatial_options(strides, padding)
    if kernels.is_cpu_optimized():
        # One group fits in the CPU cache, and the backward pass stores no patches. The batched
        # implementation would take a `keyframes:paper` step from 6.4 GB of buffers to 9.4 GB.
        y = jax.lax.map(
            lambda operands: convolve_2d(*operands, strides_2d, padding_2d, dtype),
            (x, banded_kernels),
        )
    else:
        y = jax.vmap(
            partial(convolve_2d_with_im2col, strides=strides_2d, padding=padding_2d, dtype=dtype)
        )(x, banded_kernels)
    y = y.reshape(*y.shape[:4], time_bands.shape[-1], -1).transpose(1, 4, 2, 3, 0, 5)
    return y.reshape(*y.shape[:4], -1)


def _convolve_depthwise(x: Array, kernel: Array, strides: Sequence[int], padding: Padding) -> Array:
    """Computes one matmul per channel, of concatenated image rows and a kernel banded in width."""
    window = kernel.shape[:3]
    width_bands = create_band_matrices(window[2], x.shape[3], strides[2], padding[2])
    banded_kernels = jnp.einsum("abco,cwv->obawv", kernel[:, :, :, 0], width_bands)
    x = jnp.moveaxis(x, -1, 0)
    x = jnp.concatenate(slice_window_offsets(x, 2, window[0], strides[0], padding[0]), -1)
    x = jnp.concatenate(slice_window_offsets(x, 3, window[1], strides[1], padding[1]), -1)
    y = x.reshape(len(x), -1, x.shape[-1]) @ banded_kernels.reshape(len(x), x.shape[-1], -1)
    return jnp.moveaxis(y.reshape(*x.shape[:-1], -1), 0, -1)


def _get_spatial_options(strides: Sequence[int], padding: Padding) -> tuple[Any, Any]:
    """Returns the strides and the padding of height and width, as hashable tuples."""
    return tuple(strides[1:]), tuple(map(tuple, padding[1:]))
