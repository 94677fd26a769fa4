"""Classification metrics, computed from each clip's true and predicted class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from natsort import natsorted
from scipy import special

_CONFIDENCE_BIN_COUNT = 10
_LOWER_QUANTILE, _UPPER_QUANTILE = 0.025, 0.975  # of a 95% interval


def summarize_predictions(
    classes: Sequence[str],
    true_labels: Sequence[str],
    predicted_labels: Sequence[str],
    subjects: Sequence[str],
) -> dict[str, Any]:
    """Returns the classification fields of `metrics.json`.

    Rows of the confusion matrix are true classes. A ratio of 0 to 0 is reported as 0. Without
    clips, the accuracy and its interval are None. `subjects` has one ID per clip, "" if unknown.
    """
    class_indices = {name: index for index, name in enumerate(classes)}
    confusion_matrix = np.zeros((len(classes), len(classes)), int)
    for true_label, predicted_label in zip(true_labels, predicted_labels, strict=True):
        confusion_matrix[class_indices[true_label], class_indices[predicted_label]] += 1
    true_positives = confusion_matrix.diagonal()
    support = confusion_matrix.sum(1)
    predicted_counts = confusion_matrix.sum(0)

    is_correct = np.array(true_labels) == np.array(predicted_labels)
    subject_ids = np.array(subjects)
    is_correct_by_subject = {
        subject: is_correct[subject_ids == subject] for subject in natsorted(set(subjects) - {""})
    }
    groups = list(is_correct_by_subject.values()) or [is_correct]
    return {
        "accuracy": float(is_correct.mean()) if true_labels else None,
        "confidence_interval": compute_confidence_interval(groups) if true_labels else None,
        "interval_over": "subjects" if len(groups) > 1 else "clips",
        "num_test": len(true_labels),
        "classes": list(classes),
        "per_class": {
            name: _compute_class_metrics(
                true_positives[index], support[index], predicted_counts[index]
            )
            for index, name in enumerate(classes)
        },
        "per_subject": {
            subject: {"accuracy": float(group.mean()), "support": len(group)}
            for subject, group in is_correct_by_subject.items()
        },
        "confusion_matrix": confusion_matrix.tolist(),
    }


def _compute_class_metrics(
    true_positive_count: int, support: int, predicted_count: int
) -> dict[str, float]:
    return {
        "precision": float(true_positive_count / max(predicted_count, 1)),
        "recall": float(true_positive_count / max(support, 1)),
        "f1": float(2 * true_positive_count / max(support + predicted_count, 1)),
        "support": int(support),
    }


def compute_calibration_error(confidences: Sequence[float], is_correct: Sequence[bool]) -> float:
    """Returns the expected calibration error (ECE), over ten equal-width confidence bins."""
    bin_indices = np.multiply(confidences, _CONFIDENCE_BIN_COUNT).astype(int)
    bin_indices = np.minimum(bin_indices, _CONFIDENCE_BIN_COUNT - 1)
    error_by_bin = np.bincount(bin_indices, np.subtract(confidences, is_correct))
    return float(np.abs(error_by_bin).sum() / len(bin_indices))


def compute_auroc(positive_scores: Sequence[float], negative_scores: Sequence[float]) -> float:
    """Returns the probability that a positive scores above a negative. A tie counts as 0.5."""
    sorted_negatives = np.sort(negative_scores)
    lower_counts = np.searchsorted(sorted_negatives, positive_scores)
    lower_or_equal_counts = np.searchsorted(sorted_negatives, positive_scores, "right")
    return float((lower_counts + lower_or_equal_counts).mean() / (2 * len(sorted_negatives)))


def compute_confidence_interval(groups: Sequence[np.ndarray]) -> list[float]:
    """Returns the lower and upper bounds of a 95% confidence interval for the accuracy.

    One subject's errors are correlated, so this is the Clopper-Pearson interval on an effective
    sample size, which is reduced for the variance between subjects and again for the small number
    of subjects (the Korn-Graubard method).

    Args:
        groups: One array per subject, with 1 for each correct clip and 0 for each incorrect one.
    """
    correct_counts = np.array([group.sum() for group in groups], float)
    clip_counts = np.array([len(group) for group in groups], float)
    total_count = clip_counts.sum()
    subject_count = len(groups)
    accuracy = correct_counts.sum() / total_count

    effective_count = total_count
    if subject_count > 1:
        squared_error = ((correct_counts - accuracy * clip_counts) ** 2).sum()
        variance = subject_count / (subject_count - 1) * squared_error / total_count**2
        if variance > 0:
            effective_count = min(total_count, accuracy * (1 - accuracy) / variance)
        clip_t_value = special.stdtrit(total_count - 1, _UPPER_QUANTILE)
        subject_t_value = special.stdtrit(subject_count - 1, _UPPER_QUANTILE)
        effective_count *= (clip_t_value / subject_t_value) ** 2

    successes = accuracy * effective_count
    failures = (1 - accuracy) * effective_count
    lower = special.betaincinv(successes, failures + 1, _LOWER_QUANTILE) if successes else 0
    upper = special.betaincinv(successes + 1, failures, _UPPER_QUANTILE) if failures else 1
    return [float(lower), float(upper)]
