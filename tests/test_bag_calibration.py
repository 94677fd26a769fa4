"""Tests the intrinsics and depth scale of bags."""

import pytest
from helpers import make_tiny_clip
from writers import write_bag

from depthjax import Intrinsics
from depthjax.io.sources import read_depth_clip

DEPTH = make_tiny_clip(0, 3)
INTRINSICS = Intrinsics(20.5, 21.25, 7.5, 5.75)
CAMERA_INFO = {"shape": (12, 16), "intrinsics": INTRINSICS}


def read_intrinsics(path, topic="/depth/image_raw", encoding="16UC1", **camera_info):
    camera_infos = {
        "/color/camera_info": CAMERA_INFO | {"intrinsics": (1, 2, 3, 4)},
        "/depth/camera_info": CAMERA_INFO | camera_info,
    }
    write_bag(path, {topic: (encoding, DEPTH)}, camera_infos=camera_infos)
    return read_depth_clip(path).intrinsics


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap", "directory"])
@pytest.mark.parametrize("distortion", [(), (0.1,) * 5])
def test_intrinsics_are_read_from_sibling_camera_info(tmp_path, name, distortion):
    assert read_intrinsics(tmp_path / name, distortion=distortion) == INTRINSICS


def test_compressed_topic_has_intrinsics_of_raw_topic(tmp_path):
    topic, encoding = "/depth/image_raw/compressedDepth", "16UC1; compressedDepth"
    assert read_intrinsics(tmp_path / "a.bag", topic, encoding) == INTRINSICS


def test_camera_info_of_another_namespace_is_ignored(tmp_path):
    assert read_intrinsics(tmp_path / "a.bag", "/other/depth/image_raw") is None


@pytest.mark.parametrize(
    ("topic", "expected"), [("/depth/image_rect", (19, 19, 8, 6)), ("/depth/image", INTRINSICS)]
)
def test_only_rectified_topic_uses_projection_matrix(tmp_path, topic, expected):
    actual = read_intrinsics(tmp_path / "a.bag", topic, rectified_intrinsics=(19, 19, 8, 6))
    assert actual == expected


def test_intrinsics_are_scaled_to_binned_frames(tmp_path):
    assert read_intrinsics(tmp_path / "a.bag", shape=(24, 32)) == (10.25, 10.625, 3.75, 2.875)


def test_intrinsics_are_shifted_to_region_of_interest(tmp_path):
    actual = read_intrinsics(tmp_path / "a.bag", shape=(24, 32), region=(2, 1, 12, 16))
    assert actual == (20.5, 21.25, 5.5, 4.75)


@pytest.mark.parametrize("camera_info", [{"intrinsics": (0, 0, 0, 0)}, {"shape": (18, 32)}])
def test_inapplicable_camera_info_gives_no_intrinsics(tmp_path, camera_info):
    assert read_intrinsics(tmp_path / "a.bag", **camera_info) is None


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("16UC1", 0.001), ("32FC1", 1), ("32FC1; compressedDepth", 1), ("mono16", None)],
)
def test_depth_scale_follows_encoding(tmp_path, encoding, expected):
    write_bag(tmp_path / "a.bag", {"/depth": (encoding, DEPTH)})
    assert read_depth_clip(tmp_path / "a.bag").depth_scale == expected


def test_real_realsense_bag_calibration_matches_sdk_playback(real_data):
    clip = read_depth_clip(real_data / "formats" / "cameras" / "realsense.bag")
    assert clip.intrinsics == pytest.approx((390.4315, 390.4315, 331.3879, 242.1873))
    assert clip.depth_scale == 0.001
