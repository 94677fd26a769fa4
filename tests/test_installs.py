"""The full and the runtime distribution, as users install them."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from helpers import ROOT, SMALL_OVERRIDES, format_override_flags, write_bin, write_frames

import depthjax
from depthjax.synthetic.demo import render_demo_clip

requires_package_index = pytest.mark.skipif(
    not os.environ.get("DEPTHJAX_TEST_INSTALLS"), reason="DEPTHJAX_TEST_INSTALLS is not set"
)


def run_command(*command, expected_status=0, **options):
    """Returns the command's stdout, or its stderr if `expected_status` is not 0."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["MACOSX_DEPLOYMENT_TARGET"] = "14.0"  # the oldest that ONNX Runtime is built for
    result = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, **options
    )
    assert result.returncode == expected_status, result.stderr
    return result.stderr if expected_status else result.stdout


def read_requirements(project_directory):
    pyproject = tomllib.loads((project_directory / "pyproject.toml").read_text())
    return pyproject["project"]["dependencies"]


def test_runtime_requirements_are_subset_of_full_package():
    assert set(read_requirements(ROOT / "runtime")) < set(read_requirements(ROOT))


def test_runtime_realsense_extra_adds_video_writer_to_full_extra():
    full, runtime = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (ROOT, ROOT / "runtime")
    )
    (video_requirement,) = (name for name in full["dependencies"] if name.startswith("av>"))
    expected = {video_requirement, *full["optional-dependencies"]["realsense"]}
    assert set(runtime["optional-dependencies"]["realsense"]) == expected


def test_training_falls_back_to_parquet_without_array_record(user_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    script = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules['array_record'] = None; "
        "from depthjax.cli.main import run; run()"
    )
    flags = [
        f"--data={user_data}",
        f"--workdir={tmp_path}/run",
        "--json",
        *format_override_flags(SMALL_OVERRIDES),
    ]
    assert json.loads(run_command(sys.executable, "-c", script, "train", *flags))["accuracy"] == 1
    assert list(tmp_path.glob("cache/datasets/*/*.parquet-*"))


@requires_package_index
def test_full_package_resolves_to_wheels_on_other_platforms():
    def resolve_requirements(target):
        platform, python_version = target
        target_flags = [f"--python-platform={platform}", f"--python-version={python_version}"]
        wheel_flags = ["--only-binary=:all:", "--no-binary=promise"]  # promise is pure Python
        command = [sys.executable, "-m", "uv", "pip", "compile", "-", *target_flags, *wheel_flags]
        return run_command(*command, input="\n".join(read_requirements(ROOT)))

    platforms = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "aarch64-manylinux_2_28"]
    targets = list(product(platforms, ["3.11", "3.12"]))
    with ThreadPoolExecutor(len(targets)) as pool:  # resolution is bound by network latency
        resolutions = list(pool.map(resolve_requirements, targets))
    for (platform, _), resolution in zip(targets, resolutions, strict=True):
        assert "\njaxlib==" in resolution
        assert ("\narray-record==" in resolution) == ("windows" not in platform)


@pytest.fixture(scope="module")
def runtime_environment(tmp_path_factory):
    """A virtual environment with only the working tree's runtime, installed from a Git URL."""
    repository, environment = map(tmp_path_factory.mktemp, ("repository", "runtime"))
    for name in ("depthjax", "runtime"):
        shutil.copytree(ROOT / name, repository / name)
    shutil.copy(ROOT / ".gitignore", repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run_command(*git, *arguments)
    run_command(sys.executable, "-m", "venv", "--without-pip", environment)
    url = f"git+{repository.as_uri()}#subdirectory=runtime"
    run_command(sys.executable, "-m", "uv", "pip", "install", f"--python={environment}", url)
    return environment


@pytest.fixture(scope="module")
def runtime_cli(runtime_environment):
    return runtime_environment / "bin" / "depthjax"


@pytest.fixture(scope="module")
def recognizer(run):
    return depthjax.load(run)


@pytest.fixture(scope="module")
def room_clip():
    return render_demo_clip("kick", 7, room=True)


@pytest.fixture(scope="module")
def recording_path(room_clip, tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "recording.npy"
    np.save(path, np.stack([*[room_clip[0]] * 20, *room_clip, *[room_clip[-1]] * 20]))
    return path


@requires_package_index
def test_runtime_is_under_200_megabytes(runtime_environment):
    files = [path for path in (runtime_environment / "lib").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 200e6


@requires_package_index
def test_runtime_does_not_install_jax(runtime_environment):
    assert not list(runtime_environment.glob("lib/*/site-packages/jax"))


@requires_package_index
def test_runtime_reports_package_version(runtime_cli):
    assert run_command(runtime_cli, "--version") == f"depthjax {depthjax.__version__}\n"


@requires_package_index
def test_runtime_predictions_match_run(runtime_cli, exported, recognizer, room_clip, tmp_path):
    write_frames(tmp_path / "frames", room_clip)
    write_bin(tmp_path / "clip.bin", room_clip)
    output = run_command(runtime_cli, "predict", f"--workdir={exported}", tmp_path, "--json")
    expected = pytest.approx(recognizer.predict(room_clip).probabilities, abs=1e-5)
    assert [json.loads(line)["probabilities"] for line in output.splitlines()] == [expected] * 2


@requires_package_index
def test_runtime_events_match_run(runtime_cli, exported, recognizer, recording_path):
    (expected,) = recognizer.stream().over(np.load(recording_path))
    output = run_command(runtime_cli, "stream", f"--workdir={exported}", recording_path, "--json")
    actual = {name: json.loads(output)[name] for name in expected._fields}
    assert actual == pytest.approx(expected._asdict(), abs=1e-5)


@requires_package_index
def test_runtime_person_masks_match_full_package(runtime_environment, room_clip, tmp_path):
    write_frames(tmp_path / "frames", room_clip)
    script = "import depthjax as d; print(d.find_people(d.read_clip('frames'))[0].mask.sum())"
    pixel_count = run_command(runtime_environment / "bin" / "python", "-c", script, cwd=tmp_path)
    assert int(pixel_count) == depthjax.find_people(room_clip)[0].mask.sum()


@requires_package_index
@pytest.mark.parametrize(
    ("name", "packages"), [("a.mat", "scipy h5py"), ("a.mkv", "av"), ("a.bag", "rosbags")]
)
def test_runtime_names_missing_reader_packages(runtime_cli, exported, tmp_path, name, packages):
    (tmp_path / name).write_bytes(b"unread")
    arguments = ["predict", f"--workdir={exported}", tmp_path / name]
    assert f"pip install {packages}" in run_command(runtime_cli, *arguments, expected_status=1)


@requires_package_index
def test_runtime_names_missing_preview_package(runtime_cli, exported, recording_path, tmp_path):
    arguments = ["stream", f"--workdir={exported}", recording_path, f"--out={tmp_path}/preview.mp4"]
    assert "pip install av" in run_command(runtime_cli, *arguments, expected_status=1)


@requires_package_index
def test_runtime_names_missing_camera_packages(runtime_cli, exported, tmp_path):
    arguments = ["stream", f"--workdir={exported}", "realsense://"]
    assert "pip install pyrealsense2" in run_command(runtime_cli, *arguments, expected_status=1)
    arguments = ["record", "realsense://", f"--out={tmp_path}/take.mkv"]
    assert "pip install av" in run_command(runtime_cli, *arguments, expected_status=1)


@requires_package_index
def test_runtime_names_full_package_for_runs(runtime_cli, run, recording_path):
    for arguments in (["train"], ["predict", f"--workdir={run}", recording_path]):
        assert "full depthjax package" in run_command(runtime_cli, *arguments, expected_status=1)
