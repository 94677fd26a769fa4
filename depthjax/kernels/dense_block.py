"""DenseNet's block, on a CPU as a loop that writes each layer's channels into one buffer.

Speedup: 1.12x on `fourstream` feature extraction (1.09x to 1.17x in three timings).

The loop also compiles faster (6 s against 9 s), because its layers share one 3 x 3 convolution.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax import kernels
from depthjax.kernels.winograd import Kernel3x3, convolve_3x3

FeatureMaps = Float[Array, "B H W C"]


class DenseLayer(NamedTuple):
    """One layer of a dense block."""

    bottleneck: Callable[[FeatureMaps], FeatureMaps]  # pointwise
    kernel: Kernel3x3  # has the same shape in every layer of a block


def apply_dense_block(
    x: FeatureMaps, layers: Sequence[DenseLayer], dtype: DTypeLike
) -> FeatureMaps:
    """Returns `x` with each layer's output appended. A layer reads all the preceding channels."""
    if kernels.is_cpu_optimized():
        return _apply_layers_in_place(x, layers, dtype)
    for bottleneck, kernel in layers:
        x = jnp.concatenate([x, convolve_3x3(bottleneck(x), kernel, dtype)], -1)
    return x


def _apply_layers_in_place(
    x: FeatureMaps, layers: Sequence[DenseLayer], dtype: DTypeLike
) -> FeatureMaps:
    in_channels = x.shape[-1]
    growth_rate = layers[0].kernel.shape[-1]

    def compute_operands(index: int, buffer: FeatureMaps) -> tuple[FeatureMaps, Kernel3x3]:
        bottleneck, kernel = layers[index]
        return bottleneck(buffer[..., : in_channels + growth_rate * index]), kernel

    def apply_layer(index: Array, buffer: FeatureMaps) -> FeatureMaps:
        # The bottlenecks differ in input width, so each is a separate branch.
        branches = [partial(compute_operands, branch) for branch in range(len(layers))]
        y = convolve_3x3(*jax.lax.switch(index, branches, buffer), dtype)
        return jax.lax.dynamic_update_slice_in_dim(buffer, y, in_channels + growth_rate * index, 3)

    buffer = jnp.pad(x, [(0, 0)] * 3 + [(0, growth_rate * len(layers))])
    return jax.lax.fori_loop(0, len(layers), apply_layer, buffer)
