"""Writes scalars to TensorBoard event files."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

_FLUSH_INTERVAL_SECONDS = 10


class ScalarWriter:
    """Writes events on the caller's thread.

    `SummaryWriter` is not used, because a full disk kills its background thread, and it then hangs.
    """

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(directory.absolute() / "events"))
        self._last_flush_time = time.monotonic()
        # Makes TensorBoard discard the events of an interrupted run after its last checkpoint.
        self._write_event(first_step, session_log=SessionLog(status=SessionLog.START))

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Writes one event per scalar. The file is flushed at most every ten seconds."""
        for name, value in scalars.items():
            self._write_event(step, summary=scalar(name, value))
        if time.monotonic() - self._last_flush_time >= _FLUSH_INTERVAL_SECONDS:
            self._writer.flush()
            self._last_flush_time = time.monotonic()

    def close(self) -> None:
        """Flushes and closes the event file."""
        self._writer.close()

    def _write_event(self, step: int, **fields: object) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, **fields))
