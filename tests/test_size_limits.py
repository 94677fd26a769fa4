"""Readers reject oversized input before they allocate memory for it."""

import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import tifffile
from helpers import make_tiny_clip
from writers import encode_png, write_bag, write_raw

from depthjax import open_source, read_clip
from depthjax.errors import SizeLimitError

# Prints each path's exception type. A failed allocation has its own label, because the reader
# also reports it as a SizeLimitError.
READ_SCRIPT = """
import resource, sys, h5py, scipy.io
from depthjax import DepthjaxError, read_clip
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        read_clip(path)
        print("no error")
    except DepthjaxError as error:
        assert path in str(error), error
        print("MemoryError" if isinstance(error.__cause__, MemoryError) else type(error).__name__)
"""
OVERSIZED_NPY_HEADER = {"descr": "<u2", "fortran_order": False, "shape": (10**9, 240, 320)}


def read_with_memory_limit(directory):
    """Reads each recording in a process limited to 1 GiB; returns the error types by file name."""
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix != ".csv")
    command = [sys.executable, "-c", READ_SCRIPT, *paths]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return dict(zip((path.name for path in paths), process.stdout.splitlines(), strict=True))


def encode_oversized_png():
    """Returns a small PNG whose header declares 60,000 x 60,000 pixels."""

    def encode_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header_chunk = encode_chunk(b"IHDR" + struct.pack(">2I5B", 60000, 60000, 16, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header_chunk + encode_chunk(b"IDAT" + zlib.compress(bytes(99)))


def write_oversized_arrays(directory):
    (directory / "long.bin").write_bytes(struct.pack("<3i", 10**9, 320, 240))
    with (
        zipfile.ZipFile(directory / "long.npz", "w") as archive,
        archive.open("x.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, OVERSIZED_NPY_HEADER)
    for name, shape, chunks in [
        ("long.mat", (10**9, 320, 240), (1, 320, 240)),
        ("long.h5", (10**9, 240, 320), (1, 240, 320)),
        ("wide.h5", (2, 60000, 60000), (1, 100, 100)),
        ("large_sensor_size.h5", (50_000, 480, 640), (1, 480, 640)),
        ("large_custom_size.h5", (90_000, 300, 300), (1, 300, 300)),
    ]:
        with h5py.File(directory / name, "w") as file:
            file.create_dataset("depth", shape, "u2", chunks=chunks)


def write_oversized_images(directory):
    (directory / "wide.pgm").write_bytes(b"P5 60000 60000 65535 ")
    (directory / "wide.png").write_bytes(encode_oversized_png())
    write_raw(directory / "1_wide.raw", make_tiny_clip(0)[0])
    (directory / "1_wide_metadata.csv").write_text("Resolution x,60000\nResolution y,60000\n")


def write_oversized_containers(directory, monkeypatch):
    large_png = encode_png(np.zeros((8000, 8000), np.uint16))
    with zipfile.ZipFile(directory / "large.zip", "w") as archive:
        for index in range(70):
            archive.writestr(f"{index}.png", large_png)
    with zipfile.ZipFile(directory / "large_member.zip", "w") as archive:
        archive.writestr("1.png", b"x")
        archive.filelist[0].file_size = 2**31 - 1
    for name, png in (("wide.bag", encode_oversized_png()), ("large.mcap", large_png)):
        monkeypatch.setattr("writers.encode_png", lambda frame, png=png: png)
        write_bag(directory / name, {"/depth": ("16UC1; compressedDepth", make_tiny_clip(0, 70))})


def test_reader_rejects_oversized_input_before_allocating(tmp_path, monkeypatch):
    write_oversized_arrays(tmp_path)
    write_oversized_images(tmp_path)
    write_oversized_containers(tmp_path, monkeypatch)
    error_types = read_with_memory_limit(tmp_path)
    assert len(error_types) == 14
    assert error_types == dict.fromkeys(error_types, "SizeLimitError")


def test_reader_rejects_declared_frames_missing_from_file(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = OVERSIZED_NPY_HEADER | {"shape": (10**4, 240, 320)}
        np.lib.format.write_array_header_1_0(file, header)
    description = "ImageJ=1.5\nimages=999999999\n"
    frame = make_tiny_clip(0)[0]
    tifffile.imwrite(tmp_path / "a.tif", frame, description=description, metadata=None)
    error_types = read_with_memory_limit(tmp_path)
    assert error_types == {"a.npy": "DamagedFileError", "a.tif": "DamagedFileError"}


def write_npy_header(file, shape, dtype):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def write_array_without_data(path, shape, dtype):
    """Writes a file whose data cannot be read, so that only its header can exceed a limit."""
    if path.suffix == ".npy":
        with path.open("wb") as file:
            write_npy_header(file, shape, dtype)
    elif path.suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive, archive.open("depth.npy", "w") as file:
            write_npy_header(file, shape, dtype)
    else:
        with h5py.File(path, "w", userblock_size=512 * (path.suffix == ".mat")) as file:
            chunks = tuple(min(length, 64) for length in shape)
            dataset = file.create_dataset("depth", shape, dtype, chunks=chunks, compression="gzip")
            dataset.id.write_direct_chunk((0,) * len(shape), b"invalid")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".mat"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 9000, 9000), "<u2"),
        ((9000, 9000, 2), "<u2"),
        ((20, 9000, 100), "<u2"),
        ((9000, 100), "<u2"),
        ((1, 100, 9000), "<u2"),
        ((2, 9000, 9000, 1), "<u2"),
        ((100_001, 20, 20), "<u2"),
        ((50_000, 300, 300), "<u2"),
        ((30_000, 300, 300), "<f2"),
    ],
)
def test_oversized_array_is_rejected_from_its_header(tmp_path, suffix, shape, dtype):
    write_array_without_data(tmp_path / f"a{suffix}", shape, dtype)
    with pytest.raises(SizeLimitError):
        read_clip(tmp_path / f"a{suffix}")


def test_npy_past_frame_limit_is_streamed_but_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((100_001, 6, 6), np.uint16))
    assert next(open_source(tmp_path / "a.npy")).depth.shape == (6, 6)
    with pytest.raises(SizeLimitError, match="100,001"):
        read_clip(tmp_path / "a.npy")
