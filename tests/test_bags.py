"""Tests SDK recordings, topic selection, and split, compressed and truncated bags."""

import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import make_tiny_clip
from rosbags import rosbag2
from writers import BAG_FRAME_INTERVAL, BAG_START_TIME, write_bag

from depthjax import errors, read_clip
from depthjax.io.discovery import find_clips
from depthjax.io.readers.bag_parts import is_first_part, list_bag_parts
from depthjax.io.sources import read_depth_clip

DEPTH = make_tiny_clip(0, 12)
OTHER = make_tiny_clip(1, 12)
TIMES = BAG_START_TIME + np.arange(12) * BAG_FRAME_INTERVAL
REALSENSE_DIRECTORY = Path(__file__).parent / "data" / "realsense"
REALSENSE_NAMES = ["sdk_2.56.5.bag", "sdk_2.58.4.db3", "sdk_2.58.4_compressed.db3"]
ORBBEC_TRAILING_BYTES = struct.pack("<f4QI3sIB", 0, 1, 2, 3, 4, 3, b"abc", 3, 16)


@pytest.mark.parametrize("name", REALSENSE_NAMES)
def test_realsense_recording_has_recorded_depth_and_times(name):
    clip = read_depth_clip(REALSENSE_DIRECTORY / name)
    expected = 4000 + 100 * np.arange(5)[:, None, None] + np.arange(192).reshape(12, 16)
    np.testing.assert_array_equal(clip.depth, expected)
    np.testing.assert_allclose(clip.timestamps, np.arange(5) / 25, atol=0.01)


@pytest.mark.parametrize("name", REALSENSE_NAMES)
def test_realsense_recording_has_recorded_calibration(name):
    clip = read_depth_clip(REALSENSE_DIRECTORY / name)
    assert (clip.intrinsics, clip.depth_scale) == ((20.5, 21.25, 7.5, 5.75), 0.00025)


def write_orbbec_bag(path, clips_by_type):
    topics = {
        f"/cam/sensor_{frame_type}/frameType_{frame_type}": ("mono16", clip)
        for frame_type, clip in clips_by_type.items()
    }
    write_bag(path, topics, trailing_bytes=ORBBEC_TRAILING_BYTES)
    return path


def test_orbbec_depth_is_selected_among_infrared(tmp_path):
    path = write_orbbec_bag(tmp_path / "a.bag", {1: OTHER, 3: DEPTH, 8: OTHER})
    np.testing.assert_array_equal(read_clip(path), DEPTH)


def test_orbbec_infrared_is_rejected(tmp_path):
    with pytest.raises(errors.InvalidDepthError, match="frameType_1"):
        read_clip(write_orbbec_bag(tmp_path / "a.bag", {1: OTHER}))


def write_topics(path, clips):
    topics = {
        topic: ("16UC1; compressedDepth" if "compressed" in topic else "16UC1", clip)
        for topic, clip in clips.items()
    }
    write_bag(path, topics)
    return path


ONE_CAMERA_TOPICS = [
    ("/camera/depth/image_raw", "/camera/depth/image_raw/compressedDepth"),
    ("/camera/depth/image_raw", "/camera/depth/image_raw/compressed"),
    ("/tof/image", "/tof/image/compressedDepth"),
    ("/camera/depth/image_rect_raw", "/camera/aligned_depth_to_color/image_raw"),
    ("/camera/depth/image_rect_raw/compressedDepth", "/camera/aligned_depth_to_infra1/image_raw"),
    ("/camera/depth/image_raw", "/camera/depth_registered/sw_registered/image_rect"),
    ("/depth/image_raw", "/depth_to_rgb/image_raw"),
    ("/kinect2/sd/image_depth", "/kinect2/qhd/image_depth_rect"),
]


@pytest.mark.parametrize(("preferred", "other"), ONE_CAMERA_TOPICS)
def test_variants_of_one_camera_need_no_topic(tmp_path, preferred, other):
    path = write_topics(tmp_path / "a.bag", {other: OTHER, preferred: DEPTH})
    np.testing.assert_array_equal(read_clip(path), DEPTH)


@pytest.mark.parametrize(("preferred", "other"), ONE_CAMERA_TOPICS)
def test_topic_selects_other_variant(tmp_path, preferred, other):
    path = write_topics(tmp_path / "a.bag", {other: OTHER, preferred: DEPTH})
    np.testing.assert_array_equal(read_clip(path, topic=other), OTHER)


@pytest.mark.parametrize(
    "topics",
    [
        ("/camera1/depth/image_raw", "/camera2/aligned_depth_to_color/image_raw"),
        ("/spot/depth/left/image", "/spot/depth/right/image/compressedDepth"),
        ("/depth1/image", "/depth2/image"),
    ],
)
def test_two_cameras_need_topic(tmp_path, topics):
    with pytest.raises(errors.AmbiguousInputError, match="--topic"):
        read_clip(write_topics(tmp_path / "a.bag", dict.fromkeys(topics, DEPTH)))


def write_part(path, start, delay_nanoseconds=0, topic="/depth"):
    times = TIMES[start : start + 4] + delay_nanoseconds
    write_bag(path, {topic: ("16UC1", DEPTH[start : start + 4])}, times, times)
    return path


@pytest.mark.parametrize(
    "name_format",
    [
        "a_{number}",
        "a_2024-05-01-10-00-{number:02}_{number}",
        "2024-05-01-10-00-{number:02}_{number}",
    ],
)
@pytest.mark.parametrize("first_number", [0, 9])
def test_each_part_opens_whole_split_recording(tmp_path, name_format, first_number):
    names = [name_format.format(number=first_number + index) for index in range(3)]
    parts = [write_part(tmp_path / f"{name}.bag", 4 * index) for index, name in enumerate(names)]
    assert [is_first_part(part) for part in parts] == [True, False, False]
    for part in parts:
        assert list_bag_parts(part) == parts
        clip = read_depth_clip(part)
        np.testing.assert_array_equal(clip.depth, DEPTH)
        np.testing.assert_allclose(clip.timestamps, np.arange(12) / 25)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("a_1.bag", {"start": 4, "delay_nanoseconds": 10**9}),
        ("a_1.bag", {"start": 0}),
        ("a_1.bag", {"start": 4, "topic": "/other/depth"}),
        ("a_2.bag", {"start": 4}),
        ("b_1.bag", {"start": 4}),
    ],
)
def test_separate_recordings_are_not_merged(tmp_path, name, arguments):
    paths = [write_part(tmp_path / "a_0.bag", 0), write_part(tmp_path / name, **arguments)]
    assert [list_bag_parts(path) for path in paths] == [[path] for path in paths]


def test_damaged_sibling_is_not_a_part(tmp_path):
    (tmp_path / "a_1.bag").write_bytes(b"damaged")
    np.testing.assert_array_equal(read_clip(write_part(tmp_path / "a_0.bag", 0)), DEPTH[:4])


def write_compressed_bag(directory, depth, mode, plugin):
    """Writes a ROS 2 bag directory with Zstandard compression."""
    write_bag(directory.with_name("source"), {"/depth": ("16UC1", depth)})
    writer = rosbag2.Writer(directory, version=8, storage_plugin=rosbag2.StoragePlugin[plugin])
    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    with rosbag2.Reader(directory.with_name("source")) as reader, writer:
        (source,) = reader.connections
        connection = writer.add_connection(
            source.topic, source.msgtype, msgdef=source.msgdef.data, rihs01=source.digest
        )
        for _, receive_time, data in reader.messages():
            writer.write(connection, receive_time, data)
    return directory


@pytest.mark.parametrize(
    ("mode", "plugin"), [("FILE", "SQLITE3"), ("MESSAGE", "SQLITE3"), ("STORAGE", "MCAP")]
)
def test_compressed_ros2_directory_round_trips(tmp_path, mode, plugin):
    directory = write_compressed_bag(tmp_path / "a", DEPTH, mode, plugin)
    np.testing.assert_array_equal(read_clip(directory), DEPTH)


def test_missing_storage_file_is_reported(tmp_path):
    write_bag(tmp_path / "a", {"/depth": ("16UC1", DEPTH)})
    (tmp_path / "a" / "a.db3").rename(tmp_path / "a" / "b.db3")
    with pytest.raises(errors.DamagedFileError, match=r"a\.db3"):
        read_clip(tmp_path / "a")


def write_mcap(path):
    """Returns the bytes of an uncompressed file, and the offset at which frame 7 ends."""
    write_bag(path, {"/depth": ("16UC1", DEPTH)})
    data = path.read_bytes()
    padded_frame = np.pad(DEPTH[7].view(np.uint8), ((0, 0), (0, 4))).tobytes()
    return data, data.index(padded_frame) + len(padded_frame)


@pytest.mark.parametrize(("extra_bytes", "frame_count"), [(-1, 7), (0, 8), (5, 8), (40, 8)])
def test_truncated_mcap_gives_complete_frames(tmp_path, extra_bytes, frame_count):
    data, frame_end = write_mcap(tmp_path / "a.mcap")
    (tmp_path / "a.mcap").write_bytes(data[: frame_end + extra_bytes])
    np.testing.assert_array_equal(read_clip(tmp_path / "a.mcap"), DEPTH[:frame_count])


def test_mcap_truncated_in_its_index_gives_all_frames(tmp_path):
    data, _ = write_mcap(tmp_path / "a.mcap")
    (tmp_path / "a.mcap").write_bytes(data[:-100])
    np.testing.assert_array_equal(read_clip(tmp_path / "a.mcap"), DEPTH)


def test_truncated_compressed_mcap_gives_complete_frames(tmp_path):
    depth = np.random.default_rng(0).integers(500, 4000, (40, 120, 160), np.uint16)
    (path,) = write_compressed_bag(tmp_path / "a", depth, "STORAGE", "MCAP").glob("*.mcap")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    actual = read_clip(tmp_path / "a")
    assert 31 <= len(actual) <= 36
    np.testing.assert_array_equal(actual, depth[: len(actual)])


@pytest.mark.parametrize("byte_count", [0, 8, 20, 100, 400])
def test_mcap_without_complete_message_is_rejected(tmp_path, byte_count):
    data, _ = write_mcap(tmp_path / "a.mcap")
    (tmp_path / "a.mcap").write_bytes(data[:byte_count])
    with pytest.raises(errors.DamagedFileError, match=r"a\.mcap"):
        read_clip(tmp_path / "a.mcap")


def test_directory_of_killed_recorder_gives_complete_frames(tmp_path):
    data, frame_end = write_mcap(tmp_path / "a.mcap")
    (tmp_path / "take").mkdir()
    (tmp_path / "take" / "take_0.mcap").write_bytes(data[:frame_end])
    np.testing.assert_array_equal(read_clip(tmp_path / "take"), DEPTH[:8])


def test_discovery_counts_split_recording_once(tmp_path):
    first_part = write_part(tmp_path / "a_0.bag", 0)
    write_part(tmp_path / "a_1.bag", 4)
    separate_recording = write_part(tmp_path / "a_2.bag", 8, delay_nanoseconds=10**10)
    assert list(find_clips(tmp_path)) == [first_part, separate_recording]
