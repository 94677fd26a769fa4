"""The base class of every data set's TFDS builder."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from absl import logging
from natsort import natsorted

from depthjax.datasets.content_hashes import compute_content_keys
from depthjax.datasets.entries import Entry, describe_missing_fields, serialize_entry
from depthjax.datasets.packing import BuildPlan, pack_clips
from depthjax.datasets.prepared import (
    CLIPS_PER_SHARD,
    DEFAULT_SPLIT_NAME,
    get_available_file_format,
    remove_prepared_dataset,
    serialize_index_row,
)
from depthjax.errors import DatasetError, OutputPathError
from depthjax.utils.filesystem import compute_fingerprint
from depthjax.utils.progress import create_progress_bar


class _LocalDatasetInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Skips the network request, since these data sets are not in the TFDS catalog."""


class _DepthFeature(tfds.features.Tensor):
    """A zlib `Tensor` that also accepts a `CompressedDepth`, so that threads can compress."""

    def encode_example(self, example_data: Any) -> Any:
        """Compresses an array, and passes a `CompressedDepth` through."""
        if isinstance(example_data, dict):
            return example_data
        return super().encode_example(example_data)

    @property
    def _fully_qualified_class_name(self) -> str:
        # Stored as the base class, so that TFDS can read a build without depthjax.
        return f"{tfds.features.Tensor.__module__}.Tensor"


class ClipBuilder(tfds.core.ShardBasedBuilder):
    """Builds a data set of depth clips, and rebuilds it whenever its source files change.

    A subclass implements `entries`. Its docstring becomes the TFDS description.

    Args:
        source: The location of the files. Defaults to TFDS's `manual_dir`.
        plan: Entries that are already listed and hashed, to use instead of `source`.
        **options: Keyword arguments for `tfds.core.DatasetBuilder`.
    """

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Pass the directory that contains the clips as --manual_dir."
    CLASSES: ClassVar[tuple[str, ...]] = ()  # empty if the entries define the classes
    CITATION = ""
    HOMEPAGE: str | None = None
    IS_SYNTHETIC = False

    def __init__(self, *, source: str = "", plan: BuildPlan | None = None, **options: Any) -> None:
        self.source = source
        self._precomputed_plan = plan
        super().__init__(**{**options, "file_format": get_available_file_format()})

    @classmethod
    @abc.abstractmethod
    def list_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips in `source` for the builder config `protocol`, without decoding them."""

    @classmethod
    def list_validated_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips, and raises `DatasetError` if only some have a subject or a split."""
        entries = cls.list_entries(source, protocol)
        if problem := next(describe_missing_fields(entries), None):
            raise DatasetError(problem)
        return entries

    @classmethod
    def compute_build_key(cls, plan: BuildPlan, protocol: str) -> str:
        """Returns a fingerprint of the build's content, independent of the files' location."""
        rows = [serialize_entry(entry) for entry in plan.entries]
        return compute_fingerprint([cls.name, str(cls.VERSION), protocol, rows, plan.content_keys])

    @cached_property
    def info(self) -> tfds.core.DatasetInfo:
        """The data set's metadata, cached here so that `_remove_build` can invalidate it."""
        return self._info()

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "depth": _DepthFeature(shape=(None, None, None), dtype=np.uint16, encoding="zlib"),
            "label": tfds.features.ClassLabel(names=self.CLASSES or None),
            "subject": tfds.features.Text(),
            "name": tfds.features.Text(),
        }
        return _LocalDatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("depth", "label"),
            homepage=self.HOMEPAGE,
            citation=self.CITATION,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        """Builds the data set, unless `data_dir` already has a build of the same files."""
        download_config = download_config or tfds.download.DownloadConfig()
        protocol = self.builder_config_name or ""
        plan = self._precomputed_plan
        if plan is None:
            source = self.source or str(download_config.manual_dir or "")
            entries = self.list_validated_entries(source, protocol)
            content_keys, _ = compute_content_keys(entries, {})
            plan = BuildPlan(entries, content_keys)
        self._plan = plan
        self._build_key = self.compute_build_key(plan, protocol)
        if self.data_path.exists() and self.info.metadata.get("sources") != self._build_key:
            logging.info("The source files have changed; rebuilding the data set.")
            self._remove_build()
        download_config = download_config.replace(try_download_gcs=False)
        super().download_and_prepare(download_config=download_config, **options)

    def _log_download_bytes(self) -> None:
        """Suppresses TFDS's message, because standard output is reserved for results."""

    _log_download_done = _log_download_bytes

    def _remove_build(self) -> None:
        remove_prepared_dataset(Path(self.data_dir))
        if self.data_path.exists():
            raise OutputPathError(
                f"Cannot rebuild {self.data_dir}: it contains files that are not part of the "
                "build. Move them elsewhere."
            )
        del self.info  # it was loaded from the removed files
        self.info.set_file_format(get_available_file_format())

    def _shard_iterators_per_split(
        self, dl_manager: tfds.download.DownloadManager
    ) -> Mapping[str, Sequence[Callable[[], Iterator[Any]]]]:
        if not self.CLASSES:
            labels = {entry.label for entry in self._plan.entries}
            self.info.features["label"].names = natsorted(labels)
        entries_by_split: dict[str, list[Entry]] = {}
        for entry in self._plan.entries:
            entries_by_split.setdefault(entry.split or DEFAULT_SPLIT_NAME, []).append(entry)

        # These rows let a run split the clips, and look them up in caches, without decoding any.
        # They are filled in as the shards are written.
        index_rows: dict[str, list[list[str]]] = {name: [] for name in entries_by_split}
        metadata_rows: list[list[Any]] = []
        self.info.metadata.update(sources=self._build_key, index=index_rows, details=metadata_rows)

        ordered_entries = [entry for entries in entries_by_split.values() for entry in entries]
        packed_clips = pack_clips(self._plan, ordered_entries, Path(self.data_dir))
        remaining_clips = zip(ordered_entries, packed_clips, strict=True)
        progress_bar = create_progress_bar("Building", len(ordered_entries))

        def generate_shard(split_name: str, clip_count: int) -> Iterator[Any]:
            for entry, (depth, metadata) in islice(remaining_clips, clip_count):
                index_rows[split_name].append(serialize_index_row(entry, metadata.digest))
                metadata_rows.append(metadata.to_row())
                annotations = {"label": entry.label, "subject": entry.subject, "name": entry.name}
                yield entry.name, {"depth": depth, **annotations}
                progress_bar.update()
            if progress_bar.n == len(ordered_entries):
                progress_bar.close()

        return {
            split_name: [
                partial(generate_shard, split_name, min(CLIPS_PER_SHARD, len(entries) - start))
                for start in range(0, len(entries), CLIPS_PER_SHARD)
            ]
            for split_name, entries in entries_by_split.items()
        }
