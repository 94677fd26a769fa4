"""Maps URL schemes to camera drivers."""

import re
from pathlib import Path

from depthjax.errors import ArgumentError
from depthjax.io.cameras import realsense
from depthjax.io.cameras.device import Device, Driver, ModeRequest

DRIVERS: dict[str, Driver] = {"realsense": realsense.open_device}

_URL_PATTERN = re.compile(r"(?P<scheme>[a-z]\w+)://(?P<address>.*?)/?", re.IGNORECASE)


def is_camera_url(source: object) -> bool:
    """Returns whether `source` is a string SCHEME://ADDRESS, whether or not it has a driver."""
    return isinstance(source, str) and bool(_URL_PATTERN.fullmatch(source))


def is_camera_path(path: Path) -> bool:
    """Returns whether `path` was made from a driver's URL, whose "//" `Path` has collapsed."""
    return any(path.parts[:1] == (f"{scheme}:",) for scheme in DRIVERS)


def open_device(url: str, request: ModeRequest) -> Device:
    """Starts the camera at `url` with its scheme's driver."""
    match = _URL_PATTERN.fullmatch(url)
    if not match or match["scheme"].lower() not in DRIVERS:
        prefixes = " or ".join(f"{scheme}://" for scheme in DRIVERS)
        raise ArgumentError(
            f"A camera's URL must start with {prefixes}, got {url!r}. Specify a recording by its "
            "local path, and pipe another camera's frames to standard input."
        )
    return DRIVERS[match["scheme"].lower()](match["address"], request)
