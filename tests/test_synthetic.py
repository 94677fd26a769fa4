"""Tests of the renderer, the BVH reader, procedural motion and the simulated sensors."""

import numpy as np
import pytest

from depthjax.errors import DamagedFileError, UnsupportedFormatError
from depthjax.structures import JOINTS, MIRRORED_JOINT_INDICES
from depthjax.synthetic import motion, postures, scenes, sensors
from depthjax.synthetic.bodies import sample_body
from depthjax.synthetic.bvh import read_bvh
from depthjax.synthetic.camera import create_pinhole_camera
from depthjax.synthetic.solids import (
    BALL,
    BOX,
    HOLLOW_BOX,
    Solids,
    create_rotation_matrix,
    create_tapered_shape,
)


def make_solids(*rows):
    """Returns unlabeled solids from (center, axes, shape) rows."""
    centers, axes, shapes = map(np.array, zip(*rows, strict=True))
    return Solids(centers, axes, shapes, np.zeros(len(rows), np.uint8), np.zeros(len(rows)))


def render_by_ray_marching(camera, solids, step=0.002):
    """Returns the first depth along each ray, in increments of `step`, that is inside a solid."""
    rows, columns = np.indices(camera.size[::-1])
    pixels = np.stack([columns, rows], -1)
    rays = (pixels - camera.principal_point) / camera.focal_length * (1, -1)
    depths = np.arange(1, 4, step)
    points = np.dstack([rays, np.ones(rows.shape)])[:, :, None] * depths[:, None]
    is_inside = np.zeros(points.shape[:3], bool)
    for center, axes, (a, b, c) in zip(solids.centers, solids.axes, solids.shapes, strict=True):
        x, y, z = np.moveaxis((points - center) @ np.linalg.inv(axes), -1, 0)
        if a < 0:
            is_in_cross_section = np.maximum(abs(x), abs(y)) <= 1
        else:
            is_in_cross_section = x**2 + y**2 <= a + b * z + c * z**2
        is_inside |= is_in_cross_section & (abs(z) <= 1)
    return np.where(is_inside.any(-1), depths[is_inside.argmax(-1)], 0)


def make_bvh_text(frames, joint_names=("Arm", "ForeArm", "Hand", "UpLeg", "Leg", "Foot")):
    """Returns a BVH file of a T-pose that faces +z, at 10 frames per second.

    Each frame has the root's x position and y rotation, and the left shoulder's z, x, y rotations.
    """

    def format_limb(side, names, first_offset, bone_offset):
        text = ""
        for name, offset in zip(names, (first_offset, bone_offset, bone_offset), strict=True):
            channels = "3 Zrotation Xrotation Yrotation" if side + name == "LeftArm" else "0"
            text += f"JOINT {side}{name}\n{{\nOFFSET {offset}\nCHANNELS {channels}\n"
        return f"{text}End Site\n{{\nOFFSET {bone_offset}\n}}\n}}\n}}\n}}\n"

    return (
        "HIERARCHY\nROOT Hips\n{\nOFFSET 0 0 0\nCHANNELS 2 Xposition Yrotation\n"
        + format_limb("Left", joint_names[3:], "9 0 0", "0 -40 0")
        + format_limb("Right", joint_names[3:], "-9 0 0", "0 -40 0")
        + "JOINT Spine\n{\nOFFSET 0 20 0\nCHANNELS 0\n"
        + format_limb("Left", joint_names[:3], "18 28 0", "27 0 0")
        + format_limb("Right", joint_names[:3], "-18 28 0", "-27 0 0")
        + "JOINT Head\n{\nOFFSET 0 45 0\nCHANNELS 0\n}\n}\n}\n"
        + f"MOTION\nFrames: {len(frames)}\nFrame Time: 0.1\n"
        + "\n".join(frames)
    )


@pytest.fixture
def bvh_path(tmp_path):
    """A CRLF file with a T-pose, the left arm up, the left arm forward, and a rotated T-pose."""
    path = tmp_path / "trial.bvh"
    frames = ["5 0 0 0 0", "5 0 90 0 0", "5 0 0 0 -90", "5 90 0 0 0"]
    path.write_text(make_bvh_text(frames), newline="\r\n")
    return path


@pytest.fixture
def reaching_posture():
    posture = postures.create_standing_postures(1)
    wrists = np.array([[[0.3, 0.2, -0.6], [0.8, 0, 0]]])
    postures.solve_arm_kinematics(posture, wrists, np.array([0, -1.0, 0]))
    return posture


@pytest.fixture(scope="module")
def sensor_outputs():
    """A depth ramp whose first 8 columns are invalid, and its measurement by 12 random sensors."""
    true_depth = np.tile(np.linspace(1.5, 3, 64, dtype=np.float32), (48, 1))
    true_depth[:, :8] = 0
    measurements = [
        sensors.simulate_sensor(np.random.default_rng(seed), true_depth, np.zeros_like(true_depth))
        for seed in range(12)
    ]
    return true_depth, measurements


def test_render_matches_ray_marching():
    cone = create_tapered_shape(1, 0.5, 0.2)
    solids = make_solids(
        ((-0.5, 0.2, 2.5), np.diag([0.5, 0.3, 0.2]) @ create_rotation_matrix(0.4, 0.3, 0.2), BALL),
        ((0.3, -0.2, 2.8), np.diag([0.6, 0.3, 0.4]) @ create_rotation_matrix(0.7, 0.2), BOX),
        ((0.1, 0.3, 2.2), np.diag([0.2, 0.15, 0.6]) @ create_rotation_matrix(1, 0.6), cone),
    )
    camera = create_pinhole_camera(30, 21, 28, horizontal_scale=1.2)
    depth, solid_indices = camera.render(solids)
    expected = render_by_ray_marching(camera, solids)
    np.testing.assert_allclose(depth, expected, atol=0.0021)
    assert set(solid_indices.ravel()) == {-1, 0, 1, 2}
    np.testing.assert_array_equal(solid_indices < 0, expected == 0)


def test_hollow_box_is_rendered_from_inside():
    room = make_solids(((0, 0, 1), np.diag([2, 1, 4]), HOLLOW_BOX))
    depth, _ = create_pinhole_camera(21, 21, 10).render(room)
    assert depth[[10, 10, 20], [10, 20, 10]] == pytest.approx([5, 2, 1])


def test_read_bvh_returns_hand_computed_bone_directions(bvh_path):
    left_forearm = read_bvh(bvh_path, 10)[:, postures.FOREARM][:, 0]
    expected = [(1, 0, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1)]
    np.testing.assert_allclose(left_forearm, expected, atol=1e-6)


def test_read_bvh_subsamples_to_requested_fps(bvh_path):
    assert len(read_bvh(bvh_path, 5)) == 2


@pytest.mark.parametrize(
    ("text", "error_type"),
    [
        pytest.param("", DamagedFileError, id="empty"),
        pytest.param(make_bvh_text(["1 2"]), DamagedFileError, id="missing_channels"),
        pytest.param(
            make_bvh_text(["0 0 0 0 0"], "abcdef"), UnsupportedFormatError, id="unknown_joints"
        ),
    ],
)
def test_read_bvh_rejects_invalid_file(tmp_path, text, error_type):
    path = tmp_path / "invalid.bvh"
    path.write_text(text)
    with pytest.raises(error_type, match=path.name):
        read_bvh(path, 10)


def test_align_to_camera_removes_root_yaw(bvh_path):
    trial = read_bvh(bvh_path, 10)
    np.testing.assert_allclose(postures.align_to_camera(trial)[3], trial[0], atol=1e-6)


def test_inverse_kinematics_reaches_wrist_targets(reaching_posture):
    wrists = (reaching_posture[:, postures.UPPER_ARM] + reaching_posture[:, postures.FOREARM]) / 2
    np.testing.assert_allclose(wrists[0], [[0.3, 0.2, -0.6], [-0.8, 0, 0]], atol=0.01)


def test_mirror_postures_swaps_left_and_right_joints(reaching_posture):
    mirrored_posture = postures.mirror_postures(reaching_posture)
    original = sample_body(np.random.default_rng(0), reaching_posture).joints[0]
    actual = sample_body(np.random.default_rng(0), mirrored_posture).joints[0]
    expected = original[MIRRORED_JOINT_INDICES] * (-1, 1, 1)
    np.testing.assert_allclose(actual[3:], expected[3:], atol=1e-6)


def test_gesture_raises_a_hand_and_returns_to_rest():
    rng = np.random.default_rng(3)
    gesture = motion.sample_gesture(rng, postures.create_standing_postures(30))
    joints = sample_body(rng, gesture, has_extras=False).joints
    heights = joints[:, [JOINTS.index("left hand"), JOINTS.index("right hand")], 1].max(1)
    assert heights[0] == pytest.approx(heights[-1])
    assert heights[0] < 1
    assert heights.max() > heights[0] + 0.2


def test_scene_joints_are_just_behind_their_persons_surface():
    rng = np.random.default_rng(0)
    depth_gaps = []
    for _ in range(20):
        scene = scenes.sample_scene(rng, postures.create_standing_postures(1), 128, 96)
        depth, solid_indices = scene.camera.render(scene.solids)
        person_indices = scenes.decode_person_index(scene.solids.labels[solid_indices])
        for person_index, joints in enumerate(scene.joints, 1):
            pixels = scene.camera.project_points(joints).round().astype(int)
            for (column, row), joint_depth in zip(pixels, joints[:, 2], strict=True):
                is_in_frame = 0 <= column < 128 and 0 <= row < 96
                if is_in_frame and person_indices[row, column] == person_index:
                    assert joint_depth < 0.2 or depth[row, column] < joint_depth + 0.05
                    depth_gaps.append(joint_depth - depth[row, column])
    assert len(depth_gaps) > 150
    assert 0.03 < np.median(depth_gaps) < 0.15


def test_sensor_keeps_invalid_pixels_invalid(sensor_outputs):
    _, measurements = sensor_outputs
    assert not np.stack(measurements)[..., :8].any()


def test_sensor_measures_most_pixels_with_small_error(sensor_outputs):
    true_depth, measurements = sensor_outputs
    for measured in measurements:
        is_valid = measured > 0
        assert is_valid.mean() > 0.6
        assert 0 < np.median(np.abs(measured[is_valid] / true_depth[is_valid] - 1)) < 0.02
