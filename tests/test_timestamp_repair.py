"""Faulty clocks are repaired in every format, and slow clocks keep their unit."""

from fractions import Fraction

import av
import h5py
import numpy as np
import pytest
from writers import write_png, write_raw

from depthjax import DepthFrame
from depthjax.errors import DamagedFileError
from depthjax.io.sources import read_depth_clip
from depthjax.io.timestamps import repair_frame_timestamps, repair_timestamps

FRAME_COUNT = 24
DEPTH = np.uint16(1000 + np.indices((FRAME_COUNT, 120, 160)).sum(0) + 20 * np.arange(160))
INDICES = np.arange(FRAME_COUNT)
ELAPSED = INDICES * 0.04
CLOCK = 1_700_000_000 + ELAPSED


def replace_timestamps(indices, values):
    seconds = CLOCK.copy()
    seconds[indices] = values
    return seconds


FAULTY_CLOCKS = {
    "swap": replace_timestamps([5, 6], CLOCK[[6, 5]]),
    "first_swap": replace_timestamps([0, 1], CLOCK[[1, 0]]),
    "last_swap": replace_timestamps([-2, -1], CLOCK[[-1, -2]]),
    "distant_swap": replace_timestamps([5, 11], CLOCK[[11, 5]]),
    "spike": replace_timestamps(9, CLOCK[9] + 3600),
    "first_spike": replace_timestamps(0, CLOCK[0] + 3600),
    "last_spike": replace_timestamps(-1, CLOCK[-1] + 3600),
    "negative_spike": replace_timestamps(9, CLOCK[9] - 3600),
    "spike_of_three_frames": replace_timestamps(slice(9, 12), CLOCK[9:12] + 3600),
    "backward_step": CLOCK - 60 * (INDICES >= 12),
    "short_backward_step": CLOCK - 0.1 * (INDICES >= 12),
    "leading_zero": replace_timestamps(0, 0),
    "leading_zeros": replace_timestamps(slice(3), 0),
    "trailing_zeros": replace_timestamps(slice(-3, None), 0),
    "repeat": replace_timestamps(8, CLOCK[7]),
    "low_resolution": CLOCK[INDICES // 4 * 4],
}
parametrize_faults = pytest.mark.parametrize("seconds", FAULTY_CLOCKS.values(), ids=FAULTY_CLOCKS)


def assert_clip_is_repaired(path):
    clip = read_depth_clip(path)
    np.testing.assert_array_equal(clip.depth, DEPTH)
    np.testing.assert_allclose(clip.timestamps, ELAPSED, atol=1e-4)


@parametrize_faults
def test_hdf5_clock_is_repaired(tmp_path, seconds):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["depth"], file["timestamps"] = DEPTH, seconds
    assert_clip_is_repaired(tmp_path / "a.h5")


@parametrize_faults
def test_unsigned_nanosecond_clock_is_repaired(tmp_path, seconds):
    np.savez(tmp_path / "a.npz", depth=DEPTH, timestamps=np.uint64(seconds * 1e9))
    assert_clip_is_repaired(tmp_path / "a.npz")


@parametrize_faults
def test_frame_name_clock_is_repaired(tmp_path, seconds):
    for index, frame in enumerate(DEPTH):
        write_png(tmp_path / f"{index}_{round(seconds[index] * 1000)}.png", frame)
    assert_clip_is_repaired(tmp_path)


@parametrize_faults
def test_realsense_raw_clock_is_repaired(tmp_path, seconds):
    for index, frame in enumerate(DEPTH):
        write_raw(tmp_path / f"{index}_Depth.raw", frame)
        with (tmp_path / f"{index}_Depth_metadata.csv").open("a") as file:
            file.write(f"Timestamp (ms),{seconds[index] * 1000:.2f}\n")
    assert_clip_is_repaired(tmp_path)


def test_video_clock_with_repeats_is_repaired(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        track = container.add_stream("ffv1", rate=25)
        track.codec_context.height, track.codec_context.width = DEPTH.shape[1:]
        track.codec_context.pix_fmt = "gray16le"
        for index, image in enumerate(DEPTH):
            (packet,) = track.encode(av.VideoFrame.from_ndarray(image, format="gray16le"))
            packet.time_base = Fraction(1, 25)
            packet.pts = packet.dts = index - (index == 8)
            container.mux(packet)
    assert_clip_is_repaired(tmp_path / "a.mkv")


def test_repair_interpolates_non_finite_timestamps():
    seconds = repair_timestamps(np.array([np.nan, 1, 2, np.inf, 4, 5, np.nan]))
    np.testing.assert_array_equal(seconds, np.arange(7))


def test_repair_preserves_jitter_and_pauses():
    seconds = CLOCK + np.random.default_rng(0).uniform(0, 0.01, FRAME_COUNT) + 600 * (INDICES > 9)
    np.testing.assert_array_equal(repair_timestamps(seconds), seconds)


def test_repair_preserves_pause_before_spike():
    expected = CLOCK + 5 * (INDICES > 9)
    np.testing.assert_allclose(
        repair_timestamps(expected + 3600 * (INDICES == 15)), expected, rtol=0, atol=1e-4
    )


def test_repair_returns_finite_non_decreasing_values_for_random_input():
    generator = np.random.default_rng(0)
    for _ in range(500):
        values = [0, 0, 1, 2, 3, 4, 4.5, -7, 1e9, np.nan, np.inf]
        seconds = generator.choice(values, generator.integers(12))
        repaired = repair_timestamps(seconds)
        assert repaired.shape == seconds.shape
        assert np.isfinite(repaired).all()
        assert (np.diff(repaired) >= 0).all()


def test_lazy_repair_yields_buffered_frames_before_read_error():
    def read_frames():
        yield from map(DepthFrame, DEPTH, CLOCK)
        raise DamagedFileError("truncated")

    frames = []
    with pytest.raises(DamagedFileError):
        frames.extend(repair_frame_timestamps(read_frames()))
    assert len(frames) == FRAME_COUNT


@pytest.mark.parametrize(
    ("timestamps", "expected_interval"),
    [
        (INDICES * 1.0, 1),
        (INDICES * 2.0, 2),
        (INDICES * 1000, 1),
        (1_700_000_000 + INDICES, 1),
        (1_700_000_000 + INDICES * 5, 5),
        (1_700_000_000_000 + INDICES * 10_000, 10),
        (1_700_000_000 + INDICES * 40, 0.04),  # milliseconds since boot
        (1_700_000_000 + INDICES * 40_000, 0.04),  # microseconds since boot
        (INDICES * 10 / 3, 1 / 300),
    ],
)
def test_timestamp_unit_is_inferred(tmp_path, timestamps, expected_interval):
    np.savez(tmp_path / "a.npz", depth=DEPTH, timestamps=timestamps)
    actual = read_depth_clip(tmp_path / "a.npz").timestamps
    np.testing.assert_allclose(actual, INDICES * expected_interval)


def test_frame_names_in_unix_seconds_keep_slow_clock(tmp_path):
    for index, frame in enumerate(DEPTH):
        write_png(tmp_path / f"{1_700_000_000 + 5 * index}.png", frame)
    np.testing.assert_allclose(read_depth_clip(tmp_path).timestamps, 5 * INDICES)


@pytest.mark.parametrize("timestamps", [INDICES, np.full(FRAME_COUNT, 5.0)])
def test_frame_counter_or_constant_is_not_a_clock(tmp_path, timestamps):
    np.savez(tmp_path / "a.npz", depth=DEPTH, timestamps=timestamps)
    assert read_depth_clip(tmp_path / "a.npz").timestamps is None


def test_frame_rate_overrides_floating_point_frame_counter(tmp_path):
    np.savez(tmp_path / "a.npz", depth=DEPTH, time=INDICES + 1.0, fps=25)
    assert_clip_is_repaired(tmp_path / "a.npz")
