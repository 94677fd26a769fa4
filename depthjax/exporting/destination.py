"""Moves a finished export to its output directory, without overwriting unrelated files."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from depthjax.errors import OutputPathError
from depthjax.io.formats import is_system_file
from depthjax.runs.export_metadata import EXPORT_METADATA_FILE, list_export_files


@contextmanager
def atomic_export_directory(output_directory: Path) -> Iterator[Path]:
    """Yields a temporary directory, whose files move to `output_directory` on success."""
    _check_output_directory(output_directory)
    # An existing directory may be a mount point or a working directory, so it is not replaced.
    parent = output_directory if output_directory.exists() else output_directory.parent
    temporary_directory = parent / f".incomplete.{uuid.uuid4().hex}"
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        if output_directory.exists():
            _replace_export_files(temporary_directory, output_directory)
        else:
            temporary_directory.rename(output_directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _check_output_directory(path: Path) -> None:
    if not path.exists() or list_export_files(path):
        return
    if not path.is_dir() or any(not is_system_file([child.name]) for child in path.iterdir()):
        raise OutputPathError(
            f"{path} exists, and is neither an empty directory nor an export. Use another --out."
        )


def _replace_export_files(source: Path, destination: Path) -> None:
    _check_output_directory(destination)
    old_names, new_names = list_export_files(destination), list_export_files(source)
    for name in new_names - old_names:
        if (destination / name).exists():
            raise OutputPathError(
                f"{destination / name} would be overwritten, and is not part of the existing "
                "export. Use another --out."
            )
    for name in sorted(new_names, key=lambda name: name == EXPORT_METADATA_FILE):  # metadata last
        (source / name).replace(destination / name)
    for name in old_names - new_names:
        (destination / name).unlink()
