"""Selects a bag's depth topic."""

import re

from depthjax.errors import ArgumentError, InvalidDepthError
from depthjax.io import modality
from depthjax.io.readers.bag_messages import DTYPE_BY_ENCODING

# The suffixes of image_transport's encodings, in order of preference. They imply no modality.
_TRANSPORT_SUFFIXES = ("", "/compressedDepth", "/compressed", "/zstd")
# Depth that is reprojected to another sensor. "hd" and "qhd" are the Kinect v2's color sizes.
_ALIGNMENT_PATTERN = re.compile(
    r"(?<![a-z])(to_?(colou?r|rgb|infra|ir)\d?|aligned|([sh]w_)?registered|transformed|q?hd)"
    r"(?![a-z])"
)
_VARIANT_WORDS = {"depth", "image", "raw", "rect", "rectified", "unaligned", "sd"}
# The Orbbec SDK numbers its modalities, and depth is 3.
_ORBBEC_NON_DEPTH_PATTERN = re.compile(r"/cam/sensor_\d+/frameType_(?!3$)\d+")


def select_depth_topic(encodings: dict[str, str], requested_topic: str) -> str:
    """Returns `requested_topic`, or else the preferred depth topic of the only camera.

    Args:
        encodings: The pixel encoding of each image topic.
        requested_topic: A topic's name, or "".
    """
    candidates = [topic for topic, encoding in encodings.items() if encoding in DTYPE_BY_ENCODING]
    listing = ", ".join(f"{topic} in {encoding}" for topic, encoding in encodings.items())
    requirement = f"in 16UC1, mono16, 32FC1 or compressedDepth, got {listing or 'no image topic'}"
    if candidates and requested_topic:
        for topic in candidates:
            if topic.strip("/") == requested_topic.strip("/"):
                return topic
        raise ArgumentError(f"expected topic '{requested_topic}' {requirement}")
    candidates = [topic for topic in candidates if not _ORBBEC_NON_DEPTH_PATTERN.fullmatch(topic)]
    if not candidates:
        raise InvalidDepthError(f"expected a depth image topic {requirement}")
    topics_by_camera: dict[tuple[str, ...], str] = {}
    for topic in sorted(candidates, key=lambda topic: _rank_variant(topic, encodings[topic])):
        topics_by_camera.setdefault(_identify_camera(topic), topic)
    topics_by_name = {strip_transport(topic): topic for topic in topics_by_camera.values()}
    return topics_by_name[modality.select_depth_name(topics_by_name, "", "topics")]


def strip_transport(topic: str) -> str:
    """Returns the name of the raw topic that `topic` is, or is a compressed version of."""
    return min((topic.removesuffix(suffix) for suffix in _TRANSPORT_SUFFIXES), key=len)


def _identify_camera(topic: str) -> tuple[str, ...]:
    """Returns a key that is equal for one camera's raw, rectified, aligned and compressed depth."""
    name = strip_transport(topic)
    if not modality.is_depth_name(name):
        return (name,)
    tokens = re.findall(r"\d+|[^\W\d_]+", _ALIGNMENT_PATTERN.sub("", name.lower()))
    return ("depth", *(token for token in tokens if token not in _VARIANT_WORDS))


def _rank_variant(topic: str, encoding: str) -> tuple[bool, int, bool, bool, str]:
    """Prefers the depth sensor's own view, and then uncompressed, rectified and integer pixels."""
    name = strip_transport(topic)
    is_aligned = bool(_ALIGNMENT_PATTERN.search(name.lower()))
    transport_rank = _TRANSPORT_SUFFIXES.index(topic.removeprefix(name))
    return is_aligned, transport_rank, not is_rectified(name), encoding == "32fc1", topic


def is_rectified(topic: str) -> bool:
    """Returns whether the topic's name says that lens distortion has been removed."""
    return bool({"rect", "rectified"} & set(modality.split_words(topic)))
