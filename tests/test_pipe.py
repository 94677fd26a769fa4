"""Reading headerless frames from live and prerecorded pipes."""

import io

import numpy as np
import pytest
from helpers import make_tiny_clip, render_action

from depthjax.errors import DamagedFileError, EmptyClipError, FrameShapeError
from depthjax.io.pipe import Pipe


class FakeCamera:
    """A lossless pipe with a simulated clock. Each frame's pixels equal its 1-based number."""

    def __init__(self, frame_rate, frame_count, queued_frame_count=0):
        self.current_time = queued_frame_count / frame_rate
        self._frame_rate = frame_rate
        self._frame_count = frame_count
        self._frame_number = 0

    def seekable(self):
        return False

    def read(self, size):
        if self._frame_number == self._frame_count:
            return b""
        self._frame_number += 1
        self.current_time = max(self.current_time, self._frame_number / self._frame_rate)
        return np.full(size // 2, self._frame_number, "<u2").tobytes()


def consume_frames(camera, seconds_per_frame, fps=None, startup_seconds=4, **options):
    """Returns the numbers, timestamps (NaN for None) and delivery times of the yielded frames."""
    rows = []
    for frame in Pipe(camera, 4, 4, lambda: camera.current_time).read_frames(fps, **options):
        rows.append((frame.depth[0, 0], frame.timestamp, camera.current_time))
        camera.current_time += seconds_per_frame
        if len(rows) == 1:
            camera.current_time += startup_seconds
    return np.array(rows, float).T


def decode_frames(data, height, width):
    return [frame.depth for frame in Pipe(io.BytesIO(data), height, width).read_frames()]


@pytest.mark.parametrize("fps", [None, 30])
def test_slow_consumer_of_live_source_has_bounded_latency(fps):
    camera = FakeCamera(30, 3000, queued_frame_count=20)
    numbers, _, delivery_times = consume_frames(camera, 0.1, fps)
    latencies = (delivery_times - numbers / 30)[numbers > 600]
    assert len(latencies) > 500
    assert latencies.max() < 0.4


@pytest.mark.parametrize("fps", [None, 30])
def test_timestamps_do_not_drift_when_frames_are_dropped(fps):
    numbers, timestamps, _ = consume_frames(FakeCamera(30, 3000, queued_frame_count=20), 0.1, fps)
    assert np.ptp((timestamps - numbers / 30)[numbers > 600]) < 0.01


def test_slow_consumer_that_keeps_all_frames_is_warned(caplog):
    numbers, timestamps, _ = consume_frames(FakeCamera(30, 300), 0.1, keep_all_frames=True)
    assert numbers.tolist() == list(range(1, 301))
    assert timestamps == pytest.approx(np.arange(300) / 30)
    assert caplog.text.count("sender may drop") == 1


def test_fast_consumer_of_live_source_receives_every_frame():
    numbers, _, _ = consume_frames(FakeCamera(15, 300, queued_frame_count=5), 0.01)
    assert numbers.tolist() == list(range(1, 301))


def test_live_timestamps_follow_measured_frame_rate():
    numbers, timestamps, _ = consume_frames(FakeCamera(15, 300, queued_frame_count=5), 0.01)
    assert timestamps == pytest.approx((numbers - 1) / 15, abs=0.01)


def test_slow_consumer_of_prerecorded_source_receives_every_frame():
    numbers, _, _ = consume_frames(FakeCamera(5000, 1000), 0.1)
    assert numbers.tolist() == list(range(1, 1001))


def test_prerecorded_source_has_no_timestamps():
    _, timestamps, _ = consume_frames(FakeCamera(5000, 1000), 0.1)
    assert np.isnan(timestamps).all()


def test_pipe_decodes_uint16_frames():
    clip = make_tiny_clip(0)
    np.testing.assert_array_equal(decode_frames(clip.tobytes(), 12, 16), clip)


def test_pipe_rejects_truncated_frame():
    with pytest.raises(DamagedFileError, match=r"382.*384"):
        decode_frames(make_tiny_clip(0).tobytes()[:-2], 12, 16)


def test_pipe_rejects_empty_input():
    with pytest.raises(EmptyClipError):
        decode_frames(b"", 12, 16)


@pytest.mark.parametrize(
    ("height", "width", "suggestion"), [(160, 120, "160x120"), (120, 212, r"\b160\b")]
)
def test_pipe_rejects_wrong_frame_size_with_suggestion(height, width, suggestion):
    with pytest.raises(FrameShapeError, match=suggestion):
        decode_frames(render_action("wave", 1)[:2].tobytes(), height, width)


@pytest.fixture(scope="module")
def real_frames(real_data, real_clips):
    room_clips = [np.load(path)["depth"] for path in sorted(real_data.glob("rooms/*/*.npz"))]
    return [clip[len(clip) // 2].astype("<u2") for clip in (*room_clips, *real_clips)]


def test_pipe_accepts_real_frames(real_frames):
    for frame in real_frames:
        assert len(decode_frames(frame.tobytes(), *frame.shape)) == 1


def test_pipe_rejects_real_frames_with_swapped_size(real_frames):
    for frame in real_frames:
        height, width = frame.shape
        with pytest.raises(FrameShapeError, match=f"{width}x{height}"):
            decode_frames(frame.tobytes(), width, height)
