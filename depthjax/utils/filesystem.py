"""Cache directories, and atomic file writes."""

import errno
import hashlib
import json
import logging
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

# On Windows, the message of EDQUOT is only "Unknown error".
_DISK_FULL_ERRNOS = (errno.ENOSPC,) if os.name == "nt" else (errno.ENOSPC, errno.EDQUOT)
# NumPy parses headers with `ast`, which is not thread-safe in Python 3.11.
NUMPY_HEADER_LOCK = threading.Lock()


def get_cache_root() -> Path:
    """Returns `DEPTHJAX_CACHE`, or else the platform's cache directory. It need not exist."""
    root = os.environ.get("DEPTHJAX_CACHE") or platformdirs.user_cache_dir("depthjax")
    return Path(root).absolute()


def get_cache_directory(*parts: str) -> Path:
    """Creates and returns a cache subdirectory, which is temporary if the cache is read-only."""
    root = get_cache_root()
    directory = Path(root if is_writable(root) else _get_temporary_cache(root).name, *parts)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def is_writable(directory: Path) -> bool:
    """Returns whether `directory` is writable or can be created."""
    existing = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK)


def is_disk_full_error(error: BaseException | None) -> bool:
    """Returns whether an exception or any of its causes reports a full disk or quota.

    The system's message is matched too, because C++ libraries do not pass on the errno.
    """
    if error is None:
        return False
    has_errno = getattr(error, "errno", None) in _DISK_FULL_ERRNOS
    has_message = any(os.strerror(number) in str(error) for number in _DISK_FULL_ERRNOS)
    return has_errno or has_message or is_disk_full_error(error.__cause__ or error.__context__)


def compute_fingerprint(value: Any) -> str:
    """Returns a stable hash of a JSON-serializable value, as 24 hexadecimal digits."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` only if the block succeeds."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with atomic_write(path) as temporary_path:
        # Undecodable bytes of a file name become escapes, which JSON reads back unchanged.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    """Writes indented JSON atomically."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@cache
def _get_temporary_cache(root: Path) -> tempfile.TemporaryDirectory:
    logging.getLogger(__name__).warning(
        "The cache directory %s is not writable, so a temporary one is used. Set DEPTHJAX_CACHE.",
        root,
    )
    return tempfile.TemporaryDirectory(prefix="depthjax-")
