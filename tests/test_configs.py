"""Loading, overriding and completing configs."""

import json

import pytest
from helpers import ROOT

from depthjax import load_config
from depthjax.configs import flatten_config, split_variant
from depthjax.errors import ConfigError
from depthjax.methods import create_method, get_shared_method
from depthjax.training.optimizers import create_schedule

RELEASED_CONFIGS = json.loads((ROOT / "tests" / "data" / "released_configs.json").read_text())


def get_shared_compact_method(overrides):
    return get_shared_method(create_method(load_config("compact", overrides)))


def write_config_file(path, fields):
    path.write_text(
        f"from ml_collections import ConfigDict\ndef get_config(): return ConfigDict({fields!r})"
    )
    return str(path)


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("train.learning_rate", "1", 1.0),
        ("augment.mirror", "true", True),
        ("model.dilations", "1,3", (1, 3)),
        ("data.train_subjects", [1, 2], "1,2"),
    ],
)
def test_override_is_converted_to_field_type(field, value, expected):
    actual = dict(flatten_config(load_config("compact", {field: value})))[field]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("spec", "overrides", "expected_pattern"),
    [
        ("compact", {"epochs": "3"}, r"'epochs'.* train\.epochs"),
        ("compact", {"train.epochs": "2.5"}, r"train\.epochs.*2\.5"),
        ("fourstream:papr", {}, "'papr'"),
        ("configs/absent.py", {}, r"configs/absent\.py"),
    ],
    ids=["unknown_field", "wrong_type", "unknown_variant", "missing_file"],
)
def test_invalid_config_is_rejected(spec, overrides, expected_pattern):
    with pytest.raises(ConfigError, match=expected_pattern):
        load_config(spec, overrides)


@pytest.mark.parametrize("spec", RELEASED_CONFIGS)
def test_minimal_config_file_is_completed(spec, tmp_path):
    config = load_config(write_config_file(tmp_path / "minimal.py", RELEASED_CONFIGS[spec]))
    assert dict(flatten_config(config)).keys() == dict(flatten_config(load_config(spec))).keys()
    assert (config.data.body, config.train.mixup, config.calibration.temperature) == ("auto", 0, 1)


def test_completed_field_can_be_overridden(tmp_path):
    path = write_config_file(tmp_path / "minimal.py", RELEASED_CONFIGS["compact"])
    assert load_config(path).joints.members == 0
    assert load_config(path, {"joints.members": "2"}).joints.members == 2


@pytest.mark.parametrize(("dataset", "first_rate"), [("msr_action3d", 0.6), ("dha", 0.62)])
def test_fourstream_paper_dropout_depends_on_dataset(dataset, first_rate):
    config = load_config("fourstream:paper", {"data.dataset": dataset})
    assert config.model.dropout == (first_rate, 0.65, 0.65)


def test_fourstream_paper_uses_constant_learning_rate():
    train = load_config("fourstream:paper", {"data.dataset": "msr_action3d"}).train
    assert (train.optimizer, train.epochs, train.batch_size) == ("adamax", 500, 64)
    assert create_schedule(train, 60)(29_999) == pytest.approx(1e-3)


def test_keyframes_paper_decays_learning_rate_every_20_epochs():
    schedule = create_schedule(load_config("keyframes:paper").train, 10)
    rates = [schedule(step) for step in (0, 199, 200, 999)]
    assert rates == pytest.approx([1e-3, 1e-3, 9e-4, 6.561e-4])


def test_keyframes_paper_sets_protocol_and_key_frame_count():
    config = load_config("keyframes:paper", {"data.dataset": "msr_action3d"})
    assert (config.data.protocol, config.input.k) == ("odd_even_all", 24)


@pytest.mark.parametrize(
    ("spec", "name", "variant"),
    [
        ("keyframes:paper", "keyframes", "paper"),
        (r"C:\configs\custom.py", r"C:\configs\custom.py", ""),
        (r"C:\configs\custom.py:paper", r"C:\configs\custom.py", "paper"),
        ("12:30/custom.py", "12:30/custom.py", ""),
    ],
)
def test_split_variant_ignores_colon_in_path(spec, name, variant):
    assert split_variant(spec) == (name, variant)


def test_configs_with_same_network_share_method():
    overrides = {"seed": 1, "train.epochs": 3, "data.path": "clips"}
    assert get_shared_compact_method(overrides) is get_shared_compact_method({})


@pytest.mark.parametrize(
    "field", ["input.points", "model.test_views", "joints.frames", "augment.turn"]
)
def test_configs_with_different_network_do_not_share_method(field):
    default_value = dict(flatten_config(load_config("compact")))[field]
    method = get_shared_compact_method({field: 2 * default_value})
    assert method is not get_shared_compact_method({})
