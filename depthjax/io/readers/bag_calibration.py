"""Reads the intrinsics and depth scale of a bag's depth topic."""

import math
import re

from depthjax.io.readers import bag_topics
from depthjax.io.readers.bag_messages import FieldReader, IndexEntry
from depthjax.io.readers.bag_storage import BagIndex
from depthjax.io.validation import is_calibrated
from depthjax.structures import Intrinsics

_CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
_STRING = "std_msgs/msg/String"
_FLOAT32 = "std_msgs/msg/Float32"
MESSAGE_TYPES = (_CAMERA_INFO, _STRING, _FLOAT32)

_REALSENSE_TOPIC_PATTERN = re.compile(r"(?P<stream>(?P<sensor>.*/sensor_\d+)/\w+_\d+)/image/data")
_SCALE_BY_ENCODING = {"16uc1": 0.001, "32fc1": 1.0}  # ROS defines no unit for mono16
_MAX_ASPECT_RATIO_ERROR = 0.02


def read_depth_scale(index: BagIndex, topic: str, encoding: str) -> float | None:
    """Returns the meters per unit of the topic's pixels, or None if the bag does not state it."""
    if not (realsense_match := _REALSENSE_TOPIC_PATTERN.fullmatch(topic)):
        return _SCALE_BY_ENCODING.get(encoding)
    for option in ("Depth_Units", "Depth Units"):
        if messages := index.get(f"{realsense_match['sensor']}/option/{option}/value"):
            # A program sets the option after the recorder has stored the default.
            fields = FieldReader(messages[-1])
            if messages[-1].message_type == _STRING:
                scale = float(fields.read_string())
            else:
                scale = float(f"{fields.read_numbers('f', 1)[0]:.6g}")  # float32's precision
            return scale if 0 < scale < math.inf else None
    return None


def read_intrinsics(index: BagIndex, topic: str, frame_shape: tuple[int, ...]) -> Intrinsics | None:
    """Returns the intrinsics for frames of `frame_shape`, or None if the bag has no valid ones."""
    if realsense_match := _REALSENSE_TOPIC_PATTERN.fullmatch(topic):
        namespaces = [f"{realsense_match['stream']}/info", realsense_match["stream"]]
    else:
        namespaces = [bag_topics.strip_transport(topic).rpartition("/")[0]]
    for namespace in namespaces:
        info_topic = f"{namespace}/camera_info" if "/" in topic else "camera_info"
        for message in index.get(info_topic, [])[:1]:
            if message.message_type == _CAMERA_INFO:
                calibration = _parse_camera_info(message, bag_topics.is_rectified(topic))
                return _resize_intrinsics(*calibration, frame_shape)
            if realsense_match and message.message_type == _STRING:
                return _resize_intrinsics(*_parse_realsense_info(message), frame_shape)
    return None


def _parse_camera_info(message: IndexEntry, is_rectified: bool) -> tuple[Intrinsics, int, int]:
    """Returns the intrinsics, height and width of the region of interest, before binning."""
    fields = FieldReader(message)
    fields.read_header()
    height, width = fields.read_numbers("I", 2)
    fields.read_string()  # the distortion model
    fields.read_numbers("d", fields.read_uint32())  # the distortion coefficients
    camera_matrix = fields.read_numbers("d", 9)
    fields.read_numbers("d", 9)  # the rectification matrix
    projection = fields.read_numbers("d", 12)
    _, _, left, top, region_height, region_width = fields.read_numbers("I", 6)
    if is_rectified and projection[0] > 0:
        intrinsics = Intrinsics(projection[0], projection[5], projection[2], projection[6])
    else:
        intrinsics = Intrinsics(*(camera_matrix[index] for index in (0, 4, 2, 5)))
    return intrinsics.crop(top, left), region_height or height, region_width or width


def _parse_realsense_info(message: IndexEntry) -> tuple[Intrinsics, int, int]:
    """Parses "width=640;height=480;fx=...", and returns the intrinsics, height and width."""
    values = dict(re.findall(r"(\w+)=([^;]*)", FieldReader(message).read_string()))
    intrinsics = Intrinsics(*(float(values.get(key, "nan")) for key in ("fx", "fy", "ppx", "ppy")))
    return intrinsics, int(values.get("height", 0)), int(values.get("width", 0))


def _resize_intrinsics(
    intrinsics: Intrinsics, height: int, width: int, frame_shape: tuple[int, ...]
) -> Intrinsics | None:
    """Scales to binned frames. Returns None if uncalibrated, or for another aspect ratio."""
    if not is_calibrated(intrinsics):
        return None
    if not height or not width:
        return intrinsics
    y_scale, x_scale = frame_shape[0] / height, frame_shape[1] / width
    if not math.isclose(x_scale, y_scale, rel_tol=_MAX_ASPECT_RATIO_ERROR):
        return None
    fx, fy, cx, cy = intrinsics
    return Intrinsics(fx * x_scale, fy * y_scale, cx * x_scale, cy * y_scale)
