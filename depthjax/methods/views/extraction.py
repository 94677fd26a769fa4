"""The JAX implementation of the extractor graph: a frozen network from images to features."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from depthjax import kernels
from depthjax.configs import check_config_field
from depthjax.models.backbones import IMAGE_BACKBONES, ImageBackbone
from depthjax.structures import Tree


def get_image_backbone(extractor: str) -> ImageBackbone:
    """Returns the backbone that `input.extractor` names, or raises `ConfigError`."""
    expectation = f"one of {', '.join(IMAGE_BACKBONES)}"
    check_config_field(extractor in IMAGE_BACKBONES, "input.extractor", expectation, extractor)
    return IMAGE_BACKBONES[extractor]


@partial(jax.jit, static_argnames=("extractor", "dtype"))
def compute_features(
    images: UInt8[Array, "B H W"], *, extractor: str, dtype: str, weights: Tree
) -> tuple[Float[Array, "B F"]]:
    """Returns the pooled features of grayscale images. Matmul operands are cast to `dtype`."""
    network = get_image_backbone(extractor).network
    with kernels.use_full_precision():
        return (network.compute_features(weights, images / 255, jnp.dtype(dtype)),)
