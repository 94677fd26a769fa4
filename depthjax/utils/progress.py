"""Progress bars."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm.auto import tqdm

_TERMINAL_INTERVAL_SECONDS, _LOG_FILE_INTERVAL_SECONDS = 0.2, 20


def create_progress_bar(
    description: str, total: int, *, unit: str = "clip", initial: int = 0
) -> "tqdm":
    """Returns a bar on standard error, which updates rarely if that is not a terminal."""
    from tqdm.auto import tqdm  # the runtime does not install it

    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        mininterval=_TERMINAL_INTERVAL_SECONDS if os.isatty(2) else _LOG_FILE_INTERVAL_SECONDS,
        maxinterval=60,
        delay=0.5,
        smoothing=0.05,
    )
