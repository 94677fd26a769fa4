"""Readers for files that store a clip as one array: .npy, .npz, .mat and HDF5."""

import io
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np

from depthjax.errors import (
    AmbiguousInputError,
    FrameShapeError,
    InvalidDepthError,
    UnsupportedFormatError,
)
from depthjax.io import axes, modality, validation
from depthjax.io.axes import FIRST_AXIS, LAST_AXIS
from depthjax.io.recording import Recording, Source
from depthjax.io.timestamps import (
    attach_timestamps,
    convert_to_seconds,
    generate_timestamps,
    is_frame_counter,
)
from depthjax.utils.filesystem import NUMPY_HEADER_LOCK

_MATLAB_NUMERIC_CLASSES = {
    "double", "single", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
}  # fmt: skip
_FRAME_RATE_NAMES = {"fps", "framerate"}
_TIMESTAMP_NAMES = {"timestamps", "timestamp", "times", "time", "stamps"}
_MAX_METADATA_WIDTH = 5  # of intrinsics, poses and point lists; an image has two longer axes
_FRAMES_PER_MAPPING = 64
_HDF5_BLOCK_BYTES = 2**25
_NPZ_BLOCK_BYTES = 2**18
_MAT_HEADER_READ_BYTES = 2**10

_VariableLoader = Callable[[str], np.ndarray]


class _ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


def open_npy(source: Source) -> Recording:
    """Opens a .npy file by memory-mapping it."""
    with source.path.open("rb") as file:
        shape, _, dtype = _read_npy_header(file)
    header = _ArrayHeader(shape, dtype)
    try:
        with NUMPY_HEADER_LOCK:
            array = np.lib.format.open_memmap(source.path, mode="r")
    except (OSError, OverflowError, ValueError):
        # A mapped file may have any length, so the limits apply here only if mapping fails.
        _check_array_size(header)
        raise
    _check_frame_sides(shape)
    clip, time_axis = _move_time_axis_first(array, FIRST_AXIS, source)

    def read_images() -> Iterator[np.ndarray]:
        # Pages stay resident while their mapping exists, so each block has a separate mapping.
        for start in range(0, len(clip), _FRAMES_PER_MAPPING):
            buffer = np.memmap(source.path, array.dtype, "r", array.offset)
            view = np.ndarray(clip.shape, clip.dtype, buffer, strides=clip.strides)
            yield from view[start : start + _FRAMES_PER_MAPPING]

    return Recording(len(clip), attach_timestamps(read_images()), time_axis)


def open_npz(source: Source) -> Recording:
    """Loads the depth array of a .npz file, after checking the size in its header."""
    with zipfile.ZipFile(source.path) as archive:
        headers = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                shape, _, dtype = _read_npy_header(member)
            headers[name.removesuffix(".npy")] = _ArrayHeader(shape, dtype)

        def load_variable(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                shape, is_fortran_order, dtype = _read_npy_header(member)
                data = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
                for start in range(0, len(data), _NPZ_BLOCK_BYTES):
                    block = data[start : start + _NPZ_BLOCK_BYTES]
                    block.data[:] = member.read(len(block))  # raises on a short read
            return data.view(dtype).reshape(shape, order="F" if is_fortran_order else "C")

        return _load_recording(headers, load_variable, FIRST_AXIS, source)


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    version = np.lib.format.read_magic(file)
    with NUMPY_HEADER_LOCK:
        if version == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)


class _LimitedReadFile(io.FileIO):
    """Caps each read, because SciPy decompresses all it reads: often a whole clip per header."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, _MAT_HEADER_READ_BYTES))


def open_mat(source: Source) -> Recording:
    """Opens the depth variable of a MATLAB file, including version 7.3, which is HDF5."""
    import scipy.io  # first, so that the install hint covers both packages if both are missing

    # isort: split
    import h5py

    if h5py.is_hdf5(source.path):
        return open_hdf5(source)
    headers = {}
    with _LimitedReadFile(source.path) as file:
        for name, shape, matlab_class in scipy.io.whosmat(file):
            dtype = np.dtype(matlab_class if matlab_class in _MATLAB_NUMERIC_CLASSES else object)
            headers[name] = _ArrayHeader(shape, dtype)

    def load_variable(name: str) -> np.ndarray:
        array = scipy.io.loadmat(source.path, variable_names=[name])[name]
        # MATLAB stores small integer-valued doubles as bytes; they are not an 8-bit image.
        is_narrowed = array.dtype.itemsize == 1 and headers[name].dtype.itemsize > 1
        return array.astype(np.int16) if is_narrowed else array

    return _load_recording(headers, load_variable, LAST_AXIS, source)


def open_hdf5(source: Source) -> Recording:
    """Opens the depth dataset of an HDF5 file, lazily if it is (T, H, W) of a known sensor size."""
    import h5py

    with h5py.File(source.path) as file:

        def load_variable(name: str) -> np.ndarray:
            return file[name][()]

        headers = _read_hdf5_headers(file)
        depth_name = _select_depth_variable(headers, source.topic)
        dataset = file[depth_name]
        validation.check_byte_count(dataset.chunks or (), dataset.dtype.itemsize)
        if file.userblock_size or "MATLAB_class" in dataset.attrs:  # MATLAB reverses the axes
            headers = {
                name: _ArrayHeader(shape[::-1], dtype) for name, (shape, dtype) in headers.items()
            }
            return _load_recording(
                headers, lambda name: np.asarray(file[name]).T, LAST_AXIS, source
            )
        frame_size = dataset.shape[-2:]
        is_transposed = frame_size[::-1] in axes.SENSOR_SIZES - {frame_size}
        if source.path.suffix.lower() == ".mat" and is_transposed:
            _check_array_size(headers[depth_name])
            raise AmbiguousInputError(
                f"the axis order is ambiguous: it has no MATLAB header, but shape {dataset.shape} "
                "appears reversed like MATLAB's; rename it to .h5 if the frames are in portrait"
            )
        frame_rate = _read_frame_rate_attribute(dataset, file)
        if dataset.ndim != 3 or dataset.shape[1:] not in axes.SENSOR_SIZES:
            return _load_recording(headers, load_variable, FIRST_AXIS, source, frame_rate)
        frame_count = len(dataset)
        timestamps = _read_timestamps(headers, load_variable, frame_count, frame_rate)
    frames = attach_timestamps(_read_hdf5_images(source, depth_name), timestamps)
    return Recording(frame_count, frames, FIRST_AXIS)


def _read_hdf5_headers(file: Any) -> dict[str, _ArrayHeader]:
    """Omits virtual and external datasets, so that no other file is read."""
    import h5py

    headers = {}

    def add_header(name: str, item: Any) -> None:
        is_internal = isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external)
        if is_internal and item.shape is not None and not name.startswith("#refs#"):
            headers[name] = _ArrayHeader(item.shape, item.dtype)

    file.visititems(add_header)
    return headers


def _read_frame_rate_attribute(*hdf5_objects: Any) -> float | None:
    for hdf5_object in hdf5_objects:
        for name, value in hdf5_object.attrs.items():
            if _normalize_name(name) in _FRAME_RATE_NAMES:
                with suppress(ValueError, IndexError):  # text such as "variable", or empty
                    return float(np.ravel(value)[0])
    return None


def _read_hdf5_images(source: Source, name: str) -> Iterator[np.ndarray]:
    """Reads in blocks, so that memory use does not depend on the recording's length."""
    import h5py

    with h5py.File(source.path) as file:
        dataset = file[name]
        frame_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
        frames_per_block = max(1, _HDF5_BLOCK_BYTES // frame_bytes)
        for start in range(0, len(dataset), frames_per_block):
            yield from dataset[start : start + frames_per_block]


def _load_recording(
    headers: Mapping[str, _ArrayHeader],
    load_variable: _VariableLoader,
    default_time_axis: int,
    source: Source,
    frame_rate: float | None = None,
) -> Recording:
    """Selects the depth variable, checks its size, and loads all of it into memory."""
    name = _select_depth_variable(headers, source.topic)
    _get_clip_shape(headers[name])  # rejects color and 8-bit data before it is loaded
    _check_array_size(headers[name])
    clip, time_axis = _move_time_axis_first(load_variable(name), default_time_axis, source)
    timestamps = _read_timestamps(headers, load_variable, len(clip), frame_rate)
    return Recording(len(clip), attach_timestamps(clip, timestamps), time_axis)


def _check_array_size(header: _ArrayHeader) -> None:
    """Raises `SizeLimitError` if the array exceeds a limit in every possible axis order."""
    shape, dtype = header
    decoded_itemsize = np.dtype(np.float32 if dtype.kind == "f" else np.uint16).itemsize
    validation.check_byte_count(shape, max(dtype.itemsize, decoded_itemsize))
    validation.check_frame_count(max(shape, default=0))
    _check_frame_sides(shape)


def _check_frame_sides(shape: tuple[int, ...]) -> None:
    """Checks the frame size, assuming that time is the longer of a stack's two outer axes."""
    lengths = [length for length in shape if length > 1]
    if len(lengths) == 3:
        del lengths[FIRST_AXIS if lengths[FIRST_AXIS] >= lengths[LAST_AXIS] else LAST_AXIS]
    if len(lengths) == 2:
        validation.check_frame_size(*lengths)


def _get_clip_shape(header: _ArrayHeader) -> tuple[int, ...]:
    """Returns the 2D or 3D shape without a channel axis, or raises if the array is not depth."""
    shape, dtype = header
    if len(shape) == 4 and 1 in shape:
        channel_axis = max(axis for axis, length in enumerate(shape) if length == 1)
        shape = shape[:channel_axis] + shape[channel_axis + 1 :]
    is_color_image = len(shape) == 3 and shape[2] in (3, 4) and dtype == np.uint8
    is_color_video = len(shape) == 4 and any(length in (3, 4) for length in shape[1:])
    if is_color_image or is_color_video:
        raise InvalidDepthError(validation.COLORIZED_MESSAGE)
    if len(shape) not in (2, 3) or 0 in shape:
        raise FrameShapeError(f"expected a non-empty 2D or 3D array, got shape {shape}")
    validation.reject_eight_bit(dtype)
    return shape


def _move_time_axis_first(
    array: np.ndarray, default_time_axis: int, source: Source
) -> tuple[np.ndarray, int | None]:
    """Returns a (T, H, W) view, and the stored time axis if the array itself determines it."""
    array = array.reshape(_get_clip_shape(_ArrayHeader(array.shape, array.dtype)))
    if array.ndim == 3 and 1 in (len(array), array.shape[LAST_AXIS]):
        array = array.squeeze(FIRST_AXIS if len(array) == 1 else LAST_AXIS)
    if array.ndim == 2:
        return array[None], None
    if len(array) > validation.MAX_SIDE_PIXELS:  # too long for a frame's height
        return array, FIRST_AXIS
    estimate = axes.infer_time_axis(array, default_time_axis)
    shared_axis = None if estimate.is_certain else source.get_shared_time_axis()
    time_axis = estimate.axis if shared_axis is None else shared_axis
    if time_axis is None:
        raise AmbiguousInputError(
            f"the axis order is ambiguous: shape {array.shape} could be (frames, height, width) "
            "or (height, width, frames); save it as a multi-page TIFF or a directory of PNG frames"
        )
    return np.moveaxis(array, time_axis, 0), estimate.axis if estimate.has_evidence else None


def _select_depth_variable(headers: Mapping[str, _ArrayHeader], topic: str) -> str:
    """Prefers stacks of frames to single images, and wider dtypes to 8-bit ones."""
    numeric = {name: header for name, header in headers.items() if header.dtype.kind in "iuf"}
    if topic.strip("/") in numeric:
        return topic.strip("/")
    image_names = [
        name
        for name, (shape, _) in numeric.items()
        if sum(length > _MAX_METADATA_WIDTH for length in shape) >= 2
        or (len(shape) >= 3 and len(headers) == 1)
    ]
    stack_names = [name for name in image_names if len(numeric[name].shape) >= 3]
    depth_names = [name for name in image_names if modality.is_depth_name(name)]
    non_numeric_names = sorted(headers.keys() - numeric.keys())
    if non_numeric_names and not (stack_names or depth_names):  # the clip is probably in a struct
        raise UnsupportedFormatError(
            "expected a numeric array of frames, got structs, cells or objects; "
            f"extract the depth from {', '.join(non_numeric_names)}"
        )
    if not image_names:
        raise UnsupportedFormatError("expected a numeric array of frames, got none")
    candidates = [name for name in image_names if numeric[name].dtype.itemsize > 1] or image_names
    stack_names = [
        name
        for name in stack_names
        if name in candidates and not modality.is_other_modality_name(name)
    ]
    has_depth_stack = any(name in stack_names for name in depth_names)
    has_depth_candidate = any(name in candidates for name in depth_names)
    if stack_names and has_depth_candidate and not has_depth_stack:
        raise AmbiguousInputError(
            f"several arrays could be the depth (the frame {depth_names[0]} and the stack "
            f"{stack_names[0]}); keep one, or select one with --topic"
        )
    return modality.select_depth_name(stack_names or candidates, topic, "arrays")


def _read_timestamps(
    headers: Mapping[str, _ArrayHeader],
    load_variable: _VariableLoader,
    frame_count: int,
    frame_rate: float | None,
) -> Iterable[float] | None:
    """Uses a variable with one timestamp per frame, a frame rate variable or `frame_rate`."""
    sizes = {
        name: math.prod(shape) for name, (shape, dtype) in headers.items() if dtype.kind in "iuf"
    }
    for name, size in sizes.items():
        if size == 1 and _normalize_name(name) in _FRAME_RATE_NAMES:
            frame_rate = float(load_variable(name).item())
            break
    for name, size in sizes.items():
        is_per_frame = size == frame_count and size <= validation.MAX_FRAME_COUNT
        if is_per_frame and _normalize_name(name) in _TIMESTAMP_NAMES:
            values = load_variable(name).ravel()
            # 0.0, 1.0, 2.0 is 1 frame per second, unless the file states its frame rate.
            if is_frame_counter(values) and (frame_rate or values.dtype.kind != "f"):
                continue
            seconds = convert_to_seconds(values)
            if seconds is not None:
                return seconds.tolist()
    return generate_timestamps(frame_rate)


def _normalize_name(name: str) -> str:
    """Maps "camera/depth_frameRate" to "framerate"."""
    return "".join(modality.split_words(name.rpartition("/")[2])).removeprefix("depth")
