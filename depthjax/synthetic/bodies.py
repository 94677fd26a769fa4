"""Random bodies, with clothing and carried objects, as solids around a skeleton."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from depthjax.synthetic import postures as bones
from depthjax.synthetic.postures import Postures
from depthjax.synthetic.solids import (
    BALL,
    BOX,
    Shape,
    Solids,
    create_orthonormal_frames,
    create_tapered_shape,
    normalize_vectors,
)

LIMB, TRUNK, HEAD = range(1, 4)  # body part labels
_UP = np.array([0, 1.0, 0])
_SIDE_SIGNS = np.array([[1.0], [-1.0]])  # left, right


class Body(NamedTuple):
    """An animated body. The `centers` and `axes` of its solids have a leading time axis."""

    solids: Solids
    joints: Float[np.ndarray, "T J 3"]  # in the order of `structures.JOINTS`

    def get_solids(self, frame_index: int) -> Solids:
        """Returns the solids of one frame."""
        return self.solids._replace(
            centers=self.solids.centers[frame_index], axes=self.solids.axes[frame_index]
        )


def sample_body(rng: np.random.Generator, postures: Postures, *, has_extras: bool = True) -> Body:
    """Returns a random body with its pelvis above the origin, and its lowest point at y = 0.

    Args:
        rng: Determines the proportions and the clothing.
        postures: The posture in each frame.
        has_extras: If False, the body is an adult without coat, skirt, long hair, dark surfaces
            or carried objects.
    """
    return _BodyBuilder(rng, postures, has_extras).build()


class _BodyBuilder:
    """Samples a skeleton, and then the solids around it, before scaling both to the stature.

    A position has shape (T, 3), or (T, 2, 3) for a left and right pair.
    """

    def __init__(self, rng: np.random.Generator, postures: Postures, has_extras: bool) -> None:
        self._rng = rng
        self._postures = postures
        self._has_extras = has_extras
        self._segments: list[tuple] = []

        self._lower_spine = postures[:, bones.LOWER_SPINE]
        self._upper_spine = postures[:, bones.UPPER_SPINE]
        self._shoulder_axis = postures[:, bones.SHOULDERS]
        self._hip_axis = postures[:, bones.HIPS]
        self._forward = normalize_vectors(np.cross(self._upper_spine, self._shoulder_axis))
        self._sample_proportions()
        self._sample_skeleton()

    def build(self) -> Body:
        """Adds all parts, and returns the body. Call it once."""
        self._add_trunk()
        self._add_head()
        self._add_arms()
        self._add_legs()
        if self._has_extra(0.16):
            self._add_skirt()
        if self._has_extra(0.03):
            self._add_cloak()
        if self._has_extras:
            self._add_folds()
        if self._has_extra(0.07):
            self._add_backpack()
        if self._has_extra(0.09):
            self._add_carried_object()

        spine = np.stack([self._head, self._neck, np.zeros_like(self._neck)], 1)
        arms = [self._shoulders, self._elbows, self._hands]
        joints = np.concatenate([spine, *arms, self._hips, self._knees, self._ankles], 1)
        floor_offset = (0.07 - joints[..., 1].min(1))[:, None, None] * _UP
        solids = self._create_solids()
        solids = solids._replace(
            centers=(solids.centers + floor_offset) * self._stature,
            axes=solids.axes * self._stature,
        )
        return Body(solids, (joints + floor_offset) * self._stature)

    def _sample_size(self, median: float, log_stddev: float = 0.07) -> float:
        return median * np.exp(log_stddev * self._rng.standard_normal())

    def _has_extra(self, probability: float) -> bool:
        """Samples whether an optional feature is present. It always consumes one random number."""
        return self._rng.random() < probability and self._has_extras

    def _sample_absorption(self, low: float, high: float, probability: float) -> float:
        absorption = self._rng.uniform(low, high)
        return absorption if self._has_extra(probability) else 0.0

    def _sample_proportions(self) -> None:
        rng = self._rng
        is_child = self._has_extra(0.1)
        self._stature = rng.uniform(0.58, 0.88) if is_child else self._sample_size(1, 0.05)
        log_girth = rng.normal(0.03, 0.11)
        if self._has_extra(0.1):
            log_girth += 0.25
        self._girth = np.exp(log_girth)
        self._sleeve_scale = self._girth * (1 + 0.45 * rng.random() ** 2)
        self._trouser_scale = self._girth * (1 + 0.45 * rng.random() ** 2)
        self._head_scale = self._sample_size(self._stature**-0.6, 0.05)
        width_scale = (self._girth * self._sleeve_scale) ** 0.35
        self._half_width = self._sample_size(0.165, 0.05) * width_scale
        self._half_depth = self._sample_size(0.112) * self._girth

    def _sample_skeleton(self) -> None:
        """Sets the joint positions, relative to the pelvis."""
        rng, postures, spine = self._rng, self._postures, self._upper_spine
        self._waist = self._sample_size(0.24, 0.05) * self._lower_spine
        self._neck = self._waist + self._sample_size(0.3, 0.05) * spine
        neck_length = self._sample_size(0.155, 0.08) * self._head_scale
        neck_direction = postures[:, bones.NECK] + 0.3 * spine + rng.normal(0.0, 0.1, 3)
        self._head = self._neck + neck_length * normalize_vectors(neck_direction)

        # A raised arm lifts its shoulder.
        arm_elevation = (postures[:, bones.UPPER_ARM] @ spine[..., None]).clip(0)
        shoulder_height = arm_elevation * 0.07 - self._sample_size(0.062, 0.2)
        shoulder_offset = (self._sample_size(self._half_width, 0.04) + 0.008) * _SIDE_SIGNS
        self._shoulders = (
            self._neck[:, None]
            + shoulder_height * spine[:, None]
            + shoulder_offset * self._shoulder_axis[:, None]
        )
        upper_arms = self._sample_size(0.285, 0.04) * postures[:, bones.UPPER_ARM]
        self._elbows = self._shoulders + upper_arms
        self._wrists = self._elbows + self._sample_size(0.25, 0.04) * postures[:, bones.FOREARM]
        self._fingertips = self._wrists + rng.uniform(0.11, 0.19) * postures[:, bones.HAND]
        self._hands = self._wrists + 0.065 * postures[:, bones.HAND]

        hip_offset = self._sample_size(0.088) * self._girth**0.5 * _SIDE_SIGNS
        self._hips = hip_offset * self._hip_axis[:, None]
        self._knees = self._hips + self._sample_size(0.42, 0.04) * postures[:, bones.THIGH]
        self._ankles = self._knees + self._sample_size(0.41, 0.04) * postures[:, bones.SHIN]

    def _add_trunk(self) -> None:
        rng, waist, neck = self._rng, self._waist, self._neck
        lower_spine, spine = self._lower_spine, self._upper_spine
        hip_axis, shoulder_axis = self._hip_axis, self._shoulder_axis
        half_width, half_depth = self._half_width, self._half_depth
        waist_ratio = rng.uniform(0.8, 1.05)
        self._pelvis_half_width = self._sample_size(0.172, 0.06) * self._girth**0.7
        hem_length = rng.uniform(0, 0.14)

        radii = self._pelvis_half_width, half_depth * 1.08
        self._add_segment(TRUNK, -0.14 * lower_spine, 0.2 * lower_spine, hip_axis, radii)
        radii = half_width, half_depth
        abdomen = create_tapered_shape(self._pelvis_half_width / half_width, waist_ratio)
        self._add_segment(TRUNK, -hem_length * lower_spine, 1.15 * waist, hip_axis, radii, abdomen)
        chest = create_tapered_shape(waist_ratio, 0.9, 0.2)
        self._add_segment(
            TRUNK, waist - 0.03 * spine, neck - 0.1 * spine, shoulder_axis, radii, chest
        )
        radii = half_width * 1.1, half_depth * 0.95
        self._add_segment(TRUNK, neck - 0.23 * spine, neck + 0.015 * spine, shoulder_axis, radii)
        left, right = self._shoulders.swapaxes(0, 1)
        collar = create_tapered_shape(0.8, 0.8, 0.6)
        self._add_segment(TRUNK, left, right, spine, (0.055, 0.065), collar)

        for center, probability in ((0.6 * waist, 0.3), (neck - 0.19 * spine, 0.4)):  # belly, bust
            if self._has_extra(probability):
                center = center + rng.uniform(0.03, 0.075) * self._girth * self._forward
                radii = self._sample_size(0.14), self._sample_size(0.09) * self._girth
                self._add_segment(
                    TRUNK, center - 0.11 * spine, center + 0.11 * spine, shoulder_axis, radii
                )
        neck_radius = self._sample_size(0.056, 0.14)
        radii, shape = (neck_radius, neck_radius), create_tapered_shape(1.15, 0.9)
        self._add_segment(TRUNK, neck - 0.04 * spine, self._head, shoulder_axis, radii, shape)

    def _add_head(self) -> None:
        rng, head, scale = self._rng, self._head, self._head_scale
        up = normalize_vectors(head - self._neck) * scale
        gaze = normalize_vectors(self._forward + rng.normal(0, 0.4) * self._shoulder_axis) * scale
        skull_radii = np.array([0.1, 0.079]) * scale
        hair_absorption = self._sample_absorption(0.2, 1, probability=0.25)

        radii = self._sample_size(1) * skull_radii
        self._add_segment(
            HEAD, head - 0.08 * up, head + 0.115 * up, gaze, radii, absorption=hair_absorption
        )
        face = head + 0.03 * gaze
        self._add_segment(
            HEAD, face - 0.125 * up, face + 0.08 * up, gaze, skull_radii * (0.76, 0.85)
        )
        nose_tip = face + 0.07 * gaze - 0.05 * up
        nose_bridge = face + 0.06 * gaze + 0.02 * up
        self._add_segment(HEAD, nose_tip, nose_bridge, gaze, (0.025, 0.017))
        if self._has_extra(0.35):  # long hair or a hood
            center = head - rng.uniform(0.02, 0.06) * gaze
            bottom = center - rng.uniform(0.08, 0.3) * up
            hair_radii = self._sample_size(0.09, 0.12), self._sample_size(0.1, 0.12)
            self._add_segment(
                HEAD, bottom, center + 0.125 * up, gaze, hair_radii, absorption=hair_absorption
            )

    def _add_arms(self) -> None:
        rng, axis = self._rng, self._shoulder_axis
        radius = self._sample_size(0.051) * self._sleeve_scale
        wrist_ratio = rng.uniform(0.6, 0.85)
        self._add_joint_spheres(self._shoulders, 1.12 * radius)
        upper_arm = create_tapered_shape(1.08, self._sample_size(0.85), 0.08)
        self._add_segment(LIMB, self._shoulders, self._elbows, axis, (radius, radius), upper_arm)
        self._add_joint_spheres(self._elbows, 0.86 * radius)

        has_long_sleeves = rng.random() < 0.6
        radius = 0.86 * (radius if has_long_sleeves else 0.05 * self._girth)
        forearm = create_tapered_shape(1, wrist_ratio, 0.1)
        self._add_segment(LIMB, self._elbows, self._wrists, axis, (radius, radius), forearm)

        palm_radii = rng.uniform(0.04, 0.068), rng.uniform(0.022, 0.055)
        palm_bases = self._wrists - 0.02 * self._postures[:, bones.HAND]
        palm_axis = axis + rng.normal(0, 1, 3)
        self._add_segment(LIMB, palm_bases, self._fingertips, palm_axis, palm_radii)

    def _add_legs(self) -> None:
        axis, feet = self._hip_axis, self._postures[:, bones.FOOT]
        radius = self._sample_size(0.083) * self._trouser_scale**0.7
        radii = radius, radius
        absorption = self._sample_absorption(0.1, 0.8, probability=0.06)
        thigh = create_tapered_shape(1.04, 0.7, 0.1)
        self._add_segment(LIMB, self._hips, self._knees, axis, radii, thigh, absorption)
        self._add_joint_spheres(self._knees, 0.7 * radius)
        shin = create_tapered_shape(0.7, self._rng.uniform(0.42, 0.72), 0.08)
        self._add_segment(LIMB, self._knees, self._ankles, axis, radii, shin, absorption)

        shoe_absorption = self._sample_absorption(0.3, 1, probability=0.3)
        heels = self._ankles + 0.035 * self._postures[:, bones.SHIN] - 0.07 * feet
        toes = heels + self._sample_size(0.27) * feet
        self._add_segment(LIMB, heels, toes, axis, (0.052, 0.05), absorption=shoe_absorption)

    def _add_skirt(self) -> None:
        """Adds a skirt or a long coat."""
        bottom = self._knees.mean(1) * self._rng.uniform(0.45, 1.6)
        shape = create_tapered_shape(0.95, self._rng.uniform(1.1, 1.6))
        radii = self._pelvis_half_width, self._half_depth * 1.15
        self._add_segment(LIMB, 0.4 * self._waist, bottom, self._hip_axis, radii, shape)

    def _add_cloak(self) -> None:
        """Adds a cloak or a blanket."""
        top = self._neck - 0.07 * self._upper_spine
        bottom = self._knees.mean(1) * self._rng.uniform(0, 1.6)
        shape = create_tapered_shape(0.85, self._rng.uniform(1, 1.35), 0.15)
        radii = self._half_width * 1.45, self._half_depth * 1.4
        self._add_segment(TRUNK, top, bottom, self._shoulder_axis, radii, shape)

    def _add_folds(self) -> None:
        """Adds up to four folds of clothing to the front and back of the trunk."""
        rng, axis = self._rng, self._shoulder_axis
        for _ in range(rng.integers(5)):
            center = self._neck * rng.uniform(0, 0.8) + rng.normal(0, 0.06) * axis
            center = center + rng.choice([-0.75, 0.75]) * self._half_depth * self._forward
            direction = self._upper_spine * rng.normal() + axis * rng.normal(0, 0.4)
            half_axis = 0.17 * normalize_vectors(direction)
            radii = self._sample_size(0.04, 0.3), self._sample_size(0.04, 0.2)
            self._add_segment(TRUNK, center - half_axis, center + half_axis, axis, radii)

    def _add_backpack(self) -> None:
        bottom = 0.2 * self._waist - 0.17 * self._forward
        top = self._neck - 0.15 * self._forward
        radii = self._sample_size(0.16), self._sample_size(0.12)
        self._add_segment(TRUNK, bottom, top, self._shoulder_axis, radii)

    def _add_carried_object(self) -> None:
        """Adds a box, a bag or a stick, which is labeled as part of the person."""
        rng = self._rng
        if rng.random() < 0.6:
            grip = self._hands[:, rng.integers(2)]
        else:
            grip = self._hands.mean(1) + 0.1 * self._forward
        radii = rng.uniform(0.02, 0.19, 2)
        extent = rng.normal((0, -0.2, 0), 0.18)
        shape = (BOX, BALL)[rng.integers(2)]
        self._add_segment(
            LIMB, grip - 0.3 * extent, grip + extent, self._shoulder_axis, radii, shape
        )

    def _add_joint_spheres(self, centers: np.ndarray, radius: float) -> None:
        bottoms, tops = centers - radius * _UP, centers + radius * _UP
        self._add_segment(LIMB, bottoms, tops, self._shoulder_axis, (radius, radius))

    def _add_segment(
        self,
        label: int,
        start: np.ndarray,
        end: np.ndarray,
        x_hint: np.ndarray,
        radii: tuple[float, float] | np.ndarray,
        shape: Shape = BALL,
        absorption: float = 0,
    ) -> None:
        """Adds a solid from `start` to `end`, or two for a pair. `radii[0]` is along `x_hint`."""
        is_pair = start.ndim == 3
        endpoints = [(start[:, i], end[:, i]) for i in (0, 1)] if is_pair else [(start, end)]
        self._segments += [(*pair, x_hint, radii, shape, label, absorption) for pair in endpoints]

    def _create_solids(self) -> Solids:
        starts, ends, x_hints, radii, shapes, labels, absorption = map(
            np.array, zip(*self._segments, strict=True)
        )
        axes = create_orthonormal_frames(ends - starts, x_hints)
        axes[..., :2, :] *= radii[:, None, :, None]
        axes[..., 2, :] = (ends - starts) / 2
        centers = ((starts + ends) / 2).swapaxes(0, 1)
        return Solids(centers, axes.swapaxes(0, 1), shapes, labels.astype(np.uint8), absorption)
