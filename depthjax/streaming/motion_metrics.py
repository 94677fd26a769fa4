"""Distances between poses: from a person's joints, or from pixels if there is no body model."""

from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import Protocol

import numpy as np
from jaxtyping import Float

from depthjax.preprocessing import activity
from depthjax.preprocessing.foreground import has_background
from depthjax.preprocessing.geometry import unproject
from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.observations import Observation
from depthjax.structures import JOINTS, Intrinsics

_BODY_SIZE_IN_SPINES = 2.4  # the spine is measured from the head to the pelvis
_BODY_SIZE_WINDOW = 60  # frames over which the median body size is taken
_NOISE_IN_ACTIVITY_THRESHOLDS = 4  # the changed fraction that corresponds to `noise_distance`
_HEAD_INDEX = JOINTS.index("head")
_PELVIS_INDEX = JOINTS.index("pelvis")
TRUNK_INDICES = [JOINTS.index(name) for name in ("pelvis", "neck", "left hip", "right hip")]
LEG_INDICES = [index for index, name in enumerate(JOINTS) if name.endswith(("knee", "ankle"))]


class MotionMetric(Protocol):
    """A representation of one person's pose, with distances in body sizes."""

    def extract_pose(self, observation: Observation) -> np.ndarray:
        """Returns the pose in the next observation. It may update the metric's state."""

    def compare_poses(
        self, pose: np.ndarray, others: Sequence[np.ndarray]
    ) -> Float[np.ndarray, "2 N"]:
        """Returns the distance from `pose` to each of `others`, and that on the ground."""


class JointMotionMetric:
    """A `MotionMetric` whose poses are (J, 3) joints in camera coordinates, NaN where missing."""

    def __init__(self, intrinsics: Intrinsics, config: ActionDetectorConfig) -> None:
        self._intrinsics = intrinsics
        self._config = config
        self._recent_body_sizes: deque[float] = deque(maxlen=_BODY_SIZE_WINDOW)
        self._body_size = 1.0

    def extract_pose(self, observation: Observation) -> np.ndarray:
        """Returns the unprojected joints, and updates the estimate of the body size."""
        assert observation.joints is not None
        joints = unproject(observation.joints, self._intrinsics)
        spine_length = float(np.linalg.norm(joints[_HEAD_INDEX] - joints[_PELVIS_INDEX]))
        body_size = _BODY_SIZE_IN_SPINES * spine_length
        if not body_size > 0:  # 0 or NaN, so the mask's longer side is used
            depth = observation.depth
            body_size = max(depth.shape) * float(depth.max(initial=1)) / self._intrinsics.fx
        self._recent_body_sizes.append(body_size)
        self._body_size = median(self._recent_body_sizes)
        return joints

    def compare_poses(self, pose: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
        """Compares the joint that moved most, apart from the trunk's motion on the ground.

        Between positions that are a walk apart, it compares only the upper body, relative to the
        trunk, so that it depends neither on the gait nor on the camera's tilt. The ground
        displacement counts only up to `min_amplitude`: as motion, but not as another pose.
        """
        offsets = (np.array(others) - pose) / self._body_size
        translations = _select_translations(offsets)
        displacements = np.hypot(*translations[:, ::2].T)
        has_walked = displacements > self._config.walking_displacement
        translations[~has_walked, 1] = 0
        squared_distances = ((offsets - translations[:, None]) ** 2).sum(-1)
        squared_distances[:, LEG_INDICES] *= ~has_walked[:, None]
        distances = np.sqrt(np.fmax.reduce(squared_distances, axis=1, initial=0))
        min_distances = np.minimum(displacements / 2, self._config.min_amplitude)
        return np.array([np.maximum(distances, min_distances), displacements])


def _select_translations(offsets: Float[np.ndarray, "N J 3"]) -> Float[np.ndarray, "N 3"]:
    """Returns the trunk joint's offset that is the shortest in x and z, or 0 if none is in view."""
    trunk_offsets = offsets[:, TRUNK_INDICES]
    lengths = np.fmin(np.hypot(trunk_offsets[..., 0], trunk_offsets[..., 2]), np.inf)
    translations = trunk_offsets[np.arange(len(offsets)), lengths.argmin(1)]
    return np.where(np.isnan(translations), 0, translations)


class FrameMotionMetric:
    """A `MotionMetric` whose poses are subsampled frames.

    Distances are scaled by the training clips' activity threshold, so that thresholds in body sizes
    apply to them.
    """

    def __init__(self, activity_threshold: float, config: ActionDetectorConfig) -> None:
        noise_fraction = _NOISE_IN_ACTIVITY_THRESHOLDS * max(activity_threshold, 1e-4)
        self._distance_scale = config.noise_distance / noise_fraction
        self._has_background: bool | None = None  # determined by the first frame

    def extract_pose(self, observation: Observation) -> np.ndarray:
        """Returns the subsampled frame."""
        if self._has_background is None:
            self._has_background = has_background(observation.depth[None])
        return activity.subsample_frame(observation.depth)

    def compare_poses(self, pose: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the scaled fractions of pixels that changed. A frame has no position."""
        pairs = ((pose, other) for other in others)
        if self._has_background:  # background pixels drop out without any motion
            pairs = ((pose * (other > 0), other * (pose > 0)) for other in others)
        fractions = [activity.compute_changed_fraction(*pair) for pair in pairs]
        return self._distance_scale * np.array([fractions, np.zeros(len(others))])
