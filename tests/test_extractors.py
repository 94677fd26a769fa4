from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import references
import safetensors.numpy
from helpers import compute_relative_error

from depthjax import load_config
from depthjax.errors import WeightsError
from depthjax.methods import create_method
from depthjax.methods.views.features import extract_features
from depthjax.models.backbones import IMAGE_BACKBONES, ImageBackbone
from depthjax.models.converters.densenet import convert_densenet
from depthjax.models.converters.weight_files import read_weights
from depthjax.models.densenet import DenseNet

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 64, 64), np.uint8)


@partial(jax.jit, static_argnums=2)
def run_reference_densenet(tensors, images, block_sizes):
    x = references.normalize_for_imagenet(images / 255)
    return references.run_densenet(tensors, x, block_sizes)


@partial(jax.jit, static_argnums=2)
def run_reference_resnetv2(tensors, images, block_sizes):
    return references.run_resnetv2(tensors, images[:, None].repeat(3, 1) / 127.5 - 1, block_sizes)


def compute_features(extractor, weights_source=""):
    overrides = {"input.extractor": extractor, "model.weights": weights_source}
    weights = create_method(load_config("fourstream", overrides)).frozen_weights()["features"]
    return extract_features(extractor, weights, IMAGES)


def save_tensors(tensors, directory):
    path = directory / "weights.safetensors"
    safetensors.numpy.save_file(tensors, path)
    return path


@pytest.fixture(scope="module", params=["densenet169", "resnet101v2"])
def random_checkpoint(request):
    create_tensors, run_reference, block_sizes, feature_count = {
        "densenet169": (
            references.create_random_densenet,
            run_reference_densenet,
            (6, 12, 32, 32),
            1664,
        ),
        "resnet101v2": (
            references.create_random_resnetv2,
            run_reference_resnetv2,
            (3, 4, 23, 3),
            2048,
        ),
    }[request.param]
    tensors = create_tensors(block_sizes)
    return SimpleNamespace(
        extractor=request.param,
        tensors=tensors,
        feature_count=feature_count,
        expected_features=run_reference(tensors, IMAGES, block_sizes),
    )


def test_densenet121_matches_reference_with_imagenet_weights():
    tensors = read_weights("timm/densenet121.tv_in1k")
    expected = run_reference_densenet(tensors, IMAGES, (6, 12, 24, 16))
    assert compute_relative_error(compute_features("densenet121"), expected) < 1e-4


def test_densenet_matches_reference_on_large_images_with_odd_feature_maps(monkeypatch):
    images = np.zeros((3, 160, 162), np.uint8)  # the last image stays blank
    images[0, -64:, -64:] = IMAGES[0]
    images[1] = np.resize(IMAGES, images.shape[1:])
    block_sizes = (3, 2, 2)
    backbone = ImageBackbone(DenseNet(block_sizes), convert_densenet, "")
    monkeypatch.setitem(IMAGE_BACKBONES, "shallow", backbone)
    tensors = references.create_random_densenet(block_sizes)
    actual = extract_features("shallow", convert_densenet(tensors, block_sizes), images)
    expected = run_reference_densenet(tensors, images, block_sizes)
    assert compute_relative_error(actual, expected) < 1e-5


def test_extractor_matches_reference_with_random_weights(random_checkpoint, tmp_path):
    path = save_tensors(random_checkpoint.tensors, tmp_path)
    actual = compute_features(random_checkpoint.extractor, path)
    assert actual.shape == (2, random_checkpoint.feature_count)
    assert compute_relative_error(actual, random_checkpoint.expected_features) < 1e-4


def test_extractor_rejects_checkpoint_with_missing_tensor(random_checkpoint, tmp_path):
    tensors = dict(random_checkpoint.tensors)
    missing_name, _ = tensors.popitem()
    with pytest.raises(WeightsError, match=missing_name):
        compute_features(random_checkpoint.extractor, save_tensors(tensors, tmp_path))


def test_duplicate_images_are_computed_once():
    computed_values = []

    def run_graph(graph, images, **constants):
        computed_values.extend(images[:, 0, 0])
        return (images[:, 0, :1],)

    backend = SimpleNamespace(run=run_graph, is_accelerator=False, has_static_shapes=False)
    images = np.uint8([5, 9, 5, 2, 7, 9])[:, None, None] * np.ones((224, 224), np.uint8)
    features = extract_features("", {}, images, backend=backend)
    np.testing.assert_array_equal(features.ravel(), [5, 9, 5, 2, 7, 9])
    assert sorted(computed_values) == [2, 5, 7, 9]
