"""Key frame selection."""

import numpy as np
from jaxtyping import Int, Real

from depthjax.backends import JAX_BACKEND, Backend
from depthjax.errors import ArgumentError
from depthjax.io.validation import convert_to_clip
from depthjax.ops.similarity import correlation_scores, ssim_scores
from depthjax.preprocessing.frames import sample_indices_evenly

METRICS = ("ssim", "global_ssim", "correlation", "uniform")


def key_frames(
    clip: Real[np.ndarray, "T H W"],
    k: int = 16,
    metric: str = "ssim",
    *,
    backend: Backend = JAX_BACKEND,
) -> Int[np.ndarray, " k"]:
    """Returns the indices of the `k` frames least similar to their successors, in ascending order.

    Blank frames are skipped, and ties go to the earlier frame.

    Args:
        clip: Depth in any unit, with 0 for no measurement.
        k: The number of key frames. A clip of at most `k` frames keeps them all, and repeats
            evenly spaced ones.
        metric: `ssim`, `global_ssim`, `correlation`, or `uniform`, which ignores the content.
        backend: Runs the windowed SSIM graph.
    """
    if metric not in METRICS:
        raise ArgumentError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}.")
    if k < 1:
        raise ArgumentError(f"k must be at least 1, got {k}.")
    clip = convert_to_clip(clip)
    candidates = np.flatnonzero(clip.max((1, 2)))
    if not len(candidates):
        candidates = np.arange(len(clip))
    if len(candidates) <= k:
        return candidates[_repeat_indices(len(candidates), k)]
    if metric == "uniform":
        return candidates[sample_indices_evenly(len(candidates), k)]
    frames = clip if len(candidates) == len(clip) else clip[candidates]
    if metric == "correlation":
        scores = correlation_scores(frames)
    else:
        scores = ssim_scores(frames, windowed=metric == "ssim", backend=backend)
    # Rounding error must not break a tie, or the selection would depend on the depth's unit.
    return candidates[np.sort(np.argsort(scores.round(6), kind="stable")[:k])]


def _repeat_indices(length: int, count: int) -> np.ndarray:
    """Pads `range(length)` to `count` indices. 13 become 16 by repeating the 4th, 8th and 12th."""
    quotient, remainder = divmod(count, length)
    repeats = np.full(length, quotient)
    if remainder:
        repeats[np.arange(1, remainder + 1) * (length - 1) // remainder - 1] += 1
    return np.repeat(np.arange(length), repeats)
