"""A ray-casting pinhole camera, which tests each solid only in the tiles that it can cover."""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from depthjax.synthetic.solids import BOX, HOLLOW_BOX, Solids

_TILE_SIZE = 8  # pixels per side
_TILES_PER_CHUNK = 384  # a larger chunk exceeds the CPU cache
_NEAR_PLANE_METERS = 0.1
_UNIT_CUBE_CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
# The pixels of one tile, and their homogeneous coordinates.
_TILE_ROWS, _TILE_COLUMNS = np.indices((_TILE_SIZE, _TILE_SIZE)).reshape(2, -1)
_TILE_PIXELS = np.stack([_TILE_COLUMNS, _TILE_ROWS, np.ones(_TILE_SIZE**2)]).astype(np.float32)
_NO_HIT = np.iinfo(np.int64).max  # its low 32 bits are the solid index -1


class Camera(NamedTuple):
    """A pinhole camera at the origin that faces +z. Each pair is (column, row), in pixels."""

    size: tuple[int, int]
    focal_length: tuple[float, float]
    principal_point: tuple[float, float]

    def project_points(self, points: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 2"]:
        """Returns the column and row of each point, with its depth clamped to the near plane."""
        depth = np.maximum(points[..., 2:], _NEAR_PLANE_METERS)
        return points[..., :2] / depth * self.focal_length * (1, -1) + self.principal_point

    def crop_view(self, center: np.ndarray, extent: np.ndarray, size: int) -> "Camera":
        """Returns a camera that renders `extent` pixels around `center` at `size` x `size`."""
        zoom = size / extent
        principal_point = (self.principal_point - center) * zoom + (size - 1) / 2
        return Camera((size, size), tuple(self.focal_length * zoom), tuple(principal_point))

    def render(self, solids: Solids) -> tuple[Float[np.ndarray, "H W"], Int[np.ndarray, "H W"]]:
        """Returns each pixel's depth in meters and solid index, or 0 and -1 without a hit."""
        width, height = self.size
        grid_width, grid_height = -(-width // _TILE_SIZE), -(-height // _TILE_SIZE)
        padded_width = grid_width * _TILE_SIZE
        solid_indices, columns, rows = self._list_tiles(solids, np.array([grid_width, grid_height]))
        first_pixels = _TILE_SIZE * (rows * padded_width + columns)
        pixel_offsets = _TILE_ROWS * padded_width + _TILE_COLUMNS

        # Rays are expressed in each solid's local coordinates, where it is a unit shape.
        to_local = solids.axes / (solids.axes**2).sum(-1, keepdims=True)
        origins = -(to_local @ solids.centers[..., None])[..., 0]
        (fx, fy), (cx, cy) = self.focal_length, self.principal_point
        unprojection = np.array([[1 / fx, 0, -cx / fx], [0, -1 / fy, cy / fy], [0, 0, 1]])
        pixel_to_ray = (to_local @ unprojection)[solid_indices]
        pixel_to_ray[..., 2] += _TILE_SIZE * (
            pixel_to_ray[..., 0] * columns[:, None] + pixel_to_ray[..., 1] * rows[:, None]
        )
        pixel_to_ray = pixel_to_ray.swapaxes(0, 1).astype(np.float32)
        origins = origins[solid_indices].T[..., None].astype(np.float32)
        shapes = solids.shapes[solid_indices].T[..., None].astype(np.float32)

        # Positive floats have the order of their bit patterns. With the depth in a key's high
        # bits and the solid index in its low bits, one minimum finds both.
        z_buffer = np.full(grid_height * _TILE_SIZE * padded_width, _NO_HIT)
        shape_types = np.minimum(shapes[0, :, 0], 0)
        for shape_type, intersect in (
            (0, _intersect_quadric),
            (BOX[0], _intersect_box),
            (HOLLOW_BOX[0], _intersect_hollow_box),
        ):
            tile_indices = np.flatnonzero(shape_types == shape_type)
            for start in range(0, len(tile_indices), _TILES_PER_CHUNK):
                chunk = tile_indices[start : start + _TILES_PER_CHUNK]
                with np.errstate(all="ignore"):
                    rays = pixel_to_ray[:, chunk] @ _TILE_PIXELS
                    depth = intersect(origins[:, chunk], rays, shapes[:, chunk])
                is_hit = depth > _NEAR_PLANE_METERS
                keys = depth.view(np.int32).astype(np.int64) << 32 | solid_indices[chunk, None]
                pixels = first_pixels[chunk, None] + pixel_offsets
                np.minimum.at(z_buffer, pixels[is_hit], keys[is_hit])
        z_buffer = z_buffer.reshape(-1, padded_width)[:height, :width]
        depth = (z_buffer >> 32).astype(np.int32).view(np.float32)
        return np.where(z_buffer < _NO_HIT, depth, 0), z_buffer.astype(np.int32)

    def _list_tiles(self, solids: Solids, grid_size: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the solid index, column and row of each tile in each solid's bounding box."""
        corners = solids.centers[:, None] + _UNIT_CUBE_CORNERS @ solids.axes
        grid_positions = self.project_points(corners) / _TILE_SIZE
        low = np.floor(grid_positions.min(1)).clip(0, grid_size).astype(int)
        high = np.floor(grid_positions.max(1) + 1).clip(0, grid_size).astype(int)
        is_in_front = corners[..., 2] > _NEAR_PLANE_METERS
        is_clipped = ~is_in_front.all(1)  # the projected corners do not bound such a solid
        low[is_clipped], high[is_clipped] = 0, grid_size
        spans = (high - low) * is_in_front.any(1)[:, None]
        tile_counts = spans.prod(1)
        solid_indices = np.repeat(np.arange(len(tile_counts)), tile_counts)
        first_tile_indices = (tile_counts.cumsum() - tile_counts)[solid_indices]
        rows, columns = np.divmod(
            np.arange(len(solid_indices)) - first_tile_indices, spans[solid_indices, 0]
        )
        return solid_indices, low[solid_indices, 0] + columns, low[solid_indices, 1] + rows


def create_pinhole_camera(
    width: int, height: int, focal_length: float, horizontal_scale: float = 1
) -> Camera:
    """Returns a centered camera. `horizontal_scale` multiplies `focal_length` (pixels) along x."""
    return Camera(
        (width, height),
        (focal_length * horizontal_scale, focal_length),
        ((width - 1) / 2, (height - 1) / 2),
    )


def _intersect_slabs(origins: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the depths at which each ray coordinate enters and exits the interval [-1, 1]."""
    inverse = 1 / (rays + np.float32(1e-20))  # a ray may be parallel to a slab
    midpoint, half_length = -origins * inverse, np.abs(inverse)
    return midpoint - half_length, midpoint + half_length


def _intersect_box(origins: np.ndarray, rays: np.ndarray, _shapes: np.ndarray) -> np.ndarray:
    entry_depths, exit_depths = _intersect_slabs(origins, rays)
    entry_depth = entry_depths.max(0)
    return entry_depth * (entry_depth < exit_depths.min(0))


def _intersect_hollow_box(origins: np.ndarray, rays: np.ndarray, _shapes: np.ndarray) -> np.ndarray:
    _, exit_depths = _intersect_slabs(origins, rays)
    return exit_depths.min(0)


def _intersect_quadric(origins: np.ndarray, rays: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Returns the depth at which each ray enters a solid of revolution, or 0 or NaN for a miss."""
    ox, oy, oz = origins
    x, y, z = rays
    a, b, c = shapes
    quadratic = x * x + y * y - c * z * z
    half_linear = ox * x + oy * y - (b / 2 + c * oz) * z
    constant = ox * ox + oy * oy - a - b * oz - c * oz * oz
    root = np.sqrt(half_linear * half_linear - quadratic * constant)
    entry_depth, exit_depth = _intersect_slabs(oz, z)
    entry_depth = np.maximum(entry_depth, (-half_linear - root) / quadratic)
    exit_depth = np.minimum(exit_depth, (root - half_linear) / quadratic)
    return entry_depth * (entry_depth < exit_depth)
