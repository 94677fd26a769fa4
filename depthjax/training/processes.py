"""Process-wide JAX settings: the compilation cache and the number of CPU devices."""

import os
from contextlib import suppress
from pathlib import Path

import jax

from depthjax.utils.filesystem import get_cache_root, is_writable

MAX_COMPILATION_CACHE_BYTES = 2**30

_has_set_cpu_device_count = False


def use_compilation_cache() -> None:
    """Enables JAX's persistent compilation cache, in depthjax's cache directory, and prunes it.

    Does nothing if the user has configured one, or if the directory is not writable.
    """
    directory = get_cache_root() / "compiled"
    configured_directory = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if not configured_directory and is_writable(directory):
        prune_compilation_cache(directory, MAX_COMPILATION_CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def prune_compilation_cache(directory: Path, max_bytes: int) -> None:
    """Deletes the least recently used entries, until the others total at most `max_bytes`.

    `jax_compilation_cache_max_size` is not used: with it, one entry without an access-time file,
    as from a process without that option or a killed one, makes every later write fail.
    """
    entries = []
    for path in directory.glob("*-cache"):
        with suppress(OSError):  # another process may delete it
            stat = path.stat()
            entries.append((max(stat.st_atime, stat.st_mtime), stat.st_size, path))
    total_bytes = 0
    for _, byte_count, path in sorted(entries, reverse=True):
        total_bytes += byte_count
        if total_bytes > max_bytes:
            with suppress(OSError):
                path.unlink()


def use_cpu_devices(device_count: int) -> None:
    """Sets the number of CPU devices, unless it is already set or JAX is initialized.

    A small model trains faster with one shard of the batch per core than with threaded matmuls.
    """
    global _has_set_cpu_device_count
    is_configured = jax.config.jax_num_cpu_devices > 0  # type: ignore[attr-defined]
    if not is_configured and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", device_count)
            _has_set_cpu_device_count = True


def count_usable_devices(cpu_devices: int) -> int:
    """Returns the number of local devices to train on, for a config's `runtime.cpu_devices`.

    If `use_cpu_devices` created more for an earlier config, the additional ones are not counted.
    """
    if _has_set_cpu_device_count and jax.default_backend() == "cpu":
        return min(cpu_devices, jax.local_device_count())
    return jax.local_device_count()
