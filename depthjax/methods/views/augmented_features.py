"""The training view that adds the features of distorted copies of a clip's images."""

import zlib
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Float16, UInt8

from depthjax.methods.views.base import View
from depthjax.methods.views.features import StreamFeatures, extract_features
from depthjax.ops.images import DISTORTION_NOISE_SIZE, distort_images
from depthjax.structures import Tree

_Limits = tuple[tuple[str, float], ...]  # keyword arguments of `distort_images`, made hashable


@dataclass(frozen=True)
class AugmentedFeatures(View):
    """Features of the original images, followed by those of their distorted copies.

    Pooled features cannot be translated or scaled, so the images are distorted before extraction.
    """

    plain: StreamFeatures  # the view without distortion
    copies: int
    limits: _Limits
    dtype: str  # of the copies' matmuls, whose rounding error is small relative to a distortion

    def __call__(self, clip: np.ndarray, weights: Tree) -> Float16[np.ndarray, "steps 4 1+C F"]:
        images = self.plain.pictures(clip, {})
        rng = np.random.default_rng(zlib.crc32(images.tobytes()))
        noise = rng.uniform(-1, 1, (images.shape[1], self.copies, DISTORTION_NOISE_SIZE))
        distorted = np.asarray(_create_distorted_copies(images, noise, self.limits))
        extract = partial(
            extract_features, self.plain.extractor, weights, backend=self.plain.backend
        )
        features = extract(images[:, :, None]), extract(distorted, self.dtype)
        return np.concatenate(features, 2).astype(np.float16)


@partial(jax.jit, static_argnums=2)
def _create_distorted_copies(
    images: UInt8[Array, "steps 4 S S"], noise: Float[Array, "4 C N"], limits: _Limits
) -> UInt8[Array, "steps 4 C S S"]:
    def distort_copy(stream: Array, copy_noise: Array) -> Array:
        return distort_images(stream, copy_noise, **dict(limits))

    distort_stream = jax.vmap(distort_copy, (None, 0), 1)
    copies = jax.vmap(distort_stream, (1, 0), 1)(images / 255, noise)
    return (255 * copies.clip(0, 1) + 0.5).astype(np.uint8)
