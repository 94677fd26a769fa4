"""Detects and classifies each person's actions in untrimmed video, one frame at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import UInt16

from depthjax.streaming.events import ActiveAction, Event
from depthjax.streaming.frame_sampler import FrameSampler
from depthjax.streaming.observations import Observation
from depthjax.streaming.observer import Observer, TrackKey
from depthjax.structures import DepthFrame

FrameInput = DepthFrame | np.ndarray | tuple[np.ndarray, float | None]


class EventDetector(Protocol):
    """A source of one track's events."""

    def push(self, observation: Observation) -> list[Event]:
        """Processes the track's next observation, and returns the events that it ends."""

    def flush(self) -> list[Event]:
        """Returns the remaining events when the track ends. An interrupted call is repeated."""

    def get_active_actions(self) -> list[ActiveAction]:
        """Returns the actions in progress."""


DetectorFactory = Callable[[TrackKey, DepthFrame], EventDetector]  # of a track and its first frame


class FrameResult(NamedTuple):
    """A frame after subsampling and quantization, with the people who were detected in it."""

    timestamp: float  # seconds since the first frame
    depth: UInt16[np.ndarray, "h w"]
    stride: int  # of the subsampling, along both axes
    people: dict[int, Observation]  # by track ID
    active_actions: Sequence[ActiveAction] = ()  # filled in by a caller that shows them


class Stream:
    """Tracks everyone in view, and passes each person to one detector from each factory.

    `Recognizer.stream` creates it.
    """

    def __init__(
        self, observer: Observer, detector_factories: Sequence[DetectorFactory], fps: float
    ) -> None:
        self._sampler = FrameSampler(fps)
        self._observer = observer
        self._detector_factories = detector_factories
        self._detectors: dict[TrackKey, list[EventDetector]] = {}
        self._pending_events: list[Event] = []  # ended, but not yet returned to the caller
        self.last_result: FrameResult | None = None  # None after a skipped frame or `flush`

    def over(self, frames: Iterable[FrameInput]) -> Iterator[Event]:
        """Yields the events of a whole recording: calls `push` for each frame, and then `flush`.

        If `frames` or `push` raises an exception, including `KeyboardInterrupt`, the actions in
        progress are yielded before it propagates.

        Args:
            frames: `DepthFrame`s, (H, W) arrays, or pairs of an array and its time in seconds.
        """
        try:
            for frame in frames:
                self._process_frame(*frame if isinstance(frame, tuple) else (frame, None))
                while self._pending_events:
                    yield self._pending_events.pop(0)
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.flush()
            raise
        yield from self.flush()

    def push(self, frame: DepthFrame | np.ndarray, seconds: float | None = None) -> list[Event]:
        """Processes the next frame, and returns the events that it ends.

        After any exception, including `KeyboardInterrupt`, `flush` returns the remaining events.

        Args:
            frame: A `DepthFrame`, or (H, W) depth in any unit with 0 for none. It is copied.
            seconds: The capture time on any clock. It overrides a `DepthFrame`'s timestamp. If
                both are None, the time is 1 / `fps` after that of the previous frame.

        Raises:
            FrameShapeError: The depth is not 2D, or its shape differs from the first frame's.
            InvalidDepthError: The values are not depth, as in an 8-bit image.
            TimestampError: The time is not finite, jumps backward, or is not in seconds.
        """
        self._process_frame(frame, seconds)
        return self._take_pending_events()

    def flush(self) -> list[Event]:
        """Ends the actions in progress, as at the end of a recording, and returns their events."""
        self.last_result = None
        self._close_tracks(set(self._detectors))
        return self._take_pending_events()

    def get_active_actions(self) -> list[ActiveAction]:
        """Returns the actions that are in progress at the last frame, in order of `person`.

        It classifies each moving person a few times per second, and only if it is called.
        """
        return [
            action
            for key in sorted(self._detectors)
            for detector in self._detectors[key]
            for action in detector.get_active_actions()
        ]

    def _take_pending_events(self) -> list[Event]:
        events, self._pending_events = self._pending_events, []
        return events

    def _process_frame(self, frame: DepthFrame | np.ndarray, seconds: float | None) -> None:
        self.last_result = None
        if not isinstance(frame, DepthFrame):
            frame = DepthFrame(frame)
        if seconds is not None:
            frame = replace(frame, timestamp=seconds)
        sampled = self._sampler.sample_frame(frame)
        if sampled is None:
            return
        assert sampled.timestamp is not None
        people = self._observer.update(sampled, sampled.timestamp)
        self.last_result = FrameResult(
            sampled.timestamp, sampled.depth, self._sampler.stride, people
        )
        self._close_tracks(self._detectors.keys() - self._observer.active_keys)
        for track_id, observation in people.items():
            key = TrackKey(track_id, has_joints=observation.joints is not None)
            if key not in self._detectors:
                self._detectors[key] = [create(key, sampled) for create in self._detector_factories]
            for detector in self._detectors[key]:
                self._pending_events += detector.push(observation)

    def _close_tracks(self, keys: set[TrackKey]) -> None:
        """Flushes and removes these tracks' detectors."""
        for key in sorted(keys):
            for detector in self._detectors[key]:
                self._pending_events += detector.flush()
            del self._detectors[key]
