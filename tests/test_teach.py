"""`teach`, which adds support clips to a finished run."""

import json
import shutil

import numpy as np
import pytest
from helpers import CLASSES, SMALL_OVERRIDES, render_action, write_user_data

import depthjax
from depthjax.cli.main import main
from depthjax.errors import DataLeakageError, DatasetError, NobodyError, OutputPathError, RunError


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_support_clip(directory, label, clip, file_name="clip.npy"):
    (directory / "support" / label).mkdir(parents=True)
    np.save(directory / "support" / label / file_name, clip)
    return directory / "support"


def make_wall_clip():
    wall = np.arange(2000, 2000 + 60 * 80, dtype=np.uint16).reshape(60, 80)
    return np.stack([wall + 9 * index for index in range(5)])


@pytest.fixture(scope="module")
def clap_data(tmp_path_factory):
    return write_user_data(tmp_path_factory.mktemp("claps"), ["clap"], [11, 12, 13])


@pytest.fixture(scope="module")
def taught_run(run, clap_data, tmp_path_factory):
    """A run taught from a source whose recordings are missing, and which is then deleted."""
    directory = tmp_path_factory.mktemp("taught")
    source_run = shutil.copytree(run, directory / "source")
    fields = json.loads((source_run / "run.json").read_text())
    fields["config"]["data"]["path"] = str(directory / "missing")
    (source_run / "run.json").write_text(json.dumps(fields))
    depthjax.teach(source_run, clap_data, directory / "run")
    shutil.rmtree(source_run)
    return directory / "run"


def test_taught_run_recognizes_trained_and_new_classes(taught_run):
    recognizer = depthjax.load(taught_run)
    assert recognizer.classes == [*CLASSES, "clap"]
    for action in recognizer.classes:
        prediction = recognizer.predict(render_action(action, 7))
        assert (prediction.label, prediction.known) == (action, True)
        assert sum(prediction.probabilities.values()) == pytest.approx(1)


def test_teach_command_is_idempotent(run, clap_data, tmp_path, capsys):
    command = ["teach", f"--init_from={run}", f"--data={clap_data}", f"--workdir={tmp_path}"]
    for _ in range(2):
        assert main(command) == 0
        assert "new class clap, from 3 clips" in capsys.readouterr().out


def test_teaching_does_not_modify_source_run(run_copy, clap_data, tmp_path):
    expected = read_all_files(run_copy)
    depthjax.teach(run_copy, clap_data, tmp_path / "run")
    assert read_all_files(run_copy) == expected


def test_taught_run_accepts_support_clip_of_existing_class(taught_run, tmp_path):
    data = write_support_clip(tmp_path, "Bow", render_action("punch", 11))
    result = depthjax.teach(taught_run, data, tmp_path / "run")
    assert (result["new_classes"], result["taught"]) == ([], {"bow": 1})
    recognizer = depthjax.load(tmp_path / "run")
    assert recognizer.predict(render_action("punch", 11, 1)).label == "bow"
    for action in (*CLASSES, "clap"):
        assert recognizer.predict(render_action(action, 7)).label == action


def test_evaluation_excludes_taught_clips(taught_run, clap_data):
    with pytest.raises(DataLeakageError, match="3 clips"):
        depthjax.evaluate(taught_run, clap_data)


def test_evaluation_excludes_test_clip_that_was_taught(run, tmp_path):
    data = write_support_clip(tmp_path, "bow", render_action("bow", 2)[1:], "s2.npy")
    depthjax.teach(run, data, tmp_path / "run")
    result = depthjax.evaluate(tmp_path / "run")
    assert (result["num_test"], result["subjects_trained_on"]) == (2, ["2"])


def test_teach_rejects_data_without_new_clips(taught_run, clap_data, tmp_path):
    with pytest.raises(DatasetError, match=clap_data.name):
        depthjax.teach(taught_run, clap_data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("make_clip", "error_type", "expected_pattern"),
    [
        (lambda: render_action("wave", 1), DatasetError, r"wave/s1\.npz"),
        (lambda: render_action("wave", 9)[[3] * 5], DatasetError, r"clip\.npy"),
        (make_wall_clip, NobodyError, r"clip\.npy"),
    ],
    ids=["duplicate_with_other_label", "motionless", "no_person"],
)
def test_teach_rejects_unusable_clip(make_clip, error_type, expected_pattern, run, tmp_path):
    data = write_support_clip(tmp_path, "salute", make_clip())
    with pytest.raises(error_type, match=expected_pattern):
        depthjax.teach(run, data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_teach_rejects_source_run_as_output(run, clap_data):
    with pytest.raises(OutputPathError, match="--workdir"):
        depthjax.teach(run, clap_data, run)


def test_teach_rejects_nonempty_output_directory(run, taught_run, tmp_path):
    expected = read_all_files(taught_run)
    data = write_support_clip(tmp_path, "punch", render_action("punch", 1))
    with pytest.raises(OutputPathError, match="--workdir"):
        depthjax.teach(run, data, taught_run)
    assert read_all_files(taught_run) == expected


def test_training_does_not_overwrite_taught_run(taught_run, user_data):
    with pytest.raises(RunError, match="taught run"):
        depthjax.train(data=user_data, workdir=taught_run, overrides=SMALL_OVERRIDES)
