"""Converts metadata and checkpoints of earlier formats to the current format, in memory.

`run.json` and each checkpoint store their versions separately, because a resumed run keeps its
previous checkpoint beside the new one.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from depthjax.errors import NewerFormatError
from depthjax.structures import Tree

FORMAT_VERSION = 3
Migration = Callable[[Tree], None]  # converts in place, from one version to the next


def _migrate_metadata_from_1(fields: Tree) -> None:
    fields["keeps_split"] = True


def _migrate_metadata_from_2(fields: Tree) -> None:
    """Marks a run that began in format 1, which has no open-set classifier."""
    fields["requires_calibration"] = "calibration" in fields["config"]


def _migrate_model_from_1(model: Tree) -> None:
    """Keys the frozen weights by view. In format 1, only the `features` view has any."""
    if model["frozen"]:
        model["frozen"] = {"features": model["frozen"]}


# By the version that each one converts from.
METADATA_MIGRATIONS: dict[int, Migration] = {
    1: _migrate_metadata_from_1,
    2: _migrate_metadata_from_2,
}
MODEL_MIGRATIONS: dict[int, Migration] = {1: _migrate_model_from_1}


def check_format_version(version: int, path: Path, max_version: int = FORMAT_VERSION) -> None:
    """Raises `NewerFormatError` if `version`, which was read from `path`, exceeds `max_version`."""
    if version > max_version:
        raise NewerFormatError(
            f"{path} has format version {version}, and this depthjax reads up to version "
            f"{max_version}. Upgrade depthjax."
        )


def apply_migrations(stored: Tree, version: int, migrations: Mapping[int, Migration]) -> None:
    """Converts `stored` in place from `version` to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        if source_version in migrations:
            migrations[source_version](stored)
