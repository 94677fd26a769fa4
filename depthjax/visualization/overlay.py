"""Draws people's masks and skeletons on a depth frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Real
from PIL import Image, ImageDraw

from depthjax.structures import JOINT_PARENTS, JOINTS
from depthjax.tracking.people import Person

Color = tuple[int, int, int]  # red, green and blue, from 0 to 255
COLORS = (
    (255, 140, 0), (0, 200, 120), (230, 70, 200), (60, 140, 255), (0, 190, 220), (150, 120, 255),
)  # fmt: skip
_PERFORMER_COLORS = COLORS[:3]
_BYSTANDER_COLORS = COLORS[3:]
_NEAR_GRAY_LEVEL, _FAR_GRAY_LEVEL = 220, 50
_BONE_WIDTH = 2  # pixels
_PEOPLE_IMAGE_SIZE = 320  # pixels along the longer edge


class PersonOverlay(NamedTuple):
    """The mask and the skeleton of one person in one frame."""

    mask: Bool[np.ndarray, "H W"]
    joints: Float[np.ndarray, "J 3"]  # column, row and depth; NaN joints are not drawn
    color: Color  # of the mask


def draw_overlays(
    depth: Real[np.ndarray, "H W"],
    overlays: Sequence[PersonOverlay],
    image_size: int,
    *,
    bone_colors: tuple[Color, Color] = ((255, 255, 255), (0, 0, 0)),
) -> Image.Image:
    """Returns an RGB image of a frame with overlays. Nearer is brighter, and no depth is black.

    Args:
        depth: The frame, in any unit.
        overlays: The people to draw, in the pixel coordinates of `depth`.
        image_size: The length of the image's longer edge, in pixels.
        bone_colors: The color of the torso and left limbs, and that of the right limbs.
    """
    pixels = np.repeat(_convert_to_grayscale(depth)[..., None], 3, -1)
    for mask, _, color in overlays:
        pixels[mask] = 0.3 * pixels[mask] + 0.7 * np.array(color)
    scale = image_size / max(depth.shape)
    height, width = (max(1, round(length * scale)) for length in depth.shape)
    image = Image.fromarray(pixels.astype(np.uint8)).resize((width, height), Image.Resampling.BOX)
    canvas = ImageDraw.Draw(image)
    left_color, right_color = bone_colors
    for overlay in overlays:
        positions = (overlay.joints[:, :2] + 0.5) * scale
        for joint_index, parent_index in enumerate(JOINT_PARENTS):
            endpoints = positions[[joint_index, parent_index]]
            if np.isfinite(endpoints).all():
                color = right_color if "right" in JOINTS[joint_index] else left_color
                canvas.line(endpoints.ravel().tolist(), color, _BONE_WIDTH)
    return image


def draw_people(
    depth: Real[np.ndarray, "T H W"], people: Sequence[Person], frame_index: int
) -> Image.Image:
    """Draws one frame of a clip, with performers in orange, then green, and bystanders in blue."""
    overlays = []
    for person_index, person in enumerate(people):
        palette = _PERFORMER_COLORS if person.performing else _BYSTANDER_COLORS
        color = palette[person_index % len(palette)]
        mask = person.get_frame_mask(frame_index)
        overlays.append(PersonOverlay(mask, person.joints[frame_index], color))
    return draw_overlays(depth[frame_index], overlays, _PEOPLE_IMAGE_SIZE)


def _convert_to_grayscale(depth: Real[np.ndarray, "H W"]) -> Float[np.ndarray, "H W"]:
    """Maps log depth, between its 1st and 99th percentiles, to gray levels."""
    gray_levels = np.zeros(depth.shape)
    if depth.any():
        log_depth = np.log(depth[depth > 0], dtype=float)
        near, far = np.quantile(log_depth, [0.01, 0.99])
        gray_levels[depth > 0] = np.interp(
            log_depth, [near, far + 1e-6], [_NEAR_GRAY_LEVEL, _FAR_GRAY_LEVEL]
        )
    return gray_levels
