"""Convex solids, the primitives of both bodies and furniture."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

# The coefficients (a, b, c) of the solid of revolution x² + y² ≤ a + bz + cz², for |z| ≤ 1.
# A negative `a` identifies a box instead.
Shape = tuple[float, float, float]
BALL: Shape = (1.0, 0.0, -1.0)
CYLINDER: Shape = (1.0, 0.0, 0.0)
BOX: Shape = (-1.0, 0.0, 0.0)
HOLLOW_BOX: Shape = (-2.0, 0.0, 0.0)  # rendered from the inside


class Solids(NamedTuple):
    """A batch of N convex solids, each a unit `Shape` with a position and three half-axes."""

    centers: Float[np.ndarray, "N 3"]
    axes: Float[np.ndarray, "N 3 3"]  # each row is a half-axis
    shapes: Float[np.ndarray, "N 3"]
    labels: UInt8[np.ndarray, " N"]  # see `scenes.encode_label`
    absorption: Float[np.ndarray, " N"]  # about the fraction of the surface that returns no light

    def transform(self, matrix: np.ndarray, offset: np.ndarray | float = 0) -> "Solids":
        """Returns the solids with each point `p` mapped to `p @ matrix + offset`."""
        return self._replace(centers=self.centers @ matrix + offset, axes=self.axes @ matrix)


def concatenate_solids(batches: Iterable[Solids]) -> Solids:
    """Returns one batch with the solids of all `batches`, in order."""
    return Solids(*map(np.concatenate, zip(*batches, strict=True)))


def create_tapered_shape(start_radius: float, end_radius: float, bulge: float = 0) -> Shape:
    """Returns a solid of revolution. `bulge` is added to the squared radius at its midpoint."""
    return (
        (start_radius**2 + end_radius**2) / 2 + bulge,
        (end_radius**2 - start_radius**2) / 2,
        -bulge,
    )


def create_rotation_matrix(
    yaw: float = 0, pitch: float = 0, roll: float = 0
) -> Float[np.ndarray, "3 3"]:
    """Returns the rotation of row vectors about z (`roll`), then x (`pitch`), then y (`yaw`).

    A positive `pitch` tilts the z axis downward.
    """
    cos_yaw, cos_pitch, cos_roll = np.cos([yaw, pitch, roll])
    sin_yaw, sin_pitch, sin_roll = np.sin([yaw, pitch, roll])
    about_z = np.array([[cos_roll, sin_roll, 0], [-sin_roll, cos_roll, 0], [0, 0, 1]])
    about_x = np.array([[1, 0, 0], [0, cos_pitch, sin_pitch], [0, -sin_pitch, cos_pitch]])
    about_y = np.array([[cos_yaw, 0, -sin_yaw], [0, 1, 0], [sin_yaw, 0, cos_yaw]])
    return about_z @ about_x @ about_y


def normalize_vectors(vectors: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 3"]:
    """Returns the vectors scaled to unit length. A zero vector stays zero."""
    return vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-12)


def create_orthonormal_frames(
    z_direction: np.ndarray, x_hint: np.ndarray
) -> Float[np.ndarray, "... 3 3"]:
    """Returns orthonormal rows (x, y, z), with z along `z_direction` and x closest to `x_hint`."""
    z_axis = normalize_vectors(z_direction)
    x_hint = x_hint + np.array([1e-3, 2e-3, 3e-3])  # in case the two inputs are parallel
    x_axis = normalize_vectors(x_hint - z_axis * (x_hint * z_axis).sum(-1, keepdims=True))
    return np.stack([x_axis, np.cross(z_axis, x_axis), z_axis], -2)
