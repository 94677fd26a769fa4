"""Random furnished rooms with people, from random viewpoints."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from depthjax.structures import JOINTS
from depthjax.synthetic import motion
from depthjax.synthetic.bodies import HEAD, sample_body
from depthjax.synthetic.camera import Camera, create_pinhole_camera
from depthjax.synthetic.furniture import CATEGORIES, sample_furniture
from depthjax.synthetic.postures import Postures, mirror_postures
from depthjax.synthetic.solids import (
    BOX,
    HOLLOW_BOX,
    Shape,
    Solids,
    concatenate_solids,
    create_rotation_matrix,
    normalize_vectors,
)

_PERSON_COUNT_PROBABILITIES = (0.15, 0.39, 0.22, 0.11, 0.07, 0.06)  # of 0 to 5 people
_MIN_PERSON_SPACING_METERS = 0.38
_CATEGORY_WEIGHTS = np.array([category.weight for category in CATEGORIES.values()])
_LABELS_PER_PERSON = HEAD  # the highest body part label
_PELVIS_INDEX = JOINTS.index("pelvis")
_NECK_INDEX = JOINTS.index("neck")
_MATTRESS_OFFSET = np.array([0, 0.5, 0])
_FLOOR_PROJECTION = np.array([1.0, 0, 1])


class Scene(NamedTuple):
    """A room and its people, in camera coordinates."""

    solids: Solids  # the first is the room's hollow box
    joints: Float[np.ndarray, "people J 3"]
    camera: Camera
    hand_solid_count: int = 0  # in a close-up of a hand, its solids are the last ones


class Viewpoint(NamedTuple):
    """A camera and its pose in a room. It is located at (0, `height`, 0)."""

    camera: Camera
    height: float  # meters above the floor
    rotation: np.ndarray  # from camera coordinates to room coordinates

    def sample_point(self, rng: Generator, depth: float, view_fraction: float = 1) -> np.ndarray:
        """Returns a point at `depth` in the central `view_fraction` of the image.

        The result is in room coordinates.
        """
        max_slopes = np.divide(self.camera.principal_point, self.camera.focal_length)
        ray = np.array([*(max_slopes * rng.uniform(-view_fraction, view_fraction, 2)), 1])
        return depth * ray @ self.rotation + (0, self.height, 0)

    def transform_to_camera(self, solids: Solids) -> Solids:
        """Returns `solids`, converted from room coordinates to camera coordinates."""
        return solids.transform(self.rotation.T, -self.height * self.rotation[:, 1])


def encode_label(person_index: int, part_label: int) -> int:
    """Returns the label of a person's body part. People count from 1, and objects have label 0."""
    return _LABELS_PER_PERSON * (person_index - 1) + part_label


def decode_person_index(labels: np.ndarray) -> np.ndarray:
    """Returns the person index of each label, or 0 for an object."""
    return (labels + (_LABELS_PER_PERSON - 1)) // _LABELS_PER_PERSON


def sample_scene(rng: Generator, mocap_postures: Postures, width: int, height: int) -> Scene:
    """Returns a room with up to five people, or occasionally a close-up of a hand.

    Args:
        rng: Determines the whole scene.
        mocap_postures: Motion capture postures to sample from, each facing the camera.
        width: The image width in pixels.
        height: The image height in pixels.
    """
    viewpoint = _sample_viewpoint(rng, width, height)
    if rng.random() < 0.06:
        return _sample_hand_scene(rng, viewpoint)

    people: list[Solids] = []
    skeletons = np.zeros((0, len(JOINTS), 3))
    for _ in range(rng.choice(len(_PERSON_COUNT_PROBABILITIES), p=_PERSON_COUNT_PROBABILITIES)):
        body, joints, furniture = _sample_person(rng, mocap_postures)
        rotation, position = _sample_placement(rng, viewpoint, joints, skeletons)
        joints = joints @ rotation + position
        floor_offsets = (skeletons - joints)[:, _PELVIS_INDEX] * _FLOOR_PROJECTION
        if (np.linalg.norm(floor_offsets, axis=-1) > _MIN_PERSON_SPACING_METERS).all():
            labels = body.labels + np.uint8(encode_label(len(people) + 1, 0))
            body = body._replace(labels=labels)
            people.append(concatenate_solids([body, *furniture]).transform(rotation, position))
            skeletons = np.concatenate([skeletons, joints[None]])

    camera_position = np.array([0, viewpoint.height, 0])
    reserved_points = skeletons.reshape(-1, 3)
    if people and rng.random() < 0.6:  # no furniture occludes the first person's trunk
        sight_line = np.linspace(camera_position, skeletons[0, _PELVIS_INDEX], 12)
        reserved_points = np.concatenate([reserved_points, sight_line])
    solids = concatenate_solids([*sample_room(rng, viewpoint, reserved_points), *people])
    return Scene(
        viewpoint.transform_to_camera(solids),
        (skeletons - camera_position) @ viewpoint.rotation.T,
        viewpoint.camera,
    )


def sample_room(
    rng: Generator, viewpoint: Viewpoint, reserved_points: Float[np.ndarray, "N 3"]
) -> list[Solids]:
    """Returns a room that encloses `reserved_points`, followed by furniture that avoids them."""
    yaw = rng.uniform(-0.8, 0.8) if rng.random() < 0.7 else rng.normal(0, 0.1)
    rotation = create_rotation_matrix(yaw)
    enclosed_points = np.concatenate([reserved_points, [(0, viewpoint.height, 0), (0, 0, 1.2)]])
    enclosed_points = enclosed_points @ rotation.T
    low = enclosed_points.min(0) - (0.25 + rng.exponential(1.6), 0, 0.5)
    high = enclosed_points.max(0) + 0.18 + rng.exponential((1.6, 0.3, 2.0))
    low[1] = 0
    high[1] = max(high[1], rng.uniform(2.3, 3.3))
    if rng.random() < 0.12:  # a hall, whose floor may be below the feet
        low = low * 2.5 - (0, rng.uniform(0, 2), 0)
        high = high * rng.uniform(1.5, 3)
    objects = [_create_box((low + high) / 2, (high - low) / 2, HOLLOW_BOX, 0).transform(rotation)]
    objects += [_sample_fixture(rng, low, high).transform(rotation) for _ in range(rng.integers(9))]

    reserved_points = np.concatenate([reserved_points, [(0, viewpoint.height, 0.2)]])
    furniture_count = int(rng.uniform(0.1, 1) * rng.choice([5, 18, 36]))
    probabilities = _CATEGORY_WEIGHTS / _CATEGORY_WEIGHTS.sum()
    for category in rng.choice(list(CATEGORIES), furniture_count, p=probabilities):
        position = viewpoint.sample_point(rng, rng.uniform(0.9, 6.5), 1.15) @ rotation.T
        position = position.clip(low + 0.2, high - 0.2)
        position[1] = low[1] + (rng.uniform(0, 1.2) if rng.random() < 0.08 else 0)
        yaw = rng.uniform(0, 7) if rng.random() < 0.5 else np.pi / 2 * rng.choice([0, 0, 1, -1])
        furniture = sample_furniture(rng, category)
        matrix = rng.uniform(0.8, 1.25) * create_rotation_matrix(yaw) @ rotation
        furniture = furniture.transform(matrix, position @ rotation)
        if not _has_collision(furniture, reserved_points):
            objects.append(furniture)
    return objects


def _sample_hand_scene(rng: Generator, viewpoint: Viewpoint) -> Scene:
    matrix = create_rotation_matrix(*rng.normal(0, (0.5, 0.3, 0.6))) * rng.uniform(0.85, 1.3)
    position = viewpoint.sample_point(rng, rng.uniform(0.22, 0.75), 0.4)
    hand = sample_furniture(rng, "hand").transform(matrix @ viewpoint.rotation, position)
    solids = concatenate_solids([*sample_room(rng, viewpoint, position[None]), hand])
    return Scene(
        viewpoint.transform_to_camera(solids),
        np.zeros((0, len(JOINTS), 3)),
        viewpoint.camera,
        hand_solid_count=len(hand.labels),
    )


def _sample_fixture(rng: Generator, low: np.ndarray, high: np.ndarray) -> Solids:
    """Returns a door, window, panel, pillar or beam on a wall or the ceiling of these bounds."""
    center = rng.uniform(low, high)
    half_size = rng.uniform(0.1, 1.0, 3)
    normal_axis = rng.choice([0, 0, 1, 2, 2])
    is_on_left_wall = normal_axis == 0 and rng.random() < 0.5
    center[normal_axis] = low[0] if is_on_left_wall else high[normal_axis]
    half_size[normal_axis] = rng.choice([0.02, 0.05, 0.16])
    absorption = rng.uniform(0.4, 1.4)
    is_absorbing = rng.random() < 0.3
    return _create_box(center, half_size, BOX, absorption if is_absorbing else 0.0)


def _create_box(
    center: np.ndarray, half_size: np.ndarray, shape: Shape, absorption: float
) -> Solids:
    return Solids(
        centers=center[None],
        axes=np.diag(half_size)[None],
        shapes=np.array([shape]),
        labels=np.zeros(1, np.uint8),
        absorption=np.array([absorption]),
    )


def _has_collision(solids: Solids, points: np.ndarray) -> bool:
    """Returns whether any point is within 6 cm of a solid's axis-aligned bounding box."""
    half_sizes = np.abs(solids.axes).sum(1) + 0.06
    return bool((np.abs(points[:, None] - solids.centers) < half_sizes).all(-1).any())


def _sample_viewpoint(rng: Generator, width: int, height: int) -> Viewpoint:
    variant = rng.random()
    if variant < 0.72:  # approximately level
        camera_height = rng.uniform(0.45, 1.9)
        pitch = rng.normal((camera_height - 1.05) / 3.5, 0.13)
    elif variant < 0.94:  # high on a wall
        camera_height = rng.uniform(1.7, 2.9)
        pitch = rng.uniform(0.25, 0.8)
    else:  # on the ceiling
        camera_height = rng.uniform(2.4, 3.6)
        pitch = rng.uniform(0.9, np.pi / 2)
    focal_ratio = rng.uniform(0.75, 1.1) if rng.random() < 0.6 else rng.uniform(0.42, 0.75)
    # At inference, frames of other aspect ratios are resized to the detector's input shape.
    horizontal_scale = np.exp(rng.uniform(-0.3, 0.3)) if rng.random() < 0.35 else 1
    roll = rng.normal(0, 0.2 if rng.random() < 0.15 else 0.03)
    camera = create_pinhole_camera(width, height, width * focal_ratio, horizontal_scale)
    return Viewpoint(camera, camera_height, create_rotation_matrix(0, pitch, roll))


def _sample_posture(rng: Generator, stance: str, mocap_postures: Postures) -> Postures:
    """Returns one posture, with a time axis of length 1."""
    frame_count = 8
    if stance == "standing":
        postures = motion.sample_standing_motion(rng, frame_count)
    elif stance == "seated":
        postures = motion.sample_seated_postures(rng, 1)[[0] * frame_count]
    else:
        postures = mocap_postures[[rng.integers(len(mocap_postures))] * frame_count].astype(float)
    if rng.random() < (0.85 if stance == "standing" else 0.25):
        postures = motion.sample_gesture(rng, postures)
    posture = postures[[rng.integers(frame_count - 1)]]
    posture = normalize_vectors(posture + rng.normal(0, 0.035, posture.shape[1:]))
    if stance == "lying":
        posture[..., 2] *= 0.4
        axial_rotation = create_rotation_matrix(rng.choice([0, 0, 1.5, 3.1]))
        posture = normalize_vectors(posture) @ axial_rotation @ create_rotation_matrix(0, np.pi / 2)
    return mirror_postures(posture) if rng.random() < 0.5 else posture


def _sample_person(
    rng: Generator, mocap_postures: Postures
) -> tuple[Solids, np.ndarray, list[Solids]]:
    """Returns a body, its (J, 3) joints, and its seat, bed or table, if any."""
    stance = rng.choice(["mocap", "standing", "seated", "lying"], p=[0.36, 0.47, 0.14, 0.03])
    body = sample_body(rng, _sample_posture(rng, stance, mocap_postures))
    solids, joints = body.get_solids(0), body.joints[0]
    furniture = []
    if stance == "seated":
        seat_scale = np.diag([1, max(joints[_PELVIS_INDEX, 1] - 0.08, 0.2) / 0.45, 1])
        seat = sample_furniture(rng, "sofa" if rng.random() < 0.25 else "chair")
        furniture.append(seat.transform(seat_scale, np.array([0, 0, -0.06])))
    if stance == "lying" and rng.random() < 0.6:
        furniture.append(sample_furniture(rng, "bed"))
        solids = solids.transform(np.eye(3), _MATTRESS_OFFSET)
        joints = joints + _MATTRESS_OFFSET
    elif rng.random() < (0.5 if stance == "seated" else 0.06):
        table = sample_furniture(rng, "table")
        furniture.append(table.transform(np.eye(3), np.array([rng.normal(0, 0.2), 0, -0.7])))
    return solids, joints, furniture


def _sample_placement(
    rng: Generator, viewpoint: Viewpoint, joints: np.ndarray, other_skeletons: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a person's rotation matrix and position in the room."""
    yaw = rng.normal(0, 0.4) if rng.random() < 0.55 else rng.uniform(-np.pi, np.pi)
    is_first_person = len(other_skeletons) == 0
    if not is_first_person and rng.random() < 0.4:  # next to another person
        neighbor = other_skeletons[rng.integers(len(other_skeletons)), _PELVIS_INDEX]
        position = neighbor * _FLOOR_PROJECTION + rng.normal(0, (0.6, 0, 0.35))
        return create_rotation_matrix(yaw), position

    zoom = viewpoint.camera.focal_length[1] / viewpoint.camera.size[0] / 0.9
    if is_first_person and rng.random() < 0.5:  # a performer near the image center
        depth = zoom * rng.uniform(2.1, 3.8)
        candidates = np.array([viewpoint.sample_point(rng, depth, 0.55) for _ in range(4)])
        position = candidates[np.abs(candidates[:, 1] - joints[_PELVIS_INDEX, 1]).argmin()]
        if rng.random() < 0.5:
            yaw = rng.normal(0, 0.35)
        return create_rotation_matrix(yaw), position * _FLOOR_PROJECTION

    # Of six points in view, selects the one that is closest to the height of the chest.
    is_near = rng.random() < 0.27
    depths = zoom * (rng.uniform(0.6, 1.7, 6) if is_near else rng.triangular(1.4, 2.6, 6.5, 6))
    candidates = np.array([viewpoint.sample_point(rng, depth, 0.98) for depth in depths])
    neck_height = joints[_NECK_INDEX, 1]
    position = candidates[np.abs(candidates[:, 1] - 0.85 * neck_height).argmin()]
    if is_near:  # shifted vertically into view, as with a camera on a desk
        position[1] = np.clip(position[1] - neck_height, -0.3, 0.5) - 0.1 * rng.random()
    else:
        position[1] = 0
    return create_rotation_matrix(yaw), position
