"""Delivers a stream's results to several writers, so that one's failure loses no other's events."""

from collections.abc import Callable, Iterable
from typing import Protocol

from depthjax.streaming.events import Event
from depthjax.streaming.stream import FrameResult


class EventWriter(Protocol):
    """A destination of a stream's results."""

    def add_frame(self, result: FrameResult | None, events: list[Event]) -> None:
        """Writes a frame's result, which is None if it was skipped, and the events it ended."""

    def close(self, *, is_complete: bool) -> None:
        """Ends the output. `is_complete` is False if the stream failed or was interrupted."""


class EventPrinter:
    """An `EventWriter` that prints each labeled event, and each change of the active actions."""

    def __init__(
        self,
        format_event: Callable[[Event], str],
        format_active_actions: Callable[[FrameResult], str],
    ) -> None:
        self._format_event = format_event
        self._format_active_actions = format_active_actions
        self._active_labels: list[tuple[int, str]] = []  # with their track IDs

    def add_frame(self, result: FrameResult | None, events: list[Event]) -> None:
        """Prints the lines immediately."""
        for event in events:
            if event.label:
                print(self._format_event(event), flush=True)
        if result:
            active_labels = [(action.person, action.label) for action in result.active_actions]
            if active_labels != self._active_labels:
                self._active_labels = active_labels
                print(self._format_active_actions(result), flush=True)

    def close(self, *, is_complete: bool) -> None:
        """Does nothing, because no line is buffered."""


class WriterGroup:
    """An `EventWriter` that calls every writer, and then raises the first exception, if any."""

    def __init__(self, writers: Iterable[EventWriter]) -> None:
        self._writers = list(writers)
        self._failed_writers: list[EventWriter] = []

    def add_frame(self, result: FrameResult | None, events: list[Event]) -> None:
        """Passes the results to each writer that has not failed."""
        writers = [writer for writer in self._writers if writer not in self._failed_writers]
        self._call_writers(writers, lambda writer: writer.add_frame(result, events))

    def close(self, *, is_complete: bool) -> None:
        """Closes all writers."""
        self._call_writers(self._writers, lambda writer: writer.close(is_complete=is_complete))

    def _call_writers(
        self, writers: list[EventWriter], call: Callable[[EventWriter], None]
    ) -> None:
        errors = []
        for writer in writers:
            try:
                call(writer)
            except Exception as error:
                if writer not in self._failed_writers:  # its first error was already raised
                    self._failed_writers.append(writer)
                    errors.append(error)
        if errors:
            raise errors[0]
