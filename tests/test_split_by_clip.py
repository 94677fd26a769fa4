"""The default split without several subjects: a holdout fold, then a model of all clips."""

import json
import shutil

import numpy as np
import pytest
from helpers import SMALL_OVERRIDES, render_action

import depthjax
from depthjax.datasets.check import check_dataset
from depthjax.datasets.splits import UNTESTED_NOTE, ClipInfo, create_holdout_fold, make_splits
from depthjax.runs.metadata import read_run

OVERRIDES = SMALL_OVERRIDES | {"train.epochs": 1}


def make_clips(get_subject):
    return [
        ClipInfo(f"{label}{take}", label, get_subject(label, take), f"{label}{take}")
        for label in "abcd"
        for take in "12"
    ]


def get_names(run_directory, split_name):
    return {row[0] for row in read_run(run_directory).clips[split_name]}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("one_subject")
    for action in ("bow", "kick", "wave"):
        (directory / action).mkdir()
        for take in (1, 2):
            np.save(directory / action / f"s1_take{take}.npy", render_action(action, take))
    return directory


@pytest.fixture(scope="module")
def trained_run(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("by_clip")
    depthjax.train(data=data_directory, workdir=directory, overrides=OVERRIDES)
    return directory


@pytest.mark.parametrize(
    "get_subject",
    [lambda label, take: "", lambda label, take: "1", lambda label, take: label],
    ids=["no_subject", "one_subject", "one_subject_per_class"],
)
def test_final_split_has_all_clips(get_subject):
    clips = make_clips(get_subject)
    (fold,), final_split = make_splits(clips)
    assert (len(fold.train), len(fold.test)) == (5, 3)
    assert (final_split.train, final_split.test) == (clips, [])


def test_split_by_subject_has_no_fold():
    folds, split = make_splits(make_clips(lambda label, take: take))
    assert (folds, len(split.train), len(split.test)) == ([], 4, 4)


def test_predefined_split_has_no_fold():
    clips = make_clips(lambda label, take: "")
    clips = [clip._replace(split="test" if "2" in clip.name else "train") for clip in clips]
    folds, split = make_splits(clips)
    assert (folds, len(split.train), len(split.test)) == ([], 4, 4)


def test_untestable_clip_moves_to_training_split_of_fold():
    (holdout,), _ = make_splits(make_clips(lambda label, take: ""))
    (fold,), _ = create_holdout_fold(holdout, {holdout.test[0]})
    assert fold.test == holdout.test[1:]
    assert holdout.test[0] in fold.train


def test_accuracy_comes_from_clips_that_fold_did_not_train_on(trained_run):
    metrics = json.loads((trained_run / "metrics.json").read_text())
    assert (metrics["num_train"], metrics["num_test"]) == (6, 2)
    assert "separate model, trained on 4 clips" in metrics["note"]
    rows = (trained_run / "predictions.csv").read_text().splitlines()[1:]
    tested_names = {row.partition(",")[0] for row in rows}
    fold_names = get_names(trained_run / "folds/1", "train")
    assert tested_names == get_names(trained_run, "train") - fold_names


def test_check_reports_splits_of_training(data_directory, trained_run):
    report = check_dataset("", str(data_directory))
    (fold,) = report.folds
    assert {clip.name for clip in fold.test} == get_names(trained_run / "folds/1", "test")
    assert {clip.name for clip in report.split.train} == get_names(trained_run, "train")


def test_run_with_own_test_clips_resumes_with_them(trained_run, tmp_path):
    directory = shutil.copytree(trained_run / "folds/1", tmp_path / "run")
    metrics = depthjax.train(workdir=directory)
    assert (metrics["num_train"], metrics["num_test"]) == (4, 2)
    assert not (directory / "folds").exists()


def test_fine_tuning_on_training_clips_is_untested(data_directory, trained_run, tmp_path):
    metrics = depthjax.train(data=data_directory, workdir=tmp_path, init_from=str(trained_run))
    assert (metrics["num_train"], metrics["num_test"], metrics["note"]) == (6, 0, UNTESTED_NOTE)
