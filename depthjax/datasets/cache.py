"""The cache of built data sets. A build is named by its content, so copies of the data share it.

Each source (a host, a path and the build options) has a JSON record in `datasets/sources`, which
references the builds that it needs. A build is removed with its last reference.
"""

import json
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds
from absl import logging

from depthjax.datasets.builders.base import ClipBuilder
from depthjax.datasets.content_hashes import compute_content_keys
from depthjax.datasets.entries import apply_read_options
from depthjax.datasets.packing import BuildPlan
from depthjax.datasets.prepared import (
    INFO_FILE_NAME,
    PreparedDataset,
    open_prepared_dataset,
    remove_prepared_dataset,
)
from depthjax.io.read_options import ReadOptions
from depthjax.utils.filesystem import compute_fingerprint, get_cache_directory, write_text

# The stored keys:
#   host, source  where the files are
#   recipe        [builder name, protocol, topic], and the calibration if the user specified one
#   hashes        the `HashCache` of the files
#   keys          the content key of each clip
#   builds        the directory names of the referenced builds
SourceRecord = dict[str, Any]

_RECORD_EXPIRY_SECONDS = 30 * 24 * 3600


def get_or_build_dataset(
    builder_class: type[ClipBuilder],
    source: str,
    protocol: str,
    options: ReadOptions,
    *,
    force_rebuild: bool = False,
) -> PreparedDataset:
    """Returns the build of the current content of `source`, building it if necessary."""
    identity = {
        "host": platform.node(),
        "source": source,
        "recipe": [builder_class.name, protocol, options.topic],
    }
    if any(options.calibration):  # each calibration keeps its own build
        identity["recipe"] = [*identity["recipe"], options.calibration.to_json()]
    record_path = _get_records_directory() / f"{compute_fingerprint(identity)}.json"
    with filelock.FileLock(record_path.with_suffix(".lock")):
        entries = builder_class.list_validated_entries(source, protocol)
        entries = apply_read_options(entries, options)
        old_record = _read_record(record_path)
        content_keys, hashes = compute_content_keys(entries, old_record["hashes"])
        plan = BuildPlan(entries, content_keys)
        build_name = f"{builder_class.name}-{builder_class.compute_build_key(plan, protocol)}"
        record = {**identity, "hashes": hashes, "keys": content_keys, "builds": [build_name]}
        if build_name not in old_record["builds"]:
            # Referenced before it exists, so that it is cleaned up even if this process is killed.
            build_names = [*old_record["builds"], build_name]
            write_text(record_path, json.dumps({**old_record, **record, "builds": build_names}))

        build_directory = _get_build_directory(build_name)
        with _create_build_lock(build_name):
            dataset = None if force_rebuild else open_prepared_dataset(build_directory)
            if dataset is None:
                dataset = _rebuild_dataset(builder_class, protocol, plan, build_directory)

        if record == old_record:
            record_path.touch()  # postpones its expiry
        else:
            write_text(record_path, json.dumps(record))
            released_builds = _remove_stale_records(record_path, record)
            _remove_unreferenced_builds({*old_record["builds"], *released_builds})
    return dataset


def _get_records_directory() -> Path:
    return get_cache_directory("datasets", "sources")


def _get_build_directory(build_name: str) -> Path:
    return get_cache_directory("datasets") / build_name


def _get_temporary_directory(build_directory: Path) -> Path:
    return build_directory.with_name(f".incomplete.{build_directory.name}")


def _create_build_lock(build_name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(get_cache_directory("datasets") / f"{build_name}.lock")


def _read_record(path: Path) -> SourceRecord:
    """Returns the record at `path`, or an empty one if the file is missing or corrupt."""
    empty_record: SourceRecord = {"hashes": {}, "keys": [], "builds": []}
    try:
        return empty_record | json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, TypeError):
        return empty_record


def _read_all_records() -> dict[Path, SourceRecord]:
    return {path: _read_record(path) for path in _get_records_directory().glob("[!.]*.json")}


def _open_overlapping_builds(content_keys: list[str]) -> Iterator[PreparedDataset]:
    """Yields the builds that contain at least one of `content_keys`."""
    requested_keys = set(content_keys)
    build_names: set[str] = set()
    for record in _read_all_records().values():
        if requested_keys.intersection(record["keys"]):
            build_names.update(record["builds"])
    for build_name in sorted(build_names):
        if dataset := open_prepared_dataset(_get_build_directory(build_name)):
            yield dataset


def _rebuild_dataset(
    builder_class: type[ClipBuilder], protocol: str, plan: BuildPlan, build_directory: Path
) -> PreparedDataset:
    """Replaces any build in `build_directory`, copying the clips that other builds contain."""
    if (build_directory / INFO_FILE_NAME).exists():
        logging.warning("The built data set in %s is damaged; rebuilding it.", build_directory)
    remove_prepared_dataset(build_directory)
    plan = plan._replace(reusable_builds=list(_open_overlapping_builds(plan.content_keys)))

    temporary_directory = _get_temporary_directory(build_directory)
    shutil.rmtree(temporary_directory, ignore_errors=True)
    tfds.disable_progress_bar()
    try:
        builder = builder_class(plan=plan, data_dir=temporary_directory, config=protocol or None)
        builder.download_and_prepare()
        build_directory.mkdir(exist_ok=True)
        # The info file moves last, because it marks the build as complete.
        paths = sorted(Path(builder.data_dir).iterdir(), key=lambda p: p.name == INFO_FILE_NAME)
        for path in paths:
            path.replace(build_directory / path.name)
    except RuntimeError as error:  # ArrayRecord raises it instead of OSError
        cause = str(error).partition(";")[0]
        raise OSError(f"Cannot build {build_directory}: {cause}.") from error
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
    return PreparedDataset(build_directory)


def _remove_stale_records(current_path: Path, current_record: SourceRecord) -> list[str]:
    """Removes the records of this data's previous locations, and returns their build names.

    Another record describes the same data if it has the same options, and more than half of its
    clips are in `current_record`. It is stale if its source no longer exists, or if it has expired.
    """
    current_keys = set(current_record["keys"])
    build_names = []
    for path, record in _read_all_records().items():
        if path == current_path or record.get("recipe") != current_record["recipe"]:
            continue
        common_count = len(current_keys.intersection(record["keys"]))
        if 2 * common_count <= len(record["keys"]):
            continue
        with suppress(FileNotFoundError):
            is_local = record["host"] == current_record["host"] and "://" not in record["source"]
            has_moved = is_local and not Path(record["source"]).exists()
            if has_moved or time.time() - path.stat().st_mtime > _RECORD_EXPIRY_SECONDS:
                path.unlink()
                path.with_suffix(".lock").unlink(missing_ok=True)
                build_names += record["builds"]
    return build_names


def _remove_unreferenced_builds(build_names: set[str]) -> None:
    """Removes each of `build_names` that no record references and no process has locked."""
    for build_name in build_names:
        lock = _create_build_lock(build_name)
        with suppress(filelock.Timeout), lock.acquire(blocking=False):
            if any(build_name in record["builds"] for record in _read_all_records().values()):
                continue
            build_directory = _get_build_directory(build_name)
            remove_prepared_dataset(build_directory)
            shutil.rmtree(_get_temporary_directory(build_directory), ignore_errors=True)
            with suppress(OSError):
                Path(lock.lock_file).unlink()
