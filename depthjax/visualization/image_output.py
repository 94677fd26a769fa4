"""Image files with a signature, by which a command recognizes its own unmodified output.

The signature is a comment in the image format, with the command's name and a checksum of the rest
of the file. An image editor may keep the comment, but then the checksum no longer matches.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from depthjax.errors import ArgumentError
from depthjax.utils.output_files import OutputFile

_SIGNATURE_SEARCH_BYTES = 256  # at the end of a file


class _CommentSyntax(NamedTuple):
    trailer: bytes  # the comment is inserted before its last occurrence
    encode_comment: Callable[[bytes], bytes]


def _encode_png_comment(text: bytes) -> bytes:
    chunk = b"tEXtComment\0" + text
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


_JPEG_SYNTAX = _CommentSyntax(
    b"\xff\xd9", lambda text: b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text
)
_SYNTAX_BY_SUFFIX = {
    ".png": _CommentSyntax(b"\0\0\0\0IEND", _encode_png_comment),
    ".jpg": _JPEG_SYNTAX,
    ".jpeg": _JPEG_SYNTAX,
    ".pdf": _CommentSyntax(b"startxref", lambda text: b"%" + text + b"\n"),
    ".svg": _CommentSyntax(b"</svg>", lambda text: b"<!-- " + text + b" -->\n"),
    ".gif": _CommentSyntax(b";", lambda text: b"!\xfe" + bytes([len(text)]) + text + b"\0"),
}


class ImageOutput:
    """A command's --out image. See `OutputFile` for the other arguments and the errors.

    Args:
        command: The command's name. It replaces its own images without `overwrite`.
        suffixes: The formats that the command can write.
    """

    def __init__(
        self,
        path: Path,
        input_paths: Iterable[Path],
        *,
        command: str,
        suffixes: Sequence[str],
        overwrite: bool,
    ) -> None:
        self.suffix = path.suffix.lower()
        if self.suffix not in suffixes:
            raise ArgumentError(f"--out must end in one of {', '.join(suffixes)}, got {path}.")
        self._syntax = _SYNTAX_BY_SUFFIX[self.suffix]
        self._signature_prefix = f"depthjax {command} ".encode()
        self._file = OutputFile(
            path, input_paths, overwrite=overwrite, is_own_output=self._has_valid_signature
        )

    def write_image(self, image: bytes) -> None:
        """Signs an image that is encoded in the format of `suffix`, and writes it atomically."""
        index = image.rindex(self._syntax.trailer)
        comment = self._syntax.encode_comment(self._compute_signature(image))
        self._file.write_bytes(image[:index] + comment + image[index:])

    def _compute_signature(self, image: bytes) -> bytes:
        return self._signature_prefix + b"%08x" % zlib.crc32(image)

    def _has_valid_signature(self, path: Path) -> bool:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _SIGNATURE_SEARCH_BYTES, 0))
            match = re.search(self._signature_prefix + rb"[0-9a-f]{8}", file.read())
        if not match:
            return False
        image = path.read_bytes().replace(self._syntax.encode_comment(match[0]), b"")
        return self._compute_signature(image) == match[0]
