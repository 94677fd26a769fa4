"""Reads a clip or a frame stream from any supported source."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from jaxtyping import Real

from depthjax.errors import (
    DamagedFileError,
    DepthjaxError,
    EmptyClipError,
    FrameShapeError,
    InvalidDepthError,
    MissingDependencyError,
    MissingFileError,
    SizeLimitError,
    UnsupportedFormatError,
)
from depthjax.io import axes, formats, modality, validation
from depthjax.io.cameras.camera import Camera
from depthjax.io.cameras.drivers import is_camera_path, is_camera_url
from depthjax.io.read_options import (
    IntrinsicsLike,
    parse_depth_scale,
    parse_intrinsics,
    parse_read_options,
)
from depthjax.io.readers import bags, frame_sequence
from depthjax.io.recording import Recording, Source, escape_path
from depthjax.io.timestamps import validate_timestamps
from depthjax.structures import DepthClip, DepthFrame
from depthjax.utils import optional_dependencies

ClipSource = np.ndarray | DepthClip | str | PathLike[str]

# These formats store no topic, track or variable name, so only the path indicates the modality.
_UNNAMED_CONTENT_SUFFIXES = {".npy", ".tif", ".tiff", ".bin", ".png", ".pgm"}


def read_clip(path: str | PathLike[str], *, topic: str = "") -> Real[np.ndarray, "T H W"]:
    """Reads a recording's depth in its stored unit, with 0 for missing depth.

    Args:
        path: A recording, or a directory or zip of frame files.
        topic: The topic, track, variable or frame series to read, if there are several.

    Returns:
        uint16 if the stored depth is integer, and float32 if it is floating point.
    """
    return read_depth_clip(path, topic=topic).depth


def read_depth_clip(path: str | PathLike[str], *, topic: str = "") -> DepthClip:
    """Returns the depth of `read_clip` with the recording's metadata."""
    source = _create_source(path, topic)
    with translate_read_errors(source):
        recording = open_recording(source)
        stack = FrameStack(recording.frame_count)
        for frame in _validate_frames(recording.frames, source):
            stack.append(frame)
        return stack.to_clip()


def read_frames(path: str | PathLike[str], *, topic: str = "") -> Iterator[Real[np.ndarray, "H W"]]:
    """Yields the frames of `read_clip` one at a time, for recordings of any length."""
    return (frame.depth for frame in open_source(path, topic=topic))


def open_source(
    path: str | PathLike[str],
    *,
    topic: str = "",
    intrinsics: IntrinsicsLike | None = None,
    depth_scale: float | None = None,
) -> Iterator[DepthFrame]:
    """Yields a recording's or a camera's frames with their metadata, one at a time.

    The source is opened, and any error is raised, during iteration. A camera is read as by `Camera`
    with its defaults, and is released when the iterator is closed or garbage collected.

    Args:
        path: A recording, a directory or zip of frame files, or realsense://[SERIAL].
        topic: The topic, track, variable or frame series to read, if there are several.
        intrinsics: FX, FY, CX and CY in pixels, to supply or override the recording's.
        depth_scale: Meters per unit of depth, to supply or override the recording's.

    Yields:
        Frames whose `depth` is as in `read_clip`. `timestamp` is in seconds since the first frame
        and increases; it is None if the recording has neither timestamps nor a frame rate.
    """
    source = _create_source(path, topic)
    calibration = parse_read_options(topic, intrinsics, depth_scale).calibration
    source = replace(source, calibration=calibration.fill_from(source.calibration))
    if is_camera_url(path):
        with Camera(str(path)) as camera:
            yield from map(calibration.apply_to, camera)
        return
    with translate_read_errors(source):
        yield from _validate_frames(open_recording(source).frames, source)


def load_clip(clip: ClipSource) -> DepthClip:
    """Reads the clip at a path, or validates an array or a `DepthClip` by the same rules.

    Raises:
        FrameShapeError: If an array is not (frames, height, width).
        InvalidDepthError: If an array's values are not depth, as with 8-bit images.
        TimestampError: Unless `timestamps` is None, or finite and non-decreasing, one per frame.
        ArgumentError: If `intrinsics` or `depth_scale` is invalid.
    """
    if isinstance(clip, str | PathLike):
        return read_depth_clip(clip)
    if not isinstance(clip, DepthClip):
        clip = DepthClip(clip)
    depth = validation.convert_to_clip(clip.depth)
    try:
        validation.reject_eight_bit(np.asarray(clip.depth).dtype)
    except InvalidDepthError as error:
        raise InvalidDepthError(f"Cannot use the clip: {error}.") from error
    if axes.is_time_last(depth):
        raise FrameShapeError(
            f"A clip must have shape (frames, height, width), got {depth.shape}, which appears "
            "to be (height, width, frames). Pass np.moveaxis(clip, -1, 0)."
        )
    timestamps = clip.timestamps
    if timestamps is not None:
        timestamps = validate_timestamps(timestamps, len(depth))
    intrinsics = parse_intrinsics(clip.intrinsics)
    return DepthClip(depth, timestamps, intrinsics, parse_depth_scale(clip.depth_scale))


class FrameStack:
    """Accumulates frames of one shape and dtype into a clip, enforcing the size limits.

    Args:
        expected_frame_count: The final length if known, so that an oversized clip fails early.
    """

    def __init__(self, expected_frame_count: int = 0) -> None:
        self._expected_frame_count = expected_frame_count
        self._pixels = bytearray()  # grows in place, so that a long clip is never in memory twice
        self._timestamps: list[float | None] = []

    def __len__(self) -> int:
        return len(self._timestamps)

    def append(self, frame: DepthFrame) -> None:
        """Copies a C-contiguous frame to the end of the clip."""
        height, width = frame.depth.shape
        frame_count = max(len(self) + 1, self._expected_frame_count)
        validation.check_clip_size(frame_count, height, width, frame.depth.itemsize)
        self._frame_shape = (height, width)
        self._dtype = frame.depth.dtype
        self._intrinsics = frame.intrinsics
        self._depth_scale = frame.depth_scale
        self._pixels += frame.depth.data
        self._timestamps.append(frame.timestamp)

    def to_clip(self) -> DepthClip:
        """Returns a non-empty stack's clip, which has timestamps only if every frame has one."""
        depth = np.frombuffer(self._pixels, self._dtype).reshape(len(self), *self._frame_shape)
        # A frame that contains only the sentinel is detectable only against the other frames.
        if depth.dtype.kind == "f" and (depth.min((1, 2)) == depth.max()).any():
            validation.clear_sentinels(depth)
        timestamps = None if None in self._timestamps else np.array(self._timestamps, float)
        return DepthClip(depth, timestamps, self._intrinsics, self._depth_scale)


@contextmanager
def translate_read_errors(source: Source) -> Iterator[None]:
    """Re-raises any exception as a `DepthjaxError` subclass whose message names `source`."""
    try:
        yield
    except Exception as error:  # decoders raise arbitrary exception types on corrupt data
        error_type, cause = _classify_read_error(error)
        raise error_type(escape_path(f"Cannot read {source}: {cause}.")) from error


def _classify_read_error(error: Exception) -> tuple[type[DepthjaxError], str]:
    if isinstance(error, DepthjaxError):
        return type(error), str(error)
    if isinstance(error, PermissionError):
        return MissingFileError, str(error.strerror)
    if isinstance(error, FileNotFoundError):
        return MissingFileError, str(error)
    if isinstance(error, ModuleNotFoundError):
        install_hint = optional_dependencies.format_install_hint(error)
        return MissingDependencyError, f"its format needs {install_hint}"
    if isinstance(error, MemoryError):
        return SizeLimitError, "it does not fit in memory"
    return DamagedFileError, f"it is truncated, damaged or not in its suffix's format ({error})"


def open_recording(source: Source) -> Recording:
    """Opens `source` with its format's reader, without frame validation or error translation."""
    path = source.path
    suffix = formats.get_suffix(path)
    if is_camera_path(path) and not path.exists():
        raise MissingFileError("it is a camera; save a clip first, with `depthjax record`")
    if not path.exists():
        raise MissingFileError("no such file or directory")
    if _has_lookalike_name(path):
        raise InvalidDepthError("expected depth, but the name denotes infrared or another modality")
    if path.is_dir():
        return bags.open_bag(source) if bags.is_bag_directory(path) else _open_directory(source)
    if suffix == formats.ARCHIVE_SUFFIX:
        return frame_sequence.open_zip(source)
    if suffix not in formats.READERS:
        raise UnsupportedFormatError(formats.describe_unsupported_format(suffix))
    return formats.READERS[suffix](source)


def _has_lookalike_name(path: Path) -> bool:
    if path.is_dir():
        return modality.is_bare_lookalike_name(path.name) and not bags.is_bag_directory(path)
    is_unnamed = formats.get_suffix(path) in _UNNAMED_CONTENT_SUFFIXES
    return is_unnamed and modality.is_infrared_name(path.stem)


def _open_directory(source: Source) -> Recording:
    """Opens a directory that has frame files, or one subdirectory or file per modality."""
    children = [path for path in source.path.iterdir() if _is_modality_path(path)]
    if not any(modality.is_depth_name(path.stem) or path.name == source.topic for path in children):
        return frame_sequence.open_directory(source)
    name = modality.select_depth_name([path.name for path in children], source.topic, "modalities")
    return open_recording(replace(source, path=source.path / name))


def _is_modality_path(path: Path) -> bool:
    """Returns True for "depth/" and "ir.npy", and False for a numbered frame, "depth1.npy"."""
    if not modality.is_bare_modality_name(path.stem):
        return False
    return path.is_dir() or (
        formats.get_suffix(path) in formats.CLIP_SUFFIXES and path.stem.isalpha()
    )


def _create_source(path: str | PathLike[str], topic: str) -> Source:
    return path if isinstance(path, Source) else Source(Path(path), topic)


def _validate_frames(frames: Iterable[DepthFrame], source: Source) -> Iterator[DepthFrame]:
    """Converts pixels to depth, applies `source.calibration`, and starts timestamps at 0."""
    first = None
    for frame_number, frame in enumerate(frames, 1):
        validation.check_frame_size(*frame.depth.shape)
        validation.reject_eight_bit(frame.depth.dtype)
        depth = validation.convert_to_depth(frame.depth)
        if first is None:
            first = DepthFrame(depth, frame.timestamp)
        if (depth.shape, depth.dtype) != (first.depth.shape, first.depth.dtype):
            raise FrameShapeError(
                f"frame {frame_number} must be {first.depth.dtype} of shape {first.depth.shape} "
                f"like the first frame, got {depth.dtype} of shape {depth.shape}"
            )
        timestamp = None
        if frame.timestamp is not None and first.timestamp is not None:
            timestamp = frame.timestamp - first.timestamp
        yield source.calibration.apply_to(replace(frame, depth=depth, timestamp=timestamp))
    if first is None:
        raise EmptyClipError("expected at least 1 frame, got 0")
