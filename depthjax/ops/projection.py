"""Projection of depth frames onto the front, side and top planes, and the motion in each."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from depthjax.io.validation import (
    MAX_FLOAT_DEPTH,
    MIN_SENTINEL_RATIO,
    SATURATED_DEPTH,
    check_clip_shape,
)

_WORD_BITS = 32


@partial(jax.jit, static_argnames="bins")
def project(
    frames: Real[ArrayLike, "T H W"], near: ArrayLike, far: ArrayLike, *, bins: int
) -> tuple[Float[Array, "T H W"], Bool[Array, "T H bins"], Bool[Array, "T bins W"]]:
    """Returns the front (xy), side (yz) and top (xz) projections of each frame.

    Args:
        frames: Depth in any unit, with 0 for no measurement.
        near: The depth at which the first bin starts. Smaller depths are clipped to it.
        far: The depth at which the last bin ends. Larger depths are clipped to it.
        bins: The number of equal bins from `near` to `far`.

    Returns:
        The depth as float32, and the occupancy masks of the other two projections.
    """
    check_clip_shape(frames)
    front = _zero_invalid_depth(jnp.asarray(frames))
    bin_width = jnp.maximum(jnp.float32(far) - near, 1e-30) / bins
    # The epsilon assigns depth that lies exactly on a bin edge to the same bin in any unit.
    bin_indices = jnp.clip((front - near) / bin_width + 1e-3, 0, bins - 1).astype(jnp.uint32)

    def compute_occupancy(axis: int) -> Array:
        # One bit per bin makes this a reduction, which is much faster than a scatter.
        masks = []
        for first_bin in range(0, bins, _WORD_BITS):
            bits = (front > 0).astype(jnp.uint32) << (bin_indices - first_bin)  # 0 in other words
            word = jax.lax.reduce(bits, np.uint32(0), jax.lax.bitwise_or, (axis,))
            masks.append((word[..., None] >> jnp.arange(_WORD_BITS, dtype=jnp.uint32)) & 1)
        return jnp.concatenate(masks, -1)[..., :bins].astype(bool)

    return front, compute_occupancy(2), compute_occupancy(1).swapaxes(1, 2)


@partial(jax.jit, static_argnames=("length", "stride", "bins"))
def compute_chunk_motion(
    frames: Real[ArrayLike, "T H W"],
    near: ArrayLike,
    far: ArrayLike,
    *,
    length: int,
    stride: int,
    bins: int,
) -> tuple[Float[Array, "M H W"], Float[Array, "M H bins"], Float[Array, "M bins W"]]:
    """Sums each projection's absolute frame differences over every complete chunk.

    A chunk has `length` frames, and starts `stride` frames after the previous one.
    """

    def sum_differences(projection: Array) -> Array:
        differences = jnp.abs(jnp.diff(projection.astype(jnp.float32), axis=0))
        start_count = len(projection) - length + 1
        terms = (differences[i : i + start_count : stride] for i in range(length - 1))
        return sum(terms, jnp.float32(0))

    front, side, top = project(frames, near, far, bins=bins)
    return sum_differences(front), sum_differences(side), sum_differences(top)


def _zero_invalid_depth(frames: Real[Array, "T H W"]) -> Float[Array, "T H W"]:
    """Zeros the "no measurement" markers as `io.validation` does, in a form that can be jitted."""
    is_float = jnp.issubdtype(frames.dtype, jnp.floating)
    dtype_max = float((jnp.finfo if is_float else jnp.iinfo)(frames.dtype).max)
    depth = frames.astype(jnp.float32)
    limit = min(MAX_FLOAT_DEPTH, dtype_max) if frames.dtype.itemsize > 1 else MAX_FLOAT_DEPTH
    is_valid = (depth > 0) & (depth < limit) & (depth != SATURATED_DEPTH)
    if not is_float:
        return jnp.where(is_valid, depth, 0)
    depth = jnp.where(is_valid & (depth != np.float32(SATURATED_DEPTH / 1000)), depth, 0)
    max_depth = depth.max()
    below_max = jnp.where(depth < max_depth, depth, 0)
    is_max_a_marker = (below_max.max() > 0) & (below_max.max() <= max_depth / MIN_SENTINEL_RATIO)
    return jnp.where(is_max_a_marker, below_max, depth)
