"""Temporal motion frames: equations 1 to 3 of the four-stream paper."""

import numpy as np
from jaxtyping import Float, Real

from depthjax.backends import JAX_BACKEND, Backend, Graph
from depthjax.errors import ArgumentError
from depthjax.io.validation import convert_to_clip
from depthjax.preprocessing.frames import compute_bounding_box, compute_depth_range

_CPU_CHUNKS_PER_CALL = 6
_ACCELERATOR_CHUNKS_PER_CALL = 64
_MOTION_GRAPH = Graph(
    "motion",
    "depthjax.ops.projection:compute_chunk_motion",
    ("frames", "near", "far"),
    ("xy", "yz", "xz"),
)


def temporal_motion_frames(
    clip: Real[np.ndarray, "T H W"],
    length: int = 10,
    stride: int = 3,
    *,
    bins: int = 32,
    near_far: tuple[float, float] | None = None,
    backend: Backend = JAX_BACKEND,
) -> tuple[
    Float[np.ndarray, "M H W"], Float[np.ndarray, "M H bins"], Float[np.ndarray, "M bins W"]
]:
    """Returns the xy, yz and xz motion frames of each chunk of consecutive frames.

    Args:
        clip: Depth in any unit, with 0 for no measurement.
        length: The number of frames in a chunk, at least 2.
        stride: The number of frames from one chunk's start to the next.
        bins: The number of depth bins in the side and top projections.
        near_far: The depth range that the bins span. The default is the clip's range.
        backend: Runs the motion graph.

    Returns:
        Three float32 arrays of (T - length) // stride + 1 chunks, or of one for a clip shorter
        than `length`. xy is in the clip's unit; yz and xz count changes of occupancy.
    """
    for name, value, minimum in (("length", length, 2), ("stride", stride, 1), ("bins", bins, 1)):
        if value < minimum:
            raise ArgumentError(f"{name} must be at least {minimum}, got {value}.")
    clip = convert_to_clip(clip)
    frame_count, height, width = clip.shape
    chunk_count = max(frame_count - length, 0) // stride + 1
    xy = np.zeros((chunk_count, height, width), np.float32)
    yz = np.zeros((chunk_count, height, bins), np.float32)
    xz = np.zeros((chunk_count, bins, width), np.float32)
    columns = slice(None) if backend.has_static_shapes else _select_columns(clip)
    clip = clip[..., columns]
    outputs = xy[..., columns], yz, xz[..., columns]
    near, far = np.asarray(near_far or compute_depth_range(clip), np.float32)

    # A fixed batch compiles once for all clip lengths. Padding with the last frame adds no motion.
    batch_size = _ACCELERATOR_CHUNKS_PER_CALL if backend.is_accelerator else _CPU_CHUNKS_PER_CALL
    frame_offsets = np.arange((batch_size - 1) * stride + length)
    for start in range(0, chunk_count, batch_size):
        frames = clip[np.minimum(start * stride + frame_offsets, frame_count - 1)]
        results = backend.run(
            _MOTION_GRAPH, frames, near, far, length=length, stride=stride, bins=bins
        )
        for output, result in zip(outputs, results, strict=True):
            output[start : start + batch_size] = result[: chunk_count - start]
    return xy, yz, xz


def _select_columns(clip: np.ndarray) -> slice:
    """Returns half of the columns if they contain all the depth, and otherwise all columns.

    There are only two widths because each one is compiled separately.
    """
    _, occupied = compute_bounding_box(clip)
    half_width = clip.shape[2] // 2
    if max(occupied.stop - occupied.start, 1) > half_width:
        return slice(None)
    start = min(occupied.start, clip.shape[2] - half_width)
    return slice(start, start + half_width)
