"""The open-set classifier, which rejects unknown actions and holds the clips that `teach` adds.

Kernel ridge regression on embeddings estimates a clip's similarity to each class, and to the
negatives, which are clips of no class. docs/methods.md has the formulas.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Bool, Float, Int

from depthjax.errors import DamagedFileError
from depthjax.runs.kernel_ridge import (
    NEGATIVE_LABEL,
    apply_kernel,
    create_exemplars,
    encode_one_hot,
    invert_kernel_matrix,
    normalize_embeddings,
)
from depthjax.runs.novelty import NoveltyDetector
from depthjax.runs.side_classifier import SideClassifier
from depthjax.utils.filesystem import atomic_write

OPEN_SET_FILE = "calibration.safetensors"
# The stored keys, by the attribute that holds each. The checksum depends on the arrays' order.
_ARRAY_KEYS = {
    "center": "centre",
    "exemplars": "exemplars",
    "labels": "labels",
    "is_support": "taught",
    "weights": "weights",
    "support_weights": "taught_weights",
}
_METADATA_KEYS = {
    "step": "step",
    "temperature": "temperature",
    "threshold": "threshold",
    "digests": "digests",
}
# The optional components, by attribute: the class, and its stored arrays and scalars. A stored key
# is the attribute and the field, joined by a period.
_COMPONENTS: dict[str, tuple[type, tuple[str, ...], tuple[str, ...]]] = {
    "sides": (SideClassifier, ("center", "exemplars", "labels", "mirror_outputs", "weights"), ()),
    "novelty": (
        NoveltyDetector,
        ("center", "exemplars", "labels", "weights"),
        ("threshold", "reference_probability"),
    ),
}
_BACKGROUND_KEY = "background"  # absent in older files
# With a few support clips, another subject's clip of that class scores about 1/3.
_SUPPORT_GAIN = 3.0
_BACKGROUND_GAIN = 1.25  # lower, because its varied clips resemble every class in part
_MAX_NEGATIVE_COSINE = 0.8  # a negative that is more similar to a clip shows that clip's class
_SINGLE_SUBJECT_SCORE = 0.35  # the leave-one-out score of a class that only one subject performs
_MIN_NEGATIVE_COUNT = 5
_DEFAULT_NEGATIVE_SCORE = -0.3  # used if there are fewer negatives

NetworkOutput = tuple[Float[np.ndarray, " C"], Float[np.ndarray, " D"]]  # probabilities, embedding


class Classification(NamedTuple):
    """The open-set classifier's result for one clip."""

    probabilities: Float[np.ndarray, " classes"]
    familiarity: float  # negative if the clip is unknown
    is_mirrored: bool = False  # whether left and right are swapped, relative to the class


@dataclass(frozen=True, eq=False)
class OpenSetClassifier:
    """A kernel classifier over N exemplars: training clips, negatives and support clips."""

    step: int  # of the checkpoint that computed the embeddings
    temperature: float  # of the probabilities
    threshold: float  # the score at which the familiarity is 0
    digests: list[str]  # of the exemplars' clips; empty in an export
    center: Float[np.ndarray, " D"]  # the mean embedding of the training clips
    exemplars: Float[np.ndarray, "N D"]  # centered unit-length embeddings, in float16
    labels: Int[np.ndarray, " N"]  # indices into the run's classes, or NEGATIVE_LABEL
    is_support: Bool[np.ndarray, " N"]  # true for taught clips, which did not train the network
    weights: Float[np.ndarray, "N classes+1"]  # the last column is for the negatives
    support_weights: Float[np.ndarray, "N classes"]
    background_index: int | None = None  # of the class whose clips are never known
    sides: SideClassifier | None = None  # None if only the trained side counts
    novelty: NoveltyDetector | None = None  # None unless the network has few classes

    def classify(
        self, output: NetworkOutput, run_mirrored: Callable[[], NetworkOutput]
    ) -> Classification:
        """Classifies a clip, or its mirror image if it is performed with the other side.

        Args:
            output: The network's output for the clip.
            run_mirrored: Returns that for its mirror image. It is called at most once.
        """
        original = Classification(*self.predict(*output))
        run_mirrored = cache(run_mirrored)
        if not self.sides or not self.sides.is_mirrored(output[1], lambda: run_mirrored()[1]):
            return original
        mirrored = Classification(*self.predict(*run_mirrored()))
        label = int(mirrored.probabilities.argmax())
        if label == self.background_index:
            return mirrored
        is_same_label = label == original.probabilities.argmax()
        if self.sides.is_side_specific(label) or (
            is_same_label and original.familiarity >= mirrored.familiarity
        ):
            return original
        return mirrored._replace(is_mirrored=not self.sides.is_symmetric(label))

    def predict(
        self, network_probabilities: np.ndarray, embedding: Float[np.ndarray, " D"]
    ) -> tuple[Float[np.ndarray, " classes"], float]:
        """Returns each class's probability, and the familiarity, which is negative if unknown.

        `network_probabilities` covers the trained classes, which precede the taught ones.
        """
        kernel = apply_kernel(self._compute_cosines(embedding))
        class_similarity = kernel @ self.weights
        support_scores = (kernel @ self.support_weights).clip(0).astype(np.float64)
        if self.background_index is not None:
            support_scores[self.background_index] *= _BACKGROUND_GAIN / _SUPPORT_GAIN
        taught_class_count = len(support_scores) - len(network_probabilities)
        scores = np.pad(network_probabilities, (0, taught_class_count))
        scores = scores + _SUPPORT_GAIN * support_scores
        probabilities = (scores / scores.max()) ** (1 / self.temperature)
        probabilities /= probabilities.sum()

        best_index = int(scores.argmax())
        if best_index == self.background_index:
            return probabilities, -float(probabilities[best_index])
        best_similarity = class_similarity[best_index]
        boosted_similarity = best_similarity + (_SUPPORT_GAIN - 1) * support_scores[best_index]
        similarity = min(boosted_similarity, max(best_similarity, 1))
        familiarity = similarity - max(class_similarity[-1], 0) - self.threshold
        if self.novelty:
            is_action = np.arange(len(network_probabilities)) != self.background_index
            probability = scores[best_index] / max(network_probabilities[is_action].sum(), 1e-6)
            limit = self.novelty.compute_familiarity(best_index, probability, embedding)
            familiarity = min(familiarity, limit)
        return probabilities, float(familiarity)

    def find_nearest_digest(self, embedding: np.ndarray, label: int) -> str | None:
        """Returns the digest of the most similar exemplar with the class index `label`, if any."""
        cosines = np.where(self.labels == label, self._compute_cosines(embedding), -np.inf)
        return self.digests[cosines.argmax()] if np.isfinite(cosines.max()) else None

    def with_support_examples(
        self,
        embeddings: Float[np.ndarray, "sides M D"],
        labels: Sequence[int],
        digests: Sequence[str],
        background_index: int | None = None,
    ) -> "OpenSetClassifier":
        """Returns a classifier refitted with M more clips.

        Args:
            embeddings: Of the clips and, if the classifier has `sides`, of their mirror images.
            labels: Each clip's class index. New indices add classes.
            digests: Each clip's digest.
            background_index: The index of the background class, old or new, if there is one.
        """
        fields = _fit_ridge_regression(
            np.concatenate([self.exemplars, create_exemplars(embeddings[0], self.center)]),
            np.concatenate([self.labels, labels]).astype(np.int32),
            np.concatenate([self.is_support, np.ones(len(labels), bool)]),
            [*self.digests, *digests],
            class_count=max(self.support_weights.shape[1], max(labels) + 1),
        )
        if self.sides:
            fields["sides"] = self.sides.with_examples(
                embeddings, np.array(labels), background_index
            )
        if self.novelty:
            fields["novelty"] = self.novelty.with_examples(embeddings[0], np.array(labels))
        return replace(self, background_index=background_index, **fields)

    def without_digests(self) -> "OpenSetClassifier":
        """Returns a copy that does not identify its clips, for an export."""
        return replace(self, digests=[])

    def write(self, directory: Path) -> None:
        """Writes `OPEN_SET_FILE` in `directory` atomically."""
        arrays = {key: getattr(self, name) for name, key in _ARRAY_KEYS.items()}
        fields = {key: getattr(self, name) for name, key in _METADATA_KEYS.items()}
        fields[_BACKGROUND_KEY] = self.background_index
        for name, (_, array_names, scalar_names) in _COMPONENTS.items():
            if component := getattr(self, name):
                arrays |= {f"{name}.{key}": getattr(component, key) for key in array_names}
                fields |= {f"{name}.{key}": getattr(component, key) for key in scalar_names}
        arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        fields_json = json.dumps(fields)
        metadata = {"fields": fields_json, "checksum": _compute_checksum(fields_json, arrays)}
        with atomic_write(directory / OPEN_SET_FILE) as temporary_path:
            temporary_path.write_bytes(safetensors.numpy.save(arrays, metadata))

    def _compute_cosines(self, embedding: np.ndarray) -> Float[np.ndarray, " N"]:
        return self._float32_exemplars @ normalize_embeddings(embedding, self.center)

    @cached_property
    def _float32_exemplars(self) -> np.ndarray:
        return self.exemplars.astype(np.float32)


def fit_open_set_classifier(
    embeddings: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    subjects: Sequence[str],
    digests: Sequence[str],
    *,
    step: int,
    temperature: float,
    strictness: float,
    background_index: int | None = None,
) -> OpenSetClassifier:
    """Fits a classifier, with a threshold from leave-one-subject-out scores.

    Args:
        embeddings: Of the training clips and the negatives.
        labels: Each clip's class index, or `NEGATIVE_LABEL`.
        subjects: Each clip's performer. The threshold is estimated for a new subject.
        digests: Each clip's digest.
        step: The step of the checkpoint that computed the embeddings.
        temperature: Below 1 sharpens the probabilities, and above 1 softens them.
        strictness: Interpolates the threshold from a high score of negatives (0) to a low score
            of class clips (1).
        background_index: The index of the background class, if there is one.
    """
    center = embeddings[labels != NEGATIVE_LABEL].mean(0)
    exemplars = create_exemplars(embeddings, center)
    is_support = np.zeros(len(labels), bool)
    fields = _fit_ridge_regression(
        exemplars, labels.astype(np.int32), is_support, digests, class_count=labels.max() + 1
    )
    indices = _select_exemplar_indices(exemplars, labels)
    threshold_labels = np.where(labels == background_index, NEGATIVE_LABEL, labels)
    low, high = _compute_threshold_range(
        exemplars[indices], threshold_labels[indices], np.array(subjects)[indices]
    )
    threshold = low + strictness * (high - low)
    return OpenSetClassifier(
        step, temperature, threshold, center=center, background_index=background_index, **fields
    )


def read_open_set_classifier(directory: Path, step: int) -> OpenSetClassifier | None:
    """Reads the classifier in `directory`. Returns None if there is none for this `step`."""
    path = directory / OPEN_SET_FILE
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if _compute_checksum(metadata["fields"], arrays) != metadata["checksum"]:
            raise ValueError("checksum mismatch")
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is damaged ({error}). Delete it, and repeat the command that created the run."
        ) from error
    stored = json.loads(metadata["fields"]) | arrays
    keys = _METADATA_KEYS | _ARRAY_KEYS
    attributes = {name: stored[key] for name, key in keys.items()}
    for name, (component_class, array_names, scalar_names) in _COMPONENTS.items():
        if f"{name}.{array_names[0]}" in stored:
            values = {key: stored[f"{name}.{key}"] for key in array_names + scalar_names}
            attributes[name] = component_class(**values)
    classifier = OpenSetClassifier(background_index=stored.get(_BACKGROUND_KEY), **attributes)
    return classifier if classifier.step == step else None


def _fit_ridge_regression(
    exemplars: np.ndarray,
    labels: np.ndarray,
    is_support: np.ndarray,
    digests: Sequence[str],
    class_count: int,
) -> dict[str, Any]:
    """Returns the fields of `OpenSetClassifier` that have one entry per exemplar."""
    indices = _select_exemplar_indices(exemplars, labels)
    exemplars, labels, is_support = exemplars[indices], labels[indices], is_support[indices]
    targets = encode_one_hot(labels, class_count)
    support_targets = targets[:, :-1] * is_support[:, None]
    inverse_kernel = invert_kernel_matrix(exemplars)
    return {
        "exemplars": exemplars,
        "labels": labels,
        "is_support": is_support,
        "digests": [digests[index] for index in indices],
        "weights": (inverse_kernel @ targets).astype(np.float32),
        "support_weights": (inverse_kernel @ support_targets).astype(np.float32),
    }


def _select_exemplar_indices(exemplars: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Excludes negatives that show a class, as rendered walking does if walking is a class."""
    is_negative = labels == NEGATIVE_LABEL
    directions = exemplars.astype(np.float32)
    max_cosines = (directions[is_negative] @ directions[~is_negative].T).max(1, initial=-1)
    excluded_indices = np.flatnonzero(is_negative)[max_cosines > _MAX_NEGATIVE_COSINE]
    return np.delete(np.arange(len(labels)), excluded_indices)


def _compute_threshold_range(
    exemplars: np.ndarray, labels: np.ndarray, subjects: np.ndarray
) -> tuple[float, float]:
    """Returns a high quantile of the negatives' scores and a low quantile of the class clips'.

    Each subject, and each negative, is scored by the regression on all other exemplars.
    """
    targets = encode_one_hot(labels, labels.max() + 1)
    inverse_kernel = invert_kernel_matrix(exemplars)
    weights = inverse_kernel @ targets
    is_negative = labels == NEGATIVE_LABEL
    _, subject_ids = np.unique(subjects, return_inverse=True)
    group_ids = np.where(is_negative, -1 - np.arange(len(labels)), subject_ids)
    scores = np.zeros(len(labels))
    for group_id in np.unique(group_ids):
        is_held_out = group_ids == group_id
        # The closed form of the held-out residuals, which avoids refitting.
        block = inverse_kernel[np.ix_(is_held_out, is_held_out)]
        similarity = targets[is_held_out] - np.linalg.solve(block, weights[is_held_out])
        group_scores = similarity[:, :-1].max(1) - similarity[:, -1].clip(0)
        has_other_exemplars = np.isin(labels[is_held_out], labels[~is_held_out])
        scores[is_held_out] = np.where(has_other_exemplars, group_scores, _SINGLE_SUBJECT_SCORE)
    class_score = np.quantile(scores[~is_negative], 0.05)
    negative_score = _DEFAULT_NEGATIVE_SCORE
    if np.count_nonzero(is_negative) >= _MIN_NEGATIVE_COUNT:
        negative_score = np.quantile(scores[is_negative], 0.9)
    # If the distributions overlap, a false rejection is worse than a false acceptance.
    return float(min(negative_score, class_score)), float(class_score)


def _compute_checksum(fields_json: str, arrays: dict[str, np.ndarray]) -> str:
    keys = [*_ARRAY_KEYS.values(), *sorted(arrays.keys() - _ARRAY_KEYS.values())]
    array_bytes = (arrays[key].tobytes() for key in keys)
    return str(zlib.crc32(b"".join([fields_json.encode(), *array_bytes])))
