"""Noise and temporal sampling for augmentation, for use inside jitted functions."""

from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key

TIME_WARP_NOISE_SIZE = 4  # the length of the `noise` of `sample_warped_times`


def sample_signed_uniform(key: Key[Array, ""], *shape: int) -> Float[Array, "..."]:
    """Returns uniform noise from -1 to 1."""
    return jax.random.uniform(key, shape, minval=-1, maxval=1)


def sample_named_noise(key: Key[Array, ""], **sizes: int) -> dict[str, Float[Array, " size"]]:
    """Returns a vector of uniform noise from -1 to 1 for each name.

    The vectors are slices of one sample, so stored runs' predictions depend on the keyword order.
    """
    *boundaries, total_size = accumulate(sizes.values())
    vectors = jnp.split(sample_signed_uniform(key, total_size), boundaries)
    return dict(zip(sizes, vectors, strict=True))


def create_test_noise(view_count: int, size: int) -> Float[np.ndarray, "view_count size"]:
    """Returns the noise of test-time augmentation: zeros, then antithetic pairs in [-0.5, 0.5].

    Stored runs' predictions depend on these values.
    """
    rng = np.random.RandomState(0)  # NumPy keeps this generator's sequence stable across releases
    samples = rng.uniform(-0.5, 0.5, (view_count, size))
    pairs = np.stack([samples, -samples], 1).reshape(-1, size)
    return np.concatenate([np.zeros((1, size)), pairs])[:view_count].astype(np.float32)


def drop_features(
    key: Key[Array, ""], features: Array, rate: float, mask_shape: tuple[int, ...]
) -> Array:
    """Applies dropout with one mask, which is broadcast to the shape of `features`."""
    return features * jax.random.bernoulli(key, 1 - rate, mask_shape) / (1 - rate)


def sample_warped_times(
    noise: Float[Array, " 4"], count: int, *, crop: float, warp: float
) -> Float[Array, " count"]:
    """Returns `count` ascending times from 0 to 1, randomly cropped and warped.

    Args:
        noise: From -1 to 1. Zeros give evenly spaced times over the whole clip.
        count: The number of times.
        crop: The maximum fraction of the clip that is removed from each end.
        warp: The maximum relative change of speed by each of two sinusoids.
    """
    crop_noise, warp_noise = jnp.split(noise, 2)
    start_crop, end_crop = jnp.abs(crop_noise) * crop
    times = jnp.linspace(0, 1, count)
    frequencies = jnp.pi * jnp.array([[1.0], [2.0]])
    times += warp * (warp_noise[:, None] * jnp.sin(frequencies * times) / frequencies).sum(0)
    return start_crop + (1 - start_crop - end_crop) * times


def sample_warped_frames(
    noise: Float[Array, " 4"], length: int, count: int, *, crop: float, warp: float
) -> Int[Array, " count"]:
    """Returns the indices nearest to `sample_warped_times`, in a clip of `length` frames."""
    positions = sample_warped_times(noise, count, crop=crop, warp=warp) * (length - 1)
    return jnp.rint(positions).clip(0, length - 1).astype(int)
