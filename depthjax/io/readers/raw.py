"""Readers for uncompressed pixel data: MSRAction3D's .bin and RealSense's .raw."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import TypeVar

import numpy as np

from depthjax.errors import DamagedFileError, InvalidDepthError, MissingFileError
from depthjax.io import validation
from depthjax.io.recording import Recording, Source
from depthjax.io.timestamps import attach_timestamps
from depthjax.structures import DepthFrame

AnyPath = TypeVar("AnyPath", bound=PurePath)

_BIN_HEADER = struct.Struct("<3i")  # frame count, width, height
_INTRINSICS_KEYS = ("fx", "fy", "ppx", "ppy")
_MAX_METADATA_LENGTH = 2**16  # characters
_METADATA_LINE_PATTERN = re.compile(r"^([^,;:\n]+?) *[,;:] *([^,;\n]*?)[,; ]*$", re.MULTILINE)


def open_msr_bin(source: Source) -> Recording:
    """Opens an MSRAction3D file: a header, followed by little-endian int32 frames."""
    path = source.path
    with path.open("rb") as file:
        header = file.read(_BIN_HEADER.size)
    if len(header) < _BIN_HEADER.size:
        raise DamagedFileError(
            f"the header is truncated: expected {_BIN_HEADER.size} bytes, got {len(header)}"
        )
    frame_count, width, height = _BIN_HEADER.unpack(header)
    validation.check_clip_size(frame_count, height, width, itemsize=2)
    expected_bytes = _BIN_HEADER.size + 4 * frame_count * height * width
    actual_bytes = path.stat().st_size
    if actual_bytes != expected_bytes:
        cause = "truncated" if actual_bytes < expected_bytes else "not in MSRAction3D format"
        raise DamagedFileError(
            f"it is {cause}: expected {expected_bytes:,} bytes for {frame_count} frames of "
            f"{width} x {height}, got {actual_bytes:,}"
        )

    def read_images() -> Iterator[np.ndarray]:
        with path.open("rb") as file:
            file.seek(_BIN_HEADER.size)
            for _ in range(frame_count):
                yield np.fromfile(file, "<i4", height * width).reshape(height, width)

    return Recording(frame_count, attach_timestamps(read_images()))


def get_metadata_path(raw_path: AnyPath) -> AnyPath:
    """Returns the path of the sidecar CSV file that the RealSense Viewer writes for a .raw."""
    return raw_path.with_name(f"{raw_path.stem}_metadata.csv")


def open_realsense_raw(source: Source) -> Recording:
    """Opens one Z16 frame, whose size, timestamp and intrinsics are in its sidecar file."""
    metadata = _read_metadata(get_metadata_path(source.path))
    stream_type = metadata.get("type", "depth")
    pixel_format = metadata.get("format", "z16")
    if (stream_type, pixel_format) != ("depth", "z16"):
        raise InvalidDepthError(
            f"expected depth in Z16, got {stream_type} in {pixel_format.upper()}"
        )
    height, width = int(metadata["resolution y"]), int(metadata["resolution x"])
    validation.check_frame_size(height, width)
    expected_bytes = 2 * height * width
    actual_bytes = source.path.stat().st_size
    if actual_bytes != expected_bytes:
        raise DamagedFileError(
            f"it is truncated or not one frame: expected {expected_bytes:,} bytes for "
            f"{width} x {height} pixels, got {actual_bytes:,}"
        )
    milliseconds = metadata.get("timestamp (ms)")
    timestamp = float(milliseconds) / 1000 if milliseconds else None
    depth = np.fromfile(source.path, "<u2").reshape(height, width)
    intrinsics = validation.parse_file_intrinsics(
        [metadata.get(key, "") for key in _INTRINSICS_KEYS]
    )
    return Recording(1, [DepthFrame(depth, timestamp, intrinsics)])


def _read_metadata(path: Path) -> dict[str, str]:
    """Returns the sidecar file's keys and values in lowercase."""
    if not path.is_file():
        raise MissingFileError(f"the frame size is unknown, because {path.name} is missing")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        metadata = dict(_METADATA_LINE_PATTERN.findall(file.read(_MAX_METADATA_LENGTH).lower()))
    if not {"resolution x", "resolution y"} <= metadata.keys():
        raise DamagedFileError(f"{path.name} must contain 'Resolution x' and 'Resolution y'")
    return metadata
