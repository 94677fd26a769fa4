import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_relative_error, render_action

from depthjax import load_config
from depthjax.methods import create_method
from depthjax.models.fourstream import BiLSTM, FourStream, SelfAttention
from depthjax.training.classification import _apply_mixup


def create_random_params(module, x, rng):
    shapes = jax.eval_shape(module.init, jax.random.key(0), x)["params"]
    return jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)


def run_flax_bilstm(params, x):
    """Runs `nn.LSTMCell` in both directions, with the parameters of `BiLSTM(4)`."""
    outputs = []
    for direction, time_step in (("forward", 1), ("backward", -1)):
        input_params = params[f"{direction}_input"]
        cell_params = {}
        for index, gate in enumerate("ifgo"):
            columns = slice(4 * index, 4 * index + 4)
            cell_params[f"i{gate}"] = {"kernel": input_params["kernel"][:, columns]}
            cell_params[f"h{gate}"] = {
                "kernel": params[f"{direction}_recurrent_kernel"][:, columns],
                "bias": input_params["bias"][columns],
            }
        layer = nn.RNN(nn.LSTMCell(4), time_major=True)
        outputs.append(layer.apply({"params": {"cell": cell_params}}, x[::time_step])[::time_step])
    return jnp.concatenate(outputs, -1)


def create_indexed_example(entry_count):
    return {"features": np.arange(entry_count).reshape(-1, 1, 1)}


def create_image_view(overrides):
    config = load_config("fourstream:paper", {"input.size": 32, **overrides})
    return create_method(config).views()["features"].pictures


@pytest.fixture(scope="module")
def paper_method():
    return create_method(load_config("fourstream:paper"))


@pytest.fixture(scope="module")
def whitened_features():
    """Whitened random features of shape (6, 20, 4, 160), whose last stream is constant."""
    method = create_method(load_config("fourstream", {"model.feature_spread": 1, "model.clock": 0}))
    features = np.random.default_rng(0).random((6, 20, 4, 160)).astype(np.float16)
    features[:, :, 3] = features[0, 0, 3]
    examples = [{"features": clip_features} for clip_features in features]
    statistics = method.statistics(examples)
    return np.concatenate([method.test_inputs(example, statistics) for example in examples])


@pytest.fixture(scope="module")
def mixup_result():
    """Five scalar rows, their mixtures, and the mixtures of their one-hot targets."""
    rows = np.float32([0, 10, 100, 200, 7])
    keys = jax.random.split(jax.random.key(0), 5)
    return rows, *_apply_mixup((rows, np.eye(5, dtype=np.float32)), 0.5, keys)


@pytest.mark.parametrize(("step_count", "batch_size"), [(6, 3), (2, 1)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.usefixtures("kernel_implementation")
def test_bilstm_outputs_and_gradients_match_flax(step_count, batch_size, dtype, tolerance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(step_count, batch_size, 5)).astype(np.float32)
    params = create_random_params(BiLSTM(4), x, rng)
    loss_weights = rng.normal(size=(step_count, batch_size, 8))

    def run_with_gradients(function):
        def compute_loss(params, x):
            return (function(params, x) * loss_weights).sum()

        return jax.jit(jax.value_and_grad(compute_loss, (0, 1)))(params, x)

    model = BiLSTM(4, dtype=dtype)
    actual = run_with_gradients(lambda params, x: model.apply({"params": params}, x))
    errors = jax.tree.map(compute_relative_error, actual, run_with_gradients(run_flax_bilstm))
    assert max(jax.tree.leaves(errors)) < tolerance


def test_attention_matches_flax():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 2, 6)).astype(np.float32)
    params = create_random_params(SelfAttention(2, 4), x, rng)
    kernels = params["query_key_value"]["kernel"].reshape(6, 3, 2, 4)
    biases = params["query_key_value"]["bias"].reshape(3, 2, 4)
    flax_params = {
        name: {"kernel": kernels[:, index], "bias": biases[index]}
        for index, name in enumerate(("query", "key", "value"))
    }
    flax_params["out"] = {**params["output"], "kernel": params["output"]["kernel"].reshape(2, 4, 6)}
    flax_attention = nn.MultiHeadDotProductAttention(2, qkv_features=8)
    expected = flax_attention.apply({"params": flax_params}, x.swapaxes(0, 1))
    actual = SelfAttention(2, 4).apply({"params": params}, x).swapaxes(0, 1)
    assert compute_relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("config_name", ["fourstream", "fourstream:paper"])
def test_parameter_count_matches_paper(config_name):
    model = create_method(load_config(config_name)).model(20)
    assert isinstance(model, FourStream)
    shapes = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, 20, 4, 1024)))
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
    assert parameter_count == pytest.approx(26.98e6, rel=1e-3)


def test_training_windows_use_paper_strides(paper_method):
    rows = paper_method.training_rows(create_indexed_example(33))
    assert [row["features"][0].item() for row in rows] == [0, 3, 6, 9, 12, 0, 7, 0, 10, 0, 13]


def test_evaluation_window_is_centered(paper_method):
    row = paper_method.test_row(create_indexed_example(33))
    assert row["features"].ravel().tolist() == list(range(6, 26))


def test_evaluation_window_pads_short_clip_with_last_entry(paper_method):
    row = paper_method.test_row(create_indexed_example(12))
    assert row["features"].ravel().tolist() == [*range(12), *[11] * 8]


# The paper's description of its chunks allows both of these settings.
@pytest.mark.parametrize(
    ("overrides", "entry_count"), [({}, 24), ({"input.stride": 3, "input.edge_pad": False}, 6)]
)
def test_each_chunk_has_four_non_blank_images(overrides, entry_count):
    images = create_image_view(overrides)(render_action("wave", 1)[:25], {})
    assert images.shape == (entry_count, 4, 32, 32)
    assert images.any((2, 3)).all()


@pytest.mark.parametrize("overrides", [{}, {"input.stride": 3, "input.edge_pad": False}])
def test_static_clip_has_blank_motion_streams(overrides):
    images = create_image_view(overrides)(render_action("wave", 1)[[0] * 25], {})
    assert images[:, 0].any()
    assert not images[:, 1:].any()


def test_whitening_gives_zero_mean_and_unit_variance(whitened_features):
    varying_streams = whitened_features[:, :, :3]
    np.testing.assert_allclose(varying_streams.mean((0, 1)), 0, atol=1e-4)
    np.testing.assert_allclose(varying_streams.var((0, 1, 3)), 1, atol=1e-3)


def test_whitening_does_not_amplify_constant_stream(whitened_features):
    assert np.abs(whitened_features[:, :, 3]).max() < 1


def test_mixup_uses_same_weights_for_rows_and_targets(mixup_result):
    rows, mixed_rows, targets = mixup_result
    np.testing.assert_allclose(mixed_rows, targets @ rows, rtol=1e-6)


def test_mixup_pairs_adjacent_rows(mixup_result):
    *_, targets = mixup_result
    np.testing.assert_array_equal(targets > 0, np.kron(np.eye(3), np.ones((2, 2)))[:5, :5])


def test_mixup_weights_sum_to_one_and_favor_original_row(mixup_result):
    *_, targets = mixup_result
    np.testing.assert_allclose(targets.sum(1), 1, rtol=1e-6)
    assert (targets.diagonal() >= 0.5).all()
