"""The 3D bottleneck ResNet. With cardinality 32, it is the key-frame paper's ResNeXt."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax import kernels
from depthjax.kernels.conv3d import convolve_3d
from depthjax.kernels.stem import convolve_and_pool
from depthjax.models.layers import CLASSIFIER, DropoutKeys, Output, create_dense, dropout
from depthjax.models.layers3d import BatchNorm, Video

# The block count of each stage, by network depth.
BLOCK_COUNTS_BY_DEPTH = {
    14: (1, 1, 1, 1),
    26: (2, 2, 2, 2),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}

# On a CPU, a loop over so few blocks costs more time in copies than it saves in compilation.
_MAX_UNROLLED_BLOCK_COUNT = 4
_KERNEL_INIT = nn.initializers.he_uniform()


class Bottleneck(nn.Module):
    """A residual block. It takes and returns an additional None, as `nn.scan` requires."""

    inner_width: int
    output_width: int
    cardinality: int
    stride: int
    train: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Video, _: None = None) -> tuple[Video, None]:
        create_norm = partial(BatchNorm, self.train)
        create_pointwise = partial(
            create_dense, dtype=self.dtype, use_bias=False, kernel_init=_KERNEL_INIT
        )
        y = create_pointwise(self.inner_width, name="conv1")(x)
        y = nn.relu(create_norm(name="bn1")(y))
        kernel_shape = (3, 3, 3, self.inner_width // self.cardinality, self.inner_width)
        kernel = self.param("conv2_kernel", _KERNEL_INIT, kernel_shape)
        y = convolve_3d(y, kernel, (self.stride,) * 3, [(1, 1)] * 3, self.dtype)
        y = nn.relu(create_norm(name="bn2")(y))
        y = create_pointwise(self.output_width, name="conv3")(y)
        y = create_norm(name="bn3")(y)
        if x.shape != y.shape or self.stride > 1:
            x = x[:, :: self.stride, :: self.stride, :: self.stride]
            x = create_pointwise(self.output_width, name="shortcut")(x)
            x = create_norm(name="shortcut_bn")(x)
        return nn.relu(x + y), None


class Stem(nn.Module):
    """A 7 x 7 x 7 convolution, batch norm, ReLU and max pooling, on grayscale clips."""

    width: int
    train: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, clips: Float[Array, "B T H W"]) -> Video:
        # A variable, so that checkpoints keep the input scaling of their pretrained weights.
        color_transform = self.variable("batch_stats", "colours", jnp.eye, 2, 3).value
        kernel = self.param("kernel", _KERNEL_INIT, (7, 7, 7, 3, self.width))
        norm = BatchNorm(self.train, name="bn")
        scales = norm.variables.get("params", {}).get("scale", jnp.ones(self.width))
        scale_signs = jnp.where(scales < 0, -1.0, 1.0)
        pooled, moments = convolve_and_pool(clips, kernel, color_transform, scale_signs, self.dtype)
        return nn.relu(norm(pooled, moments))


class ResNet3D(nn.Module):
    """Classifies grayscale clips in [0, 1]."""

    num_classes: int
    depth: int = 101
    cardinality: int = 32
    width: int = 64
    frozen_parts: int = 0  # how many of the stem (stage 0) and stages 1 to 4 are frozen
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, clips: Float[Array, "B T H W"], *, train: bool = False, keys: DropoutKeys = None
    ) -> Output:
        def configure_module(module: type[nn.Module], stage: int) -> Callable[..., nn.Module]:
            if stage >= self.frozen_parts:
                return partial(module, train=train, dtype=self.dtype)
            frozen_module = nn.map_variables(
                module, "params", jax.lax.stop_gradient, init=self.is_initializing()
            )
            return partial(frozen_module, train=False, dtype=self.dtype)

        stem_class: type[nn.Module] = Stem
        block_class: type[nn.Module] = Bottleneck
        if train and kernels.is_accelerator():  # a GPU is limited by memory, not by arithmetic
            stem_class, block_class = nn.remat(Stem), nn.remat(Bottleneck)
        x = configure_module(stem_class, 0)(self.width, name="stage0")(clips)
        for stage, block_count in enumerate(BLOCK_COUNTS_BY_DEPTH[self.depth], 1):
            base_width = self.width * 2 ** (stage - 1)
            inner_width = 2 * base_width if self.cardinality > 1 else base_width
            sizes = (inner_width, 4 * base_width, self.cardinality)
            create_block = configure_module(block_class, stage)
            x, _ = create_block(*sizes, 1 if stage == 1 else 2, name=f"stage{stage}_first")(x)
            if block_count > 1:
                create_blocks = configure_module(_scan_blocks(block_class, block_count), stage)
                x, _ = create_blocks(*sizes, 1, name=f"stage{stage}_rest")(x, None)
        embedding = x.mean((1, 2, 3))
        x = dropout(embedding, self.dropout, keys, site=0, train=train)
        return Output(create_dense(self.num_classes, self.dtype, name=CLASSIFIER)(x), embedding)


def _scan_blocks(block_class: type[nn.Module], block_count: int) -> type[nn.Module]:
    """Returns a stage's blocks after the first as a scan, compiled once with stacked weights."""
    variable_axes: Any = {"params": 0, "batch_stats": 0}
    is_unrolled = kernels.is_cpu_optimized() and block_count <= _MAX_UNROLLED_BLOCK_COUNT
    return nn.scan(
        block_class,
        variable_axes,
        split_rngs={"params": True},
        length=block_count - 1,
        unroll=block_count - 1 if is_unrolled else 1,
    )
