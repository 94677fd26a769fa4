"""The track tag in which `DepthVideoWriter` stores a recording's calibration."""

import json
import logging

from depthjax.io.read_options import CameraCalibration, parse_read_options

TAG_NAME = "DEPTHJAX_CAMERA"

_logger = logging.getLogger(__name__)


def format_tag(calibration: CameraCalibration, width: int, height: int) -> str:
    """Returns the tag's value. Raises `ArgumentError` if the calibration is invalid."""
    values = parse_read_options("", *calibration).calibration.to_json()
    return json.dumps({"frame_size": [width, height], "calibration": values})


def parse_tag(text: str, width: int, height: int) -> CameraCalibration:
    """Returns the calibration, without the intrinsics if the video was since cropped or resized."""
    try:
        content = json.loads(text)
        calibration = parse_read_options("", *content["calibration"]).calibration
        has_same_size = content["frame_size"] == [width, height]
    except (KeyError, TypeError, ValueError):
        _logger.warning("The video's %s tag is invalid, and is ignored: %.200r", TAG_NAME, text)
        return CameraCalibration()
    return calibration if has_same_size else calibration._replace(intrinsics=None)
