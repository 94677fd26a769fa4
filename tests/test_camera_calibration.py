"""Intrinsics and depth scale, from flags and keywords through sources, builds and runs."""

import json

import numpy as np
import pytest
from helpers import SMALL_OVERRIDES, format_override_flags, make_tiny_clip

import depthjax
from depthjax.cli.main import main
from depthjax.datasets.clip_set import ClipSet
from depthjax.errors import ArgumentError, RunMismatchError
from depthjax.io import formats
from depthjax.io.read_options import parse_read_options
from depthjax.io.recording import Recording
from depthjax.io.sources import load_clip
from depthjax.structures import DepthClip, DepthFrame, Intrinsics

FILE_INTRINSICS = Intrinsics(20, 21, 8, 6)
USER_INTRINSICS = Intrinsics(140, 141, 79.5, 59.5)


@pytest.fixture
def data_directory(tmp_path):
    """Two classes of one clip each, in meters."""
    for seed, label in enumerate("ab"):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "clip.npy", make_tiny_clip(seed) / np.float32(1000))
    return tmp_path


@pytest.fixture
def calibrated_reader(monkeypatch):
    """Makes the .npy reader report `FILE_INTRINSICS`, and a scale of 1 meter per unit."""

    def open_array(source):
        frames = [DepthFrame(depth, None, FILE_INTRINSICS, 1.0) for depth in np.load(source.path)]
        return Recording(len(frames), frames)

    monkeypatch.setitem(formats.READERS, ".npy", open_array)


@pytest.fixture(scope="module")
def calibrated_run(user_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibrated")
    flags = format_override_flags(SMALL_OVERRIDES | {"train.epochs": 1})
    flags += ["--intrinsics=140,141,79.5,59.5", "--depth_scale=0.001"]
    assert main(["train", f"--data={user_data}", f"--workdir={directory}", *flags]) == 0
    return directory


def open_clip_set(directory, intrinsics=None, depth_scale=None):
    return ClipSet("", str(directory), "", parse_read_options("", intrinsics, depth_scale))


def test_keywords_supply_calibration(data_directory):
    path = data_directory / "a/clip.npy"
    frames = depthjax.open_source(path, intrinsics=[140, 141, 79.5, 59.5], depth_scale=0.5)
    assert {(frame.intrinsics, frame.depth_scale) for frame in frames} == {(USER_INTRINSICS, 0.5)}


@pytest.mark.usefixtures("calibrated_reader")
def test_keyword_overrides_only_its_own_value(data_directory):
    frame = next(depthjax.open_source(data_directory / "a/clip.npy", depth_scale=0.5))
    assert (frame.intrinsics, frame.depth_scale) == (FILE_INTRINSICS, 0.5)


@pytest.mark.parametrize(
    "flag",
    [
        *(f"--intrinsics={text}" for text in ("5,5,3", "a,b,c,d", "0,5,3,3", "5,5,nan,3")),
        "--intrinsics=0.49,0.49,0.5,0.5",
        *(f"--depth_scale={text}" for text in ("0", "-1", "inf", "mm", "1000")),
    ],
)
def test_invalid_flag_is_rejected(data_directory, flag, capsys):
    assert main(["build", f"--data={data_directory}", flag]) == 1
    assert f"{flag[2:].partition('=')[0]} must be" in capsys.readouterr().err


@pytest.mark.parametrize(
    "fields",
    [
        {"intrinsics": np.eye(3)},
        {"intrinsics": Intrinsics(-5, 5, 3, 3)},
        {"depth_scale": float("nan")},
        {"depth_scale": 0},
    ],
)
def test_invalid_clip_calibration_is_rejected(fields):
    with pytest.raises(ArgumentError, match=next(iter(fields))):
        load_clip(DepthClip(make_tiny_clip(0), **fields))


def test_clip_intrinsics_may_be_plain_sequence():
    assert load_clip(DepthClip(make_tiny_clip(0), None, [20, 21, 8, 6])).intrinsics.fy == 21


@pytest.mark.usefixtures("calibrated_reader")
def test_build_keeps_file_calibration_in_quantized_unit(data_directory):
    for path in data_directory.glob("*/clip.npy"):  # content that no other test has built
        np.save(path, np.load(path)[::-1])
    clip_set = open_clip_set(data_directory)
    clip = clip_set.read(clip_set.clips[0])
    assert clip.intrinsics == FILE_INTRINSICS
    expected_meters = np.load(data_directory / "a/clip.npy")
    np.testing.assert_allclose(clip.depth * clip.depth_scale, expected_meters, rtol=1e-6)


def test_segment_keeps_user_calibration(data_directory):
    manifest = data_directory / "clips.csv"
    manifest.write_text("path,label,start_frame,end_frame\na/clip.npy,a,0,2\n")
    clip_set = open_clip_set(manifest, USER_INTRINSICS, 1)
    clip = clip_set.read(clip_set.clips[0])
    assert (clip.intrinsics, clip.depth_scale) == (USER_INTRINSICS, 0.001)


def test_cache_key_covers_calibration(data_directory):
    calibrations = [(None, None), (USER_INTRINSICS, None), (FILE_INTRINSICS, None), (None, 1)]
    clip_sets = [open_clip_set(data_directory, *values) for values in calibrations]
    assert len({clip_set.get_cache_key(clip_set.clips[0]) for clip_set in clip_sets}) == 4


def test_resumed_run_keeps_calibration(calibrated_run):
    depthjax.train(workdir=calibrated_run)
    fields = json.loads((calibrated_run / "run.json").read_text())
    assert (fields["intrinsics"], fields["depth_scale"]) == ([140, 141, 79.5, 59.5], 0.001)


def test_resuming_with_other_calibration_is_rejected(calibrated_run):
    with pytest.raises(RunMismatchError, match=r"--depth_scale was 0\.001 and is now 0\.002"):
        depthjax.train(workdir=calibrated_run, depth_scale=0.002)
