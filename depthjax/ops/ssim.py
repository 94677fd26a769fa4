"""The jitted part of windowed SSIM, apart from `similarity` so that it imports without JAX."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

from depthjax.io.validation import SATURATED_DEPTH
from depthjax.ops.similarity import SSIM_K1, SSIM_K2, SSIM_WINDOW_SIZE


@jax.jit
def compute_ssim_deficit(
    tiles: Real[Array, "N T H W"], scale: ArrayLike
) -> tuple[Float[Array, "N T-1"]]:
    """Sums 1 - SSIM over the windows of each tile and pair of consecutive frames.

    It is expressed in the frames' difference, so that unchanged windows give exactly 0.

    Args:
        tiles: Depth, padded below and to the right with `SATURATED`. Windows that overlap the
            padding are excluded.
        scale: The reciprocal of the data range.
    """
    depth = tiles.astype(jnp.float32)
    is_inside = depth[:, :1, SSIM_WINDOW_SIZE - 1 :, SSIM_WINDOW_SIZE - 1 :] != SATURATED_DEPTH
    depth *= scale
    bessel_correction = SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    mean, difference = _average_windows(depth), depth[:, 1:] - depth[:, :-1]
    variance = jnp.maximum(_average_windows(depth * depth) - mean**2, 0) * bessel_correction
    squared_mean_change = (mean[:, 1:] - mean[:, :-1]) ** 2
    luminance_deficit = squared_mean_change / (mean[:, 1:] ** 2 + mean[:, :-1] ** 2 + SSIM_K1**2)
    variance_sum = variance[:, 1:] + variance[:, :-1] + SSIM_K2**2
    difference_variance = _average_windows(difference**2) - squared_mean_change
    structure_deficit = difference_variance * bessel_correction / variance_sum
    deficit = luminance_deficit + structure_deficit - luminance_deficit * structure_deficit
    return (jnp.where(is_inside, deficit, 0).sum(2).sum(2),)


def _average_windows(x: Float[Array, "N T H W"]) -> Float[Array, "N T h w"]:
    for window_shape in ((1, 1, 1, SSIM_WINDOW_SIZE), (1, 1, SSIM_WINDOW_SIZE, 1)):
        x = jax.lax.reduce_window(x, 0.0, jax.lax.add, window_shape, (1, 1, 1, 1), "VALID")
    return x / SSIM_WINDOW_SIZE**2
