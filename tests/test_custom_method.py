"""The manual's example of a config file that defines a custom method."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import ROOT, render_action, start_cli, wait_for_output

import depthjax
from depthjax.cli.main import main
from depthjax.errors import ConfigError, OutputPathError, RunMismatchError, UntrustedCodeError

(EXAMPLE_SOURCE,) = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/configs.md").read_text(), re.DOTALL
)


def write_config(directory, source):
    (directory / "custom.py").write_text(source)
    return str(directory / "custom.py")


@pytest.fixture(scope="module")
def custom_run(user_data, tmp_path_factory):
    """A run of the example, whose config file has a BOM and CRLF line ends, and is then deleted."""
    directory = tmp_path_factory.mktemp("custom")
    config_path = directory / "custom.py"
    config_path.write_text(EXAMPLE_SOURCE, encoding="utf-8-sig", newline="\r\n")
    depthjax.train(str(config_path), data=user_data, workdir=directory / "run")
    config_path.unlink()
    return directory / "run"


@pytest.fixture
def custom_run_copy(custom_run, tmp_path):
    return shutil.copytree(custom_run, tmp_path / "copy")


@pytest.fixture
def untrusted_run(custom_run_copy, tmp_path):
    """A run with edited code, which creates the file `executed` when it is executed."""
    marker_path = str(tmp_path / "executed")
    source = f"{EXAMPLE_SOURCE}\nopen({marker_path!r}, 'w').close()\n"
    (custom_run_copy / "method.py").write_text(source)
    return custom_run_copy


def test_custom_method_learns(custom_run):
    assert json.loads((custom_run / "metrics.json").read_text())["accuracy"] == 1


def test_moved_run_predicts_in_new_process(custom_run, custom_run_copy, tmp_path):
    clip_path = tmp_path / "clip.npy"
    np.save(clip_path, render_action("kick", 7))
    process = start_cli("predict", f"--workdir={custom_run_copy}", clip_path, "--json")
    actual = json.loads(wait_for_output(process))["probabilities"]
    expected = depthjax.load(custom_run).predict(clip_path).probabilities
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("operation", ["load", "evaluate", "fine_tune", "resume"])
def test_untrusted_code_is_not_executed(operation, untrusted_run, user_data, tmp_path):
    operations = {
        "load": lambda: depthjax.load(untrusted_run),
        "evaluate": lambda: depthjax.evaluate(untrusted_run),
        "fine_tune": lambda: depthjax.train(
            init_from=untrusted_run, data=user_data, workdir=tmp_path / "run"
        ),
        "resume": lambda: depthjax.train(workdir=untrusted_run),
    }
    with pytest.raises(UntrustedCodeError, match="--trust_code"):
        operations[operation]()
    assert not (tmp_path / "executed").exists()


def test_trust_code_flag_executes_code(untrusted_run, tmp_path):
    assert main(["eval", f"--workdir={untrusted_run}", "--trust_code"]) == 0
    assert (tmp_path / "executed").exists()


def test_run_resumes_without_its_config_file(custom_run_copy):
    assert depthjax.train(workdir=custom_run_copy)["step"] == 100


def test_resuming_rejects_edited_model(custom_run_copy, user_data, tmp_path):
    config_path = write_config(tmp_path, EXAMPLE_SOURCE.replace("nn.relu", "nn.gelu"))
    with pytest.raises(RunMismatchError, match=r"method\.py"):
        depthjax.train(config_path, data=user_data, workdir=custom_run_copy)


def test_run_with_edited_comments_and_epochs_resumes_and_fine_tunes(
    custom_run_copy, user_data, tmp_path
):
    source = "# One more epoch.\n" + EXAMPLE_SOURCE.replace("epochs=50", "epochs=51")
    config_path = write_config(tmp_path, source)
    assert depthjax.train(config_path, data=user_data, workdir=custom_run_copy)["step"] == 102
    result = depthjax.train(init_from=custom_run_copy, data=user_data, workdir=tmp_path / "run")
    assert result["accuracy"] == 1


@pytest.mark.parametrize(
    ("original", "replacement", "expected_pattern"),
    [
        ("METHOD = Mine", "", "METHOD"),
        ("METHOD = Mine", "METHOD = PointNet", r"METHOD.*\bMethod\b"),
        ("def test_inputs", "def inputs", "Mine.*test_inputs"),
    ],
    ids=["absent", "wrong_base_class", "abstract"],
)
def test_invalid_method_is_rejected(original, replacement, expected_pattern, user_data, tmp_path):
    config_path = write_config(tmp_path, EXAMPLE_SOURCE.replace(original, replacement))
    with pytest.raises(ConfigError, match=expected_pattern):
        depthjax.train(config_path, data=user_data, workdir=tmp_path / "run")


def test_unrelated_method_file_is_not_overwritten(user_data, tmp_path):
    config_path = write_config(tmp_path, EXAMPLE_SOURCE)
    (tmp_path / "method.py").write_text("# unrelated")
    with pytest.raises(OutputPathError, match=r"method\.py"):
        depthjax.train(config_path, data=user_data, workdir=tmp_path)
    assert (tmp_path / "method.py").read_text() == "# unrelated"
