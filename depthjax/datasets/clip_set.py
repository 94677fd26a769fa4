"""A built data set, opened for reading."""

import threading
from pathlib import Path

import numpy as np

from depthjax.datasets import get_builder_class, resolve_dataset_name
from depthjax.datasets.cache import get_or_build_dataset
from depthjax.datasets.splits import CROSS_VALIDATION, ClipInfo
from depthjax.errors import ArgumentError, DatasetError, OutputPathError
from depthjax.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from depthjax.io.recording import escape_path
from depthjax.io.timestamps import create_timestamps
from depthjax.structures import DepthClip
from depthjax.utils.filesystem import compute_fingerprint


class ClipSet:
    """Reads a data set's clips, building it if its files changed or its build is damaged.

    Args:
        dataset: A key of `DATASETS`, or empty to infer it from `source`.
        source: The directory, manifest, archive or URL of the files.
        protocol: A builder config or `CROSS_VALIDATION`; empty for the default config.
        read_options: The topic to read, and a calibration that overrides the files'.

    Attributes:
        clips: The description of every clip, grouped by the data set's predefined splits.
        classes: The class names.
        directory: The directory of the TFDS build.
        title: A short name of the data, for use in directory names.
    """

    def __init__(
        self,
        dataset: str = "",
        source: str = "",
        protocol: str = "",
        read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    ) -> None:
        self.name = resolve_dataset_name(dataset, source)
        self.synthetic = get_builder_class(self.name).IS_SYNTHETIC
        self.protocol = resolve_builder_protocol(self.name, protocol)
        self.source = resolve_source(source)
        self.title = escape_path(Path(self.source).stem).replace("\\", "") or self.name
        self.read_options = read_options
        self._repair_lock = threading.Lock()
        self._open_build()

    def read(self, clip: ClipInfo) -> DepthClip:
        """Returns a uint16 clip with its calibration, and even timestamps if it had any."""
        depth = self._read_depth(clip)
        metadata = self._build.metadata_by_digest[clip.digest]
        return DepthClip(depth, create_timestamps(len(depth), metadata.fps), *metadata.calibration)

    def get_frame_rate(self, clip: ClipInfo) -> float | None:
        """Returns the frames per second, or None if the recording had no timestamps."""
        return self._build.metadata_by_digest[clip.digest].fps

    def get_cache_key(self, clip: ClipInfo) -> str:
        """Returns a key that is equal for two clips only if `read` returns the same for both."""
        metadata = self._build.metadata_by_digest.get(clip.digest)
        properties = [metadata.fps, metadata.calibration.to_json()] if metadata else []
        return compute_fingerprint([clip.digest, *properties])

    def check_output_directory(self, directory: Path) -> None:
        """Raises `OutputPathError` if files written to `directory` would be read as clips."""
        root = Path(self.source).resolve()
        output_path = directory.resolve()
        if not (self.source and root.is_dir() and output_path.is_relative_to(root)):
            return
        # A clip's name is its relative path, so its first component is a class, subject or split.
        input_names = {clip.name.partition("/")[0] for clip in self.clips}
        if output_path == root or output_path.relative_to(root).parts[0] in input_names:
            raise OutputPathError(
                f"--workdir must not be the data directory {self.source} or be among its clips, "
                f"got {directory}. Use another --workdir."
            )

    def _read_depth(self, clip: ClipInfo) -> np.ndarray:
        depth = self._build.read_depth(clip.digest)
        if depth is None:
            with self._repair_lock:
                # Reopen before rebuilding: another process may have replaced the build.
                for force_rebuild in (False, True):
                    if (depth := self._build.read_depth(clip.digest)) is not None:
                        return depth
                    self._open_build(force_rebuild=force_rebuild)
                depth = self._build.read_depth(clip.digest)
        if depth is None:
            raise DatasetError(f"The clip {clip.name} changed while it was in use.")
        return depth

    def _open_build(self, *, force_rebuild: bool = False) -> None:
        builder_class = get_builder_class(self.name)
        self._build = get_or_build_dataset(
            builder_class,
            self.source,
            self.protocol,
            self.read_options,
            force_rebuild=force_rebuild,
        )
        self.directory = self._build.directory
        self.classes = self._build.classes
        self.clips = self._build.clips


def resolve_source(source: str) -> str:
    """Returns `source` as an absolute path, unless it is empty or a URL."""
    if not source or "://" in source:
        return source
    return str(Path(source).expanduser().absolute())


def resolve_builder_protocol(dataset: str, protocol: str) -> str:
    """Returns the builder config for `protocol`. Cross-validation uses the default config."""
    config_names = [config.name for config in get_builder_class(dataset).BUILDER_CONFIGS]
    if protocol in ("", CROSS_VALIDATION):
        return config_names[0] if config_names else ""
    if protocol not in config_names:
        choices = ", ".join([*config_names, CROSS_VALIDATION])
        raise ArgumentError(f"--protocol for {dataset} must be one of {choices}, got '{protocol}'.")
    return protocol
