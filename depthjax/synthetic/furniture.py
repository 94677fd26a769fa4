"""Random furniture and clutter. Each object stands on y = 0 around the origin, and faces -z."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from depthjax.synthetic.solids import (
    BALL,
    BOX,
    CYLINDER,
    Shape,
    Solids,
    create_orthonormal_frames,
    create_rotation_matrix,
    create_tapered_shape,
)

Part = tuple[np.ndarray, np.ndarray, Shape]  # center, half-axes and shape
_VARIANTS_PER_CATEGORY = 500
_CUSHION = create_tapered_shape(0.7, 0.7, 0.6)


def _create_block(
    center: ArrayLike, half_size: ArrayLike, shape: Shape = BOX, rotation: np.ndarray | None = None
) -> Part:
    """Returns a part whose axis of revolution, if it has one, is vertical before `rotation`."""
    axes = np.diag(np.abs(half_size) + 1e-3)[[0, 2, 1]]
    return np.array(center, float), axes if rotation is None else axes @ rotation, shape


def _create_rod(start: ArrayLike, end: ArrayLike, radius: float, shape: Shape = CYLINDER) -> Part:
    half_axis = np.subtract(end, start) / 2
    axes = create_orthonormal_frames(half_axis, np.array([1.0, 0, 0])) * radius
    axes[2] = half_axis
    return np.add(start, half_axis), axes, shape


def _sample_shape(rng: Generator) -> Shape:
    cone = create_tapered_shape(*rng.uniform(0.3, 1.1, 2))
    return (BOX, BOX, BALL, CYLINDER, _CUSHION, cone)[rng.integers(6)]


def _generate_legs(
    rng: Generator, half_width: float, height: float, half_depth: float
) -> Iterator[Part]:
    radius = rng.uniform(0.012, 0.04)
    for x in (half_width, -half_width):
        for z in (half_depth, -half_depth):
            yield _create_block((x, height / 2, z), (radius, height / 2, radius))


def _generate_clutter(
    rng: Generator, half_width: float, height: float, half_depth: float, max_count: int
) -> Iterator[Part]:
    """Yields small objects on a horizontal surface at `height`."""
    for _ in range(rng.integers(max_count + 1)):
        half_size = np.exp(rng.uniform(-3.4, (-1.6, -1.4, -1.9)))
        x = rng.uniform(-half_width, half_width)
        z = rng.uniform(-half_depth, half_depth)
        shape = _sample_shape(rng)
        rotation = create_rotation_matrix(*rng.normal(0, (0.6, 0.1, 0.1)))
        yield _create_block((x, height + half_size[1], z), half_size, shape, rotation)


def _generate_table(rng: Generator) -> Iterator[Part]:
    half_width, height, half_depth = rng.uniform((0.3, 0.45, 0.25), (1.0, 0.95, 0.5))
    top_shape = CYLINDER if rng.random() < 0.15 else BOX
    top_half_size = half_width, rng.uniform(0.01, 0.05), half_depth
    yield _create_block((0, height, 0), top_half_size, top_shape)
    yield from _generate_legs(rng, 0.9 * half_width, height, 0.9 * half_depth)
    if rng.random() < 0.4:  # drawers
        yield _create_block(
            (0.65 * half_width, height / 2, 0), (0.3 * half_width, height / 2, half_depth)
        )
    for _ in range(rng.integers(3)):  # monitors
        x = rng.uniform(-half_width, half_width)
        half_size = rng.uniform((0.16, 0.12, 0.01), (0.3, 0.2, 0.07))
        rotation = create_rotation_matrix(rng.normal(0, 0.5))
        yield _create_block((x, height + 0.1 + half_size[1], 0), half_size, BOX, rotation)
        yield _create_block((x, height + 0.08, 0.03), (0.04, 0.08, 0.03))
    yield from _generate_clutter(rng, half_width, height, half_depth, max_count=6)


def _generate_chair(rng: Generator) -> Iterator[Part]:
    half_width = rng.uniform(0.19, 0.28)  # the seat is square
    back_half_height = rng.uniform(0.17, 0.4)
    tilt = create_rotation_matrix(0, rng.uniform(0, 0.25))
    upholstery = (BOX, _CUSHION, BALL)[rng.integers(3)]
    yield _create_block((0, 0.42, 0), (half_width, 0.035, half_width), upholstery)
    if rng.random() < 0.35:  # slats
        for x in np.linspace(-half_width, half_width, rng.integers(2, 6)):
            center = x, 0.45 + back_half_height, half_width
            yield _create_block(center, (0.018, back_half_height, 0.015), BOX, tilt)
        center = 0, 0.42 + 2 * back_half_height, half_width + 0.04
        yield _create_block(center, (half_width, rng.uniform(0.03, 0.1), 0.015))
    else:
        half_size = half_width, back_half_height, rng.uniform(0.02, 0.07)
        yield _create_block((0, 0.5 + back_half_height, half_width), half_size, upholstery, tilt)
        if rng.random() < 0.2:  # a headrest
            center = 0, 0.58 + 2 * back_half_height, half_width + 0.05
            yield _create_block(center, (0.13, 0.08, 0.05), upholstery)
    if rng.random() < 0.5:
        yield from _generate_legs(rng, half_width, 0.42, half_width)
    else:  # a swivel base
        yield _create_rod((0, 0.08, 0), (0, 0.42, 0), 0.03)
        for angle in np.arange(5) * 0.4 * np.pi:
            yield _create_rod((0, 0.1, 0), (0.3 * np.cos(angle), 0.04, 0.3 * np.sin(angle)), 0.022)
    if rng.random() < 0.4:  # armrests
        for x in (-half_width - 0.03, half_width + 0.03):
            yield _create_block((x, 0.65, 0), (0.03, 0.02, half_width), upholstery)
            yield _create_block((x, 0.54, 0), (0.015, 0.11, 0.025))


def _generate_chair_with_coat(rng: Generator) -> Iterator[Part]:
    yield from _generate_chair(rng)
    yield from _generate_coat(rng, np.array([0, rng.uniform(0.85, 1.1), 0.25]))


def _generate_coat(rng: Generator, top: np.ndarray) -> Iterator[Part]:
    half_height = rng.uniform(0.25, 0.5)
    half_width = rng.uniform(0.12, 0.27)
    shape = create_tapered_shape(rng.uniform(0.7, 1.1), rng.uniform(0.3, 0.9), 0.2)
    half_size = half_width, half_height, rng.uniform(0.05, 0.13)
    yield _create_block(top - (0, half_height, 0), half_size, shape)
    for _ in range(rng.integers(4)):  # sleeves and folds
        start = top + rng.normal((0, -0.1, 0), (half_width * 0.7, 0.04, 0.04))
        end = start + rng.normal((0, -0.6, 0), 0.07)
        yield _create_rod(start, end, rng.uniform(0.03, 0.08), _CUSHION)


def _generate_cushions(
    rng: Generator, half_width: float, height: float, max_z: float
) -> Iterator[Part]:
    for _ in range(rng.integers(6)):
        x = rng.uniform(-half_width, half_width)
        y = height + rng.uniform(0, 0.2)
        z = max_z - abs(rng.normal(0, 0.25))
        half_size = rng.uniform((0.15, 0.12, 0.06), (0.4, 0.25, 0.13))
        rotation = create_rotation_matrix(*rng.normal((0, 0.6, 0), 0.4))
        yield _create_block((x, y, z), half_size, (BALL, _CUSHION)[rng.integers(2)], rotation)


def _generate_sofa(rng: Generator) -> Iterator[Part]:
    seat_count = rng.integers(1, 4)
    height = rng.uniform(0.7, 1.05)
    upholstery = (BOX, _CUSHION)[rng.integers(2)]
    half_width = 0.32 * seat_count
    tilt = create_rotation_matrix(0, 0.2)
    yield _create_block((0, 0.22, 0.05), (half_width, 0.19, 0.38))
    for x in np.linspace(0.32 - half_width, half_width - 0.32, seat_count):  # backrests
        yield _create_block((x, height - 0.3, 0.33), (0.36, 0.3, 0.15), upholstery, tilt)
    for x in (-half_width - 0.08, half_width + 0.08):  # armrests
        yield _create_block((x, 0.27, 0.05), (0.1, 0.27, 0.4))
        yield _create_rod((x, 0.54, -0.36), (x, 0.54, 0.42), 0.115, _CUSHION)
    yield from _generate_cushions(rng, half_width, 0.52, 0.2)


def _generate_bed(rng: Generator) -> Iterator[Part]:
    half_width = rng.uniform(0.45, 0.95)
    headboard_half_height = rng.uniform(0.3, 0.75)
    yield _create_block((0, 0.25, 0), (half_width, 0.2, 1))
    yield _create_block((0, headboard_half_height, 1), (half_width, headboard_half_height, 0.04))
    for _ in range(rng.integers(5)):  # bedding
        center = rng.uniform((-half_width / 2, 0.4, -0.6), (half_width / 2, 0.45, 0.4))
        half_size = rng.uniform(0.4, 1, 3) * (half_width, 0.14, 0.8)
        yield _create_block(center, half_size, BALL, create_rotation_matrix(rng.normal()))
    yield from _generate_cushions(rng, half_width, 0.55, 0.85)


def _generate_shelves(rng: Generator) -> Iterator[Part]:
    half_width, height, half_depth = rng.uniform((0.25, 0.8, 0.12), (0.8, 2.2, 0.25))
    for x in (-half_width, half_width):
        yield _create_block((x, height / 2, 0), (0.015, height / 2, half_depth))
    for y in np.arange(height, 0, -rng.uniform(0.3, 0.55)):
        yield _create_block((0, y, 0), (half_width, 0.015, half_depth))
        yield from _generate_clutter(rng, 0.9 * half_width, y, half_depth / 2, max_count=3)


def _generate_cabinet(rng: Generator) -> Iterator[Part]:
    half_size = rng.uniform((0.15, 0.2, 0.02), (0.8, 1.1, 0.35))
    half_width, half_height, half_depth = half_size
    yield _create_block((0, half_height, 0), half_size, CYLINDER if rng.random() < 0.15 else BOX)
    yield from _generate_clutter(rng, half_width, 2 * half_height, half_depth, max_count=4)


def _generate_stand(rng: Generator) -> Iterator[Part]:
    """Yields a lamp, a fan, a tripod or a coat stand."""
    height = rng.uniform(0.9, 1.85)
    top = np.array([0, height, 0])
    hub = 0, height * rng.uniform(0.05, 0.8), 0
    yield _create_rod(hub, top, rng.uniform(0.012, 0.04))
    for angle in np.arange(3) * 2.1:
        yield _create_rod(hub, (0.3 * np.cos(angle), 0, 0.3 * np.sin(angle)), 0.018)
    if rng.random() < 0.3:
        for _ in range(rng.integers(1, 4)):
            yield from _generate_coat(rng, top + rng.normal(0, 0.1, 3))
    else:
        half_size = rng.uniform(0.07, 0.22) * rng.uniform(0.7, 1.2, 3)
        yield _create_block(top, half_size, _sample_shape(rng))


def _generate_cabinet_with_lamp(rng: Generator) -> Iterator[Part]:
    half_size = rng.uniform((0.18, 0.25, 0.15), (0.4, 0.55, 0.25))
    half_height = half_size[1]
    stem_half_height, shade_radius = rng.uniform(0.08, 0.2, 2)
    yield _create_block((0, half_height, 0), half_size)
    stem_y = 2 * half_height + stem_half_height
    stem_half_size = np.array([0.3, 1, 0.3]) * stem_half_height * rng.uniform(1, 1.5)
    yield _create_block((0, stem_y, 0), stem_half_size, _sample_shape(rng))
    shade_y = 2 * (half_height + stem_half_height) + 0.8 * shade_radius
    shade_shape = create_tapered_shape(1, rng.uniform(0.5, 1))
    yield _create_block((0, shade_y, 0), (shade_radius,) * 3, shade_shape)


def _generate_plant(rng: Generator) -> Iterator[Part]:
    pot_radius = rng.uniform(0.1, 0.25)
    height = rng.uniform(0.6, 1.8)
    yield _create_block((0, pot_radius, 0), (pot_radius,) * 3, create_tapered_shape(0.7, 1))
    yield _create_rod((0, 0, 0), (0, 0.8 * height, 0), 0.02)
    for _ in range(rng.integers(8, 22)):  # leaves
        start = rng.normal((0, 0.7 * height, 0), (0.08, 0.17 * height, 0.08))
        yield _create_rod(start, start + rng.normal(0, 0.22, 3), rng.uniform(0.02, 0.1), BALL)


def _generate_curtain(rng: Generator) -> Iterator[Part]:
    fold_radius = rng.uniform(0.04, 0.12)
    height = rng.uniform(1.5, 2.6)
    for x in np.arange(-3, rng.integers(9)) * 1.6 * fold_radius:
        bottom = rng.normal((x, 0.2, 0), 0.03)
        yield _create_rod(bottom, (x, height, 0), fold_radius * rng.uniform(0.8, 1.3))


def _generate_stairs(rng: Generator) -> Iterator[Part]:
    half_width = rng.uniform(0.4, 1)
    for step_index in range(rng.integers(3, 10)):
        half_height = 0.09 * (step_index + 1)
        yield _create_block((0, half_height, 0.27 * step_index), (half_width, half_height, 0.135))


def _generate_heap(rng: Generator) -> Iterator[Part]:
    """Yields parts with a body's size and curvature, which differ from one only in arrangement."""
    stddev = rng.uniform(0.08, 0.35)
    height = rng.uniform(0.3, 1.7)
    for _ in range(rng.integers(2, 12)):
        position = rng.normal(0, stddev), rng.uniform(0, height), rng.normal(0, stddev)
        if rng.random() < 0.35:
            end = position + rng.normal(0, 0.3, 3)
            radius = rng.uniform(0.02, 0.09)
            yield _create_rod(position, end, radius, create_tapered_shape(1, 0.7, 0.1))
        else:
            half_size = rng.uniform(0.06, 0.28, 3)
            shape = _sample_shape(rng)
            rotation = create_rotation_matrix(*rng.normal(0, 0.5, 3))
            yield _create_block(position, half_size, shape, rotation)


def _generate_bulky_object(rng: Generator) -> Iterator[Part]:
    """Yields a machine, a sack or a bundle of a human trunk's size, on the floor or a table."""
    table_height = rng.choice([0, rng.uniform(0.4, 0.9)])
    if table_height > 0:
        yield _create_block((0, table_height, 0), (0.5, 0.02, 0.35))
        yield from _generate_legs(rng, 0.45, table_height, 0.3)
    half_size = rng.uniform((0.15, 0.18, 0.1), (0.35, 0.5, 0.28))
    center = np.array([0, table_height + half_size[1], 0])
    shape = create_tapered_shape(*rng.uniform((0.6, 0.6, 0), (1.1, 1.1, 0.5)))
    yield _create_block(center, half_size, shape)
    for _ in range(rng.integers(1, 6)):
        part_half_size = half_size * rng.uniform(0.2, 0.9, 3)
        rotation = create_rotation_matrix(*rng.normal(0, 0.3, 3))
        part_center = center + half_size * rng.normal(0, (0.6, 0.4, 0.6))
        yield _create_block(part_center, part_half_size, _sample_shape(rng), rotation)


def _generate_hand(rng: Generator) -> Iterator[Part]:
    """Yields a hand and forearm with the palm at the origin. It is a negative, not a person."""
    yield _create_block((0, 0, 0), (0.047, 0.06, 0.02), _CUSHION)
    elbow = rng.normal((0, -1, 0.3), 0.25) * rng.uniform(0.08, 0.35)
    yield _create_rod((0, -0.04, 0), elbow, 0.03, create_tapered_shape(0.9, 1.3))
    finger_knuckles = [(x, 0.05, 0) for x in np.linspace(-0.033, 0.033, 4)]
    thumb_knuckle = 0.04, -0.02, 0
    for knuckle in (*finger_knuckles, thumb_knuckle):
        flexion = rng.choice([0.1, 1.2]) + rng.normal(0, 0.2)
        proximal = np.array([knuckle[0] * rng.uniform(0, 18), np.cos(flexion), -np.sin(flexion)])
        distal = np.array([knuckle[0] * 8, np.cos(2 * flexion), -np.sin(2 * flexion)])
        middle_joint = knuckle + 0.045 * proximal
        yield _create_rod(knuckle, middle_joint, 0.011)
        yield _create_rod(middle_joint, middle_joint + 0.045 * distal, 0.01)


class Category(NamedTuple):
    """A type of furniture, and its relative frequency in rooms."""

    generate_parts: Callable[[Generator], Iterator[Part]]
    weight: float


CATEGORIES = {  # a category's index is part of its variants' seeds
    "table": Category(_generate_table, 3),
    "chair": Category(_generate_chair, 3),
    "chair with coat": Category(_generate_chair_with_coat, 1.1),
    "sofa": Category(_generate_sofa, 1),
    "bed": Category(_generate_bed, 0.6),
    "shelves": Category(_generate_shelves, 1.2),
    "cabinet": Category(_generate_cabinet, 2.5),
    "stand": Category(_generate_stand, 1.3),
    "cabinet with lamp": Category(_generate_cabinet_with_lamp, 0.7),
    "plant": Category(_generate_plant, 0.7),
    "curtain": Category(_generate_curtain, 0.5),
    "stairs": Category(_generate_stairs, 0.2),
    "heap": Category(_generate_heap, 2.5),
    "bulky object": Category(_generate_bulky_object, 1.6),
    "hand": Category(_generate_hand, 0),
}


def sample_furniture(rng: Generator, category: str) -> Solids:
    """Returns a random variant of a key of `CATEGORIES`. It is cached, so do not modify it."""
    return _create_variant(category, int(rng.integers(_VARIANTS_PER_CATEGORY)))


@cache
def _create_variant(category: str, variant_index: int) -> Solids:
    rng = np.random.default_rng([list(CATEGORIES).index(category), variant_index])
    parts = list(CATEGORIES[category].generate_parts(rng))
    centers, axes, shapes = map(np.array, zip(*parts, strict=True))
    absorption = rng.uniform(0.3, 1.3, len(parts)) * (rng.random(len(parts)) < 0.07)
    return Solids(centers, axes, shapes, np.zeros(len(parts), np.uint8), absorption)
