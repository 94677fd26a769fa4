"""The glibc allocator settings, each tested in a separate process."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

PRINT_VM_FLAGS_SCRIPT = """
import ctypes, re
from depthjax.training import allocator

allocator.keep_freed_memory()
ctypes.CDLL(None).malloc_trim(0)
address = ctypes.addressof(ctypes.create_string_buffer(2**26)) + 2**25
with open("/proc/self/smaps") as file:
    mappings = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?VmFlags:(.*?)$", file.read())
print(*(flags for start, end, flags in mappings if int(start, 16) <= address < int(end, 16)))
"""

FRAGMENT_HEAP_SCRIPT = """
import re, time
from pathlib import Path
from depthjax.training import allocator

def read_resident_mib():
    return int(re.search(r"VmRSS:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

allocator.keep_freed_memory()
first_block = b"1" * 2**28
guard_block = b"2" * 2**20
time.sleep(1)  # until the trimming that this growth triggers is done
del first_block
resident_mib = read_resident_mib()
second_block = b"3" * (2**28 + 2**20)  # too large to reuse the first block
while read_resident_mib() > resident_mib + 128:
    time.sleep(0.01)
print(resident_mib)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_block_stays_resident_until_heap_grows():
    command = [sys.executable, "-c", FRAGMENT_HEAP_SCRIPT]
    assert 256 < float(subprocess.check_output(command, timeout=60)) < 350


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="needs glibc and transparent huge pages",
)
def test_large_block_uses_huge_pages_after_heap_trim():
    flags = subprocess.check_output([sys.executable, "-c", PRINT_VM_FLAGS_SCRIPT], text=True)
    assert "hg" in flags.split()
