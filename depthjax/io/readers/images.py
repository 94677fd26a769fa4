"""Readers for image files: PNG, and single-page or multi-page TIFF."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from depthjax.errors import (
    AmbiguousInputError,
    DamagedFileError,
    InvalidDepthError,
    UnsupportedFormatError,
)
from depthjax.io import validation
from depthjax.io.recording import Recording, Source
from depthjax.io.timestamps import attach_timestamps, generate_timestamps
from depthjax.structures import DepthFrame


def open_png(source: Source) -> Recording:
    """Opens a PNG file as a recording of one frame."""
    return Recording(1, [DepthFrame(read_png(source.path))])


def read_png(file: Path | BinaryIO) -> np.ndarray:
    """Decodes a 16-bit grayscale PNG to an (H, W) array, and rejects every other PNG type."""
    from PIL import PngImagePlugin

    # `Image.open` would apply Pillow's decompression bomb check before `check_frame_size`.
    with PngImagePlugin.PngImageFile(file) as image:
        validation.check_frame_size(image.height, image.width)
        if image.mode == "P" or len(image.getbands()) > 1:
            raise InvalidDepthError(validation.COLORIZED_MESSAGE)
        if image.mode in ("1", "L"):
            raise InvalidDepthError(validation.EIGHT_BIT_MESSAGE)
        if image.n_frames > 1:
            raise UnsupportedFormatError(
                f"expected 1 frame, got an animated PNG of {image.n_frames}; "
                "save each frame as a separate file"
            )
        return np.asarray(image)


def open_tiff(source: Source) -> Recording:
    """Opens a TIFF file, with timestamps if it has ImageJ's frame rate or frame interval."""
    import tifffile

    with tifffile.TiffFile(source.path) as tiff:
        _check_page(tiff.pages.first)
        imagej_metadata = tiff.imagej_metadata or {}
        channel_count = imagej_metadata.get("channels", 1)
        image_count = imagej_metadata.get("images", 0)
        if 1 < channel_count < image_count:
            raise AmbiguousInputError(
                f"expected 1 channel, got {channel_count} interleaved channels; "
                "save only the depth channel"
            )
        page_count = len(tiff.pages)
        frame_count = max(page_count, image_count)
        if frame_count == 1 and tiff.is_shaped:
            shape = tiff.shaped_metadata[0]["shape"]  # type: ignore[index]
            frame_count = math.prod(shape) // tiff.pages.first.size
        if 1 < page_count < frame_count:
            raise DamagedFileError(
                f"it is truncated: expected {frame_count} pages, got {page_count}"
            )
        interval_seconds = imagej_metadata.get("finterval")
        frame_rate = imagej_metadata.get("fps")
        if not frame_rate and interval_seconds:
            frame_rate = 1 / interval_seconds

    def read_images() -> Iterator[np.ndarray]:
        with tifffile.TiffFile(source.path) as tiff:
            if page_count == frame_count:
                yield from _read_pages(tiff)
            else:
                yield from _read_contiguous_stack(tiff, frame_count)

    return Recording(frame_count, attach_timestamps(read_images(), generate_timestamps(frame_rate)))


def _check_page(page: Any) -> None:
    import tifffile

    if page.is_reduced:  # a thumbnail
        return
    validation.check_frame_size(page.imagelength, page.imagewidth)
    validation.check_clip_size(
        page.imagedepth, page.imagelength, page.imagewidth, page.dtype.itemsize
    )
    if page.samplesperpixel > 1 or page.photometric == tifffile.PHOTOMETRIC.PALETTE:
        raise InvalidDepthError(validation.COLORIZED_MESSAGE)
    validation.reject_eight_bit(page.dtype)


def _read_pages(tiff: Any) -> Iterator[np.ndarray]:
    for page in tiff.pages:
        if not page.is_reduced:
            _check_page(page)
            yield from page.asarray().reshape(-1, page.imagelength, page.imagewidth)
    # tifffile only logs an invalid next-page offset, which would silently shorten the clip.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise DamagedFileError("it is truncated: the last page links to a missing page")


def _read_contiguous_stack(tiff: Any, frame_count: int) -> Iterator[np.ndarray]:
    """Reads frames that follow a single page header, which is how ImageJ stores large stacks."""
    page = tiff.pages.first
    file = tiff.filehandle
    if not page.is_final or page.dataoffsets[0] + frame_count * page.nbytes > file.size:
        raise DamagedFileError(
            f"it is truncated: expected {frame_count:,} frames, got a file of {file.size:,} bytes"
        )
    file.seek(page.dataoffsets[0])
    for _ in range(frame_count):
        yield file.read_array(tiff.byteorder + page.dtype.char, page.size).reshape(page.shape)
