"""End-to-end training, evaluation and fine-tuning on small synthetic data."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import references
import safetensors.numpy
from helpers import (
    CLASSES,
    ROOT,
    SMALL_OVERRIDES,
    format_override_flags,
    load_weights,
    render_action,
    start_cli,
    wait_for_output,
    write_frames,
    write_user_data,
)

import depthjax
from depthjax.models.resnet3d import BLOCK_COUNTS_BY_DEPTH
from depthjax.training import allocator
from depthjax.training.config import resolve_config

# SGD does not amplify rounding differences between device counts.
SGD_OVERRIDES = {
    **SMALL_OVERRIDES,
    "train.epochs": 2,
    "train.optimizer": "sgd",
    "train.learning_rate": 0.002,
}
PAPER_METHOD_OVERRIDES = {
    "fourstream": {
        "input.size": 32,
        "input.frames": 9,
        "model.window": 8,
        "model.lstm_units": 8,
        "model.streams": "depth,xy",
        "augment.copies": 1,
    },
    "keyframes": {
        "model.test_views": 2,
        "model.depth": 14,
        "model.width": 4,
        "model.cardinality": 2,
        "model.frames": 8,
        "model.frozen_parts": 0,
    },
}
CHECK_PROCESS_STATE_SCRIPT = """
import asyncio, ctypes, logging, os, signal, sys
import jax

def get_state():
    return {
        **jax.config.values, **os.environ, "handlers": list(logging.root.handlers),
        "level": logging.root.level, "hook": sys.excepthook, "run": asyncio.run,
        **{number: signal.getsignal(number) for number in signal.valid_signals()},
    }

jax.devices()
initial_state, symbols = get_state(), []
sys.addaudithook(lambda event, details: event == "ctypes.dlsym" and symbols.append(details[1]))
import depthjax
depthjax.load(sys.argv[1] + "/compact").predict(sys.argv[1] + "/synthetic_clip.npz")
changed = {key for key, value in get_state().items() if initial_state.get(key, value) != value}
assert not changed, changed
assert "mallopt" not in symbols
assert os.environ.keys() <= initial_state.keys(), os.environ.keys() - initial_state.keys()
assert not os.path.exists(os.environ["DEPTHJAX_CACHE"])
"""


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def start_sgd_training(data, run_directory, *flags):
    """Starts training on the CPU, which unlike a GPU can be split into several devices."""
    command = ["train", f"--data={data}", f"--workdir={run_directory}"]
    return start_cli(*command, *format_override_flags(SGD_OVERRIDES), *flags, JAX_PLATFORMS="cpu")


def assert_runs_match(actual_run, expected_run):
    np.testing.assert_allclose(load_weights(actual_run), load_weights(expected_run), atol=2e-4)
    for key in ("accuracy", "num_test", "confusion_matrix", "per_class"):
        assert read_metrics(actual_run)[key] == read_metrics(expected_run)[key]


@pytest.fixture(scope="module")
def single_device_run(user_data, tmp_path_factory):
    """Its 9 training clips and 3 test clips do not divide evenly among 2 or 4 devices."""
    run_directory = tmp_path_factory.mktemp("single_device")
    depthjax.train(data=user_data, workdir=run_directory, overrides=SGD_OVERRIDES)
    return run_directory


@pytest.fixture(scope="module")
def four_device_run(user_data, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("four_devices")
    wait_for_output(start_sgd_training(user_data, run_directory, "--config.runtime.cpu_devices=4"))
    return run_directory


@pytest.fixture(scope="module")
def cross_validated_run(user_data, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("cross_validated")
    depthjax.train(data=user_data, workdir=run_directory, folds=2, overrides=SMALL_OVERRIDES)
    return run_directory


@pytest.fixture(scope="module", params=PAPER_METHOD_OVERRIDES)
def paper_method_run(request, user_data, tmp_path_factory):
    """A small run that is moved after training, and whose data and weight file are deleted."""
    method = request.param
    directory = tmp_path_factory.mktemp(method)
    weights_path = directory / "weights.safetensors"
    safetensors.numpy.save_file(
        references.create_random_resnet(BLOCK_COUNTS_BY_DEPTH[14], 4, 2, 2), weights_path
    )
    overrides = PAPER_METHOD_OVERRIDES[method] | {
        "train.batch_size": 8,
        "train.epochs": 20,
        "train.min_steps_per_epoch": 4,
        "calibration.passers_by": 1,
    }
    if method == "keyframes":
        overrides["model.weights"] = weights_path
    data = shutil.copytree(user_data, directory / "data")
    depthjax.train(method, data=data, workdir=directory / "run", overrides=overrides)
    shutil.rmtree(data)
    weights_path.unlink()
    return (directory / "run").rename(directory / "moved")


def test_small_model_classifies_all_test_clips(run):
    assert read_metrics(run).items() >= {"accuracy": 1, "num_train": 9, "num_test": 3}.items()


def test_history_records_decreasing_loss(run):
    history = depthjax.load(run).model.progress["history"]
    assert len(history) == 25
    assert history[-1]["loss"] < 0.5 * history[0]["loss"]


def test_training_writes_tensorboard_events(run):
    assert b"accuracy" in next((run / "tensorboard").iterdir()).read_bytes()


def test_weights_are_independent_of_names_file_formats_and_test_clips(run, tmp_path):
    for index, action in enumerate(reversed(CLASSES)):
        for subject in range(1, 5):
            clip = render_action(action, subject if subject != 2 else 8)  # 2 is the test subject
            write_frames(tmp_path / "clips" / f"class{index}" / f"subject_{subject}", clip)
    depthjax.train(data=tmp_path / "clips", workdir=tmp_path / "run", overrides=SMALL_OVERRIDES)
    np.testing.assert_array_equal(load_weights(tmp_path / "run"), load_weights(run))


def test_four_devices_match_one_device(four_device_run, single_device_run):
    assert_runs_match(four_device_run, single_device_run)


def test_two_processes_match_one_device(single_device_run, user_data, tmp_path, unused_port):
    flags = [f"--coordinator=127.0.0.1:{unused_port}", "--num_processes=2"]
    processes = [
        start_sgd_training(user_data, tmp_path, *flags, f"--process_id={index}") for index in (0, 1)
    ]
    for process in processes:
        wait_for_output(process)
    assert_runs_match(tmp_path, single_device_run)


def test_run_resumes_with_other_device_count(four_device_run, user_data, tmp_path):
    run_directory = shutil.copytree(four_device_run, tmp_path / "run")
    overrides = {**SGD_OVERRIDES, "train.epochs": 3}
    assert depthjax.train(data=user_data, workdir=run_directory, overrides=overrides)["step"] == 12


def test_weights_are_independent_of_memory_budget(run, user_data, tmp_path):
    overrides = {**SMALL_OVERRIDES, "runtime.memory_budget_mb": 0}
    depthjax.train(data=user_data, workdir=tmp_path, overrides=overrides)
    np.testing.assert_array_equal(load_weights(tmp_path), load_weights(run))


def test_validation_subjects_are_held_out_and_scored(user_data, tmp_path):
    result = depthjax.train(
        data=user_data, workdir=tmp_path, validation_subjects=3, overrides=SMALL_OVERRIDES
    )
    assert (result["num_train"], result["num_validation"]) == (6, 3)
    last_epoch = depthjax.load(tmp_path).model.progress["history"][-1]
    assert last_epoch["validation_accuracy"] == result["validation_accuracy"]


def test_cross_validation_tests_each_clip_once(cross_validated_run):
    metrics = read_metrics(cross_validated_run)
    assert (metrics["num_test"], len(metrics["fold_accuracies"])) == (12, 2)


def test_evaluation_reproduces_cross_validation(cross_validated_run):
    expected = read_metrics(cross_validated_run)["confusion_matrix"]
    assert depthjax.evaluate(cross_validated_run)["confusion_matrix"] == expected


def test_cross_validation_trains_final_model(cross_validated_run):
    assert depthjax.load(cross_validated_run).predict(render_action("bow", 7)).label == "bow"


def test_evaluation_on_other_data_accounts_for_every_clip(run, run_copy, tmp_path):
    data = write_user_data(tmp_path / "other", ("kick", "wave", "clap"), (1, 7))
    (data / "wave").rename(data / "Wave")
    result = depthjax.evaluate(run_copy, data)
    assert (result["accuracy"], result["num_test"]) == (1, 2)
    assert result["unknown"]["num_clips"] == 2
    assert "clap" in result["note"]
    assert "2 clips" in result["note"]  # the training clips of subject 1
    assert read_metrics(run_copy) == read_metrics(run)


def test_fine_tuning_keeps_all_but_classifier_layer(run, tmp_path):
    data = write_user_data(tmp_path / "data", ("clap", "squat"))
    overrides = {"train.learning_rate": 1e-9, "train.epochs": 1}
    depthjax.train(init_from=run, data=data, workdir=tmp_path / "run", overrides=overrides)
    source, fine_tuned = depthjax.load(run), depthjax.load(tmp_path / "run")
    expected, actual = (
        recognizer.model.model["params"]["members"]["Linear_2"]["kernel"]
        for recognizer in (source, fine_tuned)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert fine_tuned.classes == ["clap", "squat"]


def test_fine_tuning_inherits_preprocessing_but_not_clip_selection(run_copy):
    fields = json.loads((run_copy / "run.json").read_text())
    fields["config"]["data"].update(remove_background=False, train_subjects="1,3", folds=2)
    (run_copy / "run.json").write_text(json.dumps(fields))
    data = resolve_config(None, {"init_from": run_copy}, trust_code=False).data
    assert not data.remove_background
    assert (data.train_subjects, data.folds, data.path) == ("", 0, "")


def test_train_does_not_modify_config_argument(run_copy, user_data):
    config = depthjax.load_config("compact", SMALL_OVERRIDES)
    expected = config.to_dict()
    assert depthjax.train(config, data=user_data, workdir=run_copy)["finished"]
    assert config.to_dict() == expected


def test_train_does_not_configure_allocator(run_copy, monkeypatch):
    monkeypatch.setattr(allocator, "keep_freed_memory", lambda: pytest.fail("allocator configured"))
    assert depthjax.train(workdir=run_copy)["finished"]


def test_loading_and_predicting_do_not_change_process_state(tmp_path):
    environment = {**os.environ, "DEPTHJAX_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", CHECK_PROCESS_STATE_SCRIPT, ROOT / "tests" / "data" / "runs"]
    subprocess.run(command, env=environment, check=True)


@pytest.mark.long
def test_default_config_exceeds_92_percent_on_msr_action3d(real_data, tmp_path):
    flags = ["--dataset=msr_action3d", f"--data={real_data}/msr_action3d", f"--workdir={tmp_path}"]
    result = json.loads(wait_for_output(start_cli("train", *flags, "--json")))
    assert result["num_test"] > 250
    assert result["accuracy"] > 0.92


def test_paper_method_classifies_all_test_clips(paper_method_run):
    assert read_metrics(paper_method_run)["accuracy"] == 1


def test_paper_method_predicts_without_data_and_weight_file(paper_method_run):
    assert depthjax.load(paper_method_run).predict(render_action("bow", 2) / 1000).label == "bow"


def test_paper_method_streams(paper_method_run):
    events = depthjax.load(paper_method_run).stream().over(render_action("bow", 2))
    assert [event.label for event in events] == ["bow"]


def test_bfloat16_training_learns_float32_weights(run, user_data, tmp_path):
    overrides = {**SMALL_OVERRIDES, "train.bfloat16": "always"}
    assert depthjax.train(data=user_data, workdir=tmp_path, overrides=overrides)["accuracy"] == 1
    weights = load_weights(tmp_path)
    assert weights.dtype == np.float32
    assert (weights != load_weights(run)).any()
