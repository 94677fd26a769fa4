"""The additional rejection test of runs with few classes."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import render_action

import depthjax
from depthjax.runs.kernel_ridge import NEGATIVE_LABEL
from depthjax.runs.novelty import fit_novelty_detector

EMBEDDINGS = np.random.default_rng(0).normal(size=(20, 12))


def fit_detector(class_count=3):
    labels = np.array([*range(class_count), *[NEGATIVE_LABEL] * (10 - class_count)])
    return fit_novelty_detector(
        EMBEDDINGS[:10], labels, EMBEDDINGS[10:], reference_probability=0.9, strictness=0.5
    )


def test_familiarity_matches_separate_computation():
    query = EMBEDDINGS[1] + 0.5 * EMBEDDINGS[12]
    offsets = np.vstack([EMBEDDINGS, query]) - EMBEDDINGS[3:].mean(0)
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    kernel = np.exp(directions @ directions.T - 1)
    weights = np.linalg.solve(kernel[:20, :20] + 0.03 * np.eye(20), np.eye(20)[1])
    score = (kernel[20, :20] @ weights + 0.72 / 0.9) / 2
    detector = fit_detector()
    expected = (score - detector.threshold) / (1 - detector.threshold)
    assert detector.compute_familiarity(1, 0.72, query) == pytest.approx(expected, abs=5e-3)


def test_threshold_falls_with_more_than_three_classes():
    two, three, six = (fit_detector(count).threshold for count in (2, 3, 6))
    assert two == three > six


def test_support_example_of_trained_class_is_accepted():
    embedding = -EMBEDDINGS[0]
    detector = fit_detector()
    assert detector.compute_familiarity(0, 0.9, embedding) < 0
    taught = detector.with_examples(np.array([embedding, EMBEDDINGS[5]]), np.array([0, 3]))
    assert taught.compute_familiarity(0, 0.9, embedding) > 0
    assert taught.compute_familiarity(3, 0.5, EMBEDDINGS[5]) == np.inf


def test_detector_of_stored_run_lowers_familiarity_of_other_gesture(run):
    recognizer = depthjax.load(run)
    clip = render_action("punch", 7)
    familiarity = recognizer.predict(clip).familiarity
    recognizer.model.calibration = replace(recognizer.model.calibration, novelty=None)
    assert familiarity < recognizer.predict(clip).familiarity - 0.2
