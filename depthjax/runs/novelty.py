"""An additional test that rejects unknown gestures in a run with few classes.

A network with few classes learns only what separates them, so most other gestures resemble one.
This test combines the network's probability with a regression that has many rendered gestures as
negatives. The two fail on different gestures.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from depthjax.runs import kernel_ridge
from depthjax.runs.kernel_ridge import NEGATIVE_LABEL

MAX_CLASS_COUNT = 8  # of a network that needs this test
_PROBABILITY_WEIGHT = 0.5  # in the score; the rest is the regression's
_THRESHOLD_RANGE = 0.41, 0.91  # at a strictness of 0 and 1, for up to `_REFERENCE_CLASS_COUNT`
_REFERENCE_CLASS_COUNT = 3
_THRESHOLD_EXPONENT = 0.4  # with more classes, another subject's clips score lower
_BACKGROUND_OFFSET = 0.02  # of the threshold, because they also score lower beside a background


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """A regression on N exemplars, of C trained classes and of negatives."""

    threshold: float  # of the score, which is about 1 for a training clip
    reference_probability: float  # the network's mean for the training clips
    center: Float[np.ndarray, " D"]  # the mean embedding of the negatives
    exemplars: Float[np.ndarray, "N D"]
    labels: Int[np.ndarray, " N"]  # indices of trained classes, or NEGATIVE_LABEL
    weights: Float[np.ndarray, "N C"]

    def compute_familiarity(self, label: int, probability: float, embedding: np.ndarray) -> float:
        """Returns about 1 for a training clip of the class `label`, and 0 at the threshold.

        `probability` is the network's for that class, given that the clip is not background. A
        taught class has none, and always passes.
        """
        if label >= self.weights.shape[1]:
            return np.inf
        direction = kernel_ridge.normalize_embeddings(embedding, self.center)
        kernel = kernel_ridge.apply_kernel(self._float32_exemplars @ direction)
        score = _PROBABILITY_WEIGHT * min(probability, 1) / self.reference_probability
        score += (1 - _PROBABILITY_WEIGHT) * float(kernel @ self.weights[:, label])
        return (score - self.threshold) / (1 - self.threshold)

    def with_examples(
        self, embeddings: Float[np.ndarray, "M D"], labels: Int[np.ndarray, " M"]
    ) -> "NoveltyDetector":
        """Returns a detector refitted with those of M more clips that have a trained class."""
        class_count = self.weights.shape[1]
        is_trained = labels < class_count
        new_exemplars = kernel_ridge.create_exemplars(embeddings[is_trained], self.center)
        exemplars = np.concatenate([self.exemplars, new_exemplars])
        all_labels = np.concatenate([self.labels, labels[is_trained]]).astype(np.int32)
        weights = kernel_ridge.fit_weights(exemplars, all_labels, class_count)
        return replace(self, exemplars=exemplars, labels=all_labels, weights=weights)

    @cached_property
    def _float32_exemplars(self) -> np.ndarray:
        return self.exemplars.astype(np.float32)


def fit_novelty_detector(
    embeddings: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    gesture_embeddings: Float[np.ndarray, "M D"],
    *,
    reference_probability: float,
    strictness: float,
    has_background: bool = False,
) -> NoveltyDetector:
    """Fits a detector.

    Args:
        embeddings: Of the training clips and the negatives.
        labels: Each clip's class index, or `NEGATIVE_LABEL`.
        gesture_embeddings: Of rendered random gestures, which are additional negatives.
        reference_probability: The network's mean probability of the training clips' predictions.
        strictness: From 0 to 1; a higher value raises the threshold.
        has_background: Whether one of the classes is the background class.
    """
    embeddings = np.concatenate([embeddings, gesture_embeddings])
    labels = np.concatenate([labels, np.full(len(gesture_embeddings), NEGATIVE_LABEL)])
    class_count = int(labels.max()) + 1
    threshold = float(np.interp(strictness, (0, 1), _THRESHOLD_RANGE))
    action_count = class_count - has_background
    threshold *= min(_REFERENCE_CLASS_COUNT / action_count, 1) ** _THRESHOLD_EXPONENT
    threshold -= has_background * _BACKGROUND_OFFSET
    center = embeddings[labels == NEGATIVE_LABEL].mean(0)
    exemplars = kernel_ridge.create_exemplars(embeddings, center)
    weights = kernel_ridge.fit_weights(exemplars, labels, class_count)
    return NoveltyDetector(
        threshold, reference_probability, center, exemplars, labels.astype(np.int32), weights
    )
