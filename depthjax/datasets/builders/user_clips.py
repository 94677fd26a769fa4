"""The builder for the user's recordings."""

from pathlib import Path

from depthjax.datasets.builders import base
from depthjax.datasets.directory import read_directory
from depthjax.datasets.entries import Entry, check_is_directory
from depthjax.datasets.manifest import read_manifest


class UserClips(base.ClipBuilder):
    """Clips in a directory for each class, or listed in a manifest."""

    @classmethod
    def list_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips in `source`, a manifest or a directory."""
        path = Path(source)
        return read_manifest(path) if path.is_file() else read_directory(check_is_directory(path))
