import backbones
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import traverse_util
from helpers import compute_relative_error, format_override_flags, load_weights

import depthjax
from depthjax.cli.main import main
from depthjax.datasets.builders.demo import RenderedActions
from depthjax.errors import ConfigError
from depthjax.methods import create_method
from depthjax.models.layers3d import BatchNorm
from depthjax.synthetic import random_actions

# The parameter counts and the first five logits with 400 classes, as benchmarks/backbones.py prints
# them for mmaction2, cd-fvd, torchvision and pytorchvideo.
PYTORCH_RESULTS = {
    "c3d": (79_634_576, [0.02038, -0.14137, 0.2187, 0.026665, 0.12536]),
    "i3d": (12_697_264, [-1.8815, 4.1601, 1.3235, -2.9654, 20.872]),
    "r2plus1d": (31_505_325, [-9.8062, -3.722, 1.685, -0.47866, 0.89944]),
    "x3d": (3_794_274, [-27.5, 29.438, 18.206, -21.618, -0.85064]),
}
SMALL_RESNET_OVERRIDES = {
    "input.size": 16,
    "model.weights": "",
    "model.depth": 14,
    "model.width": 4,
    "model.cardinality": 2,
    "model.frames": 8,
    "model.test_views": 1,
    "model.frozen_parts": 0,
    "calibration.passers_by": 0,
    "train.batch_size": 8,
    "train.epochs": 20,
    "train.min_steps_per_epoch": 4,
}


def create_model(name, class_count):
    return create_method(depthjax.load_config(f"keyframes:{name}")).model(class_count)


def count_parameters(variables):
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


@pytest.fixture(scope="module", params=PYTORCH_RESULTS)
def backbone(request):
    """A backbone's name, its model, and the same variables as its PyTorch version."""
    model = create_model(request.param, backbones.CLASS_COUNT)
    layer_names = []  # in execution order

    def record_layer(call, arguments, options, context):
        is_layer = isinstance(context.module, nn.Conv | nn.Dense | BatchNorm)
        if is_layer and context.method_name == "__call__":
            layer_names.append(context.module.name)
        return call(*arguments, **options)

    def create_variable(path, leaf):
        _, layer_name, variable_name = path
        return backbones.create_weights(variable_name, layer_names.index(layer_name), leaf.shape)

    with nn.intercept_methods(record_layer):
        shapes = jax.eval_shape(model.init, jax.random.key(0), backbones.create_clip(request.param))
    return request.param, model, traverse_util.path_aware_map(create_variable, shapes)


@pytest.fixture(scope="module")
def pretrained_run(tmp_path_factory):
    """A small ResNet, trained from random weights on three rendered actions."""
    run_directory = tmp_path_factory.mktemp("runs") / "pretrained"
    flags = format_override_flags({**SMALL_RESNET_OVERRIDES, "train.epochs": 50})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RenderedActions, "CLASSES", RenderedActions.CLASSES[:3])
        patch.setattr(RenderedActions, "PERFORMER_SPLITS", dict.fromkeys(range(4), "train"))
        command = ["train", "--config=keyframes:pretrain", f"--workdir={run_directory}"]
        assert main([*command, *flags]) == 0
    return run_directory


def test_parameter_count_matches_pytorch(backbone):
    name, _, variables = backbone
    expected_count, _ = PYTORCH_RESULTS[name]
    assert count_parameters(variables) == expected_count


def test_logits_match_pytorch(backbone):
    name, model, variables = backbone
    _, expected_logits = PYTORCH_RESULTS[name]
    logits = jax.jit(model.apply)(variables, backbones.create_clip(name)).logits
    assert compute_relative_error(logits[0, :5], expected_logits) < 2e-3


def test_fcnn_parameter_count_matches_layer_sizes():
    model = create_model("fcnn", 60)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.ones((1, 30, 64, 64)))
    # Taps, input channels and output channels. Each output channel also has a bias, and a batch
    # norm scale and bias.
    layers = [(27, 1, 32), (27, 32, 32), (27, 32, 64), (27, 64, 64), (6, 64, 128), (9, 128, 128)]
    expected = sum((taps * inputs + 3) * outputs for taps, inputs, outputs in layers) + 129 * 60
    assert count_parameters(shapes) == expected == 400_092


@pytest.mark.long
@pytest.mark.parametrize("name", [*PYTORCH_RESULTS, "fcnn"])
def test_backbone_trains_and_exports_end_to_end(name, tmp_path):
    assert depthjax.train(f"keyframes:{name}", workdir=tmp_path / "run")["accuracy"] >= 0.9
    assert depthjax.export(tmp_path / "run", tmp_path / "model") < 1e-3


def test_pretraining_learns_rendered_actions(pretrained_run):
    recognizer = depthjax.load(pretrained_run)
    correct_count = sum(
        recognizer.predict(random_actions.render_random_action(action, performer)).label
        == f"action {action}"
        for action, performer in np.ndindex(3, 4)
    )
    assert correct_count >= 11


def test_pretrained_run_fine_tunes_on_user_data(pretrained_run, user_data, tmp_path):
    results = depthjax.train(
        init_from=pretrained_run, data=user_data, workdir=tmp_path, overrides={"train.epochs": 20}
    )
    assert results["accuracy"] == 1
    assert not results["synthetic"]
    assert load_weights(tmp_path).shape == load_weights(pretrained_run).shape


def test_frozen_parts_require_pretrained_weights(user_data, tmp_path):
    overrides = {**SMALL_RESNET_OVERRIDES, "model.frozen_parts": 2}
    with pytest.raises(ConfigError, match=r"model\.frozen_parts"):
        depthjax.train("keyframes", data=user_data, workdir=tmp_path, overrides=overrides)
