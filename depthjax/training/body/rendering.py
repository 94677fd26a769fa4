"""Renders each training scene once, without noise, as a frame and a few high-resolution crops."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy.random import Generator
from scipy import ndimage

from depthjax.structures import JOINTS
from depthjax.synthetic.bodies import HEAD, TRUNK
from depthjax.synthetic.camera import Camera
from depthjax.synthetic.postures import Postures
from depthjax.synthetic.scenes import Scene, decode_person_index, encode_label, sample_scene
from depthjax.synthetic.solids import Solids

RENDERED_FRAME_SIZE = 144, 108  # columns and rows
RENDERED_CROP_SIZE = 112  # pixels per side
RENDERED_CROP_MARGIN = 1.6  # the crop size relative to the longer side of the subject's box
_MIN_TRUNK_PIXEL_COUNT = 12
# Visible areas in square meters. From the front, an adult has 0.6 and a head has 0.03.
_MIN_AREA_WITHOUT_HEAD = 0.3
_MIN_AREA_WITH_HEAD = 0.055
_MIN_HEAD_AREA = 0.014


class RenderedImage(NamedTuple):
    """True depth, with the label and absorption of each pixel's solid."""

    depth: Float[np.ndarray, "H W"]  # meters; -1 in the part of a crop that is outside the frame
    labels: UInt8[np.ndarray, "H W"]
    absorption: Float[np.ndarray, "H W"]
    focal_length: float  # vertical, in pixels


class Crop(NamedTuple):
    """A square image that is centered on a person or an object."""

    image: RenderedImage
    person_index: int  # 0 for an object
    joints: Float[np.ndarray, "J 3"]  # column and row in the crop, and depth
    in_view: Bool[np.ndarray, " J"]  # whether each joint is inside the frame
    zoom: float  # crop pixels per frame pixel


class RenderedScene(NamedTuple):
    """The images of one scene, from which `samples.py` creates augmented samples."""

    frame: RenderedImage
    person_crops: list[Crop]
    negative_crops: list[Crop]


def render_scene(rng: Generator, mocap_postures: Postures) -> RenderedScene:
    """Renders a random scene, with crops of some of its people and of at most one object."""
    scene = sample_scene(rng, mocap_postures, *RENDERED_FRAME_SIZE)
    frame, solid_indices = _render_image(scene, scene.camera)
    person_indices = decode_person_index(frame.labels)
    person_crops = []
    for person_index in range(1, len(scene.joints) + 1):
        # The first person is the most likely to be fully visible, where joints matter most.
        is_selected = person_index == 1 or rng.random() < 0.5
        if is_selected and find_anchor(frame, person_index) is not None:
            person_crops.append(_render_crop(scene, person_indices == person_index, person_index))

    first_hand_index = len(scene.solids.labels) - scene.hand_solid_count
    hand_mask = solid_indices >= first_hand_index
    if hand_mask.any():
        if rng.random() < 0.5:  # without the room
            frame = frame._replace(depth=frame.depth * hand_mask)
            hand = Solids(*(field[first_hand_index:] for field in scene.solids))
            scene = scene._replace(solids=hand)
        return RenderedScene(frame, [], [_render_crop(scene, hand_mask, 0)])

    negative_crops = []
    if rng.random() < (0.3 if person_crops else 0.8):
        object_mask = (solid_indices > 0) & (frame.labels == 0)  # solid 0 is the room
        negative_mask = _select_hard_negative(rng, frame, object_mask)
        if negative_mask is not None:
            negative_crops.append(_render_crop(scene, negative_mask, 0))
    return RenderedScene(frame, person_crops, negative_crops)


def find_anchor(image: RenderedImage, person_index: int) -> np.ndarray | None:
    """Returns the column and row of the trunk pixel that is closest to the trunk's centroid.

    Returns None if too little of the person is visible.
    """
    rows, columns = np.nonzero(compute_trunk_mask(image.labels, person_index))
    person_mask = decode_person_index(image.labels) == person_index
    pixel_areas = (image.depth[person_mask] / image.focal_length) ** 2
    head_area = pixel_areas[image.labels[person_mask] == encode_label(person_index, HEAD)].sum()
    min_area = _MIN_AREA_WITH_HEAD if head_area > _MIN_HEAD_AREA else _MIN_AREA_WITHOUT_HEAD
    if len(rows) < _MIN_TRUNK_PIXEL_COUNT or pixel_areas.sum() < min_area:
        return None
    nearest = ((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2).argmin()
    return np.array([columns[nearest], rows[nearest]])


def compute_trunk_mask(labels: np.ndarray, person_index: int) -> np.ndarray:
    """Returns the mask of one person's trunk, including the head."""
    trunk_label, head_label = encode_label(person_index, TRUNK), encode_label(person_index, HEAD)
    return (labels == trunk_label) | (labels == head_label)


def compute_mask_box(mask: Bool[np.ndarray, "H W"]) -> Float[np.ndarray, " 4"]:
    """Returns the left, top, right and bottom pixel edges of a non-empty mask."""
    columns, rows = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
    return np.array([columns[0] - 0.5, rows[0] - 0.5, columns[-1] + 0.5, rows[-1] + 0.5])


def _select_hard_negative(
    rng: Generator, frame: RenderedImage, object_mask: np.ndarray
) -> np.ndarray | None:
    """Returns the mask of the most person-like of four random object regions, if any is valid.

    A region scores high if it is large, and if its outline is in front of its surroundings.
    """
    if not object_mask.any():
        return None
    best_mask, best_score = None, -1.0
    cumulative_areas = (object_mask * np.minimum(frame.depth, 4.0) ** 2).cumsum()
    seed_pixels = np.searchsorted(cumulative_areas, cumulative_areas[-1] * rng.random(4), "right")
    for pixel in seed_pixels:
        row, column = divmod(pixel, frame.depth.shape[1])
        seed_depth = frame.depth[row, column]
        radii = (rng.uniform((0.3, 0.25), (1, 0.6)) * frame.focal_length / seed_depth).astype(int)
        top, left = np.maximum((row, column) - radii, 0)
        window = np.s_[top : row + radii[0] + 1, left : column + radii[1] + 1]
        relative_depth = frame.depth[window] - seed_depth
        components = ndimage.label(object_mask[window] & (np.abs(relative_depth) < 0.25))[0]
        region = components == components[row - top, column - left]
        outline = ndimage.binary_dilation(region) & ~region
        area = region.sum() * (seed_depth / frame.focal_length) ** 2
        isolation = (relative_depth[outline] > 0.3).sum() / (outline.sum() + 10)
        score = isolation * min(area / 0.2, 1)
        if score > best_score and region.sum() >= _MIN_TRUNK_PIXEL_COUNT:
            best_mask, best_score = np.zeros_like(object_mask), score
            best_mask[window] = region
    return best_mask


def _render_image(scene: Scene, camera: Camera) -> tuple[RenderedImage, np.ndarray]:
    """Returns the image, and each pixel's solid index."""
    depth, solid_indices = camera.render(scene.solids)
    labels = (scene.solids.labels[solid_indices] * (solid_indices >= 0)).astype(np.uint8)
    absorption = scene.solids.absorption.astype(np.float32)[solid_indices]
    return RenderedImage(depth, labels, absorption, camera.focal_length[1]), solid_indices


def _render_crop(scene: Scene, subject_mask: np.ndarray, person_index: int) -> Crop:
    box = compute_mask_box(subject_mask)
    center = (box[:2] + box[2:]) / 2
    focal_length = np.array(scene.camera.focal_length)
    extent = RENDERED_CROP_MARGIN * max((box[2:] - box[:2]) / focal_length) * focal_length
    camera = scene.camera.crop_view(center, extent, RENDERED_CROP_SIZE)
    image, _ = _render_image(scene, camera)

    frame_size = np.array(scene.camera.size)

    def is_inside_frame(coordinates: np.ndarray) -> np.ndarray:
        return np.abs(coordinates - (frame_size - 1) / 2) < frame_size / 2

    offsets = (np.arange(RENDERED_CROP_SIZE)[:, None] + 0.5) / RENDERED_CROP_SIZE - 0.5
    is_column_inside, is_row_inside = is_inside_frame(center + offsets * extent).T
    image.depth[~(is_row_inside[:, None] & is_column_inside)] = -1
    points = scene.joints[person_index - 1] if person_index else np.ones((len(JOINTS), 3))
    in_view = np.all(is_inside_frame(scene.camera.project_points(points)), axis=1)
    joints = np.column_stack([camera.project_points(points), np.maximum(points[:, 2], 0.1)])
    return Crop(image, person_index, joints, in_view, RENDERED_CROP_SIZE / extent[1])
