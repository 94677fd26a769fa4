"""Decides whether a clip shows a class as it was trained, or with left and right swapped.

A network assigns some class to a mirror image, often confidently, so its own scores cannot decide
this. Instead, a regression is fitted to the embeddings of the training clips and of their mirror
images. It has two outputs for each class, one per side.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from depthjax.runs import kernel_ridge

_MIN_PAIR_COSINE = 0.5  # between one class and another's mirror image, if they differ only by side
_MIN_BACKGROUND_PAIR_COSINE = 0.9  # the same for one background clip, of which there are many
_MIN_BACKGROUND_PAIR_GAIN = 0.2  # of that cosine, over the one between the clip and the class
_MIN_SYMMETRY_COSINE = 0.9  # between a class and its own mirror image
# The mirror image is classified only if the clip's own mirror margin exceeds this.
_MIN_FIRST_PASS_MARGIN = -0.2


@dataclass(frozen=True, eq=False)
class SideClassifier:
    """A regression on N clips and their mirror images, for C classes."""

    center: Float[np.ndarray, " D"]  # the mean embedding of the training clips and their images
    exemplars: Float[np.ndarray, "2 N D"]  # of the clips, and of their mirror images
    labels: Int[np.ndarray, " N"]
    # The output for each class's mirror image. It is the index of the class that the image belongs
    # to, if there is one, and otherwise C plus the class's own index.
    mirror_outputs: Int[np.ndarray, " C"]
    weights: Float[np.ndarray, "2N 2C"]

    def is_mirrored(self, embedding: np.ndarray, embed_mirrored: Callable[[], np.ndarray]) -> bool:
        """Returns whether a clip is more similar to a mirror image than to any class.

        `embed_mirrored` returns the embedding of the clip's mirror image. It is not called if the
        clip clearly shows a class on its trained side.
        """
        scores = self._compute_scores(embedding)
        if self._compute_mirror_margin(scores) <= _MIN_FIRST_PASS_MARGIN:
            return False
        swapped_outputs = np.concatenate([self.mirror_outputs, np.arange(len(self.mirror_outputs))])
        mirrored_scores = self._compute_scores(embed_mirrored())[swapped_outputs]
        return self._compute_mirror_margin(scores + mirrored_scores) > 0

    def is_side_specific(self, label: int) -> bool:
        """Returns whether the mirror image of the class with this index belongs to another one."""
        return bool(self.mirror_outputs[label] < len(self.mirror_outputs))

    def is_symmetric(self, label: int) -> bool:
        """Returns whether the class with this index equals its mirror image, as a clap does."""
        mean, mirrored_mean = self._class_directions[:, label]
        return bool(mean @ mirrored_mean >= _MIN_SYMMETRY_COSINE)

    def with_examples(
        self,
        embeddings: Float[np.ndarray, "2 M D"],
        labels: np.ndarray,
        background_index: int | None,
    ) -> "SideClassifier":
        """Returns a classifier refitted with M more clips. New class indices add classes."""
        exemplars = kernel_ridge.create_exemplars(embeddings, self.center)
        return _fit_exemplars(
            self.center,
            np.concatenate([self.exemplars, exemplars], 1),
            np.concatenate([self.labels, labels]),
            background_index,
        )

    def _compute_scores(self, embedding: np.ndarray) -> Float[np.ndarray, " 2C"]:
        direction = kernel_ridge.normalize_embeddings(embedding, self.center)
        return kernel_ridge.apply_kernel(self._float32_exemplars @ direction) @ self.weights

    def _compute_mirror_margin(self, scores: np.ndarray) -> float:
        class_count = len(self.mirror_outputs)
        outputs = self.mirror_outputs[self.mirror_outputs >= class_count]
        return float(scores[outputs].max(initial=-np.inf) - scores[:class_count].max())

    @cached_property
    def _class_directions(self) -> np.ndarray:
        return _compute_class_directions(self.exemplars, self.labels)

    @cached_property
    def _float32_exemplars(self) -> np.ndarray:
        return np.concatenate(self.exemplars).astype(np.float32)


def fit_side_classifier(
    embeddings: Float[np.ndarray, "2 N D"],
    labels: Int[np.ndarray, " N"],
    background_index: int | None,
) -> SideClassifier:
    """Fits a classifier to the embeddings of N clips and of their mirror images.

    Args:
        embeddings: Of the clips, and of their mirror images.
        labels: Each clip's class index. Each index up to the largest must occur.
        background_index: The index of the background class, if there is one.
    """
    center = embeddings.mean((0, 1))
    exemplars = kernel_ridge.create_exemplars(embeddings, center)
    return _fit_exemplars(center, exemplars, labels, background_index)


def _fit_exemplars(
    center: np.ndarray, exemplars: np.ndarray, labels: np.ndarray, background_index: int | None
) -> SideClassifier:
    labels = labels.astype(np.int32)
    mirror_outputs = _find_mirror_outputs(exemplars.astype(np.float32), labels, background_index)
    all_labels = np.concatenate([labels, mirror_outputs[labels]])
    # A background clip's mirror image has no label, because it may show a class.
    is_used = np.concatenate([np.ones(len(labels), bool), labels != background_index])
    output_count = 2 * len(mirror_outputs)
    weights = np.zeros((len(all_labels), output_count), np.float32)
    weights[is_used] = kernel_ridge.fit_weights(
        np.concatenate(exemplars)[is_used], all_labels[is_used], output_count
    )
    return SideClassifier(center, exemplars, labels, mirror_outputs, weights)


def _compute_class_directions(
    exemplars: Float[np.ndarray, "2 N D"], labels: np.ndarray
) -> Float[np.ndarray, "2 C D"]:
    """Returns the unit-length mean of each class's exemplars, and that of their mirror images."""
    sums = np.eye(labels.max() + 1, dtype=np.float32)[labels].T @ exemplars
    return kernel_ridge.normalize_embeddings(sums, np.zeros(1, np.float32))


def _find_mirror_outputs(
    exemplars: Float[np.ndarray, "2 N D"], labels: np.ndarray, background_index: int | None
) -> Int[np.ndarray, " C"]:
    """Matches each class's mirror image to a class, greedily by the cosine of their means.

    A symmetric class matches itself, and keeps its own output. A class that a background clip
    mirrors matches the background class.
    """
    class_count = labels.max() + 1
    means, mirrored_means = _compute_class_directions(exemplars, labels)
    cosines = mirrored_means @ means.T
    cosines = (cosines + cosines.T) / 2
    mirror_outputs = class_count + np.arange(class_count, dtype=np.int32)
    unmatched = set(range(class_count)) - {background_index}
    for first, second in zip(*np.divmod(np.argsort(-cosines, None), class_count), strict=True):
        if cosines[first, second] < _MIN_PAIR_COSINE:
            break
        if {first, second} <= unmatched:
            unmatched -= {first, second}
            if first != second:
                mirror_outputs[[first, second]] = second, first
    if background_index is not None:
        clips, mirrored_clips = exemplars[:, labels == background_index]
        pair_cosines = np.minimum(mirrored_clips @ means.T, clips @ mirrored_means.T)
        min_cosines = np.maximum(
            clips @ means.T + _MIN_BACKGROUND_PAIR_GAIN, _MIN_BACKGROUND_PAIR_COSINE
        )
        is_one_sided = (pair_cosines >= min_cosines).any(0)
        mirror_outputs[is_one_sided & (mirror_outputs >= class_count)] = background_index
        mirror_outputs[background_index] = background_index
    return mirror_outputs
