"""Grayscale images of depth, their distortions, and the four-stream method's views of them."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import render_action
from scipy import ndimage

from depthjax import load_config
from depthjax.backends import JaxBackend
from depthjax.methods import create_method
from depthjax.methods.views.augmented_features import AugmentedFeatures
from depthjax.ops.images import DISTORTION_NOISE_SIZE, distort_images
from depthjax.preprocessing.images import attenuate_static_pixels

IMAGES = np.random.default_rng(0).random((3, 12, 12), np.float32)


class StubExtractorBackend(JaxBackend):
    """Records the extractor's images, and returns their column means as features."""

    def __init__(self):
        self.images = set()

    def run(self, graph, *arrays, **constants):
        if graph.name != "extractor":
            return super().run(graph, *arrays, **constants)
        self.images.update(map(bytes, arrays[0]))
        return (arrays[0].mean(1),)


def create_fourstream_method(config_name):
    return create_method(load_config(config_name, {"input.size": 32}))


def compute_features(views, backend):
    """Returns the `features` view of a clip that is longer than the model's window."""
    view = views["features"]
    if isinstance(view, AugmentedFeatures):
        view = replace(view, plain=replace(view.plain, backend=backend))
    else:
        view = replace(view, backend=backend)
    return view(np.concatenate([render_action("wave", 1), render_action("kick", 1)]), {})


def test_affine_distortion_matches_scipy():
    noise = np.zeros(DISTORTION_NOISE_SIZE, np.float32)
    noise[[0, 1, 2, 3, 22]] = 1, -0.5, 0.5, -1, 0.8
    actual = jax.jit(lambda: distort_images(IMAGES, noise, zoom=0.2, shift=0.1, turn=0.5))()
    cos, sin = np.cos(0.4), np.sin(0.4)
    matrix = np.exp([[0.2], [-0.1]]) * [[cos, -sin], [sin, cos]]
    offset = 5.5 - matrix @ [5.5, 5.5] + [0.6, -1.2]
    expected = [
        ndimage.affine_transform(image, matrix, offset, order=1, mode="grid-constant")
        for image in IMAGES
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_zero_noise_only_subtracts_half_of_mean_image():
    limits = dict.fromkeys(("zoom", "shift", "turn", "bend", "contrast", "hide"), 1.0)
    actual = jax.jit(lambda: distort_images(IMAGES, np.zeros(DISTORTION_NOISE_SIZE), **limits))()
    np.testing.assert_allclose(actual, IMAGES - IMAGES.mean(0) / 2, atol=1e-6)


def test_attenuation_preserves_only_pixels_brighter_than_median():
    images = np.float32([[0.5, 0, 0.5], [0.5, 0.4, 0.2], [0.5, 0, 0.5]])[:, None]
    attenuated = attenuate_static_pixels(images, 0.4)
    np.testing.assert_allclose(attenuated[1, 0], [0.2, 0.4, 0.08], atol=1e-6)


@pytest.mark.parametrize("config_name", ["fourstream", "fourstream:paper"])
def test_prediction_view_extracts_at_most_one_window(config_name):
    backend = StubExtractorBackend()
    compute_features(create_fourstream_method(config_name).views(), backend)
    assert 0 < len(backend.images) <= 4 * 20  # streams times time steps


@pytest.mark.parametrize(
    ("config_name", "step_shape"), [("fourstream", (4, 5, 32)), ("fourstream:paper", (4, 32))]
)
def test_training_example_contains_prediction_example(config_name, step_shape):
    method, backend = create_fourstream_method(config_name), StubExtractorBackend()
    training_features = compute_features(method.training_views(), backend)
    assert training_features.shape[1:] == step_shape
    expected = {"features": compute_features(method.views(), backend)}
    np.testing.assert_equal(method.test_row({"features": training_features}), expected)
