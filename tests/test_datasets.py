"""The builder of each data set, and `check_dataset`."""

import http.server
import io
import os
import subprocess
import sys
import threading
import zipfile
from collections import Counter
from functools import partial

import numpy as np
import pytest
import scipy.io
import tensorflow_datasets as tfds
from helpers import make_tiny_clip, write_bin, write_frames

from depthjax.datasets.builders.dha import Dha
from depthjax.datasets.builders.msr_action3d import MsrAction3d
from depthjax.datasets.builders.utd_mhad import UtdMhad
from depthjax.datasets.check import check_dataset
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.directory import read_directory
from depthjax.datasets.reading import read_entries
from depthjax.errors import (
    DamagedFileError,
    DatasetError,
    EmptyClipError,
    MissingFileError,
    UnsupportedFormatError,
)


def encode_mat(clip):
    buffer = io.BytesIO()
    scipy.io.savemat(buffer, {"d_depth": clip.transpose(1, 2, 0)})
    return buffer.getvalue()


def write_msr_data(root):
    (root / "Depth" / "more").mkdir(parents=True)
    write_bin(root / "Depth" / "a01_s01_e01_sdepth.bin", make_tiny_clip(1))
    mat_path = root / "Depth" / "more" / "a20_s02_e03_sdepth.mat"
    mat_path.write_bytes(encode_mat(make_tiny_clip(2, 5)))
    write_bin(root / "a02_s03_e02_sdepth.bin", make_tiny_clip(3))  # excluded from odd_even
    return root


def assert_clip_equal(clip_set, clip_index, expected):
    np.testing.assert_array_equal(clip_set.read(clip_set.clips[clip_index]).depth, expected)


@pytest.fixture
def msr_directory(tmp_path):
    return write_msr_data(tmp_path)


@pytest.fixture
def utd_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "Depth.zip", "w") as archive:
        for seed, name in enumerate(["Depth/a1_s1_t1_depth.mat", "../../a27_s2_t4_depth.mat"]):
            archive.writestr(name, encode_mat(make_tiny_clip(seed)))
        archive.writestr("../escaped.txt", "x")
    return tmp_path / "Depth.zip"


@pytest.fixture
def server_url(tmp_path):
    """Serves `tmp_path` on the loopback interface."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        serve = partial(server.serve_forever, poll_interval=0.01)
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def dha_directory(tmp_path):
    for label in Dha.CLASSES:
        class_directory = tmp_path / label.title().replace("-", "").replace("SideClap", "SideClip")
        class_directory.mkdir()
        for subject in range(1, 22):
            (class_directory / f"person_{subject}.npy").touch()
    return tmp_path


@pytest.fixture
def nested_directory(tmp_path):
    write_frames(tmp_path / "sit" / "subject_02" / "take1", make_tiny_clip(0))
    write_frames(tmp_path / "wave" / "anna_s7", make_tiny_clip(1), "{}.tif")
    np.save(tmp_path / "wave" / "S01.npy", make_tiny_clip(2))
    (tmp_path / "wave" / "notes.txt").touch()
    return tmp_path


@pytest.fixture
def invalid_directory(tmp_path):
    """One valid clip, its duplicate, a blank clip, an empty directory and a damaged file."""
    write_frames(tmp_path / "a" / "s1", make_tiny_clip(0))
    np.save(tmp_path / "a" / "s2.npy", make_tiny_clip(0) / 1000)
    np.save(tmp_path / "a" / "s3.npy", np.zeros_like(make_tiny_clip(0)))
    (tmp_path / "b" / "s1").mkdir(parents=True)
    (tmp_path / "b" / "s2.mat").write_text("damaged")
    return tmp_path


def test_msr_builder_parses_file_names(msr_directory):
    clips = ClipSet("msr_action3d", str(msr_directory)).clips
    assert [(clip.label, clip.subject, clip.split) for clip in clips] == [
        ("high arm wave", "1", "train"),
        ("pick up and throw", "2", "test"),
    ]


def test_msr_builder_warns_of_missing_clips(msr_directory, caplog):
    ClipSet("msr_action3d", str(msr_directory))
    warnings = [record.args[:3] for record in caplog.records if record.levelname == "WARNING"]
    assert ("MSRAction3D", 2, 557) in warnings


def test_tfds_reads_msr_build_losslessly(msr_directory):
    builder = tfds.builder_from_directory(ClipSet("msr_action3d", str(msr_directory)).directory)
    example = builder.as_data_source("test")[0]
    np.testing.assert_array_equal(example["depth"], make_tiny_clip(2, 5))
    assert example["label"] == 19
    assert "Wanqing" in builder.info.citation


def test_build_command_does_not_import_tensorflow(msr_directory):
    script = (
        "import sys; from depthjax.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    arguments = ["build", "--dataset=msr_action3d", f"--data={msr_directory}"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "2 clips" in output
    assert "20 classes" in output


def test_unchanged_files_are_not_rebuilt(msr_directory):
    def get_build_time():
        build_directory = ClipSet("msr_action3d", str(msr_directory)).directory
        return (build_directory / "dataset_info.json").stat().st_mtime_ns

    first_build_time = get_build_time()
    assert get_build_time() == first_build_time


def test_changed_file_with_preserved_mtime_is_rebuilt(msr_directory):
    ClipSet("msr_action3d", str(msr_directory))
    path = msr_directory / "Depth" / "a01_s01_e01_sdepth.bin"
    original_stat = path.stat()
    write_bin(path, make_tiny_clip(9))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert_clip_equal(ClipSet("msr_action3d", str(msr_directory)), 0, make_tiny_clip(9))


@pytest.mark.parametrize(
    "pattern", ["*train.array_record*", "dataset_info.json", "metadata.json", "features.json"]
)
def test_truncated_build_file_is_rebuilt(msr_directory, pattern):
    (path,) = ClipSet("msr_action3d", str(msr_directory)).directory.glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    assert_clip_equal(ClipSet("msr_action3d", str(msr_directory)), 0, make_tiny_clip(1))


@pytest.mark.parametrize(
    ("protocol", "train_count", "test_count"),
    [
        ("odd_even", 284, 273),
        ("odd_even_all", 292, 275),
        ("first_five", 270, 297),
        ("as1", 114, 105),
        ("as2", 116, 112),
        ("as3", 111, 111),
    ],
)
def test_msr_protocol_split_sizes_on_real_data(
    real_data, protocol, train_count, test_count, caplog
):
    entries = MsrAction3d.list_entries(str(real_data / "msr_action3d"), protocol)
    assert Counter(entry.split for entry in entries) == {"train": train_count, "test": test_count}
    assert "MSRAction3D" not in caplog.text


def test_utd_builder_lists_clips_in_archive(utd_archive):
    entries = UtdMhad.list_entries(str(utd_archive), "")
    assert [(entry.label, entry.split) for entry in entries] == [
        ("swipe left", "train"),
        ("squat", "test"),
    ]


def test_utd_builder_extracts_only_into_output_directory(utd_archive):
    entries = UtdMhad.list_entries(str(utd_archive), "")
    output_directory = entries[0].path.parent
    assert sorted(output_directory.iterdir()) == sorted(entry.path for entry in entries)
    assert not list(output_directory.parents[1].rglob("escaped.txt"))


def test_utd_builder_downloads_default_url(utd_archive, server_url, monkeypatch):
    monkeypatch.setattr(UtdMhad, "DOWNLOAD_URL", f"{server_url}/{utd_archive.name}")
    assert_clip_equal(ClipSet("utd_mhad"), 1, make_tiny_clip(1))


def test_utd_download_reports_http_status(server_url):
    with pytest.raises(MissingFileError, match=r"\b404\b"):
        UtdMhad.list_entries(f"{server_url}/absent.zip", "")


def test_utd_download_rejects_non_zip_response(server_url, tmp_path):
    (tmp_path / "clip.mat").write_bytes(encode_mat(make_tiny_clip(0)))
    with pytest.raises(UnsupportedFormatError, match=r"clip\.mat"):
        UtdMhad.list_entries(f"{server_url}/clip.mat", "")


def test_dha_builder_lists_every_class_and_subject(dha_directory):
    entries = Dha.list_entries(str(dha_directory), "")
    assert Counter(entry.split for entry in entries) == {"train": 253, "test": 230}
    assert Counter(entry.label for entry in entries) == dict.fromkeys(Dha.CLASSES, 21)


def test_dha_builder_warns_of_missing_clip(dha_directory, caplog):
    (dha_directory / "LegKick" / "person_4.npy").unlink()
    Dha.list_entries(str(dha_directory), "")
    assert [record.args for record in caplog.records] == [("DHA", 482, 483, "leg-kick/s04")]


def test_dha_builder_reads_manifest(tmp_path):
    np.save(tmp_path / "x.npy", make_tiny_clip(0))
    (tmp_path / "dha.csv").write_text("path,label,subject\nx.npy,Tai Chi,3\n")
    clip_set = ClipSet("dha", str(tmp_path / "dha.csv"))
    assert [(clip.label, clip.subject) for clip in clip_set.clips] == [("tai-chi", "3")]
    assert_clip_equal(clip_set, 0, make_tiny_clip(0))


def test_user_builder_finds_nested_clips(nested_directory):
    clips = ClipSet(source=str(nested_directory)).clips
    assert sorted((clip.name, clip.label, clip.subject) for clip in clips) == [
        ("sit/subject_02/take1", "sit", "2"),
        ("wave/S01.npy", "wave", "1"),
        ("wave/anna_s7", "wave", "7"),
    ]


def test_user_builder_detects_added_class(nested_directory):
    ClipSet(source=str(nested_directory))
    write_frames(nested_directory / "run" / "s3", make_tiny_clip(3))
    assert ClipSet(source=str(nested_directory)).classes == ["run", "sit", "wave"]


def test_user_builder_rejects_partially_known_subjects(nested_directory):
    np.save(nested_directory / "wave" / "anonymous.npy", make_tiny_clip(4))
    with pytest.raises(DatasetError, match=r"subject.*wave/anonymous\.npy"):
        ClipSet(source=str(nested_directory))


def test_check_reports_every_problem(invalid_directory):
    problems = check_dataset("", str(invalid_directory)).problems
    expected_names = ["a/s3.npy", "b/s1", "b/s2.mat", "a/s2.npy"]
    for expected_name, problem in zip(expected_names, problems, strict=True):
        assert expected_name in problem


def test_check_counts_invalid_clips_too(invalid_directory):
    report = check_dataset("", str(invalid_directory))
    assert report.clip_counts_by_class == {"a": 3, "b": 2}
    assert report.clip_counts_by_subject == {"1": 2, "2": 2, "3": 1}


def test_read_entries_yields_error_for_each_invalid_clip(invalid_directory):
    results = read_entries(read_directory(invalid_directory), lambda entry, clip: None)
    assert {entry.name: type(result) for entry, result in results if result} == {
        "a/s3.npy": EmptyClipError,
        "b/s1": EmptyClipError,
        "b/s2.mat": DamagedFileError,
    }


def test_build_raises_first_clip_error(invalid_directory):
    with pytest.raises(EmptyClipError, match=r"s3\.npy"):
        ClipSet(source=str(invalid_directory))
