"""Compatibility with the stored runs of format 1, which represent those that users have."""

import json
import shutil
from itertools import chain

import numpy as np
import pytest
from helpers import ROOT, load_weights, render_action, write_user_data

import depthjax
from depthjax.configs import flatten_config
from depthjax.errors import MissingFileError, NewerFormatError
from depthjax.runs import checkpoints
from depthjax.runs.metadata import read_run
from depthjax.runs.migrations import FORMAT_VERSION

DATA = ROOT / "tests" / "data"
STORED = DATA / "runs"
CLIP_PATH = STORED / "synthetic_clip.npz"
METHODS = ["compact", "fourstream", "keyframes"]


def read_fields(run_directory):
    return json.loads((run_directory / "run.json").read_text())


def copy_stored_run(method, directory):
    """Copies a stored run, and its clips to the path that it records, relative to `directory`."""
    for name, *_ in chain(*read_fields(STORED / method)["clips"].values()):
        (directory / "clips" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(DATA / "clips_of_runs" / name, directory / "clips" / name)
    return shutil.copytree(STORED / method, directory / "run")


def assert_prediction_equals_stored(run_directory, method):
    expected = json.loads((STORED / "expected.json").read_text())[method]
    actual = depthjax.load(run_directory).predict(CLIP_PATH).probabilities
    assert actual == pytest.approx(expected, abs=2e-3)


@pytest.fixture(scope="module", params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def compact_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_stored_run("compact", tmp_path)


@pytest.fixture(scope="module")
def resumed_run(method, tmp_path_factory):
    """A stored run, resumed for one more epoch with its original overrides."""
    directory = tmp_path_factory.mktemp("resumed")
    run_directory = copy_stored_run(method, directory)
    overrides = dict(flatten_config(read_fields(run_directory)["config"]))
    overrides["train.epochs"] += 1
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        depthjax.train(method, workdir=run_directory, overrides=overrides)
    return run_directory


def test_prediction_equals_stored_prediction(method):
    assert_prediction_equals_stored(STORED / method, method)


def test_evaluation_does_not_rewrite_metadata(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_directory = copy_stored_run(method, tmp_path)
    result = depthjax.evaluate(run_directory)
    recognizer = depthjax.load(run_directory)
    is_correct = [
        recognizer.predict(f"clips/{name}/s2.npz").label == name for name in result["classes"]
    ]
    assert (result["num_test"], result["accuracy"]) == (3, np.mean(is_correct))
    assert result["finished"]
    assert read_fields(run_directory)["format_version"] == 1


def test_resuming_extends_history(method, resumed_run):
    stored_history = checkpoints.restore_checkpoint(STORED / method).progress["history"]
    history = checkpoints.restore_checkpoint(resumed_run).progress["history"]
    assert history[:-1] == stored_history
    assert len(history) == read_run(resumed_run).config.train.epochs


def test_resuming_writes_current_format(resumed_run):
    assert read_fields(resumed_run)["format_version"] == FORMAT_VERSION
    assert depthjax.load(resumed_run).predict(CLIP_PATH).label in ("bow", "kick", "wave")


def test_resumed_run_is_finished_without_open_set_classifier(resumed_run):
    model = depthjax.load(resumed_run).model
    assert model.is_finished
    assert model.calibration is None


def test_format_1_checkpoint_is_readable_with_current_metadata(method, resumed_run, tmp_path):
    run_directory = shutil.copytree(STORED / method, tmp_path / "run")
    shutil.copy(resumed_run / "run.json", run_directory)
    assert_prediction_equals_stored(run_directory, method)


def test_fine_tuning_keeps_frozen_weights_and_statistics(method, resumed_run, tmp_path):
    # With the schedule of `resumed_run`, the step is served from the compilation cache.
    epochs = read_run(resumed_run).config.train.epochs
    depthjax.train(
        init_from=STORED / method,
        data=resumed_run.parent / "clips",
        workdir=tmp_path,
        overrides={"train.epochs": epochs, "calibration.passers_by": 1},
    )
    assert read_fields(tmp_path)["config"]["calibration"]["passers_by"] == 1
    assert depthjax.load(tmp_path).model.calibration is not None
    expected = checkpoints.restore_checkpoint(STORED / method).model
    actual = checkpoints.restore_checkpoint(tmp_path).model
    np.testing.assert_equal(actual["frozen"], expected["frozen"])
    np.testing.assert_equal(actual["statistics"], expected["statistics"])
    assert load_weights(tmp_path).shape == load_weights(STORED / method).shape


def test_migration_adds_every_field_of_shipped_config(method):
    migrated = dict(flatten_config(read_run(STORED / method).config))
    assert migrated.keys() == dict(flatten_config(depthjax.load_config(method))).keys()


def test_format_1_run_resumed_in_format_2_is_migrated(compact_run):
    fields = read_fields(compact_run) | {"format_version": 2, "keeps_split": True}
    fields["config"]["data"]["body"] = "auto"
    fields["config"]["train"]["mixup"] = 0.0
    (compact_run / "run.json").write_text(json.dumps(fields))
    assert read_run(compact_run).config.joints.members == 0
    assert depthjax.load(compact_run).model.is_finished
    assert_prediction_equals_stored(compact_run, "compact")


@pytest.mark.parametrize("file_name", ["run.json", "checkpoints/100/progress/metadata"])
def test_newer_format_is_rejected(run_copy, file_name):
    fields = json.loads((run_copy / file_name).read_text())
    (run_copy / file_name).write_text(json.dumps({**fields, "format_version": 99}))
    with pytest.raises(NewerFormatError, match="version 99"):
        depthjax.load(run_copy)


def test_teaching_calibrates_from_training_clips(compact_run, tmp_path):
    support_data = write_user_data(tmp_path / "support", ["squat"], [11])
    depthjax.teach(compact_run, support_data, "taught")
    assert depthjax.load("taught").predict(render_action("squat", 11, 1)).label == "squat"
    assert_prediction_equals_stored(compact_run, "compact")


def test_teaching_without_training_clips_is_rejected(compact_run, tmp_path):
    support_data = write_user_data(tmp_path / "support", ["squat"], [11])
    shutil.rmtree("clips")
    with pytest.raises(MissingFileError, match=r"0\.1\.0"):
        depthjax.teach(compact_run, support_data, "taught")
