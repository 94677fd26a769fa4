"""Simulates the artifacts of structured-light, time-of-flight and stereo depth cameras."""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator
from scipy import ndimage

Image = Float[np.ndarray, "H W"]
Mask = Bool[np.ndarray, "H W"]
_MIN_TEXTURE_SIZE = 768  # pixels per side
_BACKGROUND_DEPTH_METERS = np.float32(30)  # beyond the range of every simulated sensor


def sample_smooth_noise(rng: Generator, shape: tuple[int, ...], sigma: float = 0) -> Image:
    """Returns Gaussian noise of unit variance, blurred over `sigma` pixels.

    The result is a view of a cached texture, so do not modify it.
    """
    texture = _create_noise_texture(sigma, max(_MIN_TEXTURE_SIZE, *shape))
    top, left = rng.integers(len(texture) - np.array(shape) + 1)
    return texture[top : top + shape[0], left : left + shape[1]]


def simulate_sensor(
    rng: Generator, depth: Image, absorption: Image, pixel_scale: float = 1
) -> Image:
    """Returns `depth` as a random sensor measures it, with 0 for invalid pixels.

    Args:
        rng: Determines the type of sensor, its parameters and its noise.
        depth: The true depth in meters.
        absorption: Each pixel's `Solids.absorption`.
        pixel_scale: Image pixels per sensor pixel, which scales the artifacts of a zoomed view.
    """
    simulate = _SENSOR_SIMULATORS[rng.integers(len(_SENSOR_SIMULATORS))]
    # Real surfaces are rougher than the solids.
    roughness = sample_smooth_noise(rng, depth.shape, 1.5) * rng.uniform(0, 0.004)
    roughness += sample_smooth_noise(rng, depth.shape, 4) * rng.uniform(0, 0.012)
    depth = np.where(depth > 0, depth + roughness, _BACKGROUND_DEPTH_METERS)
    measured, is_valid = simulate(rng, depth, pixel_scale)
    if rng.random() < 0.8:  # holes on absorbing surfaces, and at random
        signal = 0.5 + 0.25 * sample_smooth_noise(rng, depth.shape, 1.5)
        is_valid &= signal > np.where(absorption == 0, -3, absorption)
        hole_noise = sample_smooth_noise(rng, depth.shape, rng.choice([0.7, 1.5, 4]))
        is_valid &= hole_noise < rng.uniform(1.8, 7)
    max_range = rng.uniform(4, 9) if rng.random() < 0.5 else 25
    is_valid &= depth * (1 + 0.04 * sample_smooth_noise(rng, depth.shape, 1.5)) < max_range
    return np.where(is_valid & (measured > 0.1), measured, 0).astype(np.float32)


def simulate_segmentation(rng: Generator, depth: Image, foreground_mask: Mask) -> Image:
    """Returns `depth` as imperfect software masks it, at times with patches of background."""
    mask = foreground_mask.copy()
    if rng.random() < 0.3:
        mask |= sample_smooth_noise(rng, depth.shape, rng.choice([4, 10])) > rng.uniform(1.2, 2.5)
    return depth * mask


def add_flying_pixels(rng: Generator, depth: Image, probability: float) -> Image:
    """Returns `depth` with each pixel replaced by an outlier with this `probability`."""
    outliers = np.exp(0.9 + 0.5 * sample_smooth_noise(rng, depth.shape))
    return np.where(rng.random(depth.shape, np.float32) < probability, outliers, depth)


@cache
def _create_noise_texture(sigma: float, size: int) -> Image:
    white_noise = np.random.default_rng(round(10 * sigma)).standard_normal((size, size), np.float32)
    texture = ndimage.gaussian_filter(white_noise, sigma, mode="wrap")
    return texture / texture.std()


def _compute_edge_strength(depth: Image) -> Image:
    """Returns the larger difference from the left or upper neighbor, relative to `depth`."""
    horizontal = np.abs(depth - np.roll(depth, 1, 1))
    vertical = np.abs(depth - np.roll(depth, 1, 0))
    return np.maximum(horizontal, vertical) / depth


def _compute_unoccluded_mask(depth: Image, baseline: float) -> Mask:
    """Returns the pixels that are also visible from a horizontally offset projector or camera.

    `baseline` is the signed offset in meters, multiplied by the focal length in pixels.
    """
    direction = 1 if baseline > 0 else -1
    disparity = abs(baseline) / depth[:, ::direction]
    projected_columns = np.arange(depth.shape[1], dtype=np.float32) - disparity
    suffix_minimum = np.minimum.accumulate(projected_columns[:, ::-1], 1)[:, ::-1]
    return (projected_columns < suffix_minimum + 0.01)[:, ::direction]


def _simulate_structured_light(
    rng: Generator, depth: Image, pixel_scale: float
) -> tuple[Image, Mask]:
    quantization_step = rng.uniform(0.0006, 0.0033)  # of disparity, in 1 / meters
    noise_stddev = quantization_step * rng.uniform(0.1, 0.7)
    disparity = 1 / depth + noise_stddev * sample_smooth_noise(rng, depth.shape, 0.7)
    is_valid = _compute_unoccluded_mask(depth, rng.uniform(-11, 11) * pixel_scale)
    is_edge_sensitive = sample_smooth_noise(rng, depth.shape, 1.5) > rng.uniform(-1, 2.5)
    is_valid &= _compute_edge_strength(depth) * is_edge_sensitive < 0.06
    disparity = quantization_step * np.maximum(np.rint(disparity / quantization_step), 1)
    return 1 / disparity, is_valid


def _simulate_time_of_flight(
    rng: Generator, depth: Image, pixel_scale: float
) -> tuple[Image, Mask]:
    is_edge = _compute_edge_strength(depth) > rng.uniform(0.03, 0.12)
    blend_weights = (0.5 + 0.4 * sample_smooth_noise(rng, depth.shape)).clip(0, 1) * is_edge
    has_mixed_pixels = rng.random() < 0.5
    neighbor_depth = np.roll(depth, 1, rng.integers(2))
    measured = depth.copy()
    if has_mixed_pixels:
        measured += blend_weights * (neighbor_depth - depth)
    measured += rng.uniform(0.0004, 0.003) * depth * sample_smooth_noise(rng, depth.shape)
    is_valid = ~(is_edge & (sample_smooth_noise(rng, depth.shape) > rng.uniform(-2.5, 1.5)))
    pixel_noise = sample_smooth_noise(rng, depth.shape)
    patch_noise = rng.uniform(0, 1.5) * sample_smooth_noise(rng, depth.shape, 10)
    attenuation = pixel_noise + patch_noise + 0.3 * depth
    return measured, is_valid & (attenuation < rng.uniform(3.5, 11))


def _simulate_stereo(rng: Generator, depth: Image, pixel_scale: float) -> tuple[Image, Mask]:
    disparity = 1 / depth
    if rng.random() < 0.5:
        disparity = ndimage.uniform_filter(disparity, rng.integers(2, 4))
    coarse_noise = sample_smooth_noise(rng, depth.shape, 1.5 if pixel_scale < 1.5 else 2.5)
    fine_noise = 0.4 * sample_smooth_noise(rng, depth.shape, 0.7)
    disparity = disparity + 0.0007 * 8 ** rng.random() * (coarse_noise + fine_noise)
    is_mismatched = sample_smooth_noise(rng, depth.shape, 1.5) > rng.uniform(2.5, 6)
    mismatched_disparity = disparity * np.exp(0.4 * sample_smooth_noise(rng, depth.shape, 10))
    disparity = np.where(is_mismatched, mismatched_disparity, disparity)
    is_valid = _compute_unoccluded_mask(depth, rng.uniform(-8, 8) * pixel_scale)
    return 1 / np.maximum(disparity, 0.02), is_valid


_SENSOR_SIMULATORS = (  # sampled uniformly, so structured light has probability 0.5
    _simulate_structured_light,
    _simulate_structured_light,
    _simulate_time_of_flight,
    _simulate_stereo,
)
