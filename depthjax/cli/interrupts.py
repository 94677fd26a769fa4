"""Intercepts Ctrl-C and SIGTERM, so that they cannot interrupt a block halfway."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handle_interrupts(callback: Callable[[int], None]) -> Iterator[None]:
    """Passes each SIGINT and SIGTERM in the block to `callback`. It requires the main thread."""
    previous_handlers = {
        number: signal.signal(number, lambda number, frame: callback(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delivers the first SIGINT or SIGTERM after the block. It requires the main thread."""
    received_signals: list[int] = []
    with handle_interrupts(received_signals.append):
        yield
    if received_signals:
        signal.raise_signal(received_signals[0])
