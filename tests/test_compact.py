"""The compact method's point clouds, augmentation and invariances."""

import jax
import numpy as np
import pytest
from helpers import render_action
from hypothesis import given, settings
from hypothesis import strategies as st

import depthjax
from depthjax.errors import EmptyClipError
from depthjax.methods import create_method
from depthjax.methods.views.joints import Joints
from depthjax.ops.points import compute_clip_relative_positions
from depthjax.ops.sampling import sample_warped_frames
from depthjax.preprocessing.point_clouds import sample_point_clouds
from depthjax.structures import DepthClip


@pytest.fixture(scope="module")
def moving_square_points():
    """Points of a near square that moves right, and of a static block eight times its area."""
    clip = np.zeros((20, 60, 80), np.uint16)
    clip[:, 10:50, 10:30] = 2000
    for step in range(20):
        clip[step, 10 + step : 20 + step, 40 + step : 50 + step] = 1500
    return sample_point_clouds(clip, 8, 64)


@pytest.fixture(scope="module")
def recognizer(run):
    return depthjax.load(run)


@pytest.fixture(scope="module")
def kick_clip():
    return render_action("kick", 7)


@pytest.fixture(scope="module")
def kick_prediction(recognizer, kick_clip):
    return recognizer.predict(kick_clip)


def test_default_config_disables_mirroring():
    assert not depthjax.load_config().augment.mirror


def test_point_sampling_favors_moving_pixels(moving_square_points):
    assert (moving_square_points[..., 2] < 0).mean() > 0.6


def test_point_clouds_follow_motion_in_time_order(moving_square_points):
    mean_x = [cloud[cloud[:, 2] < 0, 0].mean() for cloud in moving_square_points]
    assert (np.diff(mean_x) > 0).all()


def test_clip_relative_positions_are_centered_on_moving_points():
    points = np.zeros((1, 3, 6), np.float32)
    points[0, :, 0] = 4, 6, 7
    points[0, :2, 5] = 1  # the third point is static
    expected = 2 * np.tanh(np.array([-1, 1, 2]) / (2 * np.sqrt(1.01)))
    actual = compute_clip_relative_positions(points)[0, :, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("noise", "expected"), [([0, 0, 0, 0], [0, 2, 4, 6, 8]), ([1, 0, 0, 0], [4, 5, 6, 7, 8])]
)
def test_warped_frames_match_hand_computed_indices(noise, expected):
    indices = sample_warped_frames(np.float32(noise), 9, 5, crop=0.5, warp=1)
    np.testing.assert_array_equal(indices, expected)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.integers(1, 12)] * 3), st.floats(0, 1), st.sampled_from([2, 65535]))
def test_random_clip_gives_finite_views_unless_empty(shape, density, max_depth):
    rng = np.random.default_rng(0)
    depth = rng.integers(1, max_depth, shape) * (rng.random(shape) < density)
    clip = DepthClip(depth.astype(np.uint16))
    method = create_method(depthjax.load_config())
    if depth.any():
        assert np.isfinite(method.prepare(clip, {})["points"]).all()
        assert np.isfinite(Joints(4)(method.select_performer(clip).depth, {})).all()
    else:
        with pytest.raises(EmptyClipError):
            method.prepare(clip, {})


@pytest.mark.parametrize(
    ("overrides", "expected_modules"),
    [
        ({"data.body": "yes"}, {"members", "joints"}),
        ({"data.body": "no"}, {"members"}),
        ({"data.body": "yes", "joints.members": 0}, {"members"}),
    ],
)
def test_model_has_joint_networks_only_with_body(overrides, expected_modules):
    method = create_method(depthjax.load_config("compact", overrides))
    example = method.prepare(DepthClip(render_action("wave", 1)), {})
    inputs = jax.eval_shape(method.test_inputs, example, {})
    params = jax.eval_shape(method.model(27).init, jax.random.key(0), inputs)["params"]
    assert params.keys() == expected_modules
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) <= 2_000_000


def test_prediction_is_correct_for_unseen_subject(kick_prediction):
    assert kick_prediction.label == "kick"


def test_prediction_is_deterministic(recognizer, kick_clip, kick_prediction):
    assert recognizer.predict(kick_clip) == kick_prediction


def test_prediction_ignores_padding_and_blank_frames(recognizer, kick_clip, kick_prediction):
    padded = np.insert(np.pad(kick_clip, ((2, 3), (0, 40), (13, 0))), 9, 0, axis=0)
    assert recognizer.predict(padded) == kick_prediction


def test_prediction_is_identical_in_meters(recognizer, kick_clip, kick_prediction):
    assert recognizer.predict(kick_clip / 1000) == kick_prediction


def test_probabilities_are_stable_under_integer_scaling(recognizer, kick_clip, kick_prediction):
    probabilities = recognizer.predict(kick_clip * 3).probabilities
    assert probabilities == pytest.approx(kick_prediction.probabilities, abs=0.01)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda clip: clip * 0.1937, id="depth_unit"),
        pytest.param(lambda clip: clip[::2], id="frame_rate"),
        pytest.param(lambda clip: clip.repeat(2, 1).repeat(2, 2), id="resolution"),
    ],
)
def test_label_is_invariant_to_camera_settings(recognizer, kick_clip, transform):
    assert recognizer.predict(transform(kick_clip)).label == "kick"
