"""Training on one subject's ROS bags in the working directory, which leaves no test split."""

import contextlib
import io

import pytest
from helpers import CLASSES, SMALL_OVERRIDES, format_override_flags, render_action
from writers import write_bag

import depthjax
from depthjax.cli.main import main


def run_cli(directory, *arguments):
    with contextlib.chdir(directory), contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(list(arguments)) == 0
    return output.getvalue()


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bags")
    for action in CLASSES:
        (directory / action).mkdir()
        topics = {
            "/a": ("16UC1", render_action("wave", 2)[:2]),
            "/b": ("16UC1", render_action(action, 1)),
        }
        write_bag(directory / action / "P01.bag", topics)
    return directory


@pytest.fixture(scope="module")
def training_output(data_directory):
    flags = format_override_flags(SMALL_OVERRIDES)
    return run_cli(data_directory, "train", "--data=.", "--topic=/b", *flags)


@pytest.fixture(scope="module")
def untested_run(data_directory, training_output):
    (run_directory,) = (data_directory / "runs").iterdir()
    return run_directory


def test_training_without_topic_is_rejected(data_directory, tmp_path, capsys):
    assert main(["train", f"--data={data_directory}", f"--workdir={tmp_path}"]) == 1
    assert "--topic" in capsys.readouterr().err


def test_training_reports_run_as_untested(training_output):
    assert training_output.startswith("Untested, after training on 3")


def test_repeated_command_ignores_runs_directory_in_data(
    data_directory, training_output, untested_run
):
    flags = format_override_flags(SMALL_OVERRIDES)
    assert run_cli(data_directory, "train", "--data=.", "--topic=/b", *flags) == training_output
    assert list((data_directory / "runs").iterdir()) == [untested_run]


def test_resuming_uses_stored_topic(data_directory, untested_run):
    assert run_cli(data_directory, "train", f"--workdir={untested_run}").startswith("Untested")


def test_evaluation_reports_no_accuracy(untested_run):
    metrics = depthjax.evaluate(untested_run)
    assert (metrics["accuracy"], metrics["num_test"]) == (None, 0)
    assert metrics["classes"] == list(CLASSES)
    assert ": untested" in (untested_run / "report.html").read_text()


def test_untested_run_predicts(data_directory, untested_run):
    arguments = ["predict", f"--workdir={untested_run}", "--topic=/b", "kick", "--top=1"]
    assert run_cli(data_directory, *arguments).startswith("kick/P01.bag: kick")
