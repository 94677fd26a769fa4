"""The cache of builds: reuse, incremental rebuilds, cleanup and the stored format."""

import errno
import json
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import ROOT, make_tiny_clip, write_bin, write_frames

from depthjax.datasets import cache, reading
from depthjax.datasets.builders import base
from depthjax.datasets.builders.user_clips import UserClips
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.content_hashes import compute_content_keys
from depthjax.datasets.duplicates import compute_clip_digest
from depthjax.datasets.entries import Entry
from depthjax.datasets.prepared import ClipMetadata
from depthjax.errors import OutputPathError
from depthjax.io.readers import bag_parts


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """Ten clips of class "a", named by seed, with an empty cache. Clip 0 is a frame directory."""
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    write_frames(tmp_path / "clips" / "a" / "0", make_tiny_clip(0))
    for seed in range(1, 10):
        write_clip(tmp_path / "clips", seed)
    return tmp_path / "clips"


@pytest.fixture
def decoded_names(monkeypatch):
    """Records the name of each file that is decoded."""
    names = []
    read_depth_clip = reading.read_depth_clip

    def record_and_read(source):
        names.append(source.path.name)
        return read_depth_clip(source)

    monkeypatch.setattr(reading, "read_depth_clip", record_and_read)
    return names


def write_clip(data_directory, seed):
    np.save(data_directory / "a" / f"{seed}.npy", make_tiny_clip(seed))


def open_clip_set(source):
    return ClipSet(source=str(source))


def list_builds(tmp_path):
    return sorted(path.parent for path in tmp_path.glob("cache/**/dataset_info.json"))


def open_tfds_source(build_directory):
    return tfds.builder_from_directory(build_directory).as_data_source("clips")


def build_with_tfds(data_directory):
    builder = UserClips(source=str(data_directory), data_dir=data_directory.with_name("tfds"))
    builder.download_and_prepare()
    return builder


def assert_clips_equal(clip_set, seeds):
    actual = [clip_set.read(clip).depth for clip in clip_set.clips]
    np.testing.assert_array_equal(actual, [make_tiny_clip(seed) for seed in seeds])


def test_build_is_reused_after_chmod_copy_and_move(
    data_directory, decoded_names, tmp_path, monkeypatch
):
    build_directory = open_clip_set(data_directory).directory
    monkeypatch.setattr(cache, "_rebuild_dataset", None)
    (data_directory / "a" / "1.npy").chmod(0o600)
    (data_directory / "a" / "0" / ".DS_Store").touch()
    assert open_clip_set(data_directory).directory == build_directory
    copied_directory = shutil.copytree(data_directory, tmp_path / "copy")
    assert open_clip_set(copied_directory).directory == build_directory
    moved_directory = data_directory.rename(tmp_path / "moved")
    assert open_clip_set(moved_directory).directory == build_directory
    assert len(decoded_names) == 10
    assert list_builds(tmp_path) == [build_directory]


def test_rebuild_decodes_only_changed_clips_and_replaces_previous_build(
    data_directory, decoded_names, tmp_path
):
    open_clip_set(data_directory)
    decoded_names.clear()
    write_clip(data_directory, 10)
    open_clip_set(data_directory)
    moved_directory = data_directory.rename(tmp_path / "moved")
    (moved_directory / "a").rename(moved_directory / "b")
    np.save(moved_directory / "b" / "3.npy", make_tiny_clip(33))

    clip_set = open_clip_set(moved_directory)

    assert decoded_names == ["10.npy", "3.npy"]
    assert list_builds(tmp_path) == [clip_set.directory]
    assert_clips_equal(clip_set, [0, 1, 2, 33, *range(4, 11)])
    assert open_tfds_source(clip_set.directory)[3]["name"] == b"b/3.npy"


def test_build_is_kept_while_another_host_references_it(
    data_directory, decoded_names, tmp_path, monkeypatch
):
    def build_on_host(host_name, *, has_extra_clip):
        monkeypatch.setattr(platform, "node", lambda: host_name)
        local_directory = tmp_path / "local"
        shutil.rmtree(local_directory, ignore_errors=True)
        shutil.copytree(data_directory, local_directory)
        if has_extra_clip:
            write_clip(local_directory, 10)
        return open_clip_set(local_directory).directory

    first_build = build_on_host("one", has_extra_clip=False)
    assert build_on_host("two", has_extra_clip=False) == first_build
    second_build = build_on_host("two", has_extra_clip=True)
    assert list_builds(tmp_path) == sorted([first_build, second_build])
    assert build_on_host("one", has_extra_clip=True) == second_build
    assert list_builds(tmp_path) == [second_build]
    assert len(decoded_names) == 11


def test_renaming_frame_file_invalidates_build(data_directory):
    open_clip_set(data_directory)
    (data_directory / "a" / "0" / "1.png").rename(data_directory / "a" / "0" / "4.png")
    clip_set = open_clip_set(data_directory)
    actual = clip_set.read(clip_set.clips[0]).depth
    np.testing.assert_array_equal(actual, make_tiny_clip(0)[[1, 2, 0]])


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_rebuild_does_not_copy_damaged_clips(data_directory, file_format, monkeypatch):
    monkeypatch.setattr(base, "get_available_file_format", lambda: file_format)
    shard_paths = list(open_clip_set(data_directory).directory.glob(f"*.{file_format}-*"))
    assert len(shard_paths) == 2
    for path in shard_paths:
        content = bytearray(path.read_bytes())
        content[300:310] = bytes(10)
        path.write_bytes(content)
    write_clip(data_directory, 10)

    examples = open_tfds_source(open_clip_set(data_directory).directory)

    actual = [example["depth"] for example in examples]
    np.testing.assert_array_equal(actual, [make_tiny_clip(seed) for seed in range(11)])


def test_cleanup_removes_only_build_files(data_directory, tmp_path):
    build_directory = open_clip_set(data_directory).directory
    backup_directory = build_directory.with_name(f"{build_directory.name}_backup")
    shutil.copytree(build_directory, backup_directory)
    (build_directory / "notes.txt").write_text("a user's file")
    (build_directory / "metadata.json").write_text("damaged")
    assert_clips_equal(open_clip_set(data_directory), range(10))
    (data_directory / "a" / "9.npy").unlink()

    clip_set = open_clip_set(data_directory)

    assert [path.name for path in build_directory.iterdir()] == ["notes.txt"]
    assert list_builds(tmp_path) == sorted([backup_directory, clip_set.directory])


def test_write_failure_keeps_previous_build_and_removes_temporary_files(data_directory, tmp_path):
    build_directory = open_clip_set(data_directory).directory
    write_clip(data_directory, 10)
    script = """
import resource, sys
from depthjax.cli.main import main
import depthjax.datasets.builders.user_clips
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, "build", f"--data={data_directory}"]

    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 1
    assert os.strerror(errno.EFBIG) in result.stderr
    assert "Traceback" not in result.stderr
    assert list_builds(tmp_path) == [build_directory]
    assert not list(build_directory.parent.glob("*incomplete*"))
    clip_set = open_clip_set(data_directory)
    assert_clips_equal(clip_set, range(11))
    assert list_builds(tmp_path) == [clip_set.directory]


def test_tfds_opens_build_of_previous_release():
    builder = tfds.builder_from_directory(ROOT / "tests" / "data" / "built")
    examples = list(builder.as_data_source("clips"))
    classes = builder.info.features["label"].names
    np.testing.assert_array_equal(
        [example["depth"] for example in examples], [make_tiny_clip(seed) for seed in range(3)]
    )
    assert [(classes[row["label"]], row["subject"], row["name"]) for row in examples] == [
        ("a", b"1", b"a/s1.npy"),
        ("a", b"2", b"a/s2.npy"),
        ("b", b"3", b"b/s3.npy"),
    ]


def test_tfds_builder_rebuilds_after_source_change(data_directory):
    assert build_with_tfds(data_directory).info.splits["clips"].num_examples == 10
    (data_directory / "a" / "9.npy").unlink()
    assert build_with_tfds(data_directory).info.splits["clips"].num_examples == 9


def test_tfds_builder_does_not_delete_unrelated_files(data_directory):
    unrelated_path = build_with_tfds(data_directory).data_path / "notes.txt"
    unrelated_path.touch()
    (data_directory / "a" / "8.npy").unlink()
    with pytest.raises(OutputPathError):
        build_with_tfds(data_directory)
    assert unrelated_path.exists()


def test_clip_digest_matches_stored_runs():
    depth = np.arange(24, dtype=np.uint16).reshape(2, 3, 4)
    assert compute_clip_digest(depth) == "af2994bccce9c61c2b78f2549569963a"


def test_build_key_and_metadata_match_stored_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    write_bin(tmp_path / "r.bin", np.arange(1, 769).reshape(4, 12, 16))
    (tmp_path / "m.csv").write_text(
        "path,label,subject,split,start,end,fps,crop_left\nr.bin,a,1,train,0,0.5,5,2\n"
    )
    build_directory = open_clip_set(tmp_path / "m.csv").directory
    # Existing builds are reused only while these values stay the same.
    build_key = "a79d1c5cb35cb908e7de6546"
    digest = "413837cdb357bad4fd33da4a5e0f4169"
    clip_name = "r.bin (seconds 0 to 0.5, columns 2 to the edge)"
    assert build_directory.name == f"user_clips-{build_key}"
    assert json.loads((build_directory / "metadata.json").read_text()) == {
        "sources": build_key,
        "index": {"train": [[clip_name, "a", "1", digest]]},
        "details": [["081cffb408e4ccb30a4ab93b", digest, "41ec398f3a1c488c", 5.0, None, None]],
    }


def test_stored_metadata_row_without_calibration_is_parsed():
    metadata = ClipMetadata.from_row(["key", "digest", "hashes", 30.0])
    assert (metadata.fps, metadata.calibration) == (30.0, (None, None))


def test_content_key_covers_every_part_of_split_bag(tmp_path, monkeypatch):
    parts = [tmp_path / "take_0.bag", tmp_path / "take_1.bag"]
    monkeypatch.setattr(bag_parts, "list_bag_parts", lambda path: parts)
    for part in parts:
        part.write_bytes(b"original")
    entries = [Entry(parts[0], "take", "a")]
    original_keys, hashes = compute_content_keys(entries, {})
    parts[1].write_bytes(b"modified part")
    assert compute_content_keys(entries, hashes)[0] != original_keys


def test_content_key_covers_frame_index_beside_directory(tmp_path):
    (tmp_path / "depth").mkdir()
    entries = [Entry(tmp_path / "depth", "take", "a")]
    (tmp_path / "depth.txt").write_text("1.0 depth/1.png\n")
    original_keys, hashes = compute_content_keys(entries, {})
    (tmp_path / "depth.txt").write_text("1.25 depth/1.png\n")
    assert compute_content_keys(entries, hashes)[0] != original_keys
