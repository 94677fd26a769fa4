"""The interface that a camera driver implements, and the selection of a camera's mode."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from depthjax.errors import ArgumentError
from depthjax.structures import DepthFrame


class CameraMode(NamedTuple):
    """A frame size in pixels, and a frame rate."""

    width: int
    height: int
    fps: float


_PREFERRED_MODE = CameraMode(640, 480, 30)  # for a device that has no default


class ModeRequest(NamedTuple):
    """The user's constraints on the mode, each None if it is unspecified."""

    frame_size: tuple[int, int] | None = None  # width and height
    fps: float | None = None

    def select_mode(self, modes: Collection[CameraMode], default: CameraMode | None) -> CameraMode:
        """Returns the matching mode that is nearest to `default`, in rate first and then in size.

        Raises:
            ArgumentError: No mode matches.
        """
        matches = [
            mode
            for mode in modes
            if self.frame_size in (None, (mode.width, mode.height)) and self.fps in (None, mode.fps)
        ]
        if not matches:
            raise ArgumentError(
                f"The camera has no mode with {self._format_constraints()}. "
                f"It offers {_format_modes(modes)}."
            )
        target = default or _PREFERRED_MODE
        return min(
            matches,
            key=lambda mode: (
                abs(math.log(mode.fps / target.fps)),
                abs(mode.width - target.width) + abs(mode.height - target.height),
            ),
        )

    def _format_constraints(self) -> str:
        constraints = ["frame_size={}x{}".format(*self.frame_size)] if self.frame_size else []
        return " and ".join(constraints if self.fps is None else [*constraints, f"fps={self.fps}"])


class DeviceFrame(NamedTuple):
    """A frame as the driver delivers it."""

    frame: DepthFrame  # owns its pixels; the timestamp is in seconds on the device's clock
    frame_number: int  # the device's counter, which skips the frames that were lost


class Device(Protocol):
    """A camera that is streaming. Its methods are called from one background thread."""

    mode: CameraMode

    def read_frame(self, timeout_seconds: float) -> DeviceFrame | None:
        """Returns the oldest unread frame, or None if none arrives in time."""

    def is_connected(self) -> bool:
        """Returns whether the system still lists the device."""

    def close(self) -> None:
        """Stops streaming, and releases the device, even if it is disconnected."""


# Starts the device at an address, which is the text after "SCHEME://" and may be empty.
Driver = Callable[[str, ModeRequest], Device]


def _format_modes(modes: Collection[CameraMode]) -> str:
    rates_by_size: dict[str, list[str]] = {}
    for mode in sorted(modes):
        rates_by_size.setdefault(f"{mode.width}x{mode.height}", []).append(f"{mode.fps:g}")
    return "; ".join(f"{size} at {', '.join(rates)} fps" for size, rates in rates_by_size.items())
