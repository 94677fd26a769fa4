"""Parses the calibration that Azure Kinect and Orbbec recordings have as a Matroska attachment."""

import json

from depthjax.io.validation import parse_file_intrinsics
from depthjax.structures import Intrinsics

CALIBRATION_FILE_NAME = "calibration.json"
DEPTH_SCALE = 0.001  # meters per unit

_DEPTH_CAMERA_PURPOSE = "CALIBRATION_CameraPurposeDepth"
# Maps a mode's (height, width) to the sensor's side after binning, and the crop's top and left.
_DEPTH_MODES = {
    (576, 640): (1024, 180, 192),  # NFOV unbinned
    (288, 320): (512, 90, 96),  # NFOV binned
    (1024, 1024): (1024, 0, 0),  # WFOV unbinned
    (512, 512): (512, 0, 0),  # WFOV binned
}


def parse_calibration(data: bytes, height: int, width: int) -> Intrinsics | None:
    """Returns the depth camera's intrinsics for this frame size, without lens distortion.

    Returns None if the size is not a depth mode's, or if `data` is not a valid calibration.
    """
    try:
        side, top, left = _DEPTH_MODES[height, width]
        cameras = json.loads(data.rstrip(b"\0"))["CalibrationInformation"]["Cameras"]
        camera = {camera["Purpose"]: camera for camera in cameras}[_DEPTH_CAMERA_PURPOSE]
        parameters = camera["Intrinsics"]["ModelParameters"]
        cx, cy, fx, fy = (side * float(value) for value in parameters[:4])
    except (KeyError, TypeError, ValueError):
        return None
    # The file's origin is the corner of the first pixel, and that of `Intrinsics` is its center.
    return parse_file_intrinsics([fx, fy, cx - 0.5 - left, cy - 0.5 - top])
