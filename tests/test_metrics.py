"""Tests of the classification metrics against hand-computed values and SciPy."""

import numpy as np
import pytest
from scipy import stats

from depthjax.evaluation.metrics import (
    compute_auroc,
    compute_calibration_error,
    compute_confidence_interval,
    summarize_predictions,
)


def test_summary_matches_hand_computed_values():
    metrics = summarize_predictions("abc", list("aaabb"), list("aabbc"), list("11222"))
    assert metrics["accuracy"] == 3 / 5
    assert metrics["confusion_matrix"] == [[2, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert metrics["per_class"]["a"] == {"precision": 1, "recall": 2 / 3, "f1": 0.8, "support": 3}
    assert metrics["per_class"]["c"] == {"precision": 0, "recall": 0, "f1": 0, "support": 0}
    assert metrics["per_subject"]["2"] == {"accuracy": 1 / 3, "support": 3}


def test_calibration_error_matches_hand_computed_value():
    error = compute_calibration_error([1.0, 0.9, 0.65, 0.65], [True, False, True, True])
    assert error == pytest.approx((0.9 + 0.7) / 4)


def test_auroc_counts_tie_as_half():
    assert compute_auroc([3, 2, 1], [2, 0]) == pytest.approx((2 + 1.5 + 1) / 6)


@pytest.mark.parametrize("correct_count", [0, 41, 50])
def test_single_group_interval_equals_exact_binomial_interval(correct_count):
    expected = stats.binomtest(correct_count, 50).proportion_ci()
    actual = compute_confidence_interval([np.arange(50) < correct_count])
    assert actual == pytest.approx(list(expected))


def test_interval_has_nominal_coverage_with_five_heterogeneous_subjects():
    def contains_true_accuracy(groups):
        lower, upper = compute_confidence_interval(groups)
        return lower <= 0.9 <= upper

    rng = np.random.default_rng(0)
    trials = [[rng.random(55) < accuracy for accuracy in rng.beta(9, 1, 5)] for _ in range(500)]
    assert np.mean([contains_true_accuracy(groups) for groups in trials]) > 0.93
    # Pooling the subjects' clips ignores their correlation.
    assert np.mean([contains_true_accuracy([np.concatenate(groups)]) for groups in trials]) < 0.75
