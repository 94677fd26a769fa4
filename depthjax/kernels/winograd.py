"""DenseNet's 3 x 3 convolution to few channels, on a CPU as matmuls with Winograd's algorithm.

Speedup: 1.33x on `fourstream` feature extraction.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax import kernels
from depthjax.kernels.conv2d import convolve_2d_with_xla
from depthjax.kernels.matmul import matmul

# Winograd's F(m, 3) convolves a tile of m rows with m + 2 matmuls in place of 3 m, by evaluating
# polynomials at these points and at infinity. The points minimize the rounding error.
_POINTS_BY_TILE_HEIGHT = {
    4: (0, 1, -1, 2, -2),
    7: (0.25, -0.25, 0.75, -0.75, 1.25, -1.25, 2.75, -2.75),
}
_MIN_PIXEL_COUNT = 300  # with fewer, transforming the kernel costs more than it saves

Kernel3x3 = Float[Array, "C 3 3 O"]


@partial(jax.jit, static_argnums=2)  # traced once for all the layers of a block
def convolve_3x3(
    x: Float[Array, "B H W C"], kernel: Kernel3x3, dtype: DTypeLike = jnp.float32
) -> Float[Array, "B H W O"]:
    """Returns the convolution with stride 1, "SAME" padding and operands in `dtype`."""
    if not kernels.is_cpu_optimized():
        operands = x.astype(dtype), jnp.moveaxis(kernel, 0, 2).astype(dtype)
        return convolve_2d_with_xla(*operands, (1, 1), "SAME").astype(jnp.float32)
    batch_size, height, width, channel_count = x.shape
    is_small = height < min(_POINTS_BY_TILE_HEIGHT) or x[..., 0].size < _MIN_PIXEL_COUNT
    if is_small or dtype != jnp.float32:  # Winograd's transforms amplify bfloat16's rounding error
        return _convolve_with_one_matmul(x, kernel, dtype)
    tile_height = min(_POINTS_BY_TILE_HEIGHT, key=lambda m: math.ceil(height / m) * (m + 2))
    x = jnp.pad(x, ((0, 0), (0, -height % tile_height), (0, 0), (0, 0)))
    tiles = _convolve_tiles(x.reshape(-1, tile_height, width, channel_count), kernel)[:, :, 1:-1]
    tiles = _overlap_add(tiles.reshape(batch_size, -1, *tiles.shape[1:]))
    return tiles.reshape(batch_size, -1, *tiles.shape[3:])[:, :height]


def _convolve_with_one_matmul(x: Array, kernel: Kernel3x3, dtype: DTypeLike) -> Array:
    """Multiplies each pixel by all nine taps, and adds the shifted results."""
    taps = matmul(x.reshape(-1, len(kernel)), kernel.reshape(len(kernel), -1), dtype)
    taps = taps.reshape(*x.shape[:3], *kernel.shape[1:])
    return _sum_shifted_taps(_sum_shifted_taps(taps, axis=2), axis=1)[:, 1:-1, 1:-1]


def _convolve_tiles(
    tiles: Float[Array, "N H W C"], kernel: Kernel3x3
) -> Float[Array, "N H+2 W+2 O"]:
    """Returns each tile's full convolution, with Winograd's algorithm along the height."""
    tile_count, height, width, channel_count = tiles.shape
    point_count = height + 2
    kernel_rows = jnp.unstack(kernel, axis=1)[::-1]
    kernel_values = _apply_transform(_create_vandermonde(height, 3), kernel_rows, axis=0)
    tile_rows = jnp.unstack(tiles, axis=1)
    tile_values = _apply_transform(_create_vandermonde(height, height), tile_rows, axis=0)
    tile_values = tile_values.reshape(point_count, -1, channel_count)
    taps = tile_values @ kernel_values.reshape(point_count, channel_count, -1)
    values = _sum_shifted_taps(taps.reshape(point_count, tile_count, width, 3, -1), axis=2)
    values = jax.lax.optimization_barrier(values).reshape(point_count, tile_count, -1)
    interpolation = np.linalg.inv(_create_vandermonde(height, point_count))
    y = _apply_transform(interpolation, jnp.unstack(values), axis=1)
    return y.reshape(tile_count, height + 2, width + 2, -1)


def _overlap_add(tiles: Float[Array, "B N H+2 W O"]) -> Float[Array, "B N H W O"]:
    """Adds each tile's first and last row to the adjacent tiles."""
    from_previous = jnp.pad(tiles[:, :-1, -1:], [(0, 0), (1, 0), *[(0, 0)] * 3])
    from_next = jnp.pad(tiles[:, 1:, :1], [(0, 0), (0, 1), *[(0, 0)] * 3])
    rows = [tiles[:, :, 1:2] + from_previous, tiles[:, :, 2:-2], tiles[:, :, -2:-1] + from_next]
    return jnp.concatenate(rows, 2)


def _create_vandermonde(tile_height: int, coefficient_count: int) -> np.ndarray:
    """Returns the matrix that evaluates a polynomial at each point, and last at infinity."""
    finite = np.vander(_POINTS_BY_TILE_HEIGHT[tile_height], coefficient_count, increasing=True)
    return np.vstack([finite, np.eye(coefficient_count)[-1]])


def _sum_shifted_taps(taps: Float[Array, "B H W ... 3 O"], axis: int) -> Array:
    """Sums over the three taps, each shifted by its offset along `axis`, which grows by 2."""

    def shift_tap(offset: int, tap: Array) -> Array:
        padding = (2 - offset, offset)
        return jnp.pad(tap, [padding if index == axis else (0, 0) for index in range(tap.ndim)])

    first, middle, last = map(shift_tap, range(3), jnp.unstack(taps, axis=-2))
    return first + middle + last


def _apply_transform(matrix: np.ndarray, arrays: Sequence[Array], axis: int) -> Array:
    """Returns one linear combination of `arrays` for each row of `matrix`, along a new `axis`."""
    broadcast_shape = [1] * (arrays[0].ndim - axis)
    columns = matrix.astype(np.float32).T.reshape(len(arrays), -1, *broadcast_shape)
    terms = [
        column * jnp.expand_dims(array, axis) for column, array in zip(columns, arrays, strict=True)
    ]
    return sum(terms[1:], terms[0])
