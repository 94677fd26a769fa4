"""Timestamps of recordings, of frame file names, and of a caller's `DepthClip`."""

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from helpers import make_tiny_clip
from writers import write_bag, write_png, write_raw, write_series, write_video

from depthjax import DepthClip, DepthFrame, Intrinsics, open_source, read_clip
from depthjax.errors import TimestampError
from depthjax.io.sources import load_clip, read_depth_clip
from depthjax.io.timestamps import estimate_frame_rate

DEPTH = make_tiny_clip(0, 10)
NANOSECONDS = [1_699_999_999_871_234_567 + 33_333_337 * index for index in range(10)]
TIMESTAMPS_WITH_GAPS = np.array([0, 1, 2, 5, 6, 7, 8, 10, 11, 12]) / 10


def read_frame_rate(path):
    return estimate_frame_rate(read_depth_clip(path).timestamps)


def read_timestamps(path):
    return [frame.timestamp for frame in open_source(path)]


def test_decimal_frame_names_sort_numerically(tmp_path):
    for name, frame in zip(("9.75", "10.25", "10.5"), DEPTH[:3], strict=True):
        write_png(tmp_path / f"{name}.png", frame)
    np.testing.assert_array_equal(read_clip(tmp_path), DEPTH[:3])


@pytest.mark.parametrize(
    ("names", "expected_frame_rate"),
    [
        (["{}.{}".format(*divmod(time, 10**9)) for time in NANOSECONDS], 30),
        (["{}.{}".format(*divmod(time - 1_234_567, 10**9)) for time in NANOSECONDS], 30),
        (["depth_{}_{}".format(*divmod(time, 10**9)) for time in NANOSECONDS], 30),
        (["{}.{}".format(*divmod(time // 1000, 10**6)) for time in NANOSECONDS], 30),
        (["{}.{:09}".format(*divmod(time, 10**9)) for time in NANOSECONDS], 30),
        ([str(time / 1e9) for time in NANOSECONDS], 30),
        ([f"_Depth_{time / 1e6:.5f}" for time in NANOSECONDS], 30),
        ([f"{index}-{time // 1000}" for index, time in enumerate(NANOSECONDS)], 30),
        ([str(index / 8) for index in range(10)], 8),
        ([f"2024-01-01_12-00-{58 + index // 5}.{index % 5 * 200:03}" for index in range(10)], None),
        ([f"20240101_1200{58 + index // 5}_{index % 5 * 200}" for index in range(10)], None),
        ([f"s01_take2_{index:010}" for index in range(10)], None),
    ],
)
def test_frame_names_determine_order_and_frame_rate(tmp_path, names, expected_frame_rate):
    for name, frame in zip(names, DEPTH, strict=True):
        write_png(tmp_path / f"{name}.png", frame)
    np.testing.assert_array_equal(read_clip(tmp_path), DEPTH)
    if expected_frame_rate is None:
        assert read_frame_rate(tmp_path) is None
    else:
        assert read_frame_rate(tmp_path) == pytest.approx(expected_frame_rate, rel=1e-3)


def write_hdf5_at_25_fps(path):
    with h5py.File(path, "w") as file:
        file["depth"] = np.ones((10, 120, 160), np.uint16)
        file.attrs["fps"] = 25


WRITERS_AT_25_FPS = {
    "a.mkv": lambda path: write_video(path, DEPTH, rate=25),
    "a.bag": lambda path: write_bag(path, {"/depth": ("16UC1", DEPTH)}),
    "a.npz": lambda path: np.savez(path, depth=DEPTH, timestamps=5000 + 40 * np.arange(10)),
    "a.mat": lambda path: scipy.io.savemat(
        path, {"depth": DEPTH.transpose(1, 2, 0), "frameRate": 25}
    ),
    "a.h5": write_hdf5_at_25_fps,
    "a.tif": lambda path: tifffile.imwrite(path, DEPTH, imagej=True, metadata={"finterval": 0.04}),
    "raws": lambda path: write_series(path, DEPTH, "{}_Depth.raw", write_raw),
}


@pytest.mark.parametrize("name", WRITERS_AT_25_FPS)
def test_open_source_yields_stored_timestamps(tmp_path, name):
    WRITERS_AT_25_FPS[name](tmp_path / name)
    np.testing.assert_allclose(read_timestamps(tmp_path / name), np.arange(10) / 25, atol=1e-9)


def test_open_source_yields_depth_frames_without_timestamps_for_npy(tmp_path):
    np.save(tmp_path / "a.npy", DEPTH)
    frames = list(open_source(tmp_path / "a.npy"))
    assert {type(frame) for frame in frames} == {DepthFrame}
    assert {frame.timestamp for frame in frames} == {None}


def test_timestamps_preserve_gaps_from_dropped_frames(tmp_path):
    np.savez(tmp_path / "a.npz", depth=DEPTH, times=100 + TIMESTAMPS_WITH_GAPS)
    np.testing.assert_allclose(read_timestamps(tmp_path / "a.npz"), TIMESTAMPS_WITH_GAPS)


def test_frame_rate_ignores_dropped_frames(tmp_path):
    np.savez(tmp_path / "a.npz", depth=DEPTH, times=100 + TIMESTAMPS_WITH_GAPS)
    assert read_frame_rate(tmp_path / "a.npz") == pytest.approx(10)


def test_real_realsense_bag_frame_rate_matches_its_stream_info(real_data):
    path = real_data / "formats" / "cameras" / "realsense.bag"
    assert read_frame_rate(path) == pytest.approx(6, abs=0.01)


def test_load_clip_preserves_metadata():
    intrinsics = Intrinsics(20, 20, 8, 6)
    clip = load_clip(DepthClip(DEPTH, 100 + TIMESTAMPS_WITH_GAPS, intrinsics, 0.001))
    np.testing.assert_array_equal(clip.timestamps, 100 + TIMESTAMPS_WITH_GAPS)
    assert (clip.intrinsics, clip.depth_scale) == (intrinsics, 0.001)


def test_load_clip_accepts_list_with_repeated_timestamps():
    clip = load_clip(DepthClip(DEPTH[:3], [0, 1, 1]))
    np.testing.assert_array_equal(clip.timestamps, np.array([0.0, 1.0, 1.0]), strict=True)


@pytest.mark.parametrize(
    ("timestamps", "expected_value"),
    [
        pytest.param([0, 1], r"\(3,\).*\(2,\)", id="too_few"),
        pytest.param([0, 1, 2, 3], r"\(3,\).*\(4,\)", id="too_many"),
        pytest.param([[0], [1], [2]], r"\(3, 1\)", id="column"),
        pytest.param([0, [1, 2], 3], r"\(3,\)", id="ragged"),
        pytest.param(30, r"\(\)", id="scalar"),
        pytest.param([0, np.nan, 2], r"\[1\].*nan", id="nan"),
        pytest.param([0, 1, np.inf], r"\[2\].*inf", id="infinite"),
        pytest.param([0, 2, 1], r"\[2\]", id="decreasing"),
        pytest.param(np.uint32([0, 2, 1]), r"\[2\]", id="decreasing_unsigned"),
        pytest.param([0, None, 2], "object", id="none"),
        pytest.param(np.array([0, 33, 67], "timedelta64[ms]"), "timedelta64", id="timedelta"),
    ],
)
def test_load_clip_rejects_invalid_timestamps(timestamps, expected_value):
    with pytest.raises(TimestampError, match=expected_value):
        load_clip(DepthClip(DEPTH[:3], timestamps))
