"""Data sets: their TFDS builders, the cache of builds, and the splits."""

import pkgutil
from typing import TYPE_CHECKING

from depthjax.errors import ArgumentError

if TYPE_CHECKING:
    from depthjax.datasets.builders.base import ClipBuilder

# Import paths instead of classes, because importing a builder imports TFDS, which is slow.
DATASETS = {
    "msr_action3d": "depthjax.datasets.builders.msr_action3d:MsrAction3d",
    "utd_mhad": "depthjax.datasets.builders.utd_mhad:UtdMhad",
    "dha": "depthjax.datasets.builders.dha:Dha",
    "user_clips": "depthjax.datasets.builders.user_clips:UserClips",
    "demo": "depthjax.datasets.builders.demo:Demo",
    "rendered_actions": "depthjax.datasets.builders.demo:RenderedActions",
}


def resolve_dataset_name(dataset: str, source: str) -> str:
    """Returns the key of `DATASETS` that `--dataset` and `--data` (`source`) select.

    The default is "user_clips", or "demo" if both arguments are empty.
    """
    name = dataset or ("user_clips" if source else "demo")
    if name not in DATASETS:
        raise ArgumentError(f"--dataset must be one of {', '.join(DATASETS)}, got '{name}'.")
    if name == "user_clips" and not source:
        raise ArgumentError("--dataset=user_clips requires --data, a directory or a manifest.")
    return name


def get_builder_class(name: str) -> "type[ClipBuilder]":
    """Imports and returns the builder for a key of `DATASETS`."""
    return pkgutil.resolve_name(DATASETS[name])
