"""Indexes the messages of a bag's storage files: ROS 1, SQLite or MCAP."""

import functools
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from absl import logging

from depthjax.errors import DamagedFileError
from depthjax.io.readers import bag_mcap, bag_parts
from depthjax.io.readers.bag_messages import IndexEntry, import_zstd
from depthjax.io.recording import escape_path

BagIndex = dict[str, list[IndexEntry]]  # each non-empty topic's messages, in write order


def index_bag(path: Path, message_types: tuple[str, ...], exit_stack: ExitStack) -> BagIndex:
    """Indexes the messages that have one of `message_types`, in all the files of a recording.

    The entries are readable until `exit_stack` is closed.
    """
    files = _list_storage_files(path) if path.is_dir() else bag_parts.list_bag_parts(path)
    scanners = {".bag": _scan_ros1, ".db3": _scan_sqlite, ".mcap": _scan_mcap}
    index: BagIndex = {}
    has_message = False
    for file in files:
        storage_file = _decompress_file(file, exit_stack) if file.suffix == ".zstd" else file
        for entry in scanners[storage_file.suffix.lower()](storage_file, exit_stack):
            has_message = True
            if entry.message_type in message_types:
                index.setdefault(entry.topic, []).append(entry)
    if not has_message:
        raise DamagedFileError("it is empty or truncated: expected a complete message, got none")
    return index


def find_unfinished_file(directory: Path) -> Path | None:
    """Returns NAME/NAME_0.mcap if a killed recorder left it truncated, with no other file."""
    path = directory / f"{directory.resolve().name}_0.mcap"
    if list(directory.glob("[!.]*")) != [path] or not path.is_file():
        return None
    with path.open("rb") as file:
        return path if bag_mcap.is_truncated(file) else None


def _list_storage_files(directory: Path) -> list[Path]:
    from ruamel.yaml import YAML

    if unfinished_file := find_unfinished_file(directory):
        return [unfinished_file]
    metadata = YAML(typ="safe").load(directory / "metadata.yaml")["rosbag2_bagfile_information"]
    files = [directory / Path(name).name for name in metadata["relative_file_paths"]]
    for file in files:
        if not file.is_file():
            raise DamagedFileError(f"metadata.yaml lists {file.name}, which does not exist")
    return files


def _decompress_file(path: Path, exit_stack: ExitStack) -> Path:
    temporary_path = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
    with import_zstd().open(path) as compressed_file, temporary_path.open("wb") as output_file:
        shutil.copyfileobj(compressed_file, output_file)
    return temporary_path


def _scan_ros1(path: Path, exit_stack: ExitStack) -> Iterator[IndexEntry]:
    from rosbags.rosbag1 import Reader

    reader = exit_stack.enter_context(Reader(path))

    def read_data(connection: Any, record: Any) -> bytes:
        # rosbags has no random access, but it yields exactly the records in its index.
        reader.indexes[connection.id] = [record]
        ((_, _, data),) = reader.messages([connection])
        return data

    records = [(item, record) for item in reader.connections for record in reader.indexes[item.id]]
    records.sort(key=lambda pair: (pair[1].chunk_pos, pair[1].offset))
    for connection, record in records:
        read_record = functools.partial(read_data, connection, record)
        yield IndexEntry(connection.topic, connection.msgtype, False, record.time, read_record)


def _scan_sqlite(path: Path, exit_stack: ExitStack) -> Iterator[IndexEntry]:
    uri = f"{path.resolve().as_uri()}?immutable=1"  # creates no lock or journal file
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    exit_stack.enter_context(closing(database))

    def read_data(row_id: int) -> bytes:
        (data,) = database.execute("SELECT data FROM messages WHERE id = ?", [row_id]).fetchone()
        return bytes(data)

    topics = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
    rows = database.execute("SELECT id, topic_id, timestamp FROM messages ORDER BY id")
    for row_id, topic_id, timestamp in rows:
        topic, message_type = topics[topic_id]
        yield IndexEntry(topic, message_type, True, timestamp, functools.partial(read_data, row_id))


def _scan_mcap(path: Path, exit_stack: ExitStack) -> Iterator[IndexEntry]:
    file = bag_mcap.McapFile(exit_stack.enter_context(path.open("rb")))
    if file.is_truncated:
        logging.warning("%s is truncated. Reading its complete messages.", escape_path(path))
    return file.scan_messages()
