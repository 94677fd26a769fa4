"""The stored format of a built data set: its metadata rows, its shards and their removal.

Besides TFDS's files, a build has these keys in `metadata.json`:
    sources  the build key, from `ClipBuilder.compute_build_key`
    index    for each split, a row from `serialize_index_row` for each clip, in shard order
    details  a row from `ClipMetadata.to_row` for each clip
"""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tensorflow_datasets as tfds

from depthjax.datasets.duplicates import compute_clip_digest
from depthjax.datasets.entries import Entry
from depthjax.datasets.splits import ClipInfo
from depthjax.io.read_options import CameraCalibration

CompressedDepth = dict[str, Any]  # TFDS's zlib tensor encoding: "value" (bytes) and "shape"

DEFAULT_SPLIT_NAME = "clips"  # the TFDS split of clips without a predefined one
CLIPS_PER_SHARD = 8  # TFDS holds a whole shard in memory while it writes
INFO_FILE_NAME = "dataset_info.json"  # a build is complete if this file exists
_CHECKSUMMED_FORMAT = "array_record"
_BUILD_FILE_PATTERN = re.compile(
    r"\w+-\w+\.(array_record|parquet)-\d+-of-\d+"
    rf"|{INFO_FILE_NAME}|features\.json|metadata\.json|label\.labels\.txt"
)


class ClipMetadata(NamedTuple):
    """The properties of a clip that a build derives from its content."""

    content_key: str  # of the source files, from `compute_content_keys`
    digest: str  # of the decoded depth
    frame_transition_hashes: str
    fps: float | None
    calibration: CameraCalibration  # of the stored uint16 depth

    def to_row(self) -> list[Any]:
        """Returns the stored row, whose order must not change."""
        hashes = self.frame_transition_hashes
        return [self.content_key, self.digest, hashes, self.fps, *self.calibration.to_json()]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "ClipMetadata":
        """Parses the result of `to_row`, or a row without a calibration."""
        content_key, digest, hashes, fps, *values = row
        calibration = CameraCalibration.from_json(values) if values else CameraCalibration()
        return cls(content_key, digest, hashes, fps, calibration)


def serialize_index_row(entry: Entry, digest: str) -> list[str]:
    """Returns a clip's stored index row, whose order must not change."""
    return [entry.name, entry.label, entry.subject, digest]


class PreparedDataset:
    """Random access to the clips of a build, by digest.

    The constructor propagates TFDS's exceptions if the build is missing or damaged.
    """

    def __init__(self, directory: Path) -> None:
        info = tfds.builder_from_directory(directory).info
        self.directory = directory
        self.classes: list[str] = info.features["label"].names
        self.clips: list[ClipInfo] = []
        clip_metadata = map(ClipMetadata.from_row, info.metadata["details"])
        self.metadata_by_content_key = {item.content_key: item for item in clip_metadata}
        self.metadata_by_digest = {
            item.digest: item for item in self.metadata_by_content_key.values()
        }
        self._file_format = info.file_format.value
        self._record_locations: dict[str, tuple[Path, int]] = {}
        for split_name, rows in info.metadata["index"].items():
            shard_names = info.splits[split_name].filenames
            for clip_index, (name, label, subject, digest) in enumerate(rows):
                clip = ClipInfo(
                    name=name,
                    label=label,
                    subject=subject,
                    digest=digest,
                    split="" if split_name == DEFAULT_SPLIT_NAME else split_name,
                    frame_transition_hashes=self.metadata_by_digest[digest].frame_transition_hashes,
                )
                self.clips.append(clip)
                shard_index, record_index = divmod(clip_index, CLIPS_PER_SHARD)
                self._record_locations[digest] = directory / shard_names[shard_index], record_index

    def read_depth(self, digest: str) -> np.ndarray | None:
        """Returns a clip's uint16 depth (T, H, W), or None if it is missing or damaged."""
        compressed_depth = self._read_unverified(digest)
        if compressed_depth is None:
            return None
        try:
            depth = np.empty(compressed_depth["shape"], np.uint16)
            # Several times as fast as TFDS's decoder.
            imagecodecs.deflate_decode(compressed_depth["value"], out=depth.data.cast("B"))
        except (RuntimeError, TypeError, ValueError):
            return None
        return depth if depth.ndim == 3 and compute_clip_digest(depth) == digest else None

    def read_compressed_depth(self, digest: str) -> CompressedDepth | None:
        """Returns a clip for copying into another build, or None if it is missing or damaged."""
        if self._file_format != _CHECKSUMMED_FORMAT and self.read_depth(digest) is None:
            return None
        return self._read_unverified(digest)

    def _read_unverified(self, digest: str) -> CompressedDepth | None:
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            shard_path, record_index = self._record_locations[digest]
            record = _read_record(shard_path, record_index, self._file_format)
            features = tf_example_pb2.Example.FromString(record).features.feature
            (value,) = features["depth/value"].bytes_list.value
            shape = tuple(features["depth/shape"].int64_list.value)
        except MemoryError:
            raise
        except Exception:  # the shard readers and protobuf have no common exception type
            return None
        return {"value": value, "shape": shape}


def open_prepared_dataset(directory: Path) -> PreparedDataset | None:
    """Returns the build in `directory`, or None if it is missing or its metadata is damaged."""
    try:
        return PreparedDataset(directory) if (directory / INFO_FILE_NAME).exists() else None
    except Exception:  # TFDS raises many exception types for damaged files
        return None


def remove_prepared_dataset(directory: Path) -> None:
    """Removes the files that a build writes, and `directory` unless it contains other files."""
    # First, so that an interrupted removal does not leave a build that appears complete.
    (directory / INFO_FILE_NAME).unlink(missing_ok=True)
    for path in directory.glob("*"):
        if _BUILD_FILE_PATTERN.fullmatch(path.name):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()


def get_available_file_format() -> str:
    """Returns the shard format for new builds: ArrayRecord if installed, otherwise Parquet."""
    return "array_record" if find_spec("array_record") else "parquet"


def _read_record(shard_path: Path, record_index: int, file_format: str) -> bytes:
    """Reads one record directly. A TFDS data source would keep every shard open or in memory."""
    if file_format == "parquet":
        from pyarrow.parquet import ParquetFile

        with ParquetFile(shard_path) as file:
            return file.read(use_threads=False).column(0)[record_index].as_py()
    from array_record.python.array_record_module import ArrayRecordReader

    with closing(ArrayRecordReader(str(shard_path))) as reader:
        (record,) = reader.read([record_index])
    return record
