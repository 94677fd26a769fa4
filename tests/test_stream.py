"""The Python interface of streaming, with a trained run."""

import tracemalloc
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from helpers import ROOT, render_action
from stream_recordings import (
    FPS,
    composite_recordings,
    make_action_recording,
    make_bystander_recording,
    make_two_person_recording,
)
from writers import write_video

import depthjax
from depthjax import DepthFrame, Intrinsics, TrackerConfig
from depthjax.errors import FrameShapeError, InvalidDepthError, TimestampError
from depthjax.structures import PersonClip
from depthjax.tracking.online import OnlineTracking

INTRINSICS = Intrinsics(fx=570, fy=560, cx=317, cy=243)  # of 640 x 480 frames


@pytest.fixture(scope="module")
def recognizer(run):
    return depthjax.load(run)


def detect_labels(recognizer, frames, **options):
    return [event.label for event in recognizer.stream(fps=FPS, **options).over(frames)]


@pytest.fixture(scope="module")
def two_person_result(recognizer):
    """Each event with its report time, each person's last column, and the result of `flush`."""
    stream = recognizer.stream(fps=FPS)
    reports, columns = [], {}
    for index, frame in enumerate(make_two_person_recording()):
        reports += [(event, index / FPS) for event in stream.push(frame)]
        for track_id, observation in stream.last_result.people.items():
            columns[track_id] = observation.left
    return SimpleNamespace(reports=reports, columns=columns, flushed_events=stream.flush())


def test_events_are_attributed_to_their_performers(two_person_result):
    columns = two_person_result.columns
    assert sorted(columns) == [1, 2]
    actual = [(event.label, columns[event.person] > 80) for event, _ in two_person_result.reports]
    assert sorted(actual) == [("kick", True), ("kick", True), ("wave", False)]


def test_events_are_reported_when_actions_end(two_person_result):
    assert two_person_result.flushed_events == []
    kick_length = len(render_action("kick", 8))
    kick_reports = [report for report in two_person_result.reports if report[0].label == "kick"]
    end_indices = [14 + kick_length, 14 + 2 * kick_length]
    for (event, report_time), end_index in zip(kick_reports, end_indices, strict=True):
        assert event.end == pytest.approx(end_index / FPS, abs=0.5)
        assert report_time == pytest.approx(end_index / FPS, abs=0.5)


@pytest.fixture(scope="module")
def crossing_result(recognizer):
    """The center columns by track ID and the final IDs, after one person passes behind another."""
    standing = make_action_recording("wave", leading_frames=100)[:100]
    tracking = OnlineTracking(recognizer.model.method.selector.body_model, TrackerConfig())
    columns = {}
    for index, frame in enumerate(composite_recordings(standing, make_bystander_recording(70))):
        for track_id, detection in tracking.update(frame, index / FPS).items():
            columns.setdefault(track_id, []).append(detection.left + detection.mask.shape[1] / 2)
    return SimpleNamespace(columns=columns, final_track_ids=tracking.track_ids)


def test_track_ids_persist_when_people_cross(crossing_result):
    columns = crossing_result.columns
    assert sorted(columns) == [1, 2]
    assert np.ptp(columns[1]) < 10
    assert columns[2][0] < 30 and columns[2][-1] > 130


def test_track_expires_after_person_leaves(crossing_result):
    assert crossing_result.final_track_ids == {1}


def test_held_action_is_one_event(recognizer):
    bow = make_action_recording("bow")
    held = bow.repeat(np.where(np.arange(len(bow)) == len(bow) // 2, 3 * FPS, 1), 0)
    assert detect_labels(recognizer, held) == ["bow"]


def test_event_says_which_side_performed(recognizer):
    recording = make_action_recording("wave")
    for frames, is_mirrored in (recording, False), (recording[..., ::-1], True):
        (event,) = recognizer.stream(fps=FPS).over(frames)
        assert (event.label, event.mirrored) == ("wave", is_mirrored)


def test_thresholds_apply_by_class(recognizer):
    recording = make_action_recording("kick")
    assert detect_labels(recognizer, recording, min_familiarity={"wave": 1}) == ["kick"]
    options = {"min_familiarity": {"kick": 1}, "include_unknown": True}
    assert detect_labels(recognizer, recording, **options) == [""]


def test_bystander_does_not_change_events(recognizer):
    bow = make_action_recording("bow", leading_frames=15)
    frames = composite_recordings(bow, make_bystander_recording(70))
    assert detect_labels(recognizer, frames, min_confidence=0) == ["bow"]


def test_event_times_follow_timestamps_across_dropped_and_blank_frames(recognizer):
    recording, epoch = make_action_recording("kick"), 1.7e9
    blank = [(np.zeros_like(recording[0]), epoch + index / FPS) for index in range(60 * FPS)]
    kick = [(frame, epoch + 60 + index / FPS) for index, frame in enumerate(recording) if index % 3]
    (event,) = recognizer.stream().over(blank + kick)
    assert (event.label, event.person) == ("kick", 1)
    expected_times = 60.53, 59.33 + len(recording) / FPS
    assert (event.start, event.end) == pytest.approx(expected_times, abs=0.45)


def test_events_are_invariant_to_unit_resolution_rate_and_buffer_reuse(recognizer):
    recording = make_action_recording("wave").repeat(2, 1).repeat(2, 2)
    (expected,) = recognizer.stream(fps=FPS).over(recording)

    def generate_frames_in_meters():
        buffer = np.empty((480, 640), np.float32)
        for frame in recording.repeat(2, 0):
            buffer[:] = np.where(frame, frame / 1000, np.nan).repeat(2, 0).repeat(2, 1)
            yield buffer

    (actual,) = recognizer.stream(fps=2 * FPS).over(generate_frames_in_meters())
    assert actual.label == expected.label == "wave"
    assert actual[1:] == pytest.approx(expected[1:])


@pytest.fixture(scope="module")
def wave_event_at_10_fps(recognizer):
    (event,) = recognizer.stream(fps=10).over(make_action_recording("wave"))
    return event


def test_over_accepts_frames_from_open_source(recognizer, wave_event_at_10_fps, tmp_path):
    write_video(tmp_path / "wave.mkv", make_action_recording("wave"), rate=10)
    (event,) = recognizer.stream(fps=30).over(depthjax.open_source(tmp_path / "wave.mkv"))
    assert event == pytest.approx(wave_event_at_10_fps)


def test_push_accepts_depth_frames(recognizer, wave_event_at_10_fps):
    stream, events = recognizer.stream(fps=30), []
    for index, depth in enumerate(make_action_recording("wave")):
        events += stream.push(DepthFrame(depth, timestamp=500 + index / 10))
    (event,) = events + stream.flush()
    assert event == pytest.approx(wave_event_at_10_fps)


def test_seconds_overrides_depth_frame_timestamp(recognizer):
    stream, depth = recognizer.stream(), np.zeros((9, 9), np.uint16)
    stream.push(DepthFrame(depth, timestamp=0), seconds=10)
    stream.push(DepthFrame(depth, timestamp=1), seconds=10.5)
    assert stream.last_result.timestamp == 0.5


@pytest.fixture(scope="module", params=[(np.uint16, 0.001), (np.float32, 1.0)], ids=["mm", "m"])
def calibrated_result(recognizer, request):
    """A 640 x 480 recording in meters, and the last clip that was classified in its stream."""
    dtype, depth_scale = request.param
    millimeters = make_action_recording("wave", column=110).repeat(4, 1).repeat(4, 2)
    frames = (
        DepthFrame((depth * (0.001 / depth_scale)).astype(dtype), None, INTRINSICS, depth_scale)
        for depth in millimeters
    )
    model = recognizer.model
    with mock.patch.object(model, "predict_clip", wraps=model.predict_clip) as predict_clip:
        assert detect_labels(recognizer, frames) == ["wave"]
    (clip,) = predict_clip.call_args.args
    assert isinstance(clip, PersonClip)
    return SimpleNamespace(source_millimeters=millimeters, clip=clip)


def test_classified_clip_has_subsampled_focal_lengths(calibrated_result):
    intrinsics = calibrated_result.clip.intrinsics
    assert (intrinsics.fx, intrinsics.fy) == (INTRINSICS.fx / 2, INTRINSICS.fy / 2)


def test_classified_clip_has_depth_scale_of_quantized_depth(calibrated_result):
    assert calibrated_result.clip.depth.dtype == np.uint16
    assert calibrated_result.clip.depth_scale == pytest.approx(0.001)


def test_classified_clip_reprojects_onto_source_frames(calibrated_result):
    clip, source = calibrated_result.clip, calibrated_result.source_millimeters
    assert clip.depth.shape[2] < 160  # it is cropped, so its principal point has moved
    fx, fy, cx, cy = clip.intrinsics
    frame_indices, rows, columns = np.nonzero(clip.depth)
    source_indices = np.rint(
        [
            clip.timestamps[frame_indices] * FPS,
            (rows - cy) / fy * INTRINSICS.fy + INTRINSICS.cy,
            (columns - cx) / fx * INTRINSICS.fx + INTRINSICS.cx,
        ]
    ).astype(int)
    actual_meters = clip.depth[frame_indices, rows, columns] * clip.depth_scale
    expected_meters = source[*source_indices] / 1000
    is_equal = np.abs(actual_meters - expected_meters) < 1e-4
    assert is_equal.mean() > 0.95  # the remainder are filled holes


def test_tracker_config_sets_confirmation_threshold(recognizer):
    recording = make_action_recording("wave")
    assert detect_labels(recognizer, recording, tracker_config=TrackerConfig()) == ["wave"]
    strict_config = TrackerConfig(min_track_score=np.inf)
    assert detect_labels(recognizer, recording, tracker_config=strict_config) == []


@pytest.mark.parametrize(("max_age_seconds", "expected_track_id"), [(2.0, 1), (0.5, 2)])
def test_tracker_config_sets_track_expiry(recognizer, max_age_seconds, expected_track_id):
    person = make_action_recording("wave")[:5]
    stream = recognizer.stream(
        fps=FPS, tracker_config=TrackerConfig(max_age_seconds=max_age_seconds)
    )
    for frame in [*person, *[np.zeros_like(person[0])] * FPS, *person]:
        stream.push(frame)
    assert list(stream.last_result.people) == [expected_track_id]


@pytest.mark.parametrize(
    ("frames", "error_type", "expected_value"),
    [
        pytest.param([np.ones((9, 9)), np.ones((9, 8))], FrameShapeError, "frame 2", id="resized"),
        pytest.param([np.ones((9, 9, 3))], FrameShapeError, r"\(9, 9, 3\)", id="three_channels"),
        pytest.param([np.ones((9, 9), np.uint8)], InvalidDepthError, "frame 1", id="eight_bit"),
    ],
)
def test_stream_rejects_invalid_frame(recognizer, frames, error_type, expected_value):
    with pytest.raises(error_type, match=expected_value):
        detect_labels(recognizer, frames)


@pytest.mark.parametrize(
    ("timestamps", "expected_value"),
    [
        pytest.param([100, 0], "100 s", id="decreasing"),
        pytest.param([np.nan], "nan", id="nan"),
        pytest.param(range(0, 660, 33), "33 s", id="milliseconds"),
    ],
)
def test_stream_rejects_invalid_timestamps(recognizer, timestamps, expected_value):
    with pytest.raises(TimestampError, match=expected_value):
        detect_labels(recognizer, [(np.ones((9, 9)), timestamp) for timestamp in timestamps])


def test_memory_is_bounded_under_continuous_motion_and_new_tracks(recognizer):
    waving = np.tile(make_action_recording("wave", column=40)[18:30], (5, 1, 1))
    frames = composite_recordings(waving, make_bystander_recording(60))
    stream, allocated_bytes = recognizer.stream(fps=5), []
    tracemalloc.start()
    for _ in range(6):
        for frame in frames:
            stream.push(frame)
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(allocated_bytes[3:]) < 1.3 * max(allocated_bytes[:3])


@pytest.mark.parametrize("method", ["compact", "fourstream", "keyframes"])
def test_format_1_run_streams(method):
    recognizer = depthjax.load(ROOT / "tests/data/runs" / method)
    clip = depthjax.read_clip(ROOT / "tests/data/clips_of_runs/wave/s1.npz")
    (event,) = recognizer.stream(min_confidence=0).over(clip)
    assert event.end - event.start > 0.7 * len(clip) / 30
    expected_confidence = recognizer.predict(clip).probabilities[event.label]
    assert event.confidence == pytest.approx(expected_confidence, abs=0.1)


def test_real_empty_rooms_produce_no_events(recognizer, real_data):
    format_1_recognizer = depthjax.load(ROOT / "tests/data/runs/compact")
    for path in sorted(real_data.glob("rooms/empty/ist_*.npz")):
        room = np.load(path)["depth"]
        frames = room[np.random.default_rng(0).integers(len(room), size=90)]
        assert detect_labels(recognizer, frames) == []
        assert detect_labels(format_1_recognizer, frames) == []
