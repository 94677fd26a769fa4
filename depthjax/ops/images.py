"""Random distortions of grayscale images, for use inside jitted functions."""

import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

DISTORTION_NOISE_SIZE = 26  # the length of the `noise` of `distort_images`
_LIMIT_NAMES = ("zoom", "shift", "turn", "bend", "contrast", "hide")


def distort_images(
    images: Float[Array, "T S S"],
    noise: Float[Array, " 26"],
    *,
    zoom: float = 0,
    shift: float = 0,
    turn: float = 0,
    bend: float = 0,
    contrast: float = 0,
    hide: float = 0,
) -> Float[Array, "T S S"]:
    """Applies one random distortion to all the images, with zeros beyond their edges.

    Args:
        images: Square grayscale images, from 0 to 1.
        noise: From -1 to 1, where the extremes reach the limits below.
        zoom: The log scale of each axis.
        shift: The translation, as a fraction of the side length.
        turn: The rotation about the center, in radians.
        bend: The amplitude of each of nine low-frequency warps, as a fraction of the side length.
        contrast: The log scale of brightness, and of its change from dark to light pixels.
        hide: The fraction of the mean image that is subtracted. Zero noise subtracts half of it.
    """
    size = images.shape[-1]
    zoom_noise, shift_noise, bend_noise, scalar_noise = jnp.split(noise, (2, 4, 22))
    turn_noise, brightness_noise, gamma_noise, hide_noise = scalar_noise
    row, column = jnp.indices((size, size)) - (size - 1) / 2
    cos, sin = jnp.cos(turn * turn_noise), jnp.sin(turn * turn_noise)
    rotated = jnp.stack([row * cos - column * sin, column * cos + row * sin], -1)
    phase = 5 * column[0] / size
    basis = jnp.stack([jnp.sin(phase), jnp.cos(phase), jnp.sin(2 * phase)])
    displacement = shift * shift_noise + bend * jnp.einsum(
        "ija,ir,jc->rca", bend_noise.reshape(3, 3, 2), basis, basis
    )
    coordinates = rotated * jnp.exp(zoom * zoom_noise) + size * displacement + (size - 1) / 2
    images = _sample_bilinear(images, coordinates)
    images *= jnp.exp(contrast * (brightness_noise + gamma_noise * images))
    return images - hide * (1 + hide_noise) / 2 * images.mean(0)


def get_distortion_limits(augment: ConfigDict) -> dict[str, float]:
    """Returns the keyword arguments of `distort_images` that a config's `augment` section has."""
    return {name: augment[name] for name in _LIMIT_NAMES if name in augment}


def _sample_bilinear(
    images: Float[Array, "T S S"], coordinates: Float[Array, "S S 2"]
) -> Float[Array, "T S S"]:
    padded_size = images.shape[-1] + 3
    # With time as the last axis, one index gathers a pixel of every image.
    pixels = jnp.pad(images, ((0, 0), (1, 2), (1, 2))).reshape(len(images), -1).T
    coordinates = (coordinates + 1).clip(0, padded_size - 2)
    floored = coordinates.astype(int)
    row_weight, column_weight = jnp.split(coordinates - floored, 2, -1)
    top_left = floored[..., 0] * padded_size + floored[..., 1]
    upper, lower = (
        pixels[index] * (1 - column_weight) + pixels[index + 1] * column_weight
        for index in (top_left, top_left + padded_size)
    )
    return (upper * (1 - row_weight) + lower * row_weight).transpose(2, 0, 1)
