"""Propagates a track's masks from the detection frames to every frame, by comparing depth."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from depthjax.detection.detections import DepthArray, Detection, Window
from depthjax.tracking.offline import ClipTrack

_DEPTH_TOLERANCE_DIVISOR = 64  # depths that differ by less than 1 / 64 are the same surface
_WINDOW_MARGIN = 0.12  # body sizes that a limb can move between detection frames
_NEAR_FACTOR, _FAR_FACTOR = 0.9, 1.02  # the same in depth, relative to the body's depth range
_MAX_DEPTH = 2**16 - 1


class TrackMasks(NamedTuple):
    """One person's masks, cropped to the region that they can occupy."""

    frames: slice  # the frames outside it have no mask
    window: Window
    masks: Bool[np.ndarray, "t h w"]

    def subtract(self, other: "TrackMasks") -> None:
        """Clears, in place, the pixels that are also in `other`."""
        own_region, other_region = (self.frames, *self.window), (other.frames, *other.window)
        shared = [
            slice(max(first.start, second.start), min(first.stop, second.stop))
            for first, second in zip(own_region, other_region, strict=True)
        ]
        if all(axis.start < axis.stop for axis in shared):
            overlap = other.masks[_make_relative(shared, other_region)]
            self.masks[_make_relative(shared, own_region)] &= ~overlap


def propagate_masks(depth: DepthArray, track: ClipTrack, detection_frames: list[int]) -> TrackMasks:
    """Returns a track's mask in each frame from the detection frame before it to the one after."""
    first = max(detection_frames.index(min(track)) - 1, 0)
    key_frames = detection_frames[first : detection_frames.index(max(track)) + 2]
    frames = slice(key_frames[0], key_frames[-1] + 1)
    detections = {index - frames.start: detection for index, detection in track.items()}
    window = _compute_window(track.values(), depth.shape[1:])
    cropped = remove_speckles(depth[frames, window[0], window[1]])
    masks = np.zeros(cropped.shape, bool)
    for index, detection in detections.items():
        masks[index][_make_relative(detection.window, window)] = detection.mask
    detected = list(detections)
    masks[detected] = _vote_on_static_pixels(cropped[detected], masks[detected])
    for before, after in pairwise(index - frames.start for index in key_frames):
        ends = [index for index in (before, after) if index in detections]
        if ends and after > before + 1:
            end_window = _compute_window([detections[index] for index in ends], depth.shape[1:])
            rows, columns = _make_relative(end_window, window)
            local_depth, local_masks = cropped[:, rows, columns], masks[:, rows, columns]
            local_masks[before + 1 : after] = _interpolate_masks(
                local_depth[before + 1 : after], local_depth[ends], local_masks[ends]
            )
    return TrackMasks(frames, window, masks & (cropped > 0))


def remove_speckles(depth: DepthArray) -> DepthArray:
    """Returns a copy without pixels that differ from all four neighbors, such as flying pixels."""
    has_neighbor = np.zeros(depth.shape, bool)
    for first, second in (np.s_[:, 1:], np.s_[:, :-1]), (np.s_[..., 1:], np.s_[..., :-1]):
        is_connected = _is_same_surface(depth[first], depth[second])
        has_neighbor[first] |= is_connected
        has_neighbor[second] |= is_connected
    return depth * has_neighbor


def _compute_window(detections: Collection[Detection], frame_shape: tuple[int, ...]) -> Window:
    """Returns the union of the detections' windows, with a margin."""
    bounds = np.array([[(axis.start, axis.stop) for axis in each.window] for each in detections])
    margin = round(_WINDOW_MARGIN * max(detection.size for detection in detections))
    starts, stops = bounds[..., 0].min(0) - margin, bounds[..., 1].max(0) + margin
    rows, columns = map(slice, starts.clip(0), np.minimum(stops, frame_shape))
    return rows, columns


def _make_relative(inner: Sequence[slice], outer: Sequence[slice]) -> tuple[slice, ...]:
    """Returns `inner` in the coordinates of an array that is cropped to `outer`."""
    return tuple(
        slice(inner_axis.start - outer_axis.start, inner_axis.stop - outer_axis.start)
        for inner_axis, outer_axis in zip(inner, outer, strict=True)
    )


def _is_same_surface(depth: np.ndarray, reference: np.ndarray) -> np.ndarray:
    tolerance = reference // _DEPTH_TOLERANCE_DIVISOR
    # One unsigned comparison tests both bounds: a smaller depth wraps around to a large value.
    return depth - (reference - tolerance) <= 2 * tolerance


def _vote_on_static_pixels(depth: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Gives each static surface its majority label, because a flickering mask looks like motion."""
    is_static = _is_same_surface(depth, depth.max(0))
    votes = (masks & is_static).sum(0, dtype=np.uint32)
    return (masks & ~is_static) | (is_static & (2 * votes > is_static.sum(0, dtype=np.uint32)))


def _interpolate_masks(
    depth: np.ndarray, end_depths: np.ndarray, end_masks: np.ndarray
) -> np.ndarray:
    """Labels the frames between two detection frames.

    A pixel whose depth is unchanged keeps its label. A changed pixel belongs to the person if it
    lies within the person's depth range.
    """
    person_depths, background_depths = end_depths * end_masks, end_depths * ~end_masks
    sample = person_depths[:, ::2, ::2]
    near = int(int((sample - 1).min()) * _NEAR_FACTOR)  # 0 wraps around, which excludes it
    far = min(int(int(sample.max()) * _FAR_FACTOR), _MAX_DEPTH)
    is_background = np.any([_is_same_surface(depth, end) for end in background_depths], 0)
    is_person = np.any([_is_same_surface(depth, end) for end in person_depths], 0)
    is_candidate = (depth > near) & (depth <= far) & ~is_background
    # Outside the known masks, a morphological opening separates limbs from flickering edges.
    eroded = is_candidate.copy()
    eroded[:, 1:-1] &= is_candidate[:, :-2] & is_candidate[:, 2:]
    eroded[..., 1:-1] &= is_candidate[..., :-2] & is_candidate[..., 2:]
    eroded |= end_masks.any(0)
    dilated = eroded.copy()
    dilated[:, 1:-1] |= eroded[:, :-2] | eroded[:, 2:]
    dilated[..., 1:-1] |= eroded[..., :-2] | eroded[..., 2:]
    return (is_person & (depth > 0)) | (is_candidate & dilated)
