"""Renders random actions for pretraining. None imitates an action of a benchmark."""

import numpy as np
from jaxtyping import UInt16

from depthjax.synthetic.clips import render_clip
from depthjax.synthetic.motion import sample_gesture, sample_standing_motion
from depthjax.synthetic.solids import normalize_vectors

_TEMPLATE_FRAME_COUNT = 120
_DRIFT_STDDEV = 0.1  # of a moving bone from the template, in bone lengths


def render_random_action(action: int, performer: int) -> UInt16[np.ndarray, "T H W"]:
    """Returns a masked clip in millimeters.

    Args:
        action: The seed of the motion template, which defines the class.
        performer: The seed of the body, and of the amplitude, speed, start, end and drift with
            which it follows the template.
    """
    action_rng = np.random.default_rng([0, action])
    template = sample_gesture(action_rng, sample_standing_motion(action_rng, _TEMPLATE_FRAME_COUNT))

    rng = np.random.default_rng([1, action, performer])
    times = np.linspace(0, 1, rng.integers(26, 40))
    harmonics = np.sin(np.pi * times[:, None] * np.arange(1, 4))
    start_trim, end_trim = rng.uniform(0, 0.08, 2)
    warped_times = times + harmonics[:, :2] @ rng.uniform(-0.07, 0.07, 2)
    progress = start_trim + (1 - start_trim - end_trim) * warped_times
    offsets = template[np.rint(progress * (_TEMPLATE_FRAME_COUNT - 1)).astype(int)] - template[0]
    drift = np.tensordot(harmonics, rng.normal(0, _DRIFT_STDDEV, (3, *template.shape[1:])), 1)
    drift *= np.linalg.norm(offsets, axis=-1, keepdims=True).clip(0.15, 1)
    postures = normalize_vectors(template[0] + rng.uniform(0.8, 1.2) * offsets + drift)
    return render_clip(np.random.default_rng([2, action, performer]), rng, postures)
