"""Converts rendered images to the body model's inputs and targets.

Each sample of an image has an independent mirroring, zoom, distortion and simulated sensor.
"""

import numpy as np
from numpy.random import Generator

from depthjax.detection.body_model import DETECTOR_INPUT_SHAPE, ESTIMATOR_CROP_SIZE, POSE_CROP_SIZE
from depthjax.models.body import CELL_SIZE
from depthjax.structures import MIRRORED_JOINT_INDICES
from depthjax.synthetic import sensors
from depthjax.synthetic.scenes import decode_person_index
from depthjax.training.body.rendering import (
    RENDERED_CROP_MARGIN,
    RENDERED_CROP_SIZE,
    RENDERED_FRAME_SIZE,
    Crop,
    RenderedImage,
    compute_mask_box,
    compute_trunk_mask,
    find_anchor,
)

Sample = dict[str, np.ndarray]
_MEDIAN_CROP_MARGIN = 1.25  # the crop size relative to the longer side of the subject's box
_MASKING_PROBABILITY = 0.16  # for the detector and the estimator
_SINGLE_PERSON_PROBABILITY = 0.8  # that the mask of a pose sample excludes all other people
_CELL_ROWS, _CELL_COLUMNS = (  # the pixel coordinates of the detector's cell centers
    np.indices(np.array(DETECTOR_INPUT_SHAPE) // CELL_SIZE) * CELL_SIZE + (CELL_SIZE - 1) / 2
)


def create_detector_sample(rng: Generator, frame: RenderedImage) -> Sample:
    """Returns an augmented detector input and its targets.

    Returns:
        Per pixel, the input `depth` and the `mask` of all people. Per cell, the anchor `heatmap`,
        the `negative_weights` of the focal loss, the `boxes` (as in `DetectorLogits`) and their
        `box_weights`.
    """
    stride = rng.uniform(1, 1.125) if rng.random() < 0.75 else rng.uniform(0.62, 1.45)
    center = (np.array(RENDERED_FRAME_SIZE) - 1) / 2 + rng.normal(0, 2, 2)
    strides = stride * _sample_mirror_signs(rng)
    image = _resample_image(rng, frame, center, strides, DETECTOR_INPUT_SHAPE)
    image = image._replace(depth=image.depth * _sample_field_of_view(rng))
    person_indices = decode_person_index(image.labels) * (image.depth > 0)
    depth = _simulate_measurement(rng, image, person_indices > 0, pixel_scale=1)
    image = image._replace(labels=image.labels * (depth > 0))
    return {
        "depth": depth ** _sample_depth_exponent(rng),
        "mask": person_indices > 0,
        **_create_cell_targets(image, person_indices),
    }


def create_estimator_sample(rng: Generator, crop: Crop, *, is_masked: bool = False) -> Sample:
    """Returns an augmented estimator input and its targets.

    Args:
        rng: Determines the augmentation.
        crop: A rendered person or object.
        is_masked: Whether the sample is for the pose network, whose inputs have no background.

    Returns:
        The inputs `depth` (relative to the anchor's) and `anchor`, and the targets `is_present`,
        `mask`, `joints` (column, row and log depth ratio) and `in_view`.
    """
    input_size = POSE_CROP_SIZE if is_masked else ESTIMATOR_CROP_SIZE
    margin = _MEDIAN_CROP_MARGIN * np.exp(np.clip(rng.normal(0, 0.11), -0.22, 0.25))
    extent = RENDERED_CROP_SIZE * margin / RENDERED_CROP_MARGIN  # in rendered pixels
    center = (RENDERED_CROP_SIZE - 1) / 2 + rng.normal(0, 0.04 * extent, 2)
    mirror_signs = _sample_mirror_signs(rng)
    # A distant person covers fewer sensor pixels than the input has.
    resolution = int(np.clip(extent / crop.zoom * rng.uniform(1.5, 4), 32, input_size))
    strides = extent / resolution * mirror_signs
    image = _resample_image(rng, crop.image, center, strides, (resolution, resolution))
    if resolution > 56 and rng.random() < 0.45:
        image = _dilate_foreground(image)
    foreground_mask = _sample_foreground_mask(rng, image, crop.person_index, is_masked)
    pixel_scale = crop.zoom * resolution / extent
    depth = _simulate_measurement(rng, image, foreground_mask, pixel_scale, is_masked=is_masked)

    source_indices = ((np.arange(input_size) + 0.5) * resolution / input_size).astype(int)
    upsampling = np.ix_(source_indices, source_indices)
    depth, labels = depth[upsampling], image.labels[upsampling]
    is_person = crop.person_index > 0
    if is_person:
        anchor_mask = compute_trunk_mask(labels, crop.person_index) & (depth > 0)
    else:
        anchor_mask = foreground_mask[upsampling] & (depth > 0)
    column, row = _sample_anchor(rng, depth, anchor_mask, is_person)
    anchor_depth = max(depth[row, column], 0.1) * np.exp(rng.normal(0, 0.008))

    joint_order = MIRRORED_JOINT_INDICES if mirror_signs[0] < 0 else slice(None)
    joints = crop.joints[joint_order]
    pixels = (joints[:, :2] - center) * mirror_signs * input_size / extent + (input_size - 1) / 2
    exponent = _sample_depth_exponent(rng)
    log_depth_ratios = exponent * np.log(joints[:, 2] / anchor_depth)
    return {
        "depth": (depth / np.float32(anchor_depth)) ** exponent,
        "anchor": np.array([column, row, 1], np.float32),
        "is_present": np.array(is_person and anchor_mask.any()),
        "mask": (decode_person_index(labels) == crop.person_index) & is_person,
        "joints": np.column_stack([pixels, log_depth_ratios]).astype(np.float32),
        "in_view": crop.in_view[joint_order],
    }


def _create_cell_targets(image: RenderedImage, person_indices: np.ndarray) -> Sample:
    heatmap = np.zeros(_CELL_ROWS.shape, np.float32)
    negative_weights = np.ones_like(heatmap)
    boxes = np.zeros((*heatmap.shape, 4), np.float32)
    box_weights = np.zeros_like(heatmap)
    for person_index in range(1, person_indices.max() + 1):
        mask = person_indices == person_index
        anchor = find_anchor(image, person_index)
        if anchor is None:  # a barely visible person is neither a positive nor a negative
            negative_weights *= ~mask[CELL_SIZE // 2 :: CELL_SIZE, CELL_SIZE // 2 :: CELL_SIZE]
            continue
        column, row = anchor // CELL_SIZE * CELL_SIZE + (CELL_SIZE - 1) / 2
        sigma = max(0.13 * np.sqrt(mask.sum()), 0.55 * CELL_SIZE)
        squared_distance = (_CELL_COLUMNS - column) ** 2 + (_CELL_ROWS - row) ** 2
        gaussian = np.exp(-squared_distance / (2 * sigma**2))
        is_assigned = (gaussian > heatmap) & (gaussian > 0.05)
        centers = np.stack([_CELL_COLUMNS[is_assigned], _CELL_ROWS[is_assigned]] * 2, -1)
        edge_distances = (centers - compute_mask_box(mask)) * (1, 1, -1, -1)
        boxes[is_assigned] = np.log(np.maximum(edge_distances, 1))
        box_weights[is_assigned] = gaussian[is_assigned] / gaussian.sum()
        heatmap = np.maximum(heatmap, gaussian, dtype=np.float32)
    return {
        "heatmap": heatmap,
        "negative_weights": negative_weights,
        "boxes": boxes,
        "box_weights": box_weights,
    }


def _sample_foreground_mask(
    rng: Generator, image: RenderedImage, person_index: int, is_masked: bool
) -> np.ndarray:
    """Returns the pixels of a crop that background removal would retain."""
    size = len(image.depth)
    person_indices = decode_person_index(image.labels)
    if is_masked and rng.random() < _SINGLE_PERSON_PROBABILITY:
        mask = person_indices == person_index
    else:
        mask = person_indices > 0
    if person_index == 0:
        central_depth = image.depth[size // 4 : -size // 4, size // 3 : -size // 3]
        mask = ~mask & (image.depth < np.quantile(central_depth, 0.4) + 0.2)
        if not mask[image.depth > 0].any():
            mask[:] = True
    elif rng.random() < 0.5:  # background removal often removes the feet with the floor
        bottom_row = np.flatnonzero(mask.any(1)).max(initial=0)
        mask[bottom_row - rng.integers(size // 10) :] = False
    return mask


def _sample_anchor(
    rng: Generator, depth: np.ndarray, anchor_mask: np.ndarray, is_person: bool
) -> tuple[int, int]:
    """Returns a column and row in `anchor_mask`, or of a farthest pixel if the mask is empty."""
    rows, columns = np.nonzero(anchor_mask if anchor_mask.any() else depth >= depth.max())
    if is_person:
        target = rng.normal((columns.mean(), rows.mean()), 0.2 * np.sqrt(len(rows)))
    else:
        target = rng.normal((len(depth) / 2, 0.42 * len(depth)), 5)
    nearest = ((columns - target[0]) ** 2 + (rows - target[1]) ** 2).argmin()
    return columns[nearest], rows[nearest]


def _sample_mirror_signs(rng: Generator) -> np.ndarray:
    """Returns the (column, row) signs of a random horizontal flip."""
    return np.array([rng.choice([-1, 1]), 1])


def _resample_image(
    rng: Generator,
    image: RenderedImage,
    center: np.ndarray,
    strides: np.ndarray,
    shape: tuple[int, int],
) -> RenderedImage:
    """Samples a grid of `shape` around `center`, with elastic distortion and edge jitter.

    `center` and `strides` are (column, row) in source pixels. A negative stride mirrors.
    """
    height, width = image.depth.shape
    distortion_stddev = rng.uniform(0.1, 0.8)
    jitter_stddev = 0.5 * rng.random() ** 2

    def sample_source_indices(axis: int, output_indices: np.ndarray) -> np.ndarray:
        grid = center[axis] + strides[axis] * (output_indices - output_indices.mean())
        distortion = distortion_stddev * sensors.sample_smooth_noise(rng, shape, 4)
        jitter = jitter_stddev * sensors.sample_smooth_noise(rng, shape, 0.7)
        return np.rint(grid.astype(np.float32) + distortion + jitter).astype(np.int32)

    columns = sample_source_indices(0, np.arange(shape[1]))
    rows = sample_source_indices(1, np.arange(shape[0])[:, None])
    flat_indices = rows.clip(0, height - 1) * width + columns.clip(0, width - 1)
    depth = image.depth.take(flat_indices)
    is_inside = (rows >= -2) & (rows < height + 2) & (columns >= -2) & (columns < width + 2)
    is_valid = is_inside & (depth > 0)
    return RenderedImage(
        depth * is_valid,
        image.labels.take(flat_indices) * is_valid,
        image.absorption.take(flat_indices),
        image.focal_length / strides[1],
    )


def _sample_depth_exponent(rng: Generator) -> np.float32:
    """Returns the power to which a sample's depth is raised.

    Some sensors' values are not proportional to distance. With a long lens or a cropped frame,
    people also have less relative depth variation than their size in the image implies.
    """
    log_exponent = rng.uniform(-1.3, 0) if rng.random() < 0.22 else rng.normal(0, 0.15)
    return np.float32(np.exp(log_exponent))


def _dilate_foreground(image: RenderedImage) -> RenderedImage:
    """Extends near surfaces by one pixel, as a block-matching sensor does."""
    depth, labels, absorption, focal_length = image
    for axis in (0, 1):
        neighbor_depth = np.roll(depth, 1, axis)
        is_occluded = (neighbor_depth > 0) & (neighbor_depth < depth - 0.05)
        depth = np.where(is_occluded, neighbor_depth, depth)
        labels = np.where(is_occluded, np.roll(labels, 1, axis), labels)
        absorption = np.where(is_occluded, np.roll(absorption, 1, axis), absorption)
    return RenderedImage(depth, labels, absorption, focal_length)


def _simulate_measurement(
    rng: Generator,
    image: RenderedImage,
    foreground_mask: np.ndarray,
    pixel_scale: float,
    *,
    is_masked: bool = False,
) -> np.ndarray:
    """Returns depth from a random sensor, with optional background removal and flying pixels."""
    depth = sensors.simulate_sensor(rng, image.depth, image.absorption, pixel_scale)
    if is_masked or rng.random() < _MASKING_PROBABILITY:
        if not foreground_mask.any():
            foreground_mask = image.depth < rng.uniform(0.8, 2)
        depth = sensors.simulate_segmentation(rng, depth, foreground_mask)
    if not is_masked and rng.random() < 0.1:
        depth = sensors.add_flying_pixels(rng, depth, 0.04 * rng.random() ** 2)
    return depth


def _sample_field_of_view(rng: Generator) -> np.ndarray:
    """Returns the mask of the detector's input pixels that a random sensor covers."""
    height, width = DETECTOR_INPUT_SHAPE
    abs_y = np.abs(np.linspace(-1, 1, height))[:, None]
    x = np.linspace(-1, 1, width)
    variant = rng.random()
    if variant < 0.15:  # a circular vignette
        noise = rng.uniform(0, 0.12) * sensors.sample_smooth_noise(rng, DETECTOR_INPUT_SHAPE)
        return abs_y**2 + x**2 + noise < rng.uniform(0.9, 1.8)
    if variant < 0.2:  # a hexagon
        return np.abs(x) + abs_y / 2 < rng.uniform(1, 1.2)
    if variant < 0.28:  # a narrow frame with padding
        return np.broadcast_to(np.abs(x) < rng.uniform(0.35, 1), DETECTOR_INPUT_SHAPE)
    left, right, vertical = rng.uniform(0.85, 1.15, 3)
    return (x > -left) & (x < right) & (abs_y < vertical)
