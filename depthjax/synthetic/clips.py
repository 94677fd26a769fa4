"""Renders one person in front of a level camera with a Kinect's field of view."""

import numpy as np
from jaxtyping import Float, UInt16

from depthjax.synthetic.bodies import sample_body
from depthjax.synthetic.camera import create_pinhole_camera
from depthjax.synthetic.postures import Postures
from depthjax.synthetic.scenes import Viewpoint, sample_room
from depthjax.synthetic.solids import concatenate_solids, create_rotation_matrix

_FOCAL_LENGTH_PER_WIDTH = 0.89
_CAMERA_HEIGHT_METERS = 1.0
_NOISE_STDDEV_METERS = 0.005
_HOLE_PROBABILITY = 0.01


def render_clip(
    appearance_rng: np.random.Generator,
    rng: np.random.Generator,
    postures: Postures,
    displacements: Float[np.ndarray, "T 3"] | None = None,
    *,
    has_room: bool = False,
    width: int = 160,
) -> UInt16[np.ndarray, "T H W"]:
    """Returns a depth clip in millimeters, with an aspect ratio of 4:3.

    Args:
        appearance_rng: Determines the body and the room.
        rng: Determines the person's position and orientation, and the sensor noise.
        postures: The posture in each frame.
        displacements: The person's offset from that position in each frame, in meters.
        has_room: If False, the background is 0.
        width: The frame width in pixels.
    """
    body = sample_body(appearance_rng, postures, has_extras=False)
    rotation = create_rotation_matrix(rng.uniform(-0.3, 0.3))
    origin = rng.uniform((-0.25, 0, 2.8), (0.25, 0, 3.3))
    camera = create_pinhole_camera(width, width * 3 // 4, _FOCAL_LENGTH_PER_WIDTH * width)
    viewpoint = Viewpoint(camera, _CAMERA_HEIGHT_METERS, create_rotation_matrix())
    background = []
    if has_room:
        joints = body.joints[::4].reshape(-1, 3) @ rotation + origin
        sight_lines = np.linspace((0, _CAMERA_HEIGHT_METERS, 0), joints, 6)
        background = sample_room(appearance_rng, viewpoint, sight_lines.reshape(-1, 3))

    positions = origin if displacements is None else origin + displacements @ rotation
    frames = []
    for frame_index, position in enumerate(np.broadcast_to(positions, (len(postures), 3))):
        person = body.get_solids(frame_index).transform(rotation, position)
        solids = viewpoint.transform_to_camera(concatenate_solids([*background, person]))
        frames.append(camera.render(solids)[0])
    clip = np.stack(frames)
    is_valid = (clip > 0) & (rng.random(clip.shape, np.float32) > _HOLE_PROBABILITY)
    noisy_clip = clip + _NOISE_STDDEV_METERS * rng.standard_normal(clip.shape, np.float32)
    return (1000 * is_valid * noisy_clip).astype(np.uint16)
