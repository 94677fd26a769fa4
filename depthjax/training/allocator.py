"""Configures glibc's memory allocator for training processes."""

import ctypes
import mmap
import os
import platform
import threading
import time
from functools import cache
from pathlib import Path
from typing import NoReturn

_POLL_INTERVAL_SECONDS = 0.02
_GROWTH_THRESHOLD_BYTES = 2**26
# Parameters of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


@cache
def keep_freed_memory() -> None:
    """Makes glibc reuse large freed blocks, instead of returning them to the operating system.

    By default each step maps its temporary buffers again and takes their page faults, which doubles
    the step time of the 3D network. Call this before any thread starts. Without glibc it does
    nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    _reserve_huge_pages(libc)
    threading.Thread(target=_trim_heap_on_growth, args=[libc], daemon=True).start()


def _reserve_huge_pages(libc: ctypes.CDLL) -> None:
    """Enables huge pages for the heap's next addresses, which take no memory until first use."""
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2)
    libc.malloc.restype = ctypes.c_void_p
    reserved_block = ctypes.c_void_p(libc.malloc(size))
    guard_block = ctypes.c_void_p(libc.malloc(size))
    if reserved_block.value:
        page_start = ctypes.c_void_p(reserved_block.value - reserved_block.value % mmap.PAGESIZE)
        libc.madvise(page_start, size, mmap.MADV_HUGEPAGE)
    # Protobuf and Arrow trim free memory at the top of the heap. One allocated byte above the
    # reserved block prevents that.
    libc.realloc(guard_block, ctypes.c_size_t(1))
    libc.free(reserved_block)


def _trim_heap_on_growth(libc: ctypes.CDLL) -> NoReturn:
    """Releases free memory whenever the resident size exceeds its previous peak.

    Fragmentation can leave a freed block too small for the next step's temporary buffer, which is
    then allocated elsewhere. Without trimming, both blocks would stay resident.
    """
    peak_bytes = _read_resident_bytes()
    while True:
        time.sleep(_POLL_INTERVAL_SECONDS)
        if _read_resident_bytes() > peak_bytes + _GROWTH_THRESHOLD_BYTES:
            libc.malloc_trim(0)
            peak_bytes = max(peak_bytes, _read_resident_bytes())


def _read_resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
