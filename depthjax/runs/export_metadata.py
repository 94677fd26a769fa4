"""An export's metadata file, which lists the export's other files with their checksums."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import depthjax
from depthjax.errors import DamagedFileError, DepthjaxError
from depthjax.runs.migrations import check_format_version
from depthjax.structures import Tree
from depthjax.utils.filesystem import compute_fingerprint, write_json

EXPORT_METADATA_FILE = "export.json"
EXPORT_FORMAT_VERSION = 2
_FORMAT_NAME = "depthjax export"
_CHECKSUM_KEY = "checksum"  # of all other keys; absent in format 1
_FORMAT_1_RHYTHM_KEYS = {"shortest", "typical", "lead", "tail"}  # absent in format 2


def contains_export(directory: Path) -> bool:
    """Returns whether a directory has an export's metadata file, without validating it."""
    return (directory / EXPORT_METADATA_FILE).is_file()


def write_export_metadata(directory: Path, fields: Tree) -> None:
    """Writes `fields` with the format version, their checksum, and that of each existing file."""
    metadata = {
        "format": _FORMAT_NAME,
        "format_version": EXPORT_FORMAT_VERSION,
        "depthjax": depthjax.__version__,
        **fields,
        "files": {path.name: zlib.crc32(path.read_bytes()) for path in sorted(directory.iterdir())},
    }
    metadata[_CHECKSUM_KEY] = compute_fingerprint(metadata)
    write_json(directory / EXPORT_METADATA_FILE, metadata)


def list_export_files(directory: Path) -> set[str]:
    """Returns the names of an export's existing files, even damaged ones; empty if no export."""
    try:
        fields = _read_metadata(directory)
        if fields["format"] != _FORMAT_NAME:
            return set()
        listed_names = {EXPORT_METADATA_FILE, *fields["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return listed_names & {path.name for path in directory.iterdir()}


@contextmanager
def open_export_metadata(directory: Path) -> Iterator[Tree]:
    """Verifies the checksum of an export's metadata, and yields the metadata.

    Raises:
        NewerFormatError: A later release wrote the export.
        DamagedFileError: The metadata is corrupt or edited, or the `with` block fails on a missing
            or invalid field.
    """
    try:
        fields = _read_metadata(directory)
        check_format_version(fields["format_version"], directory, EXPORT_FORMAT_VERSION)
        _verify_metadata(fields)
        yield fields
    except DepthjaxError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(
            f"{directory / EXPORT_METADATA_FILE} is damaged: {error}. Export the run again."
        ) from error


def read_export_files(directory: Path, fields: Tree) -> dict[str, bytes]:
    """Returns the content of each file that the metadata `fields` list, by file name.

    Raises:
        DamagedFileError: A file is missing, or does not match its checksum.
    """
    contents = {}
    for name, checksum in fields["files"].items():
        path = directory / name
        if path.is_file():
            contents[name] = path.read_bytes()
        if name not in contents or zlib.crc32(contents[name]) != checksum:
            raise DamagedFileError(
                f"{path} is missing or damaged, or was replaced while the export was being opened. "
                "Export the run again."
            )
    return contents


def _verify_metadata(fields: Tree) -> None:
    if fields["format_version"] == 1 and _CHECKSUM_KEY not in fields:
        if missing_keys := _FORMAT_1_RHYTHM_KEYS - fields["progress"]["rhythm"].keys():
            raise ValueError(f"format 1 requires the rhythm keys {sorted(missing_keys)}")
        return
    content = {key: value for key, value in fields.items() if key != _CHECKSUM_KEY}
    if fields.get(_CHECKSUM_KEY) != compute_fingerprint(content):
        raise ValueError("its content does not match its checksum, as after an edit")


def _read_metadata(directory: Path) -> Tree:
    return json.loads((directory / EXPORT_METADATA_FILE).read_bytes())
