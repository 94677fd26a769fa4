"""Tests of `depthjax train_body`."""

import json
import shutil

import pytest
import safetensors.numpy
from helpers import render_action
from test_synthetic import make_bvh_text

from depthjax import find_people
from depthjax.cli.main import main
from depthjax.detection.body_model import SHIPPED_WEIGHTS_PATH

FINAL_CHECKPOINT = "checkpoints/60"


def run_train_body(mocap_directory, run_directory, *flags):
    return main(["train_body", f"--data={mocap_directory}", f"--workdir={run_directory}", *flags])


def run_short_training(mocap_directory, run_directory, epoch_count=3):
    return run_train_body(
        mocap_directory,
        run_directory,
        "--config.train.batch_size=2",
        "--config.train.min_steps_per_epoch=20",
        f"--config.train.epochs={epoch_count}",
    )


def read_weight_shapes(path):
    return {key: tensor.shape for key, tensor in safetensors.numpy.load_file(path).items()}


@pytest.fixture(scope="module")
def mocap_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mocap")
    frames = ["0 0 0 0 0", "0 0 -70 0 0", "0 0 0 0 -90"] * 3
    (directory / "trial.bvh").write_text(make_bvh_text(frames))
    return directory


@pytest.fixture(scope="module")
def body_run(mocap_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("body") / "run"
    assert run_short_training(mocap_directory, run_directory) == 0
    return run_directory


def test_default_config_is_valid_and_missing_bvh_files_are_reported(tmp_path, capsys):
    assert run_train_body(tmp_path, tmp_path / "run") == 1
    message = capsys.readouterr().err
    assert "BVH" in message
    assert str(tmp_path) in message


def test_unknown_network_name_is_rejected(tmp_path, capsys):
    assert run_train_body(tmp_path, tmp_path / "run", "--config.networks=hands") == 1
    message = capsys.readouterr().err
    assert "networks" in message
    assert "hands" in message


@pytest.mark.long
def test_training_reduces_loss(body_run):
    history = json.loads((body_run / FINAL_CHECKPOINT / "progress/metadata").read_text())["history"]
    assert history[-1]["loss"] < 0.85 * history[0]["loss"]


@pytest.mark.long
def test_resumed_training_writes_identical_weights(body_run, mocap_directory, tmp_path):
    run_copy = shutil.copytree(body_run, tmp_path / "run")
    shutil.rmtree(run_copy / FINAL_CHECKPOINT)
    (run_copy / "body.safetensors").unlink()
    assert run_short_training(mocap_directory, run_copy) == 0
    expected = (body_run / "body.safetensors").read_bytes()
    assert (run_copy / "body.safetensors").read_bytes() == expected


@pytest.mark.long
def test_resuming_with_different_config_is_rejected(body_run, mocap_directory, capsys):
    assert run_short_training(mocap_directory, body_run, epoch_count=4) == 1
    assert "train.epochs" in capsys.readouterr().err


@pytest.mark.long
def test_trained_weights_have_shipped_keys_and_shapes(body_run):
    expected = read_weight_shapes(SHIPPED_WEIGHTS_PATH)
    assert read_weight_shapes(body_run / "body.safetensors") == expected


@pytest.mark.long
def test_environment_variable_selects_trained_weights(body_run, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_BODY_MODEL", str(body_run / "body.safetensors"))
    # Unlike the shipped model, one with 60 training steps has no confident detection.
    assert find_people(render_action("wave", 1)[:2]) == []
