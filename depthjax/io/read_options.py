"""The user's options for reading recordings: the topic, and the camera's calibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from depthjax.errors import ArgumentError
from depthjax.structures import DepthFrame, Intrinsics

IntrinsicsLike = Sequence[float] | np.ndarray | str  # fx, fy, cx and cy

_MIN_FOCAL_LENGTH = 1  # pixels; a lower value is normalized, or in meters
_MAX_DEPTH_SCALE = 1  # meters per unit; a higher value is in units per meter


class CameraCalibration(NamedTuple):
    """A camera's intrinsics and depth scale, each None if it is unspecified."""

    intrinsics: Intrinsics | None = None
    depth_scale: float | None = None  # meters per unit

    def apply_to(self, frame: DepthFrame) -> DepthFrame:
        """Returns `frame` with the specified values in place of its own."""
        intrinsics, depth_scale = self.fill_from(
            CameraCalibration(frame.intrinsics, frame.depth_scale)
        )
        return replace(frame, intrinsics=intrinsics, depth_scale=depth_scale)

    def fill_from(self, defaults: "CameraCalibration") -> "CameraCalibration":
        """Returns this calibration, with each unspecified value taken from `defaults`."""
        return CameraCalibration(
            self.intrinsics or defaults.intrinsics, self.depth_scale or defaults.depth_scale
        )

    def to_json(self) -> list[Any]:
        """Returns the value that builds, runs and cache keys store. Its order must not change."""
        return [self.intrinsics and list(self.intrinsics), self.depth_scale]

    @classmethod
    def from_json(cls, value: Sequence[Any]) -> Self:
        """Parses the result of `to_json`."""
        intrinsics, depth_scale = value
        return cls(intrinsics and Intrinsics(*intrinsics), depth_scale)


class ReadOptions(NamedTuple):
    """The options that apply to every recording of a command."""

    topic: str = ""  # the topic, track, variable or frame series to read, if there are several
    calibration: CameraCalibration = CameraCalibration()  # supplies or overrides a file's

    def fill_from(self, defaults: "ReadOptions") -> "ReadOptions":
        """Returns these options, with each unspecified value taken from `defaults`."""
        calibration = self.calibration.fill_from(defaults.calibration)
        return ReadOptions(self.topic or defaults.topic, calibration)


DEFAULT_READ_OPTIONS = ReadOptions()


def parse_read_options(
    topic: str | None, intrinsics: IntrinsicsLike | None, depth_scale: float | str | None
) -> ReadOptions:
    """Validates the flags or keywords of these names, and raises `ArgumentError` if invalid."""
    calibration = CameraCalibration(parse_intrinsics(intrinsics), parse_depth_scale(depth_scale))
    if (calibration.depth_scale or 0) > _MAX_DEPTH_SCALE:
        raise ArgumentError(
            f"depth_scale must be at most {_MAX_DEPTH_SCALE} meter per unit, got {depth_scale}. "
            "For depth in millimeters, specify 0.001."
        )
    return ReadOptions(topic or "", calibration)


def parse_intrinsics(value: IntrinsicsLike | None) -> Intrinsics | None:
    """Converts four numbers, or the text "FX,FY,CX,CY". Raises `ArgumentError` if invalid."""
    if value is None:
        return None
    numbers = _convert_to_finite(value.split(",") if isinstance(value, str) else value, (4,))
    if numbers is None or numbers[:2].min() <= _MIN_FOCAL_LENGTH:
        raise ArgumentError(
            "intrinsics must be four finite numbers FX,FY,CX,CY in pixels, with FX and FY above "
            f"{_MIN_FOCAL_LENGTH}, such as 525,525,319.5,239.5; got {value!r}."
        )
    return Intrinsics(*numbers.tolist())


def parse_depth_scale(value: float | str | None) -> float | None:
    """Converts a positive number, or its text. Raises `ArgumentError` if invalid."""
    if value is None:
        return None
    number = _convert_to_finite(value, ())
    if number is None or number <= 0 or isinstance(value, bool):
        raise ArgumentError(
            "depth_scale must be a positive number of meters per unit, such as 0.001 for depth in "
            f"millimeters; got {value!r}."
        )
    return float(number)


def _convert_to_finite(value: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Returns `value` as float64, or None unless it has this shape and is finite."""
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        return None
    return numbers if numbers.shape == shape and np.isfinite(numbers).all() else None
