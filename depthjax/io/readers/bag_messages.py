"""Parses ROS 1 and ROS 2 messages, and decodes their pixels.

Only the leading standard fields are parsed. The RealSense and Orbbec SDKs append fields that the
bag's message definitions or checksums do not declare, which a general deserializer rejects.
"""

import importlib
import io
import struct
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from depthjax.errors import DamagedFileError, UnsupportedFormatError
from depthjax.io import validation
from depthjax.io.readers.images import read_png

RAW_IMAGE_MESSAGE_TYPE = "sensor_msgs/msg/Image"
IMAGE_MESSAGE_TYPES = (RAW_IMAGE_MESSAGE_TYPE, "sensor_msgs/msg/CompressedImage")
DTYPE_BY_ENCODING = {"16uc1": "u2", "mono16": "u2", "z16": "u2", "32fc1": "f4"}

_PNG_SIGNATURE = b"\x89PNG"
_COMPRESSED_DEPTH_HEADER = struct.Struct("<i2f")  # format, and inverse depth's scale and offset
_ZSTD_SIGNATURE = b"\x28\xb5\x2f\xfd"
_CDR_HEADER_BYTES = 4


class IndexEntry(NamedTuple):
    """A message of an open bag, whose data is read on demand."""

    topic: str
    message_type: str
    is_cdr: bool  # ROS 2's serialization, as opposed to ROS 1's
    receive_nanoseconds: int
    read_data: Callable[[], bytes]


def import_zstd() -> ModuleType:
    """Returns the standard library's Zstandard module, or the backport that rosbags requires."""
    package = "compression" if sys.version_info >= (3, 14) else "backports"
    return importlib.import_module(f"{package}.zstd")


class FieldReader:
    """Reads a message's fields in order."""

    def __init__(self, message: IndexEntry) -> None:
        data = message.read_data()
        if message.is_cdr and data.startswith(_ZSTD_SIGNATURE):  # no CDR header starts with it
            decompressor = import_zstd().ZstdDecompressor()
            data = decompressor.decompress(data, validation.MAX_FRAME_FILE_BYTES)
        self._is_cdr = message.is_cdr
        self._byte_order = ">" if message.is_cdr and data[1] == 0 else "<"
        self._data = memoryview(data)[_CDR_HEADER_BYTES if message.is_cdr else 0 :]
        self._offset = 0

    def read_numbers(self, type_code: str, count: int) -> tuple[Any, ...]:
        """Reads `count` numbers of a `struct` type. CDR aligns a number to its size."""
        item_bytes = struct.calcsize(type_code)
        if self._is_cdr and count:
            self._offset += -self._offset % item_bytes
        data = self._read_bytes(count * item_bytes)
        return struct.unpack(f"{self._byte_order}{count}{type_code}", data)

    def read_uint32(self) -> int:
        """Reads a uint32, which is also the length prefix of a sequence."""
        return int(self.read_numbers("I", 1)[0])

    def read_byte_sequence(self) -> memoryview:
        """Reads a uint8[] without copying it."""
        return self._read_bytes(self.read_uint32())

    def read_string(self) -> str:
        """Reads a string, without CDR's terminator."""
        return str(self.read_byte_sequence(), "utf-8", "replace").removesuffix("\0")

    def read_header(self) -> int:
        """Reads a std_msgs/Header, and returns its stamp in nanoseconds."""
        if not self._is_cdr:
            self.read_uint32()  # seq
        seconds, nanoseconds = self.read_uint32(), self.read_uint32()
        self.read_string()  # frame_id
        return seconds * 10**9 + nanoseconds

    def _read_bytes(self, byte_count: int) -> memoryview:
        start, self._offset = self._offset, self._offset + byte_count
        if self._offset > len(self._data):
            raise DamagedFileError(
                f"a message is truncated: expected {self._offset} bytes, got {len(self._data)}"
            )
        return self._data[start : self._offset]


def parse_encoding(message: IndexEntry) -> str:
    """Returns the pixel encoding of an Image or a CompressedImage, in lowercase."""
    fields = FieldReader(message)
    fields.read_header()
    if message.message_type == RAW_IMAGE_MESSAGE_TYPE:
        fields.read_numbers("I", 2)  # height and width
    return _normalize_encoding(fields.read_string())


def decode_image(message: IndexEntry) -> np.ndarray:
    """Returns the pixels of an Image or a CompressedImage in one of `DTYPE_BY_ENCODING`."""
    fields = FieldReader(message)
    fields.read_header()
    if message.message_type == RAW_IMAGE_MESSAGE_TYPE:
        return _decode_raw_image(fields)
    return _decode_compressed_image(fields)


def _normalize_encoding(description: str) -> str:
    return description.partition(";")[0].strip().lower()


def _decode_raw_image(fields: FieldReader) -> np.ndarray:
    height, width = fields.read_numbers("I", 2)
    validation.check_frame_size(height, width)
    type_code = DTYPE_BY_ENCODING[_normalize_encoding(fields.read_string())]
    (is_big_endian,) = fields.read_numbers("B", 1)
    fields.read_uint32()  # step, which some drivers leave 0
    dtype = np.dtype((">" if is_big_endian else "<") + type_code)
    row_bytes = width * dtype.itemsize
    padded_rows = np.frombuffer(fields.read_byte_sequence(), np.uint8).reshape(height, -1)
    if padded_rows.shape[1] < row_bytes:
        raise DamagedFileError(
            f"an image is truncated: expected {row_bytes} bytes per row, got {padded_rows.shape[1]}"
        )
    return padded_rows[:, :row_bytes].copy().view(dtype)


def _decode_compressed_image(fields: FieldReader) -> np.ndarray:
    description = fields.read_string()
    data = bytes(fields.read_byte_sequence())
    png_offset = data.find(_PNG_SIGNATURE, 0, _COMPRESSED_DEPTH_HEADER.size + len(_PNG_SIGNATURE))
    if png_offset < 0:
        raise UnsupportedFormatError(
            f"expected PNG compression, got '{description}'; "
            "republish the topic as raw images with image_transport"
        )
    pixels = read_png(io.BytesIO(data[png_offset:]))
    if _normalize_encoding(description) != "32fc1":
        return pixels
    _, scale, offset = _COMPRESSED_DEPTH_HEADER.unpack(data[:png_offset])
    with np.errstate(divide="ignore"):
        return np.where(pixels > 0, scale / (pixels.astype(np.float32) - offset), np.float32(0))
