"""Regularized whitening of a frozen network's features, for short training on few clips."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from depthjax.structures import Tree

_COMPONENT_COUNT = 128
_Covariance = Float[np.ndarray, "F F"]


def compute_whitening_statistics(
    clip_features: Iterable[Float[np.ndarray, "T 4 ... F"]], standard_deviation: float
) -> Tree:
    """Fits a low-rank whitening transform to the square roots of each stream's features.

    Args:
        clip_features: Each clip's features by time step, stream and, optionally, distorted copy.
        standard_deviation: Of the whitened features.

    Returns:
        Each stream's `mean`, `reduce` and `expand`. The whitened features are
        `(sqrt(features) - mean) @ reduce @ expand`.
    """
    sample_count = 0
    sums = gram = copy_mean_gram = 0.0
    for features in clip_features:
        roots = np.sqrt(features.astype(np.float64)).swapaxes(0, 1)
        stream_count, step_count, *_, feature_count = roots.shape
        copies = roots.reshape(stream_count, step_count, -1, feature_count)
        samples = copies.reshape(stream_count, -1, feature_count)
        copy_means = copies.mean(2)
        sample_count += samples.shape[1]
        sums += samples.sum(1)
        gram += samples.swapaxes(1, 2) @ samples
        copy_mean_gram += copy_means.swapaxes(1, 2) @ copy_means * copies.shape[2]
    mean = np.asarray(sums / sample_count)
    covariance = gram / sample_count - mean[:, :, None] * mean[:, None]
    noise_covariance = np.asarray((gram - copy_mean_gram) / sample_count)
    transforms = map(_compute_whitening_matrices, covariance, noise_covariance)
    reduce, expand = (np.stack(matrices) for matrices in zip(*transforms, strict=True))
    statistics = {"mean": mean, "reduce": reduce * standard_deviation, "expand": expand}
    return {name: value.astype(np.float32) for name, value in statistics.items()}


def _compute_whitening_matrices(
    covariance: _Covariance, noise_covariance: _Covariance
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the two factors of a transform that gives the features a mean variance of 1.

    It first attenuates the directions of `noise_covariance`, in which distorted copies of an image
    differ. It then attenuates the largest principal components, which would dominate a short
    training run, and drops the smallest, which few clips cannot estimate.
    """
    deviation = np.sqrt(covariance.diagonal().clip(0))
    scale = 1 / np.maximum(deviation + 0.25 * deviation.mean() + 1e-6, 1e-3)
    noise_variances, noise_axes = np.linalg.eigh(noise_covariance * scale * scale[:, None])
    noise_variances = noise_variances.clip(0)
    attenuation = np.sqrt(1 + noise_variances / (noise_variances.mean() + 1e-6))
    denoising = scale[:, None] * (noise_axes / attenuation) @ noise_axes.T

    variances, components = np.linalg.eigh(denoising.T @ covariance @ denoising)
    variances = variances.clip(0)
    gains = 1 / np.sqrt(variances + 3 * variances.mean() + 1e-6)
    gains[:-_COMPONENT_COUNT] = 0
    gains /= np.sqrt((variances * gains**2).mean() + 1e-6)
    gains *= variances > 1e-6  # a constant stream must not be amplified
    components = components[:, -_COMPONENT_COUNT:]
    return denoising @ components * gains[-_COMPONENT_COUNT:], components.T
