"""Tests of argument parsing, error reporting and the commands' output."""

import csv
import io
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from importlib import metadata

import numpy as np
import pytest
from helpers import (
    ROOT,
    SMALL_OVERRIDES,
    format_override_flags,
    render_action,
    start_cli,
    wait_for_output,
    write_frames,
    write_user_data,
)

from depthjax.cli.arguments import dispatch_command
from depthjax.cli.commands import COMMANDS
from depthjax.cli.main import main
from depthjax.errors import ArgumentError

SMALL_FLAGS = format_override_flags(SMALL_OVERRIDES)


def run_command(*arguments):
    """Runs a command that must succeed, and returns its standard output."""
    with redirect_stdout(io.StringIO()) as stdout:
        assert main([str(argument) for argument in arguments]) == 0
    return stdout.getvalue()


def test_guide_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_user_data(tmp_path / "clips", subjects=(1, 2, 3))
    write_user_data(tmp_path / "new_room", subjects=(7,))
    write_user_data(tmp_path / "more_actions", ("clap", "squat"), (1, 2))
    clip = render_action("wave", 7)
    np.save("recording.npy", np.concatenate([clip, clip[[-1] * 30]]))
    guide = (ROOT / "docs" / "guide.md").read_text()

    outputs = []
    for command_line in re.findall(r"^depthjax (.*)", guide, re.MULTILINE):
        arguments = shlex.split(command_line)
        if "realsense://" in arguments:  # needs a camera; the camera tests use a software device
            continue
        if arguments[0] == "train":
            arguments += SMALL_FLAGS
        outputs.append(run_command(*arguments))
    assert len(outputs) >= 7
    assert re.search(r"s to .* s  wave", "".join(outputs))

    (python_example,) = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    exec(python_example, {})
    assert "wave" in capsys.readouterr().out


@pytest.fixture(scope="module")
def demo_training(tmp_path_factory):
    """The default run directory and the standard output of training without data."""
    working_directory = tmp_path_factory.mktemp("demo")
    flags = format_override_flags({**SMALL_OVERRIDES, "train.epochs": 2})
    with chdir(working_directory):
        stdout = run_command(*flags, f"--config={ROOT}/configs/compact.py")
    return working_directory / "runs" / "compact_demo_synthetic", stdout


def test_demo_training_marks_results_as_synthetic(demo_training):
    run_directory, stdout = demo_training
    assert "synthetic" in stdout
    assert json.loads((run_directory / "metrics.json").read_text())["synthetic"] is True
    assert "Synthetic demo data" in (run_directory / "report.html").read_text()


def test_predict_marks_demo_run_as_synthetic(demo_training, tmp_path):
    run_directory, _ = demo_training
    np.save(tmp_path / "clip.npy", render_action("bow", 1))
    stdout = run_command("predict", f"--workdir={run_directory}", tmp_path / "clip.npy")
    assert "trained on synthetic" in stdout


def test_eval_of_copied_run_in_new_process_repeats_predictions(run, run_copy):
    (run_copy / "predictions.csv").unlink()
    stdout = wait_for_output(start_cli("eval", f"--workdir={run_copy}", "--json"))
    assert json.loads(stdout)["num_test"] == 3
    assert (run_copy / "predictions.csv").read_text() == (run / "predictions.csv").read_text()


def test_predict_expands_directories_and_continues_after_invalid_file(run, tmp_path, capsys):
    write_frames(tmp_path / "frames", render_action("kick", 7))
    np.save(tmp_path / "z.npy", render_action("bow", 7))
    (tmp_path / "bad.bin").write_text("x")
    assert main(["predict", f"--workdir={run}", str(tmp_path), f"{tmp_path}/frames", "--json"]) == 1
    stdout, stderr = capsys.readouterr()
    results = [json.loads(line) for line in stdout.splitlines()]
    assert "bad.bin" in stderr
    assert [result["label"] for result in results] == ["kick", "bow", "kick"]
    assert results[1]["path"] == str(tmp_path / "z.npy")
    assert sum(results[0]["probabilities"].values()) == pytest.approx(1, abs=1e-5)


def test_stream_reads_standard_input(run, tmp_path):
    render_action("kick", 7).tofile(tmp_path / "raw")
    arguments = "stream", f"--workdir={run}", "-", "--frame_size=160x120", "--json"
    with (tmp_path / "raw").open("rb") as raw_frames:
        stdout = wait_for_output(start_cli(*arguments, stdin=raw_frames))
    assert json.loads(stdout)["label"] == "kick"


@pytest.fixture(scope="module")
def run_with_markup_names(tmp_path_factory):
    """A run with HTML and a spreadsheet formula in its class and clip names."""
    directory = tmp_path_factory.mktemp("markup")
    class_names = {"bow": "<img src=x onerror=alert(1)>", "kick": "=SUM(A1)"}
    data_directory = write_user_data(directory / "data", class_names)
    # A mislabeled clip, so that the report lists it.
    np.savez(data_directory / "bow" / "<b>s2.npz", render_action("kick", 8))
    for action, class_name in class_names.items():
        (data_directory / action).rename(data_directory / class_name)
    run_command(f"--data={data_directory}", f"--workdir={directory}/run", *SMALL_FLAGS)
    return directory / "run"


def test_report_escapes_html_in_names(run_with_markup_names):
    html = (run_with_markup_names / "report.html").read_text()
    assert "&lt;img src=x" in html
    assert "<img src=x" not in html
    assert "&lt;b&gt;s2" in html


def test_report_is_self_contained(run_with_markup_names):
    html = (run_with_markup_names / "report.html").read_text()
    assert "data:image/gif" in html
    assert not re.search(r"https?://", html)


def test_predictions_csv_escapes_formulas(run_with_markup_names):
    with (run_with_markup_names / "predictions.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=SUM(A1)" in cells
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize(
    ("command_line", "invalid_value"),
    [
        ("--data=", "--data"),
        ("--epochs=3", "epochs"),
        ("fit", "'fit'"),
        ("train clips", "clips"),
        ("eval --workdir=. --seed=1", "--seed"),
        ("eval --workdir=. --config.seed=1", "--config.seed"),
        ("eval", "--workdir"),
    ],
)
def test_parser_rejects_invalid_argument(tmp_path, monkeypatch, command_line, invalid_value):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ArgumentError, match=invalid_value):
        dispatch_command(command_line.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command_line", "invalid_value"),
    [
        ("--dataset=msr_action3d --data=absent", "absent"),
        ("--dataset=msr_action3d --data=.", "a01_s01_e01_sdepth.bin"),
        ("--dataset=msr_action3d", "--data"),
        ("--dataset=ntu", "ntu"),
        ("--protocol=odd", "'odd'"),
        ("--config.train.epoch=1 --config=fourstream", "'train.epoch'"),
        ("--config.train.optimizer=lion", "train.optimizer"),
        ("--config=fourstream --config.model.weights=absent.safetensors", "absent.safetensors"),
        (
            "--config=fourstream --config.model.weights=a01_s01_e01_sdepth.bin",
            "a01_s01_e01_sdepth.bin",
        ),
        ("fit", "'fit'"),
        ("predict --workdir=not_a_run clip.npy", "not_a_run"),
    ],
)
def test_invalid_input_prints_error_and_does_not_train(
    tmp_path, monkeypatch, capsys, command_line, invalid_value
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "not_a_run").mkdir()
    truncated_recording = np.int32([4, 320, 240, 0]).tobytes()
    (tmp_path / "a01_s01_e01_sdepth.bin").write_bytes(truncated_recording)
    assert main(command_line.split()) == 1
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert invalid_value in stderr.splitlines()[-1]
    assert not list(tmp_path.rglob("checkpoints"))


def test_failed_weight_download_prints_error_without_traceback(tmp_path, user_data, unused_port):
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{unused_port}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_ETAG_TIMEOUT": "10",  # the default, which the outer environment may override
    }
    program = (  # shortens the hub client's retry backoff
        "import time; time.sleep = lambda _, sleep=time.sleep: sleep(0.02); "
        "from depthjax.cli.main import run; run()"
    )
    flags = ["--config=fourstream", f"--data={user_data}", f"--workdir={tmp_path}"]
    process = subprocess.run(
        [sys.executable, "-c", program, *flags], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert "timm/densenet121.tv_in1k" in process.stderr
    assert "refused" in process.stderr  # the operating system's error


@pytest.mark.parametrize("name", COMMANDS)
def test_command_help_lists_only_its_flags(name):
    help_text = run_command(name, "--help")
    assert f"depthjax {name} " in help_text
    assert ("--fps" in help_text) == (name in ("stream", "track", "record", "eval"))
    assert ("--out " in help_text) == (name in ("show", "check", "stream", "export", "record"))


def test_program_help_lists_every_command():
    help_text = run_command("--help")
    assert all(f"  {name} " in help_text for name in COMMANDS)


def test_version_flag_prints_package_version():
    assert run_command("--version") == f"depthjax {metadata.version('depthjax')}\n"


def test_flag_with_separate_value_may_precede_command(user_data):
    assert "12 clips" in run_command("--data", user_data, "check")
