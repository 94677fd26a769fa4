"""Compatibility with the stored runs of format 2 and the stored export of format 1."""

import json
import shutil

import pytest
from helpers import ROOT, write_user_data

import depthjax

DATA = ROOT / "tests" / "data"
STORED = DATA / "format_2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def get_clip_path(name):
    return STORED / name if (STORED / name).exists() else DATA / "runs" / name


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    """A copy of the compact run, with its clips at the relative path that it records."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / "clips_of_runs", "clips")
    return shutil.copytree(STORED / "compact", tmp_path / "run")


@pytest.mark.parametrize("name", EXPECTED)
def test_prediction_equals_stored_prediction(name):
    recognizer = depthjax.load(STORED / name, trust_code=True)
    for clip_name, expected in EXPECTED[name].items():
        actual = recognizer.predict(get_clip_path(clip_name))
        assert actual.probabilities == pytest.approx(expected["probabilities"], abs=2e-3)
        assert actual.familiarity == pytest.approx(expected["familiarity"], abs=1e-2)
        assert actual.known == expected["known"]


@pytest.mark.parametrize("name", ["taught", "export"])
def test_stream_reports_taught_action(name):
    clip = depthjax.read_clip(STORED / "synthetic_taught_clip.npz")
    frames = [*[clip[0]] * 20, *clip, *[clip[-1]] * 20]
    events = depthjax.load(STORED / name).stream(fps=15).over(frames)
    assert [event.label for event in events] == ["squat"]


def test_evaluation_reproduces_stored_metrics(stored_run):
    expected = json.loads((stored_run / "metrics.json").read_text())
    actual = depthjax.evaluate(stored_run)
    assert actual["confusion_matrix"] == expected["confusion_matrix"]
    assert actual["finished"]


def test_teaching_reproduces_stored_taught_run(stored_run, tmp_path):
    depthjax.teach(stored_run, write_user_data(tmp_path / "support", ["squat"], [11]), "taught")
    actual = depthjax.load("taught").predict(STORED / "synthetic_taught_clip.npz")
    expected = EXPECTED["taught"]["synthetic_taught_clip.npz"]
    assert actual.probabilities == pytest.approx(expected["probabilities"], abs=2e-3)
