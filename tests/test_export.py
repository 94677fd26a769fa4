"""Exports, compared with their source runs."""

import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from helpers import ROOT, render_action, start_cli, wait_for_output, write_user_data

import depthjax
from depthjax.backends import JAX_BACKEND, OnnxBackend, get_graph_path
from depthjax.cli.main import main
from depthjax.errors import (
    DamagedFileError,
    ExportError,
    NewerFormatError,
    OutputPathError,
    RunError,
)
from depthjax.exporting.conversion import convert_graph
from depthjax.exporting.destination import atomic_export_directory
from depthjax.exporting.verification import ExportVerifier
from depthjax.inference.exported_run import ExportedRun
from depthjax.inference.trained_run import TrainedRun
from depthjax.ops.motion import temporal_motion_frames
from depthjax.ops.similarity import ssim_scores
from depthjax.runs.export_metadata import write_export_metadata
from depthjax.synthetic.demo import render_demo_clip

STORED_RUNS = ROOT / "tests" / "data" / "runs"
CLIP_PATH = STORED_RUNS / "synthetic_clip.npz"


class ConvertingBackend:
    """Runs graphs in JAX, and writes each one's ONNX file on its first call."""

    is_accelerator = False
    has_static_shapes = True

    def __init__(self, output_directory):
        self._output_directory = output_directory

    def run(self, graph, *arrays, **constants):
        if not get_graph_path(self._output_directory, graph.name).exists():
            convert_graph(graph, arrays, constants, self._output_directory)
        return JAX_BACKEND.run(graph, *arrays, **constants)


@pytest.fixture
def export_copy(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "export")


@pytest.fixture(scope="module")
def room_clip():
    return render_demo_clip("kick", 7, room=True)


@pytest.fixture(scope="module", params=["compact", "fourstream", "keyframes"])
def stored_run_export(request, tmp_path_factory):
    """A stored run's directory, and its export in a directory whose parent did not exist."""
    run_directory = STORED_RUNS / request.param
    export_directory = tmp_path_factory.mktemp("exports") / "new" / "export"
    assert main(["export", f"--workdir={run_directory}", f"--out={export_directory}"]) == 0
    return run_directory, export_directory


def read_files(directory):
    return {
        path.name: path.read_bytes() if path.is_file() else None for path in directory.iterdir()
    }


def write_fake_export(output_directory, **file_contents):
    with atomic_export_directory(output_directory) as directory:
        for name, text in file_contents.items():
            (directory / name).write_text(text)
        write_export_metadata(directory, {})


def test_export_matches_run_on_clip_with_background(run, exported, room_clip):
    actual, expected = (depthjax.load(path).predict(room_clip) for path in (exported, run))
    assert actual.label == expected.label == "kick"
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    assert actual.known
    assert actual.familiarity == pytest.approx(expected.familiarity, abs=1e-4)
    np.testing.assert_allclose(actual.embedding, expected.embedding, atol=1e-3)


def test_export_of_stored_run_reproduces_its_prediction(stored_run_export):
    run_directory, export_directory = stored_run_export
    actual = depthjax.load(export_directory).predict(CLIP_PATH).probabilities
    stored = json.loads((STORED_RUNS / "expected.json").read_text())[run_directory.name]
    assert actual == pytest.approx(stored, abs=2e-3)
    recomputed = depthjax.load(run_directory).predict(CLIP_PATH).probabilities
    assert actual == pytest.approx(recomputed, rel=1e-3)


def test_export_metadata_omits_pretrained_weights_path(stored_run_export):
    _, export_directory = stored_run_export
    assert b".safetensors" not in (export_directory / "export.json").read_bytes()


def test_ssim_graph_matches_jax_at_another_frame_size(tmp_path):
    ssim_scores(render_action("wave", 1)[:10, ::3, ::3], backend=ConvertingBackend(tmp_path))
    clip = render_action("kick", 2)
    actual = ssim_scores(clip, backend=OnnxBackend(tmp_path))
    np.testing.assert_allclose(actual, ssim_scores(clip), atol=1e-6)


def test_motion_graph_matches_jax_with_more_than_32_bins(tmp_path):
    clip = render_action("wave", 1)[:10, ::3, ::3][:, :37]
    expected = temporal_motion_frames(clip, 4, 2, bins=70, backend=ConvertingBackend(tmp_path))
    actual = temporal_motion_frames(clip, 4, 2, bins=70, backend=OnnxBackend(tmp_path))
    np.testing.assert_equal(actual, expected)


def test_export_contains_no_paths_subjects_or_clip_names(run, exported, user_data):
    metadata = json.loads((run / "run.json").read_text())
    clips = [clip for split_clips in metadata["clips"].values() for clip in split_clips]
    private_strings = {str(path) for path in (user_data, run, ROOT, sys.prefix, Path.home())}
    private_strings |= {user_data.name, ".py", "site-packages", "subject"}
    private_strings |= {text for name, _, _, digest in clips for text in (name, digest)}
    for name, contents in read_files(exported).items():
        assert not [text for text in private_strings if text.encode() in contents], name


def test_graphs_are_valid_and_use_only_standard_operators(exported):
    for path in exported.glob("*.onnx"):
        onnx.checker.check_model(path)
        assert {node.domain for node in onnx.load(path).graph.node} == {""}


def test_manual_lists_inputs_and_outputs_of_each_graph(exported):
    lines = (ROOT / "docs" / "export.md").read_text().splitlines()
    for path in exported.glob("*.onnx"):
        graph = onnx.load(path).graph
        (row,) = [line for line in lines if line.startswith(f"| `{path.name}`")]
        for value in (*graph.input, *graph.output):
            assert f"`{value.name}`" in row


def test_export_predicts_with_bundled_body_model(exported, room_clip, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_BODY_MODEL", "no such file")
    assert depthjax.load(exported).predict(room_clip).label == "kick"


def test_export_streams_with_bundled_body_model(exported, room_clip, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_BODY_MODEL", "no such file")
    frames = [*[room_clip[0]] * 20, *room_clip, *[room_clip[-1]] * 20]
    events = depthjax.load(exported).stream(fps=15).over(frames)
    assert [event.label for event in events] == ["kick"]


def test_export_of_taught_run_predicts_added_class(run, tmp_path):
    data_directory = write_user_data(tmp_path / "clips", classes=["squat"], subjects=[1, 2, 3])
    depthjax.teach(run, data_directory, tmp_path / "taught")
    depthjax.export(tmp_path / "taught", tmp_path / "export")
    actual, expected = (
        depthjax.load(tmp_path / name).predict(render_action("squat", 7))
        for name in ("export", "taught")
    )
    assert actual.label == "squat"
    assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)


def test_onnx_runtime_writes_no_telemetry(exported, tmp_path, monkeypatch):
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI"):
        monkeypatch.delenv(name, raising=False)
    process = start_cli("predict", f"--workdir={exported}", CLIP_PATH, HOME=str(tmp_path))
    assert ": " in wait_for_output(process)
    assert not list(tmp_path.iterdir())  # telemetry stores a device ID and events under HOME


def test_verifier_rejects_export_with_different_weights(run, exported):
    perturbed = TrainedRun(run)
    perturbed.model["params"] = jax.tree.map(lambda x: 1.02 * x, perturbed.model["params"])
    with pytest.raises(ExportError):
        ExportVerifier(perturbed).verify(ExportedRun(exported))


@pytest.mark.parametrize("output_name", ["export", "new"])
def test_failed_export_changes_no_files(export_copy, tmp_path, output_name):
    expected = read_files(export_copy)
    with pytest.raises(ExportError), atomic_export_directory(tmp_path / output_name) as directory:
        (directory / "classifier.onnx").write_text("incomplete")
        raise ExportError
    assert read_files(export_copy) == expected
    assert list(tmp_path.iterdir()) == [export_copy]


def test_export_replaces_earlier_export_and_keeps_unrelated_files(tmp_path):
    write_fake_export(tmp_path, a="old", b="old")
    (tmp_path / "notes").write_text("unrelated")
    write_fake_export(tmp_path, a="new")
    files = read_files(tmp_path)
    assert files.keys() == {"a", "notes", "export.json"}
    assert (files["a"], files["notes"]) == (b"new", b"unrelated")


def test_export_rejects_name_collision_with_unrelated_file(tmp_path):
    write_fake_export(tmp_path, a="old")
    (tmp_path / "notes").write_text("unrelated")
    expected = read_files(tmp_path)
    with pytest.raises(OutputPathError, match="notes"):
        write_fake_export(tmp_path, a="new", notes="exported")
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("name", ["notes.txt", "export.json"])
def test_export_rejects_occupied_output_path(run, tmp_path, name):
    (tmp_path / name).write_text('{"files": {}}')
    for output_path in (tmp_path, tmp_path / name, run):
        with pytest.raises(OutputPathError):
            depthjax.export(run, output_path)
    assert read_files(tmp_path) == {name: b'{"files": {}}'}


def test_export_rejects_export_as_source(exported, tmp_path):
    with pytest.raises(RunError):
        depthjax.export(exported, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_export_rejects_run_with_custom_method(run_copy, tmp_path):
    metadata = json.loads((run_copy / "run.json").read_text())
    metadata["config"]["method_code"] = "method.py"
    (run_copy / "run.json").write_text(json.dumps(metadata))
    (run_copy / "method.py").write_text("raise SystemExit")
    with pytest.raises(ExportError, match=r"method\.py"):
        depthjax.export(run_copy, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("classifier.onnx", b"embedding", b"embeddinG"),
        ("export.json", b'"views"', b'"vie'),
        ("export.json", b'"Points"', b'"os:system"'),
    ],
)
def test_load_rejects_damaged_export(export_copy, name, old, new):
    path = export_copy / name
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(DamagedFileError, match=name):
        depthjax.load(export_copy)


def test_load_rejects_newer_export_format(export_copy):
    path = export_copy / "export.json"
    path.write_text(path.read_text().replace('"format_version": 2', '"format_version": 9'))
    with pytest.raises(NewerFormatError, match=r"\b9\b"):
        depthjax.load(export_copy)
