"""A disk cache of arrays, keyed by everything that they depend on, including the code."""

import dataclasses
import hashlib
import inspect
import logging
import shutil
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from depthjax.methods.base import Method
from depthjax.methods.views.base import View
from depthjax.structures import Tree
from depthjax.utils.filesystem import (
    NUMPY_HEADER_LOCK,
    atomic_write,
    compute_fingerprint,
    get_cache_directory,
)

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The files and directories of the package whose contents can change a cached array.
_VIEW_SOURCE_PATHS = (
    "backends.py",
    "structures.py",
    "datasets/clip_set.py",  # creates the timestamps of a data set's clips
    "training/calibration.py",  # creates the negative clips
    "training/examples.py",
    "detection",
    "io",
    "kernels",
    "methods",
    "models",
    "ops",
    "preprocessing",
    "synthetic",
    "tracking",
    "utils",
)
_MAX_UNUSED_SECONDS = 30 * 24 * 3600
_logger = logging.getLogger(__name__)


class ArrayCache:
    """A cache directory with one array per clip, all computed with the same parameters."""

    def __init__(self, category: str, parameters: Any) -> None:
        """Opens the directory, and removes those of `category` that are unused for 30 days.

        Args:
            category: The subdirectory of the cache root.
            parameters: All that the arrays depend on, apart from the clip and the package's code.
        """
        fingerprint = compute_fingerprint([parameters, _compute_source_digest()])
        self._directory = get_cache_directory(category, fingerprint)
        # In a shared cache, a directory may belong to another user, or be removed concurrently.
        with suppress(OSError):
            self._directory.touch()
            for directory in self._directory.parent.glob("[0-9a-f]" * len(fingerprint)):
                if time.time() - directory.stat().st_mtime > _MAX_UNUSED_SECONDS:
                    shutil.rmtree(directory, ignore_errors=True)

    def get(self, key: str, compute_array: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns the array for `key`, which is computed and stored if it is absent or damaged."""
        path = self._directory / f"{key}.npz"  # a zip file has a checksum
        if path.exists():
            # zipfile and NumPy raise many exception types for a damaged file.
            with (
                suppress(Exception),
                NUMPY_HEADER_LOCK,
                path.open("rb") as file,
                np.load(file) as archive,
            ):
                array = archive["array"]
                if archive["layout"] == _describe_layout(array):
                    return array
            _logger.warning("The cache entry %s is damaged; recomputing it.", path)
        array = np.asarray(compute_array())
        with atomic_write(path) as temporary_path:
            np.savez(temporary_path, array=array, layout=_describe_layout(array))
        return array


def create_view_cache(view: View, method: Method, weights: Tree) -> ArrayCache:
    """Returns the cache of a view with its pretrained `weights`.

    Methods share the cache of equal views if they select the performer in the same way.
    """
    ignored_fields = [field.name for field in dataclasses.fields(view) if not field.compare]
    module_names = {base.__module__ for base in type(view).__mro__ if issubclass(base, View)}
    parameters = [
        type(view).__qualname__,
        {name: repr(value) for name, value in vars(view).items() if name not in ignored_fields},
        [_describe_module(name) for name in sorted(module_names)],
        describe_selection(method),
        [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(weights)],
        [jax.__version__, jax.local_devices()[0].device_kind],
    ]
    return ArrayCache("examples", parameters)


def describe_selection(method: Method) -> list[Any]:
    """Returns the part of a cache key that determines which pixels and joints a method receives."""
    selector = method.selector
    return [selector.remove_background, selector.body_mode, selector.body_model.checksum]


@cache
def _compute_source_digest() -> str:
    """Hashes `_VIEW_SOURCE_PATHS`, so that a code change needs no manual cache version."""
    digest = hashlib.sha256()
    for relative_path in _VIEW_SOURCE_PATHS:
        root = (_PACKAGE_DIRECTORY / relative_path).resolve(strict=True)
        for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _describe_module(name: str) -> str:
    """Returns the source of a user's module. The package's modules are in the source digest."""
    if name.startswith("depthjax."):
        return name
    module = sys.modules[name]
    return getattr(module, "__source__", None) or inspect.getsource(module)


def _describe_layout(array: np.ndarray) -> str:
    """Returns the shape and dtype. A damaged header can end a read before the checksum is read."""
    return f"{array.shape} {array.dtype.str}"
