"""The `background` class, which is trained or taught as a negative."""

import pytest
from helpers import CLASSES, SMALL_OVERRIDES, render_action, write_user_data

import depthjax


def write_background(directory, action, subjects, name="background"):
    write_user_data(directory, [action], subjects)
    (directory / action).rename(directory / name)
    return directory


def assert_rejected_as_background(prediction, label):
    assert (prediction.label, prediction.known, prediction.mirrored) == (label, False, False)
    assert prediction.familiarity < 0


@pytest.fixture(scope="module")
def training_result(tmp_path_factory):
    """A run with kicks as background. Its shapes equal those of `run`, so it compiles nothing."""
    directory = tmp_path_factory.mktemp("background")
    data = write_user_data(directory / "clips", ["bow", "wave"])
    write_background(data, "kick", range(1, 5), name="Background")
    return depthjax.train(data=data, workdir=directory / "run", overrides=SMALL_OVERRIDES)


def test_trained_background_is_never_known(training_result):
    recognizer = depthjax.load(training_result["folder"])
    assert_rejected_as_background(recognizer.predict(render_action("kick", 7)), "Background")
    assert not recognizer.predict(render_action("kick", 7)[..., ::-1]).known
    for action in ("bow", "wave"):
        prediction = recognizer.predict(render_action(action, 7))
        assert (prediction.label, prediction.known) == (action, True)


def test_metrics_count_background_clips_as_unknown(training_result):
    assert (training_result["accuracy"], training_result["accepted"]) == (1, 1)
    assert training_result["unknown"]["per_class"] == {"Background": 1}


def test_taught_background_is_never_known(run, tmp_path):
    depthjax.teach(run, write_background(tmp_path / "clips", "squat", [11, 12]), tmp_path / "run")
    recognizer = depthjax.load(tmp_path / "run")
    assert_rejected_as_background(recognizer.predict(render_action("squat", 11)), "background")
    assert not recognizer.predict(render_action("squat", 7)).known
    for action in CLASSES:
        prediction = recognizer.predict(render_action(action, 7))
        assert (prediction.label, prediction.known) == (action, True)
