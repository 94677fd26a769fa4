"""Window filters and connected components, with the results of `scipy.ndimage`.

Depending on SciPy would double the runtime distribution's size.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int

WindowSize = int | Sequence[int]  # one length for all axes, or one for each axis


def minimum_filter(array: np.ndarray, size: WindowSize) -> np.ndarray:
    """Returns the minimum of the window around each element: a morphological erosion."""
    return _reduce_windows(array, size, np.minimum)


def maximum_filter(array: np.ndarray, size: WindowSize) -> np.ndarray:
    """Returns the maximum of the window around each element: a morphological dilation."""
    return _reduce_windows(array, size, np.maximum)


def mean_filter(array: np.ndarray, size: WindowSize) -> np.ndarray:
    """Returns the mean of the window around each element, in the dtype of `array`."""
    sums = _reduce_windows(array.astype(np.float64), size, np.add)
    return (sums / np.broadcast_to(size, array.ndim).prod()).astype(array.dtype)


def label_components(
    mask: Bool[np.ndarray, "... H W"], *, diagonal: bool = False
) -> tuple[Int[np.ndarray, "... H W"], int]:
    """Labels the connected components of each image.

    Args:
        mask: One image, or a stack of images. No component extends across images.
        diagonal: Whether to use 8-connectivity instead of 4-connectivity.

    Returns:
        The labels, which count from 1 in row-major order through the whole stack and are 0 outside
        the mask, and the number of components.
    """
    # The padding separates rows and images in the flattened array.
    *batch_shape, height, width = mask.shape
    row_stride = width + 2
    padded = np.zeros((*batch_shape, height + 1, row_stride), bool)
    padded[..., :-1, 1:-1] = mask
    flat = padded.ravel()
    starts, stops = (np.flatnonzero(flat[1:] != flat[:-1]) + 1).reshape(-1, 2).T

    # Each horizontal run is adjacent to a contiguous range of runs in the next row.
    margin = 1 if diagonal else 0
    neighbor_starts = np.searchsorted(stops, starts + row_stride - margin, "right")
    neighbor_stops = np.searchsorted(starts, stops + row_stride + margin, "left")
    neighbor_counts = neighbor_stops - neighbor_starts
    upper_runs = np.repeat(np.arange(len(starts)), neighbor_counts)
    offsets = np.repeat(neighbor_stops - neighbor_counts.cumsum(), neighbor_counts)
    lower_runs = np.arange(len(upper_runs)) + offsets

    run_roots = _find_component_roots(len(starts), upper_runs, lower_runs)
    roots, run_labels = np.unique(run_roots, return_inverse=True)
    labels = np.zeros(padded.shape, np.int32)
    labels[padded] = np.repeat(run_labels + 1, stops - starts)
    return labels[..., :-1, 1:-1], len(roots)


def _reduce_windows(
    array: np.ndarray, size: WindowSize, combine: Callable[..., np.ndarray]
) -> np.ndarray:
    """Reduces one axis at a time, with symmetric padding.

    A window of even length extends one element further backward than forward.
    """
    for axis, window_length in enumerate(np.broadcast_to(size, array.ndim).tolist()):
        if window_length > 1:
            length = array.shape[axis]
            padding = [(window_length // 2, (window_length - 1) // 2), *[(0, 0)] * (array.ndim - 1)]
            padded = np.pad(array.swapaxes(0, axis), padding, "symmetric")
            reduced = padded[:length].copy()
            for shift in range(1, window_length):
                combine(reduced, padded[shift : shift + length], out=reduced)
            array = reduced.swapaxes(0, axis)
    return array


def _find_component_roots(node_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the lowest node of each node's component, by union-find on undirected edges."""
    roots = np.arange(node_count)
    while ((a := roots[sources]) != (b := roots[targets])).any():
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while ((compressed := roots[roots]) != roots).any():
            roots = compressed
    return roots
