"""The reader for ROS 1 and ROS 2 bags, which include RealSense and Orbbec recordings."""

import importlib
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from depthjax.io.readers import bag_calibration, bag_clock, bag_messages, bag_storage, bag_topics
from depthjax.io.readers.bag_messages import IMAGE_MESSAGE_TYPES
from depthjax.io.recording import Recording, Source
from depthjax.structures import DepthFrame


def is_bag_directory(directory: Path) -> bool:
    """Returns whether the directory is a ROS 2 bag: metadata.yaml and storage, or unfinished."""
    if bag_storage.find_unfinished_file(directory):
        return True
    storage_files = (path for pattern in ("*.db3*", "*.mcap*") for path in directory.glob(pattern))
    return (directory / "metadata.yaml").is_file() and any(storage_files)


def open_bag(source: Source) -> Recording:
    """Opens the depth topic of a bag file, with its other parts, or of a ROS 2 bag directory."""
    importlib.import_module("rosbags")  # the package to name if missing; it installs the codecs
    with ExitStack() as exit_stack:
        message_types = IMAGE_MESSAGE_TYPES + bag_calibration.MESSAGE_TYPES
        index = bag_storage.index_bag(source.path, message_types, exit_stack)
        encodings = {
            topic: bag_messages.parse_encoding(messages[0])
            for topic, messages in sorted(index.items())
            if messages[0].message_type in IMAGE_MESSAGE_TYPES
        }
        topic = bag_topics.select_depth_topic(encodings, source.topic)
        open_files = exit_stack.pop_all()
    frames = _read_frames(index, topic, encodings[topic], open_files)
    weakref.finalize(frames, open_files.close)  # for a generator that is never started
    return Recording(len(index[topic]), frames)


def _read_frames(
    index: bag_storage.BagIndex, topic: str, encoding: str, open_files: ExitStack
) -> Iterator[DepthFrame]:
    with open_files:
        messages = bag_clock.order_messages(index[topic])
        timestamps = bag_clock.generate_timestamps(messages)
        depth_scale = bag_calibration.read_depth_scale(index, topic, encoding)
        for frame_index, (message, timestamp) in enumerate(zip(messages, timestamps, strict=True)):
            depth = bag_messages.decode_image(message)
            if frame_index == 0:
                intrinsics = bag_calibration.read_intrinsics(index, topic, depth.shape)
            yield DepthFrame(depth, timestamp, intrinsics, depth_scale)
