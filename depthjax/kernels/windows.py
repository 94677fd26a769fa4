"""Sliding windows as strided slices. The convolution kernels and the export share this helper."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def slice_window_offsets(
    x: Array, axis: int, size: int, stride: int, padding: tuple[int, int], fill_value: float = 0
) -> list[Array]:
    """Returns one strided slice of `x` for each of the `size` offsets of a sliding window.

    Element i of slice k is element `i * stride + k` of `x` along `axis`, after `x` is padded with
    `fill_value`.
    """
    pad_widths = [padding if index == axis else (0, 0) for index in range(x.ndim)]
    x = jnp.pad(x, pad_widths, constant_values=fill_value)
    span = x.shape[axis] - size + 1
    return [jax.lax.slice_in_dim(x, offset, offset + span, stride, axis) for offset in range(size)]
