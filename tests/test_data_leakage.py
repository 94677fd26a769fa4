"""`check`, `train` and `eval` on data whose test clips or subjects overlap with training."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import CLASSES, ROOT, render_action, write_user_data

import depthjax
from depthjax.cli.main import main
from depthjax.configs import flatten_config
from depthjax.errors import DataLeakageError

DATA = ROOT / "tests" / "data"
NON_UTF8_NAME = "caf\udce9"


def run_check(capsys, data, *flags):
    assert main(["check", f"--data={data}", *flags]) == 0
    return capsys.readouterr().out


def read_fields(run_directory):
    return json.loads((run_directory / "run.json").read_text())


def insert_blank_frame(clip, index):
    return np.insert(clip, index, 0, axis=0)


@pytest.fixture(scope="module")
def overlapping_metrics(run, tmp_path_factory):
    """Metrics on a new subject, a new clip of a training subject, and two edited training clips."""
    directory = tmp_path_factory.mktemp("overlap")
    data = write_user_data(directory / NON_UTF8_NAME, subjects=[5])
    np.save(data / "bow" / "P01_again.npy", render_action("bow", 1, 1))
    np.save(data / "kick" / "s5_blank.npy", insert_blank_frame(render_action("kick", 1), 0))
    np.save(data / "wave" / "s5_cut.npy", render_action("wave", 3)[2:])
    return depthjax.evaluate(shutil.copytree(run, directory / "run"), data)


@pytest.fixture(scope="module")
def fine_tuned_run(run, tmp_path_factory):
    """A run that is fine-tuned on subject 5, and tested on subject 3, who trained its source."""
    directory = tmp_path_factory.mktemp("fine_tuned")
    data = write_user_data(directory / NON_UTF8_NAME, subjects=[5])
    for action in CLASSES:
        np.save(data / action / "s3.npy", render_action(action, 3, 1))
    depthjax.train(init_from=run, data=data, train_subjects="5", workdir=directory / "run")
    return directory / "run"


@pytest.fixture
def format_1_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(DATA / "runs" / "compact", tmp_path / "run")


def test_check_prints_split_that_train_uses(run, user_data, capsys):
    assert run_check(capsys, user_data).splitlines()[-4:-1] == [
        "Split:",
        "      9  train: 3 classes; subjects 1, 3, 4",
        "      3  test: 3 classes; subjects 2",
    ]
    assert {subject for _, _, subject, _ in read_fields(run)["clips"]["test"]} == {"2"}


def test_check_prints_folds(user_data, capsys):
    output = run_check(capsys, user_data, "--folds=2", "--train_subjects=P01,s2")
    assert "3  test of fold 2: 3 classes; subjects 2\n      6  train" in output


def test_check_reports_absent_training_subject(user_data, capsys):
    output = run_check(capsys, user_data, "--train_subjects=9")
    assert re.search(r"^Training .*\b9\b", output, re.MULTILINE)
    assert "Split:" not in output


def test_evaluation_excludes_edited_training_clips(overlapping_metrics):
    assert overlapping_metrics["num_test"] == 4
    assert "2 clips" in overlapping_metrics["note"]


def test_evaluation_reports_training_subjects(overlapping_metrics):
    assert overlapping_metrics["subjects_trained_on"] == ["1"]
    assert "subject 1" in overlapping_metrics["note"]
    expected = overlapping_metrics["per_subject"]["5"]["accuracy"]
    assert overlapping_metrics["accuracy_on_new_subjects"] == expected


def test_fine_tuning_reports_subjects_of_source_run(fine_tuned_run):
    metrics = json.loads((fine_tuned_run / "metrics.json").read_text())
    assert metrics["subjects_trained_on"] == ["3"]
    assert "subject 3" in metrics["note"]


def test_run_stores_non_utf8_data_path(fine_tuned_run):
    expected = str(fine_tuned_run.parent / NON_UTF8_NAME)
    assert read_fields(fine_tuned_run)["config"]["data"]["path"] == expected


def test_fine_tuning_rejects_training_clip_as_test_clip(run, user_data, tmp_path):
    with pytest.raises(DataLeakageError):
        depthjax.train(init_from=run, data=user_data, train_subjects="2,3", workdir=tmp_path)


@pytest.mark.parametrize("source_fixture", ["run", "fine_tuned_run"])
def test_fine_tuning_rejects_edited_clip_of_any_ancestor(
    source_fixture, fine_tuned_run, tmp_path, request
):
    source_run = request.getfixturevalue(source_fixture)
    data = shutil.copytree(fine_tuned_run.parent / NON_UTF8_NAME, tmp_path / "clips")
    np.save(data / "bow" / "s3.npy", insert_blank_frame(render_action("bow", 3), 5))
    with pytest.raises(DataLeakageError, match=r"s3\.npy"):
        depthjax.train(
            init_from=source_run, data=data, train_subjects="5", workdir=tmp_path / "run"
        )


def test_format_1_run_excludes_training_clip_with_blank_frame(format_1_run, tmp_path):
    name, label, *_ = read_fields(format_1_run)["clips"]["train"][0]
    (tmp_path / "other" / label).mkdir(parents=True)
    clip = depthjax.read_clip(DATA / "clips_of_runs" / name)
    np.save(tmp_path / "other" / label / "x.npy", insert_blank_frame(clip, 0))
    with pytest.raises(DataLeakageError, match="1 clip"):
        depthjax.evaluate(format_1_run, "other")


def test_format_1_run_keeps_stored_split(format_1_run, tmp_path):
    stored_clips = read_fields(format_1_run)["clips"]
    # Subjects are renamed so that a new split would have another test subject.
    for name, label, subject, _ in stored_clips["train"] + stored_clips["test"]:
        (tmp_path / "clips" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(DATA / "clips_of_runs" / name, f"clips/{label}/P{int(subject) % 4 + 1}.npz")
    for _ in range(2):  # the second iteration reads the rewritten metadata
        overrides = dict(flatten_config(read_fields(format_1_run)["config"]))
        depthjax.train("compact", workdir=format_1_run, overrides=overrides)
        assert read_fields(format_1_run)["clips"] == stored_clips
