"""Estimation, normalization and augmentation of the performer's joints."""

import numpy as np
import pytest
from helpers import render_action

import depthjax
from depthjax.detection.body_model import load_body_model
from depthjax.detection.silhouettes import estimate_masked_joints, propose_from_silhouettes
from depthjax.methods import create_method
from depthjax.methods.views.joints import Joints
from depthjax.ops.joints import SKELETON_NOISE_SIZES, augment_skeleton, interpolate_in_time
from depthjax.preprocessing.frames import compute_bounding_box
from depthjax.preprocessing.joints import normalize_joints
from depthjax.streaming.observations import Observation
from depthjax.streaming.segment_classifier import NO_PREDICTION, SegmentClassifier
from depthjax.structures import PersonClip, Prediction

HEAD, NECK, PELVIS, HAND, KNEE, ANKLE, HIP = map(
    depthjax.JOINTS.index,
    ("head", "neck", "pelvis", "left hand", "left knee", "left ankle", "left hip"),
)
AUGMENTATION_LIMITS = dict.fromkeys(("amplitude", "wobble", "bones", "turn", "depth"), np.log(2))
BLANK_OBSERVATION = Observation(0, 0, 0, np.zeros((3, 3), np.uint16), np.zeros((15, 3)))


def make_upright_joints():
    """Returns three frames of a skeleton whose spine is 40 pixels long, at a depth of 2000."""
    joints = np.tile([100.0, 80, 2000], (3, 15, 1))
    joints[:, [HEAD, NECK, KNEE], 1] = 25, 40, 110
    return joints


def make_reaching_joints():
    joints = make_upright_joints()
    joints[1, HAND] = 140, 60, 1600  # 20% nearer, so each of its pixels spans 20% less
    return joints


def make_zero_noise():
    return {name: np.zeros(size) for name, size in SKELETON_NOISE_SIZES.items()}


@pytest.fixture(scope="module")
def kick_joints():
    return Joints(16)(render_action("kick", 3), {})


def test_normalized_joints_match_hand_computed_values():
    normalized = normalize_joints(make_reaching_joints())
    np.testing.assert_allclose(normalized[1, [PELVIS, NECK]], [[0, 0, 0], [0, -1, 0]])
    np.testing.assert_allclose(normalized[1, HAND], [0.8, -0.4, -1], atol=1e-6)


def test_normalized_joints_are_invariant_to_scale_and_translation():
    joints = make_reaching_joints()
    transformed = joints * (2, 2, 0.001) + (7, 9, 0)
    np.testing.assert_allclose(normalize_joints(transformed), normalize_joints(joints), atol=1e-5)


def test_temporarily_missing_joint_is_interpolated():
    joints = make_upright_joints()
    joints[:, HAND, 0] = 100, np.nan, 140
    np.testing.assert_allclose(normalize_joints(joints)[:, HAND, 0], [0, 0.5, 1])


def test_never_visible_joint_extends_parent_bone():
    joints = make_upright_joints()
    joints[:, ANKLE] = np.nan
    np.testing.assert_allclose(normalize_joints(joints)[0, ANKLE], [0, 1.5, 0])


@pytest.mark.parametrize("visible", [[], [HEAD], [HEAD, NECK], [ANKLE], [PELVIS, HAND]])
def test_normalized_joints_are_finite_for_any_visible_subset(visible):
    joints = np.full((3, 15, 3), np.nan)
    joints[:, visible] = make_upright_joints()[:, visible]
    assert np.isfinite(normalize_joints(joints)).all()


def test_joints_from_silhouettes_match_tracked_joints():
    depth, view = render_action("wave", 3), Joints(16)
    tracked = PersonClip(depth, joints=depthjax.find_people(depth)[0].joints)
    distances = np.linalg.norm(view(depth, {}) - view.compute(tracked, {}), axis=-1)
    assert np.median(distances) < 0.1


def test_pose_estimation_follows_larger_of_two_people():
    large, small = render_action("wave", 3)[:24], render_action("clap", 4)[:24]
    large = large[:, *compute_bounding_box(large)]
    small = small[:, *compute_bounding_box(small)][:, ::2, ::2]
    small = np.pad(small, ((0, 0), (large.shape[1] - small.shape[1], 0), (6, 0)))
    actual, expected = (
        estimate_masked_joints(depth, range(24), load_body_model())[:, PELVIS, 0]
        for depth in (np.concatenate([large, small], 2), large)
    )
    np.testing.assert_allclose(actual, expected, atol=2)


def test_silhouette_proposals_exclude_distant_speckle():
    depth = np.zeros((2, 30, 60), np.uint16)
    depth[0, :, 10:21] = 2000
    depth[0, 0, 59] = 900
    depth[1, 10:, 12:23] = 3000
    first, second = propose_from_silhouettes(depth, [0, 1])
    np.testing.assert_equal([first.box, second.box], [[10, 0, 20, 29], [12, 10, 22, 29]])
    np.testing.assert_equal([first.anchor, second.anchor], [[15, 9, 2000], [17, 16, 3000]])


def test_segment_classifier_skips_blank_observations():
    method = create_method(depthjax.load_config("compact", {"data.body": "yes"}))
    examples = []

    def predict_clip(clip):
        examples.append(method.prepare(clip, {}))
        return Prediction("wave", {"wave": 1.0}, True, np.zeros(1))

    classifier = SegmentClassifier(predict_clip, {"wave": 0}, {"wave": 0}, is_calibrated=True)
    joints = make_upright_joints()[0]
    observations = [Observation(0, 0, 0, frame, joints) for frame in render_action("wave", 1)[:6]]
    with_blank = [*observations[:3], BLANK_OBSERVATION, *observations[3:]]
    assert classifier(with_blank) == classifier(observations)
    np.testing.assert_equal(*examples)


def test_segment_classifier_never_accepts_background():
    prediction = Prediction("Background", {"Background": 0.6}, True, np.zeros(1), False, -0.6)
    thresholds = {"Background": -1}
    classifier = SegmentClassifier(lambda _: prediction, thresholds, thresholds, is_calibrated=True)
    assert not classifier([Observation(0, 0, 0, np.ones((2, 2), np.uint16))]).is_accepted


def test_segment_classifier_gives_no_prediction_for_blank_segment():
    classifier = SegmentClassifier(pytest.fail, {}, {}, is_calibrated=True)
    assert classifier([BLANK_OBSERVATION] * 3) == NO_PREDICTION


def test_time_interpolation_matches_numpy():
    sequence = np.random.default_rng(0).normal(size=(7, 2))
    times = np.array([-0.1, 0, 0.3, 0.77, 1])
    expected = np.transpose([np.interp(times, np.linspace(0, 1, 7), x) for x in sequence.T])
    np.testing.assert_allclose(interpolate_in_time(sequence, times), expected, atol=1e-5)


def test_skeleton_augmentation_is_identity_at_zero_noise(kick_joints):
    augmented = augment_skeleton(make_zero_noise(), kick_joints, **AUGMENTATION_LIMITS)
    np.testing.assert_allclose(augmented, kick_joints, atol=5e-3)


def test_lengthened_bone_translates_descendant_joints(kick_joints):
    noise = make_zero_noise()
    noise["bones"][KNEE] = 1  # doubles the thigh
    expected = kick_joints.copy()
    expected[:, [KNEE, ANKLE]] += (kick_joints[:, KNEE] - kick_joints[:, HIP])[:, None]
    augmented = augment_skeleton(noise, kick_joints, **AUGMENTATION_LIMITS)
    np.testing.assert_allclose(augmented, expected, atol=5e-3)
