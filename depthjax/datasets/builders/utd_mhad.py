"""The builder for UTD-MHAD's depth clips."""

import re
import shutil
import zipfile
import zlib
from itertools import product
from pathlib import Path, PurePosixPath
from typing import ClassVar

import requests
import tensorflow_datasets as tfds

from depthjax.datasets.builders import base, benchmark
from depthjax.datasets.entries import Entry
from depthjax.errors import (
    DamagedFileError,
    DepthjaxError,
    MissingFileError,
    UnsupportedFormatError,
)
from depthjax.io import validation
from depthjax.utils.filesystem import atomic_write, compute_fingerprint, get_cache_directory
from depthjax.utils.progress import create_progress_bar

_FILE_NAME_PATTERN = r"a(\d+)_s(\d+)_t(\d+)_depth\.mat"
# Clip IDs are (action, subject, trial).
_ALL_IDS = set(product(range(1, 28), range(1, 9), range(1, 5)))
_UNRECORDED_IDS = {(8, 1, 4), (23, 6, 4), (27, 8, 4)}
_DOWNLOAD_TIMEOUT_SECONDS = 30
_DOWNLOAD_CHUNK_BYTES = 2**20


class UtdMhad(base.ClipBuilder):
    """27 actions by 8 subjects, with the background removed. Depth is in millimeters."""

    HOMEPAGE = "https://personal.utdallas.edu/~kehtar/UTD-MHAD.html"
    DOWNLOAD_URL = "http://www.utdallas.edu/~kehtar/UTD-MAD/Depth.zip"
    CITATION = """@inproceedings{chen2015utd,
  title={UTD-MHAD: A multimodal dataset for human action recognition utilizing a depth camera
         and a wearable inertial sensor},
  author={Chen, Chen and Jafari, Roozbeh and Kehtarnavaz, Nasser},
  booktitle={ICIP},
  year={2015}
}"""
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="odd_even", description="861 clips; odd subjects train.")
    ]
    CLASSES = (
        "swipe left", "swipe right", "wave", "clap", "throw", "arm cross", "basketball shoot",
        "draw x", "draw circle clockwise", "draw circle counter-clockwise", "draw triangle",
        "bowling", "boxing", "baseball swing", "tennis swing", "arm curl", "tennis serve", "push",
        "knock", "catch", "pick up and throw", "jog", "walk", "sit to stand", "stand to sit",
        "lunge", "squat",
    )  # fmt: skip

    @classmethod
    def list_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips in a directory, a zip archive or its URL; by default the official URL."""
        source = source or cls.DOWNLOAD_URL
        path = _download_archive(source) if re.match(r"https?://", source) else Path(source)
        directory = _extract_archive(path) if path.is_file() else path
        clip_paths = benchmark.find_numbered_files(directory, _FILE_NAME_PATTERN)
        expected_ids = _ALL_IDS - _UNRECORDED_IDS
        benchmark.report_missing_clips(
            "UTD-MHAD",
            path,
            clip_count=len(clip_paths),
            expected_count=len(expected_ids),
            missing_names=[
                f"a{action}_s{subject}_t{trial}_depth"
                for action, subject, trial in sorted(expected_ids - set(clip_paths))
            ],
        )
        return benchmark.create_benchmark_entries(
            clip_paths, cls.CLASSES, train_subjects=range(1, 9, 2)
        )


def _download_archive(url: str) -> Path:
    """Returns the path of the cached archive, downloading it if necessary."""
    archive_path = get_cache_directory("downloads") / f"{compute_fingerprint(url)}.zip"
    if zipfile.is_zipfile(archive_path):
        return archive_path
    remedy = f"Download Depth.zip from {UtdMhad.HOMEPAGE} and pass it as --data."
    try:
        with (
            requests.get(url, stream=True, timeout=_DOWNLOAD_TIMEOUT_SECONDS) as response,
            atomic_write(archive_path) as temporary_path,
        ):
            response.raise_for_status()
            byte_count = int(response.headers.get("Content-Length", 0))
            with (
                temporary_path.open("wb") as file,
                create_progress_bar("Downloading", byte_count, unit="B") as progress_bar,
            ):
                for chunk in response.iter_content(_DOWNLOAD_CHUNK_BYTES):
                    progress_bar.update(file.write(chunk))
            if not zipfile.is_zipfile(temporary_path):
                raise UnsupportedFormatError(f"{url} is not a zip archive. {remedy}")
    except requests.RequestException as error:
        raise MissingFileError(f"Cannot download {url} ({error}). {remedy}") from error
    return archive_path


def _extract_archive(archive_path: Path) -> Path:
    """Extracts the clips into a cache directory, and returns it.

    Only the members' base names are used, which prevents path traversal.
    """
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = {
                name: member
                for member in archive.infolist()
                if re.fullmatch(_FILE_NAME_PATTERN, name := PurePosixPath(member.filename).name)
            }
            validation.check_byte_count([sum(member.file_size for member in members.values())], 1)
            checksums = {name: member.CRC for name, member in members.items()}
            output_directory = get_cache_directory("downloads", compute_fingerprint(checksums))
            for name, member in members.items():
                if not (output_directory / name).exists():
                    with (
                        atomic_write(output_directory / name) as temporary_path,
                        archive.open(member) as input_file,
                        temporary_path.open("wb") as output_file,
                    ):
                        shutil.copyfileobj(input_file, output_file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedFileError(f"Cannot extract {archive_path}: {error}.") from error
    except DepthjaxError as error:
        raise type(error)(f"Cannot extract {archive_path}: {error}.") from error
    return output_directory
