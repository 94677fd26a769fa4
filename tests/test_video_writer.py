"""Lossless recordings: what is written is read back, also from an unfinished file."""

from dataclasses import replace

import av
import numpy as np
import pytest
from cameras import DEPTH_SCALE, INTRINSICS

import depthjax
from depthjax import DepthFrame, DepthVideoWriter
from depthjax.datasets.manifest import read_manifest
from depthjax.datasets.segments import read_segments
from depthjax.errors import (
    ArgumentError,
    DamagedFileError,
    FrameShapeError,
    InvalidDepthError,
    OutputPathError,
    TimestampError,
)
from depthjax.io import video_tag
from depthjax.io.read_options import CameraCalibration
from depthjax.io.recording import Source
from depthjax.io.sources import read_depth_clip

DEPTHS = np.random.default_rng(0).integers(0, 65535, (10, 13, 17)).astype(np.uint16)
# The clock repair of other formats would shorten the first and the last interval.
SECONDS = np.array([0, 4.5, 4.533, 4.567, 4.6, 4.7, 4.733, 4.767, 4.8, 60])
FRAMES = [
    DepthFrame(depth, 1.7e9 + seconds, INTRINSICS, DEPTH_SCALE)
    for depth, seconds in zip(DEPTHS, SECONDS, strict=True)
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "take.mkv"


def write_recording(path, frames=FRAMES, **options):
    with DepthVideoWriter(path, **options) as writer:
        for frame in frames:
            writer.add_frame(frame)


def assert_has_frames(clip, indices):
    np.testing.assert_array_equal(clip.depth, DEPTHS[indices])
    assert clip.timestamps == pytest.approx(SECONDS[indices], abs=1e-9)
    assert (clip.intrinsics, clip.depth_scale) == (INTRINSICS, DEPTH_SCALE)


@pytest.mark.parametrize("frame_count", [1, 2, 10])
def test_clip_round_trips(path, frame_count, caplog):
    write_recording(path, FRAMES[:frame_count])
    assert_has_frames(read_depth_clip(path), slice(frame_count))
    assert not caplog.text


def test_open_source_returns_recorded_metadata(path):
    write_recording(path)
    frames = list(depthjax.open_source(path))
    assert [frame.timestamp for frame in frames] == pytest.approx(SECONDS)
    assert (frames[-1].intrinsics, frames[-1].depth_scale) == (INTRINSICS, DEPTH_SCALE)


def test_manifest_segment_has_recorded_metadata(path):
    write_recording(path)
    path.with_suffix(".csv").write_text("path,label,start,end\ntake.mkv,a,4.55,4.72\n")
    (entry,) = read_manifest(path.with_suffix(".csv"))
    ((_, clip),) = read_segments(Source(path), {entry: entry.segment})
    assert_has_frames(clip, slice(3, 6))


@pytest.mark.parametrize("name", ["12:30.mkv", "ir.MKV", "größe %d.mkv"])
def test_file_name_has_no_special_meaning(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_recording(name)
    assert_has_frames(read_depth_clip(name), slice(None))


def test_reused_array_is_recorded_at_fps_without_calibration(path):
    buffer = np.empty_like(DEPTHS[0])
    with DepthVideoWriter(path, fps=10) as writer:
        for buffer[:] in DEPTHS:
            writer.add_frame(buffer)
    clip = read_depth_clip(path)
    np.testing.assert_array_equal(clip.depth, DEPTHS)
    assert clip.timestamps == pytest.approx(np.arange(10) / 10)
    assert clip.intrinsics is clip.depth_scale is None


def test_frames_with_equal_timestamps_are_all_kept(path):
    write_recording(path, [replace(frame, timestamp=3) for frame in FRAMES[:3]])
    assert read_depth_clip(path).timestamps == pytest.approx([0, 0.001, 0.002])


def test_other_programs_see_source_rate_and_only_key_frames(path):
    write_recording(path, [DepthFrame(depth, index / 15) for index, depth in enumerate(DEPTHS)])
    with av.open(path) as container:
        assert container.streams.video[0].average_rate == 15
        assert [packet.is_keyframe for packet in container.demux() if packet.size] == [True] * 10


@pytest.mark.parametrize(("missing_byte_count", "frame_count"), [(0, 9), (1, 8), (300, 8)])
def test_unfinished_file_gives_complete_frames(path, caplog, missing_byte_count, frame_count):
    with DepthVideoWriter(path) as writer:
        for frame in FRAMES:
            writer.add_frame(frame)
        content = path.read_bytes()
    path.write_bytes(content[: len(content) - missing_byte_count])
    assert_has_frames(read_depth_clip(path), slice(frame_count))
    assert "unfinished" in caplog.text


def test_finished_file_that_is_truncated_is_rejected(path):
    write_recording(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DamagedFileError, match="truncated"):
        depthjax.read_clip(path)


@pytest.mark.parametrize(
    ("changes", "error_type"),
    [
        ({"depth": DEPTHS[2, 1:]}, FrameShapeError),
        ({"depth": DEPTHS}, FrameShapeError),
        ({"depth": DEPTHS[2] / 1000}, InvalidDepthError),
        ({"depth": DEPTHS[2].astype(np.uint8)}, InvalidDepthError),
        ({"timestamp": 1.0}, TimestampError),
        ({"timestamp": np.nan}, TimestampError),
        ({"depth_scale": 0.001}, ArgumentError),
        ({"intrinsics": None}, ArgumentError),
    ],
)
def test_rejected_frame_leaves_writer_usable(path, changes, error_type):
    with DepthVideoWriter(path) as writer:
        writer.add_frame(FRAMES[0])
        with pytest.raises(error_type):
            writer.add_frame(replace(FRAMES[1], **changes))
        writer.add_frame(FRAMES[1])
    assert_has_frames(read_depth_clip(path), slice(2))


def test_closed_writer_without_frames_leaves_no_file(path):
    with DepthVideoWriter(path) as writer:
        pass
    with pytest.raises(ArgumentError, match="closed"):
        writer.add_frame(FRAMES[0])
    assert not list(path.parent.iterdir())


def test_existing_file_is_replaced_only_by_complete_overwrite(path):
    path.write_text("old")
    with pytest.raises(OutputPathError, match="exists"):
        DepthVideoWriter(path)
    with pytest.raises(ArgumentError):
        write_recording(path, [FRAMES[0], DEPTHS[1]], overwrite=True)
    assert path.read_text() == "old"
    assert_has_frames(read_depth_clip(path.with_name("take.partial.mkv")), slice(1))
    write_recording(path, overwrite=True)
    assert_has_frames(read_depth_clip(path), slice(None))


def test_file_that_appears_during_recording_is_preserved(path):
    with pytest.raises(OutputPathError, match="exists"), DepthVideoWriter(path) as writer:
        path.write_text("other")
        writer.add_frame(FRAMES[0])
    assert path.read_text() == "other"
    assert_has_frames(read_depth_clip(writer.path), slice(1))


def test_stored_tag_gives_intrinsics_only_for_its_frame_size():
    text = '{"frame_size": [640, 480], "calibration": [[500, 501, 320, 240], 0.001]}'
    assert video_tag.parse_tag(text, 640, 480) == CameraCalibration((500, 501, 320, 240), 0.001)
    assert video_tag.parse_tag(text, 320, 240) == CameraCalibration(None, 0.001)


@pytest.mark.parametrize("text", ["", "[]", '{"frame_size": [4, 4], "calibration": [null, -1]}'])
def test_invalid_tag_is_ignored_with_warning(text, caplog):
    assert video_tag.parse_tag(text, 4, 4) == CameraCalibration()
    assert "invalid" in caplog.text
