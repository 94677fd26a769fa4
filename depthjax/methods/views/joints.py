"""The view of a clip as a skeleton sequence."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float32

from depthjax.detection.body_model import BodyModel, load_body_model
from depthjax.detection.silhouettes import estimate_masked_joints
from depthjax.methods.views.base import View
from depthjax.preprocessing.frames import compute_bounding_box, compute_foreground_statistics
from depthjax.preprocessing.joints import normalize_joints
from depthjax.preprocessing.sampling import sample_frames_by_motion
from depthjax.structures import PersonClip, Tree


@dataclass(frozen=True)
class Joints(View):
    """The performer's joints in spine lengths, in `frames` frames at equal intervals of motion."""

    frames: int
    body_model: BodyModel = field(
        default_factory=load_body_model, compare=False, repr=False, kw_only=True
    )

    def __call__(self, clip: np.ndarray, weights: Tree) -> Float32[np.ndarray, "frames J 3"]:
        cropped = clip[:, *compute_bounding_box(clip)]
        frame_indices = self._sample_frame_indices(cropped)
        return normalize_joints(estimate_masked_joints(cropped, frame_indices, self.body_model))

    def compute(self, clip: PersonClip, weights: Tree) -> np.ndarray:
        """Uses the clip's joints if it has any, and otherwise estimates them from its depth."""
        if clip.joints is None:
            return self(clip.depth, weights)
        cropped = clip.depth[:, *compute_bounding_box(clip.depth)]
        return normalize_joints(clip.joints[self._sample_frame_indices(cropped)])

    def _sample_frame_indices(self, cropped: np.ndarray) -> list[int]:
        foreground = compute_foreground_statistics(cropped)
        return sample_frames_by_motion(cropped, foreground, self.frames).tolist()
