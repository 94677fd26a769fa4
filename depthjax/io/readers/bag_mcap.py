"""Indexes an MCAP file in write order, without the stored index that a cut-off file lacks."""

import functools
import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from depthjax.errors import DamagedFileError, UnsupportedFormatError
from depthjax.io import validation
from depthjax.io.readers.bag_messages import IndexEntry, import_zstd

_MAGIC = b"\x89MCAP0\r\n"
_PADDING, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 0, 3, 4, 5, 6, 15  # record opcodes
_RECORD_HEADER = struct.Struct("<BQ")  # opcode and content size
_MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel ID and log time
_CHUNK_HEADER = struct.Struct("<16xQI")  # uncompressed size and CRC-32
_MAX_CHUNK_HEADER_BYTES = _CHUNK_HEADER.size + 4 + len("zstd") + 8


def is_truncated(file: BinaryIO) -> bool:
    """Returns whether the file lacks the signature that a writer appends when it closes."""
    file.seek(max(file.seek(0, io.SEEK_END) - len(_MAGIC), 0))
    return file.read() != _MAGIC


class McapFile:
    """An open MCAP file. It keeps one chunk in memory."""

    def __init__(self, file: BinaryIO) -> None:
        if (magic := file.read(len(_MAGIC))) != _MAGIC:
            raise DamagedFileError(f"expected the MCAP signature {_MAGIC!r}, got {magic!r}")
        self._file = file
        self._file_bytes = file.seek(0, io.SEEK_END)
        self.is_truncated = is_truncated(file)
        self._cached_chunk = (-1, b"")

    def scan_messages(self) -> Iterator[IndexEntry]:
        """Yields an entry for each complete message."""
        message_types: dict[int, str] = {}
        channels: dict[int, tuple[str, str, bool]] = {}
        for opcode, stream, size, chunk_range in self._scan_records():
            if opcode == _SCHEMA:
                (schema_id,) = struct.unpack("<H", stream.read(2))
                # ROS 1 omits "/msg" from type names.
                message_types[schema_id] = "/msg/".join(
                    _read_string(stream).replace("/msg/", "/").split("/")
                )
            elif opcode == _CHANNEL:
                channel_id, schema_id = struct.unpack("<HH", stream.read(4))
                topic, serialization = _read_string(stream), _read_string(stream)
                is_ros = serialization in ("cdr", "ros1")
                message_type = message_types.get(schema_id, "") if is_ros else ""
                channels[channel_id] = topic, message_type, serialization == "cdr"
            elif opcode == _MESSAGE:
                channel_id, log_time = _MESSAGE_HEADER.unpack(stream.read(_MESSAGE_HEADER.size))
                data_range = stream.tell(), size - _MESSAGE_HEADER.size
                read_data = functools.partial(self._read_data, chunk_range, *data_range)
                yield IndexEntry(*channels[channel_id], log_time, read_data)

    def _scan_records(self) -> Iterator[tuple[int, BinaryIO, int, tuple[int, int] | None]]:
        """Yields each complete record's opcode, stream, size, and its chunk's offset and size."""
        for opcode, offset, size in _scan_headers(self._file, len(_MAGIC), self._file_bytes):
            is_complete = offset + size <= self._file_bytes
            if opcode == _DATA_END:
                return
            if opcode == _PADDING or not is_complete:
                if not self.is_truncated:
                    raise DamagedFileError(f"expected a valid MCAP record at byte {offset}")
                if opcode != _CHUNK or offset + _MAX_CHUNK_HEADER_BYTES > self._file_bytes:
                    return
            if opcode != _CHUNK:
                yield opcode, self._file, size, None
                continue
            chunk = self._read_chunk(offset, size)
            stream = io.BytesIO(chunk)
            for inner_opcode, inner_offset, inner_size in _scan_headers(stream, 0, len(chunk)):
                if inner_offset + inner_size <= len(chunk):
                    yield inner_opcode, stream, inner_size, (offset, size)
                elif is_complete:
                    raise DamagedFileError(f"expected a valid MCAP chunk at byte {offset}")

    def _read_data(self, chunk_range: tuple[int, int] | None, offset: int, size: int) -> bytes:
        if chunk_range is not None:
            return self._read_chunk(*chunk_range)[offset : offset + size]
        self._file.seek(offset)
        return self._file.read(size)

    def _read_chunk(self, offset: int, size: int) -> bytes:
        """Returns a chunk's records, or as much as can be decompressed if it is cut off."""
        if self._cached_chunk[0] == offset:
            return self._cached_chunk[1]
        self._file.seek(offset)
        chunk_bytes, checksum = _CHUNK_HEADER.unpack(self._file.read(_CHUNK_HEADER.size))
        compression = _read_string(self._file)
        (stored_bytes,) = struct.unpack("<Q", self._file.read(8))
        stored = self._file.read(min(stored_bytes, self._file_bytes - self._file.tell()))
        chunk = _decompress(stored, compression, min(chunk_bytes, validation.MAX_ARRAY_BYTES))
        is_valid = len(chunk) == chunk_bytes and (not checksum or checksum == zlib.crc32(chunk))
        if not is_valid and offset + size <= self._file_bytes:
            raise DamagedFileError(f"the MCAP chunk at byte {offset} has a wrong size or checksum")
        self._cached_chunk = offset, chunk
        return chunk


def _scan_headers(stream: BinaryIO, offset: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yields each record's opcode, content offset and content size, with `stream` at the offset."""
    while offset + _RECORD_HEADER.size <= end:
        stream.seek(offset)
        opcode, size = _RECORD_HEADER.unpack(stream.read(_RECORD_HEADER.size))
        offset += _RECORD_HEADER.size
        yield opcode, offset, size
        offset += size


def _read_string(stream: BinaryIO) -> str:
    return stream.read(int.from_bytes(stream.read(4), "little")).decode()


def _decompress(data: bytes, compression: str, max_bytes: int) -> bytes:
    if not compression:
        return data
    if compression == "zstd":
        return bytes(import_zstd().ZstdDecompressor().decompress(data, max_bytes))
    if compression == "lz4":
        import lz4.frame

        return bytes(lz4.frame.LZ4FrameDecompressor().decompress(data, max_bytes))
    raise UnsupportedFormatError(f"expected MCAP compression zstd or lz4, got '{compression}'")
