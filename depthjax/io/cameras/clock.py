"""Converts a camera's timestamps and frame counter to values that always increase."""

from depthjax.io.cameras.device import DeviceFrame

# A longer interval is real only if the host's clock confirms it, with this tolerance.
_MAX_UNCONFIRMED_SECONDS = 1.0


class CameraClock:
    """Follows the device's clock, except where it wraps around, restarts or changes its epoch.

    Attributes:
        timestamp: The latest frame's time, in seconds since the first frame.
        frame_index: The latest frame's index from 0, which also counts the frames that were lost.
    """

    def __init__(self, fps: float) -> None:
        self.timestamp = 0.0
        self.frame_index = 0
        self._period = 1 / fps
        self._first_arrival_time = 0.0
        self._previous: tuple[float, int] | None = None  # the device's time and frame number

    def advance(self, device_frame: DeviceFrame, arrival_time: float) -> None:
        """Updates the attributes for a frame. `arrival_time` is on the host's clock, in seconds."""
        device_time = device_frame.frame.timestamp
        assert device_time is not None
        previous, self._previous = self._previous, (device_time, device_frame.frame_number)
        if previous is None:
            self._first_arrival_time = arrival_time
            return
        previous_time, previous_number = previous
        unaccounted_seconds = max(arrival_time - self._first_arrival_time - self.timestamp, 0)
        max_interval = unaccounted_seconds + _MAX_UNCONFIRMED_SECONDS
        step = device_frame.frame_number - previous_number
        if not 0 < step * self._period <= max_interval:
            step = 1
        interval = device_time - previous_time
        self.timestamp += interval if 0 < interval <= max_interval else step * self._period
        self.frame_index += step
