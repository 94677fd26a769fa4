"""The `stream` command, with its manifest and its preview."""

import csv
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import pytest
from helpers import render_action
from stream_recordings import FPS, make_action_recording, make_two_person_recording
from writers import write_video

import depthjax
from depthjax.cli.main import main
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.manifest import read_manifest
from depthjax.errors import OutputPathError, TimestampError
from depthjax.io.recording import Source
from depthjax.io.spreadsheets import write_csv
from depthjax.streaming.event_table import EventTableWriter
from depthjax.streaming.events import Event
from depthjax.streaming.stream import FrameResult, Stream
from depthjax.utils.output_files import OutputFile
from depthjax.visualization.overlay import COLORS

FRAME_BYTE_COUNT = 2 * 160 * 120


def run_stream_command(run, *arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(["stream", f"--workdir={run}", "--json", *map(str, arguments)])
    events = [json.loads(line) for line in stdout.getvalue().splitlines()]
    return SimpleNamespace(status=status, events=events, stderr=stderr.getvalue())


def run_with_standard_input(run, data, *flags):
    with mock.patch.object(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data))):
        return run_stream_command(run, "-", "--frame_size=160x120", *flags)


@pytest.mark.parametrize(("flags", "expected_fps"), [([], 10), (["--fps=20"], 20)])
def test_frame_rate_is_from_recording_unless_overridden(run, tmp_path, flags, expected_fps):
    recording = make_action_recording("wave")
    write_video(tmp_path / "a.mkv", recording, rate=10)
    (event,) = run_stream_command(run, tmp_path / "a.mkv", *flags).events
    assert (event["label"], event["person"]) == ("wave", 1)
    middle_index = (event["start"] + event["end"]) / 2 * expected_fps
    assert middle_index == pytest.approx(len(recording) / 2, abs=4)


def test_active_flag_prints_action_before_its_event(run):
    data = make_action_recording("wave").tobytes()
    lines = run_with_standard_input(run, data, f"--fps={FPS}", "--active").events
    (event,) = [line for line in lines if "label" in line]
    labels_by_time = {
        line["time"]: [action["label"] for action in line["active"]]
        for line in lines
        if "active" in line
    }
    active_time = min(time for time, labels in labels_by_time.items() if labels == ["wave"])
    assert active_time < min(event["start"] + 1.5, event["end"])
    assert labels_by_time[max(labels_by_time)] == []


def test_class_threshold_turns_its_events_into_unlabeled_rows(run, outputs, tmp_path):
    flags = "--min_familiarity=kick=0", "--min_familiarity=1", f"--out={tmp_path / 'e.csv'}"
    events = run_stream_command(run, outputs.recording, f"--fps={FPS}", *flags).events
    assert [event["label"] for event in events] == ["kick", "kick"]
    rows = csv.DictReader((tmp_path / "e.csv").read_text().splitlines())
    assert sorted(row["label"] for row in rows) == ["", "kick", "kick"]
    assert [entry.label for entry in read_manifest(tmp_path / "e.csv")] == ["kick", "kick"]


@pytest.mark.parametrize(
    ("flag", "expected_value"),
    [
        ("--min_confidence=wafe=0.5", "'wafe'"),
        ("--min_confidence=wave", "'wave'"),
        ("--min_confidence=90", "90"),
        ("--min_familiarity=wave=nan", "nan"),
    ],
)
def test_command_rejects_invalid_threshold(run, flag, expected_value):
    result = run_with_standard_input(run, render_action("wave", 7)[0].tobytes(), flag)
    assert result.status == 1
    assert expected_value in result.stderr


def test_truncated_input_fails_after_reporting_last_event(run):
    data = make_action_recording("kick", trailing_frames=0)[:-5].tobytes()[:-100]
    result = run_with_standard_input(run, data)
    assert [event["label"] for event in result.events] == ["kick"]
    assert result.status == 1
    assert f"{FRAME_BYTE_COUNT - 100:,}" in result.stderr


def test_standard_input_has_calibration_of_flags(run):
    data, flags = render_action("wave", 7)[0].tobytes(), ["--intrinsics=150,151,80,60"]
    with mock.patch.object(Stream, "push", autospec=True, side_effect=Stream.push) as push:
        assert run_with_standard_input(run, data, *flags, "--depth_scale=0.002").status == 0
    _, frame = push.call_args.args
    assert (frame.intrinsics, frame.depth_scale) == ((150, 151, 80, 60), 0.002)


@pytest.mark.parametrize("blank_frame_count", [0, 3])
def test_empty_input_fails(run, blank_frame_count):
    result = run_with_standard_input(run, bytes(blank_frame_count * FRAME_BYTE_COUNT))
    assert (result.status, result.events) == (1, [])
    assert "empty" in result.stderr


@pytest.fixture(scope="module")
def outputs(run, tmp_path_factory):
    """The paths of a two-person recording, and of the manifest and the preview of its stream."""
    directory = tmp_path_factory.mktemp("stream")
    paths = SimpleNamespace(
        recording=directory / "-day.npy",
        manifest=directory / "out/events.csv",
        preview=directory / "out/preview.mp4",
    )
    np.save(paths.recording, make_two_person_recording())
    result = run_stream_command(
        run, paths.recording, f"--fps={FPS}", f"--out={paths.manifest}", f"--out={paths.preview}"
    )
    assert (result.status, len(result.events)) == (0, 3)
    return paths


def test_manifest_has_relative_recording_path(outputs):
    rows = csv.DictReader(outputs.manifest.read_text().splitlines())
    assert {row["path"] for row in rows} == {"../-day.npy"}


def test_manifest_has_duration_and_angle_ranges(outputs):
    for row in csv.DictReader(outputs.manifest.read_text().splitlines()):
        assert float(row["duration"]) == pytest.approx(float(row["end"]) - float(row["start"]))
        # A wave raises the upper arm by 95 degrees, and a kick leaves it hanging.
        shoulder_range = float(row["right_shoulder_max"]) - float(row["right_shoulder_min"])
        assert shoulder_range == pytest.approx(95 if row["label"] == "wave" else 0, abs=30)


def test_eval_scores_events_of_manifest(run_copy, outputs, capsys):
    rows = list(csv.DictReader(outputs.manifest.read_text().splitlines()))
    next(row for row in rows if row["label"] == "wave")["label"] = "bow"
    manifest_path = outputs.manifest.with_name("edited.csv")
    write_csv(manifest_path, list(rows[0]), [list(row.values()) for row in rows])
    assert main(["eval", f"--workdir={run_copy}", f"--data={manifest_path}", "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert (metrics["num_test"], metrics["accuracy"]) == (3, pytest.approx(2 / 3))
    events = metrics["events"]
    assert (events["f1"], events["edit_distance"]) == pytest.approx((2 / 3, 1 / 3))
    assert "F1 0.667" in Path(metrics["folder"], "report.html").read_text()


def test_eval_ignores_events_in_rows_outside_test_split(run_copy, tmp_path):
    recording = make_action_recording("kick", repetitions=2)
    middle = 8 + len(render_action("kick", 7))
    np.savez(tmp_path / "a.npz", depth=recording, fps=FPS)
    (tmp_path / "m.csv").write_text(
        "path,label,start_frame,end_frame,split\n"
        f"a.npz,kick,8,{middle},train\na.npz,kick,{middle},{len(recording) - 10},test\n"
    )
    events = depthjax.evaluate(run_copy, tmp_path / "m.csv")["events"]
    assert (events["num_actions"], events["num_events"], events["f1"]) == (1, 1, 1)


def test_eval_keeps_clip_metrics_if_recording_cannot_be_streamed(run_copy, tmp_path, caplog):
    np.save(tmp_path / "a.npy", make_action_recording("kick"))
    (tmp_path / "m.csv").write_text("path,label,start,end,fps\na.npy,kick,5,45,1\n")
    with mock.patch.object(Stream, "push", side_effect=TimestampError("Cannot use frame 3.")):
        metrics = depthjax.evaluate(run_copy, tmp_path / "m.csv")
    assert (metrics["accuracy"], "events" in metrics) == (1, False)
    assert "frame 3" in caplog.text


def test_manifest_clips_are_cropped_to_their_performers(outputs):
    clip_set = ClipSet(source=str(outputs.manifest))
    assert sorted(clip.label for clip in clip_set.clips) == ["kick", "kick", "wave"]
    for clip in clip_set.clips:
        columns = np.nonzero(clip_set.read(clip).depth)[2]
        if clip.label == "kick":
            assert columns.min() > 80
        else:
            assert columns.max() < 80


@pytest.fixture(scope="module")
def preview_frames(outputs):
    with av.open(outputs.preview) as container:
        return list(container.decode(video=0))


def compute_color_mask(frame, color):
    return np.abs(frame.to_ndarray(format="rgb24").astype(int) - color).max(-1) < 60


def test_preview_has_recording_timestamps(outputs, preview_frames):
    expected = np.arange(len(np.load(outputs.recording))) / FPS
    assert [frame.time for frame in preview_frames] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("color", COLORS[:2])
def test_preview_draws_mask_of_each_person(preview_frames, color):
    assert compute_color_mask(preview_frames[3], color).sum() > 1000


@pytest.mark.parametrize("color", COLORS[:2])
def test_preview_draws_count_after_event(preview_frames, color):
    count_region = np.s_[-50:, :90]
    assert not compute_color_mask(preview_frames[3], color)[count_region].any()
    assert compute_color_mask(preview_frames[-1], color)[count_region].any()


def test_preview_draws_clock(preview_frames):
    first, second = (
        compute_color_mask(frame, (255, 255, 255))[-30:, -80:] for frame in preview_frames[:18:17]
    )
    assert first.any() and (first != second).any()


@pytest.fixture
def existing_manifest(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("corrected")
    return path


def test_existing_output_is_preserved_without_overwrite(run, outputs, existing_manifest):
    result = run_stream_command(run, outputs.recording, f"--out={existing_manifest}")
    assert (result.status, existing_manifest.read_text()) == (1, "corrected")
    assert "--overwrite" in result.stderr


def test_overwrite_replaces_existing_output(run, outputs, existing_manifest):
    flags = f"--fps={FPS}", f"--out={existing_manifest}", "--overwrite"
    assert run_stream_command(run, outputs.recording, *flags).status == 0
    assert len(read_manifest(existing_manifest)) == 3


@pytest.mark.parametrize(
    ("arguments", "expected_value"),
    [
        pytest.param(["a.mkv", "--out=e.txt"], "e.txt", id="unsupported_suffix"),
        pytest.param(["-", "--out=e.csv"], "--out=e.csv", id="manifest_of_standard_input"),
        pytest.param(["a.mkv", "--out=e.csv", "--fps=20"], "--fps=20", id="overridden_timestamps"),
        pytest.param(["a.mp4", "--out=a.mp4", "--overwrite"], "--out", id="same_as_source"),
    ],
)
def test_command_rejects_invalid_output(run, tmp_path, monkeypatch, arguments, expected_value):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.mkv", render_action("wave", 7)[:2])
    (tmp_path / "a.mp4").write_text("recording")
    result = run_stream_command(run, *arguments)
    assert result.status == 1
    assert expected_value in result.stderr
    assert not list(tmp_path.glob("e.*"))


def create_table_writer(output, recording_name="a.bag"):
    return EventTableWriter(output, Source(output.path.with_name(recording_name)), None)


def add_event(writer, label):
    writer.add_frame(FrameResult(0, np.ones((2, 2)), 1, {}), [Event(label, 1, 2.5, 0.9, 3)])


def write_event_table(path, recording_name, label):
    add_event(create_table_writer(OutputFile(path, [], overwrite=False), recording_name), label)


def test_event_table_escapes_spreadsheet_formulas(tmp_path):
    write_event_table(tmp_path / "e.csv", "=a.bag", "=SUM(A1), é")
    assert (tmp_path / "e.csv").read_text("utf-8").splitlines() == [
        "path,label,subject,start,end,confidence,track,duration,mirrored,familiarity",
        "'=a.bag,\"'=SUM(A1), é\",,1,2.5,0.9,3,1.5,False,0.0",
    ]


def test_escaped_event_table_round_trips(tmp_path):
    write_event_table(tmp_path / "e.csv", "=a.bag", "=SUM(A1), é")
    (entry,) = read_manifest(tmp_path / "e.csv")
    assert (entry.path.name, entry.label, entry.subject) == ("=a.bag", "=SUM(A1), é", "")


def test_event_table_preserves_file_that_is_created_during_stream(tmp_path):
    output = OutputFile(tmp_path / "e.csv", [], overwrite=False)
    output.path.write_text("corrected")
    add_event(create_table_writer(output), "wave")
    with pytest.raises(OutputPathError, match=r"e\.csv"):
        output.commit()
    assert output.path.read_text() == "corrected"
    assert len(read_manifest(tmp_path / "e.partial.csv")) == 1


def test_event_table_preserves_edit_that_is_made_during_stream(tmp_path):
    writer = create_table_writer(OutputFile(tmp_path / "e.csv", [], overwrite=False))
    add_event(writer, "wave")
    (tmp_path / "e.csv").write_text("corrected")
    with pytest.raises(OutputPathError, match="modified"):
        add_event(writer, "kick")
    assert (tmp_path / "e.csv").read_text() == "corrected"
