"""Which config a command resumes a run with, and which commands are rejected as conflicts."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from helpers import ROOT, SMALL_OVERRIDES, list_saved_steps, load_weights, render_action

import depthjax
from depthjax.configs import flatten_config
from depthjax.detection.body_model import load_body_model
from depthjax.errors import RunMismatchError
from depthjax.runs.metadata import read_run
from depthjax.runs.migrations import FORMAT_VERSION
from depthjax.training.config import resolve_config

DATA = ROOT / "tests" / "data"
STORED_RUNS = {1: DATA / "runs", 2: DATA / "format_2"}
RELEASED_CONFIGS = json.loads((DATA / "released_configs.json").read_text())


def read_fields(run_directory):
    return json.loads((run_directory / "run.json").read_text())


def write_released_run(run_directory, spec, **data_fields):
    """Writes the metadata of a format 1 run with a released config, and an empty checkpoint."""
    config = RELEASED_CONFIGS[spec]
    config = config | {"data": config["data"] | {"dataset": "demo"} | data_fields}
    fields = read_fields(STORED_RUNS[1] / config["method"]) | {"config": config}
    (run_directory / "checkpoints" / "1").mkdir(parents=True)
    (run_directory / "run.json").write_text(json.dumps(fields))
    return run_directory


def resolve_resumed_config(spec, run_directory, fields=None):
    return resolve_config(spec, fields or {}, trust_code=False, run_directory=run_directory)


def resolve_fine_tuning_config(spec, source_directory, fields=None):
    fields = {"init_from": str(source_directory), **(fields or {})}
    return resolve_config(spec, fields, trust_code=False)


@pytest.fixture
def stored_clips(tmp_path, monkeypatch):
    """Copies the clips of the stored runs to the relative path that those runs record."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / "clips_of_runs", "clips")


@pytest.fixture
def custom_body_model(run, tmp_path, monkeypatch):
    """Selects a body model with another checksum, after `run` was trained with the shipped one."""
    tensors = safetensors.numpy.load_file(load_body_model().weights_path)
    safetensors.numpy.save_file(tensors, tmp_path / "body.safetensors", {"name": "custom"})
    monkeypatch.setenv("DEPTHJAX_BODY_MODEL", str(tmp_path / "body.safetensors"))
    return load_body_model()


@pytest.mark.parametrize("spec", RELEASED_CONFIGS)
def test_shipped_name_resolves_to_stored_config(spec, tmp_path):
    write_released_run(tmp_path, spec)
    assert resolve_resumed_config(spec, tmp_path).to_dict() == read_run(tmp_path).config.to_dict()


def test_absent_config_resolves_to_stored_config(tmp_path):
    write_released_run(tmp_path, "keyframes:paper")
    assert resolve_resumed_config(None, tmp_path).to_dict() == read_run(tmp_path).config.to_dict()


def test_explicit_value_is_kept_when_it_equals_current_default(tmp_path):
    write_released_run(tmp_path, "compact")
    assert depthjax.load_config("compact").train.epochs == 200
    assert resolve_resumed_config("compact", tmp_path).train.epochs == 400
    assert resolve_resumed_config("compact", tmp_path, {"train.epochs": 200}).train.epochs == 200


def test_run_without_checkpoint_does_not_provide_config(tmp_path):
    shutil.rmtree(write_released_run(tmp_path, "compact") / "checkpoints")
    assert resolve_resumed_config("compact", tmp_path).train.epochs == 200


def test_checkpoint_of_a_fold_makes_run_resumable(tmp_path):
    write_released_run(tmp_path, "compact")
    (tmp_path / "folds" / "1").mkdir(parents=True)
    (tmp_path / "checkpoints").rename(tmp_path / "folds" / "1" / "checkpoints")
    assert resolve_resumed_config("compact", tmp_path).train.epochs == 400


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("msr_action3d", "old", "odd_even_all")),
        ({"data.path": "new"}, ("msr_action3d", "new", "odd_even_all")),
        ({"data.dataset": "msr_action3d"}, ("msr_action3d", "old", "odd_even_all")),
        ({"data.dataset": "demo"}, ("demo", "", "")),
    ],
)
def test_stored_path_and_protocol_apply_only_to_stored_dataset(fields, expected, tmp_path):
    write_released_run(
        tmp_path, "compact", dataset="msr_action3d", path="old", protocol="odd_even_all"
    )
    data = resolve_resumed_config(None, tmp_path, fields).data
    assert (data.dataset, data.path, data.protocol) == expected


def test_data_path_does_not_resolve_to_stored_demo_dataset(tmp_path):
    write_released_run(tmp_path, "compact")
    data = resolve_resumed_config(None, tmp_path, {"data.path": "clips"}).data
    assert (data.dataset, data.path) == ("", "clips")


@pytest.mark.parametrize("spec", RELEASED_CONFIGS)
def test_fine_tuning_inherits_input_fields_of_source_run(spec, tmp_path):
    write_released_run(tmp_path, spec)
    config = resolve_fine_tuning_config(spec, tmp_path)
    assert config.input == read_run(tmp_path).config.input
    assert config.train == depthjax.load_config(spec).train


def test_fine_tuning_keeps_explicit_input_field(tmp_path):
    write_released_run(tmp_path, "keyframes")
    config = resolve_fine_tuning_config("keyframes", tmp_path, {"input.size": 32})
    assert (config.input.size, config.input.still) == (32, 1.0)


def test_fine_tuning_keeps_input_fields_that_variant_sets(tmp_path):
    write_released_run(tmp_path, "keyframes")
    config = resolve_fine_tuning_config("keyframes:paper", tmp_path)
    assert config.input == depthjax.load_config("keyframes:paper").input


@pytest.mark.usefixtures("stored_clips")
@pytest.mark.parametrize("version", STORED_RUNS)
def test_command_resumes_stored_run_in_default_directory(version, tmp_path):
    stored_directory = STORED_RUNS[version] / "compact"
    run_directory = shutil.copytree(stored_directory, tmp_path / "runs" / "compact_clips")
    result = depthjax.train(data="clips")
    assert result["finished"]
    assert result["step"] == list_saved_steps(stored_directory)[-1]
    assert list((tmp_path / "runs").iterdir()) == [run_directory]
    assert read_fields(run_directory)["format_version"] == FORMAT_VERSION
    np.testing.assert_array_equal(load_weights(run_directory), load_weights(stored_directory))


def test_run_directory_alone_resumes_with_unchanged_metadata(run, run_copy):
    assert depthjax.train(workdir=run_copy)["step"] == 100
    assert read_fields(run_copy) == read_fields(run)


@pytest.mark.parametrize(
    ("options", "expected_pattern"),
    [
        ({"seed": 1}, r"seed .*0.* 1"),
        ({"overrides": {"train.epochs": 3}}, r"train\.epochs .*25.* 3"),
        ({"overrides": {"model.width": 64}}, r"model\.width .*32.* 64"),
        ({"train_subjects": "1,2"}, r"data\.train_subjects"),
        ({"config": "keyframes"}, "compact.*keyframes"),
        ({"config": depthjax.load_config("compact")}, r"model\.width"),
        ({"config": str(ROOT / "depthjax" / "configs" / "compact.py")}, r"model\.width"),
    ],
    ids=["seed", "fewer_epochs", "field", "split", "method", "config_dict", "config_file"],
)
def test_conflicting_config_is_rejected(options, expected_pattern, run, run_copy, user_data):
    with pytest.raises(RunMismatchError, match=expected_pattern):
        depthjax.train(data=user_data, workdir=run_copy, **options)
    assert read_fields(run_copy) == read_fields(run)
    np.testing.assert_array_equal(load_weights(run_copy), load_weights(run))


def test_changed_clip_is_rejected(run, run_copy, user_data, tmp_path):
    changed_data = shutil.copytree(user_data, tmp_path / "changed")
    np.savez(changed_data / "bow" / "s1.npz", render_action("bow", 9))
    with pytest.raises(RunMismatchError, match=r"train .* bow/s1\.npz"):
        depthjax.train(data=changed_data, workdir=run_copy, overrides=SMALL_OVERRIDES)
    assert read_fields(run_copy) == read_fields(run)
    np.testing.assert_array_equal(load_weights(run_copy), load_weights(run))


@pytest.mark.usefixtures("stored_clips")
def test_other_variant_is_rejected(tmp_path):
    run_directory = shutil.copytree(STORED_RUNS[2] / "keyframes", tmp_path / "run")
    with pytest.raises(RunMismatchError, match=r"input\.size .*32.* 112"):
        depthjax.train("keyframes:paper", data="clips", workdir=run_directory)


@pytest.mark.usefixtures("stored_clips")
def test_minimal_config_file_resumes_format_1_run(tmp_path):
    run_directory = shutil.copytree(STORED_RUNS[1] / "compact", tmp_path / "run")
    config = read_fields(run_directory)["config"]
    config["model"]["dilations"] = tuple(config["model"]["dilations"])
    assert not {"data.body", "train.mixup", "calibration.temperature"} & {
        name for name, _ in flatten_config(config)
    }
    (tmp_path / "minimal.py").write_text(
        f"from ml_collections import ConfigDict\ndef get_config(): return ConfigDict({config!r})"
    )
    assert depthjax.train("minimal.py", workdir=run_directory)["finished"]


def test_run_records_body_model_checksum(run):
    assert read_fields(run)["body_model"] == load_body_model().checksum != ""


def test_loading_with_same_body_model_does_not_warn(run, caplog):
    depthjax.load(run)
    assert "DEPTHJAX_BODY_MODEL" not in caplog.text


def test_loading_with_other_body_model_warns(run, custom_body_model, caplog):
    depthjax.load(run)
    assert read_run(run).body_model in caplog.text
    assert custom_body_model.checksum in caplog.text


def test_resuming_with_other_body_model_is_rejected(run_copy, custom_body_model):
    with pytest.raises(RunMismatchError, match=custom_body_model.checksum):
        depthjax.train(workdir=run_copy)
