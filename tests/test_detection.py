"""The body model's backends and weights."""

import numpy as np
import pytest
from helpers import render_action

from depthjax.backends import JAX_BACKEND
from depthjax.detection.body_model import (
    SHIPPED_BODY_MODEL,
    SHIPPED_WEIGHTS_PATH,
    BodyModel,
    load_body_model,
)
from depthjax.detection.detector import PersonDetector
from depthjax.detection.silhouettes import estimate_masked_joints
from depthjax.errors import MissingFileError
from depthjax.synthetic.demo import render_demo_clip

# If a comparison of these two fails, run `python -m depthjax.exporting.body`.
JAX_BODY_MODEL = BodyModel(JAX_BACKEND, SHIPPED_WEIGHTS_PATH)
ONNX_DETECTOR, JAX_DETECTOR = PersonDetector(SHIPPED_BODY_MODEL), PersonDetector(JAX_BODY_MODEL)


@pytest.fixture(scope="module")
def room_clip():
    return render_demo_clip("kick", 2, room=True)[::12]


def test_onnx_detector_equals_jax(room_clip):
    actual = ONNX_DETECTOR.generate_proposals(room_clip, range(len(room_clip)))
    expected = JAX_DETECTOR.generate_proposals(room_clip, range(len(room_clip)))
    assert len(actual) == len(expected) >= len(room_clip)
    for first, second in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.hstack(first), np.hstack(second), atol=1e-3)


def test_onnx_estimator_equals_jax(room_clip):
    proposals = ONNX_DETECTOR.generate_proposals(room_clip, range(len(room_clip)))
    actual = ONNX_DETECTOR.refine_proposals(room_clip, proposals)
    expected = JAX_DETECTOR.refine_proposals(room_clip, proposals)
    for first, second in zip(actual, expected, strict=True):
        assert first.score == pytest.approx(second.score, abs=1e-3)
        assert first.count_overlap(second) >= 0.999 * max(first.mask.sum(), second.mask.sum())
        np.testing.assert_allclose(first.joints, second.joints, rtol=1e-4, atol=1e-2)


def test_onnx_pose_network_equals_jax():
    masked = render_action("kick", 2)[::12]
    actual = estimate_masked_joints(masked, range(len(masked)), SHIPPED_BODY_MODEL)
    expected = estimate_masked_joints(masked, range(len(masked)), JAX_BODY_MODEL)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-2)


def test_suppression_keeps_highest_scoring_duplicate(room_clip):
    (detection,) = ONNX_DETECTOR.detect(room_clip, [0])
    weaker = detection._replace(score=detection.score - 1)
    (kept,) = ONNX_DETECTOR.suppress_duplicates([weaker, detection])
    assert kept is detection


def test_missing_custom_body_model_is_rejected(monkeypatch):
    monkeypatch.setenv("DEPTHJAX_BODY_MODEL", "missing.safetensors")
    with pytest.raises(MissingFileError, match=r"missing\.safetensors"):
        load_body_model()


def test_shipped_weights_are_under_10_mb():
    assert SHIPPED_WEIGHTS_PATH.stat().st_size < 10e6
