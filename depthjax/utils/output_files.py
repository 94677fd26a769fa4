"""The rules by which a command writes its --out file without destroying another file."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from depthjax.errors import OutputPathError
from depthjax.utils.filesystem import atomic_write, is_writable


class OutputFile:
    """A validated output path, which is written either at once or incrementally.

    Args:
        path: The value of --out.
        input_paths: The command's input files, and the directories that are read as one clip.
        overwrite: Whether an existing file that is not an input may be replaced.
        is_own_output: Returns whether this command wrote an existing file, which may be replaced.

    Raises:
        OutputPathError: `path` is not writable, is an input, is inside an input directory, or
            exists and may not be replaced.
    """

    def __init__(
        self,
        path: Path,
        input_paths: Iterable[Path],
        *,
        overwrite: bool,
        is_own_output: Callable[[Path], bool] = lambda path: False,
    ) -> None:
        self.path = path
        self.partial_path: Path | None = None  # holds the new content until `commit`
        self._overwrite = overwrite
        self._is_own_output = is_own_output
        # "new/../a.png" names an existing file only once "new" is created, so it is resolved first.
        self._location = Path(os.path.realpath(path.parent), path.name)
        is_special = self._location.exists() and not self._location.is_file()
        if is_special or not is_writable(self._location.parent):
            raise OutputPathError(f"--out must be a writable file, got {path}. Choose another.")
        self._check_inputs(input_paths)
        self._check_replaceable()

    def write_bytes(self, content: bytes) -> None:
        """Writes the whole file atomically."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._location) as temporary_path:
            temporary_path.write_bytes(content)
            self._check_replaceable()

    def create_incremental_file(self) -> Path:
        """Creates and returns an empty file for content that must outlast a failure.

        It is `path` if that does not exist, and otherwise `partial_path`, as in events.partial.csv.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        infixes = itertools.chain(["", ".partial"], (f".partial-{n}" for n in itertools.count(2)))
        while True:
            candidate = self.path.with_stem(self.path.stem + next(infixes))
            try:
                candidate.touch(exist_ok=False)
            except FileExistsError:
                continue
            self.partial_path = None if candidate == self.path else candidate
            return candidate

    def remove_incremental_file(self) -> None:
        """Deletes the file that `create_incremental_file` has created."""
        (self.partial_path or self.path).unlink()
        self.partial_path = None

    def commit(self) -> None:
        """Replaces the existing file with the finished incremental file, if they are separate."""
        if self.partial_path:
            self._check_replaceable()
            self.partial_path.replace(self._location)
            self.partial_path = None

    def _check_replaceable(self) -> None:
        if self._overwrite or not os.path.lexists(self._location):
            return
        if not (self._location.is_file() and self._is_own_output(self._location)):
            raise OutputPathError(f"{self.path} exists. Choose another --out, or add --overwrite.")

    def _check_inputs(self, input_paths: Iterable[Path]) -> None:
        """Compares file identities, which are independent of links, letter case and spelling."""
        file_identity = _get_identity(self._location)
        parent_identities = set(map(_get_identity, self._location.parents)) - {None}
        for input_path in dict.fromkeys(input_paths):
            for path, identity in _walk_input(input_path, set()):
                if identity == file_identity:
                    raise OutputPathError(
                        f"--out must not be an input, got {self.path}, which is the input {path}. "
                        "Choose another --out."
                    )
                if identity in parent_identities:
                    raise OutputPathError(
                        f"--out must be outside the recording's directory {input_path}, got "
                        f"{self.path}. Choose another --out."
                    )


_Identity = tuple[int, int]  # device and inode


def _get_identity(path: Path) -> _Identity | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _walk_input(path: Path, visited: set[_Identity]) -> Iterator[tuple[Path, _Identity]]:
    """Yields `path` and all its descendants once, following links."""
    identity = _get_identity(path)
    if identity is None or identity in visited:
        return
    visited.add(identity)
    yield path, identity
    if path.is_dir() and os.access(path, os.R_OK):
        for child in path.iterdir():
            yield from _walk_input(child, visited)
