import jax
import numpy as np
import pytest
import references
from helpers import compute_relative_error

from depthjax import kernels
from depthjax.errors import ConfigError, WeightsError
from depthjax.models.converters.resnet3d import convert_resnet3d
from depthjax.models.layers import DEVICE_AXIS
from depthjax.models.resnet3d import BLOCK_COUNTS_BY_DEPTH, ResNet3D

CLIPS = np.random.default_rng(1).random((4, 7, 34, 30), np.float32)
CLIPS[1, ..., :21] = CLIPS[2, ..., 13:] = CLIPS[3, ..., 14:] = 0  # background, as in real clips


def create_zero_variables(model):
    shapes = jax.eval_shape(model.init, jax.random.key(0), CLIPS)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes)


def count_parameters(model):
    return sum(leaf.size for leaf in jax.tree.leaves(create_zero_variables(model)["params"]))


def normalize_clips(mean, std):
    mean, std = (np.float32(values)[:, None, None, None] for values in (mean, std))
    return (255 * CLIPS[:, None] - mean) / std


def create_tensors_with_stem(channel_count, frame_count):
    tensors = references.create_random_resnet(BLOCK_COUNTS_BY_DEPTH[14], 4, 2, axes=3)
    tensors["conv1.weight"] = tensors["conv1.weight"][:, :channel_count, :frame_count]
    return tensors


def assert_matches_reference(depth, cardinality, is_training):
    tensors = references.create_random_resnet(BLOCK_COUNTS_BY_DEPTH[depth], 4, cardinality, axes=3)
    tensors["bn1.weight"][::2] *= -1  # the stem must min-pool channels with a negative scale
    model = ResNet3D(3, depth, cardinality, width=4)
    variables = convert_resnet3d(tensors, create_zero_variables(model), depth, "centred_bytes")
    keys = jax.random.split(jax.random.key(0), len(CLIPS)) if is_training else None
    loss_weights = np.random.default_rng(1).normal(size=(len(CLIPS), 128))

    def run_model(params):
        def apply_model(clips):
            current = {**variables, "params": params}
            return model.apply(current, clips, train=is_training, keys=keys, mutable="batch_stats")

        output, _ = jax.vmap(apply_model, axis_name=DEVICE_AXIS)(CLIPS[None])
        return (output.embedding[0] * loss_weights).sum(), output.embedding[0]

    def run_reference(tensors):
        x = normalize_clips([114.77, 107.74, 99.48], [1, 1, 1])
        features = references.run_resnet(tensors, x, BLOCK_COUNTS_BY_DEPTH[depth], is_training)
        return (features * loss_weights).sum(), features

    gradients, features = jax.jit(jax.grad(run_model, has_aux=True))(variables["params"])
    tensor_gradients, expected_features = jax.jit(jax.grad(run_reference, has_aux=True))(tensors)
    assert compute_relative_error(features, expected_features) < (1e-3 if is_training else 1e-4)
    expected_gradients = convert_resnet3d(
        jax.device_get(tensor_gradients), variables, depth, "centred_bytes"
    )["params"]
    del gradients["classifier"], expected_gradients["classifier"]
    errors = jax.tree.map(compute_relative_error, gradients, expected_gradients)
    assert max(jax.tree.leaves(errors)) < 5e-3


def test_resnext101_parameter_count():
    assert count_parameters(ResNet3D(27, depth=101, cardinality=32)) == 47_576_539


def test_resnet101_parameter_count():
    model = ResNet3D(27, depth=101, cardinality=1)
    assert count_parameters(model) == pytest.approx(85.3e6, rel=1e-3)


@pytest.mark.parametrize(
    ("depth", "cardinality", "is_training"), [(26, 2, False), (14, 4, True), (14, 1, False)]
)
def test_outputs_and_gradients_match_reference(depth, cardinality, is_training):
    assert_matches_reference(depth, cardinality, is_training)


@pytest.mark.parametrize("select_kernels", [kernels.plain, kernels.as_on_card])
def test_export_and_gpu_kernels_match_reference(select_kernels):
    with select_kernels():
        assert_matches_reference(14, 2, is_training=True)


@pytest.mark.parametrize(
    ("stem_shape", "input_scale", "mean", "std"),
    [
        ((1, 7), "centred_bytes", [114.77], [1]),
        ((3, 3), "centred_bytes", [114.77, 107.74, 99.48], [1, 1, 1]),
        ((3, 7), "kinetics", [110.8, 103.3, 96.26], [70.58, 69.18, 69.79]),
    ],
)
def test_published_stem_shapes_and_input_scales_match_reference(stem_shape, input_scale, mean, std):
    tensors = create_tensors_with_stem(*stem_shape)
    model = ResNet3D(3, 14, 2, width=4)
    variables = convert_resnet3d(tensors, create_zero_variables(model), 14, input_scale)
    x = normalize_clips(mean, std)
    expected = jax.jit(
        lambda weights: references.run_resnet(weights, x, BLOCK_COUNTS_BY_DEPTH[14])
    )(tensors)
    assert compute_relative_error(jax.jit(model.apply)(variables, CLIPS).embedding, expected) < 1e-3


@pytest.mark.parametrize("stem_shape", [(1, 7), (3, 3), (3, 7)])
def test_3d_checkpoint_requires_input_scale(stem_shape):
    variables = create_zero_variables(ResNet3D(3, 14, 2, width=4))
    with pytest.raises(ConfigError, match="input_scale"):
        convert_resnet3d(create_tensors_with_stem(*stem_shape), variables, 14)


def test_inflated_deeper_network_matches_2d_network_on_static_clip():
    tensors = references.create_random_resnet(BLOCK_COUNTS_BY_DEPTH[50], 4, 2, axes=2)
    model = ResNet3D(3, depth=101, cardinality=2, width=4)
    variables = convert_resnet3d(tensors, create_zero_variables(model), 101)
    static_clip = CLIPS[:1, :1].repeat(48, 1)

    @jax.jit
    def compute_block_output(variables):
        _, state = model.apply(
            variables,
            static_clip,
            capture_intermediates=lambda module, _: module.name == "stage4_first",
        )
        return state["intermediates"]["stage4_first"]["__call__"][0][0]

    # Of the three output time steps, the middle one has no padding in its receptive field.
    actual = compute_block_output(variables)[:, 1].mean((1, 2))
    x = references.normalize_for_imagenet(static_clip[:, 0])
    expected = jax.jit(lambda weights: references.run_resnet(weights, x, (3, 4, 6, 1)))(tensors)
    assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        pytest.param("layer2.1.bn2.running_var", None, id="missing"),
        pytest.param("layer4.2.conv1.weight", np.ones(3), id="unexpected"),
        pytest.param("layer1.0.conv2.weight", np.ones(3), id="wrong_shape"),
    ],
)
@pytest.mark.parametrize("axis_count", [2, 3])
def test_converter_rejects_mismatched_tensor(name, value, axis_count):
    tensors = references.create_random_resnet(BLOCK_COUNTS_BY_DEPTH[26], 4, 2, axis_count)
    if value is None:
        del tensors[name]
    else:
        tensors[name] = value
    with pytest.raises(WeightsError, match=name):
        convert_resnet3d(
            tensors, create_zero_variables(ResNet3D(3, 26, 2, width=4)), 26, "kinetics"
        )


def test_frozen_stages_have_zero_gradients():
    model = ResNet3D(3, 26, 2, width=4, frozen_parts=3)
    tensors = references.create_random_resnet(BLOCK_COUNTS_BY_DEPTH[26], 4, 2, axes=3)
    variables = convert_resnet3d(tensors, create_zero_variables(model), 26, "kinetics")

    def sum_embedding(params):
        return model.apply({**variables, "params": params}, CLIPS).embedding.sum()

    gradients = jax.jit(jax.grad(sum_embedding))(variables["params"])
    trained_names = {
        name for name, tree in gradients.items() if any(map(np.any, jax.tree.leaves(tree)))
    }
    assert trained_names == {"stage3_first", "stage3_rest", "stage4_first", "stage4_rest"}
