"""`find_people` and `remove_background`, on rendered and on real clips."""

import runpy
import tracemalloc

import numpy as np
import pytest
import rooms
from helpers import (
    WALL_AND_FLOOR,
    composite_clips,
    compute_iou,
    make_empty_room,
    render_action,
    shift_clip,
)
from scipy import ndimage

import depthjax
from depthjax import JOINTS, DepthClip, TrackerConfig, find_people, remove_background
from depthjax.preprocessing.foreground import fill_holes, segment_foreground
from depthjax.preprocessing.frames import compute_foreground_statistics
from depthjax.preprocessing.joints import median_filter_joints
from depthjax.synthetic import demo


@pytest.fixture(scope="module")
def kick_in_room():
    """A clip, and the one person in it."""
    clip = composite_clips(render_action("kick", 1), WALL_AND_FLOOR)
    (person,) = find_people(clip)
    return clip, person


@pytest.fixture(scope="module")
def clip_with_absence():
    """A person who is absent from 40 frames, which is 2.7 s at the default frame rate."""
    present = composite_clips(render_action("wave", 1)[:5], WALL_AND_FLOOR)
    return np.concatenate([present, make_empty_room(40), present])


@pytest.mark.parametrize(("performer", "action"), list(enumerate(demo.ACTIONS, 1)))
def test_performer_is_segmented_in_furnished_room(performer, action):
    room = demo.render_demo_clip(action, performer, room=True)
    foreground = remove_background(room)
    assert compute_iou(foreground > 0, render_action(action, performer) > 0) > 0.88
    np.testing.assert_array_equal(foreground[foreground > 0], room[foreground > 0])


def test_joints_match_waving_body():
    clip = render_action("wave", 1)
    (person,) = find_people(composite_clips(clip, WALL_AND_FLOOR))
    assert (person.mask.shape, person.joints.shape) == (clip.shape, (len(clip), len(JOINTS), 3))
    at_rest = dict(zip(JOINTS, person.joints[0], strict=True))
    waving = dict(zip(JOINTS, person.joints[len(clip) // 2], strict=True))
    rows, columns = np.nonzero(clip[0])
    head = columns[rows < rows.min() + 8].mean(), rows.min() + 5
    assert np.hypot(*(at_rest["head"][:2] - head)) < 3
    assert at_rest["pelvis"][2] == pytest.approx(np.median(clip[0][clip[0] > 0]) + 80, abs=90)
    # The right hand waves, and is on the left of the image.
    assert waving["right hand"][1] < waving["neck"][1] < waving["left hand"][1]
    assert waving["right hand"][0] < waving["neck"][0] < waving["left hand"][0]


def test_people_are_invariant_to_depth_unit(kick_in_room):
    clip, expected = kick_in_room
    (actual,) = find_people(clip / np.float32(1000))
    assert compute_iou(actual.mask, expected.mask) > 0.98
    assert np.nanmedian(expected.joints[..., 2] / actual.joints[..., 2]) == pytest.approx(1000)


def test_blank_frame_has_no_mask_or_joints(kick_in_room):
    clip, expected = kick_in_room
    (actual,) = find_people(np.insert(clip, 0, 0, axis=0))
    assert not actual.mask[0].any() and np.isnan(actual.joints[0]).all()
    assert compute_iou(actual.mask[1:], expected.mask) > 0.98


def test_people_are_invariant_to_frame_size(kick_in_room):
    clip, expected = kick_in_room
    (actual,) = find_people(
        np.pad(clip, ((0, 0), (0, 0), (0, 60)), "edge").repeat(3, 1).repeat(3, 2)
    )
    assert compute_iou(actual.mask[:, 1::3, 1:480:3], expected.mask) > 0.9


def test_frame_mask_equals_slice_of_full_mask(clip_with_absence):
    for person in find_people(clip_with_absence):
        frame_masks = [person.get_frame_mask(index) for index in range(len(clip_with_absence))]
        np.testing.assert_array_equal(frame_masks, person.mask)


@pytest.mark.parametrize(("frame_rate", "expected_count"), [(None, 2), (10, 2), (60, 1)])
def test_absence_is_measured_by_timestamps(clip_with_absence, frame_rate, expected_count):
    timestamps = frame_rate and np.arange(len(clip_with_absence)) / frame_rate
    assert len(find_people(DepthClip(clip_with_absence, timestamps))) == expected_count


def test_find_people_uses_tracker_config(clip_with_absence):
    assert len(find_people(clip_with_absence, config=TrackerConfig(max_age_seconds=5))) == 1


def test_memory_of_people_grows_linearly_with_entrances(clip_with_absence):
    def measure_retained_bytes(entrance_count):
        clip = np.tile(clip_with_absence[:45], (entrance_count, 1, 1))
        tracemalloc.start()
        people = find_people(clip)
        retained_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(people) == entrance_count
        return retained_bytes

    assert measure_retained_bytes(9) < 4 * measure_retained_bytes(3)


def test_static_bystander_is_tracked_but_not_performing():
    performer = shift_clip(render_action("wave", 1), 25)
    bystander = shift_clip(render_action("wave", 2)[0], -30)
    clip = composite_clips(performer, bystander, WALL_AND_FLOOR)
    first, second = find_people(clip)
    assert (first.performing, second.performing) == (True, False)
    assert compute_iou(first.mask, performer > 0) > 0.88
    assert compute_iou(second.mask[5], bystander > 0) > 0.88
    np.testing.assert_array_equal(remove_background(clip) > 0, first.mask)


def test_partners_are_both_kept():
    pair = composite_clips(
        shift_clip(render_action("wave", 1), 25), shift_clip(render_action("kick", 2), -22)
    )
    foreground = remove_background(composite_clips(pair, WALL_AND_FLOOR))
    assert compute_iou(foreground > 0, pair > 0) > 0.88


def test_identities_survive_crossing():
    def render_walk(performer, offsets, depth_factor):
        pose = (render_action("wave", performer)[0] * depth_factor).astype(np.uint16)
        return np.stack([shift_clip(pose, offset) for offset in offsets])

    near, far = render_walk(1, range(-45, 46, 3), 0.85), render_walk(2, range(45, -46, -3), 1.1)
    people = find_people(composite_clips(near, far, WALL_AND_FLOOR))
    assert len(people) == 2 and not (people[0].mask & people[1].mask).any()
    for walker in (near, far):
        assert max(compute_iou(each.mask[[2, -3]], walker[[2, -3]] > 0) for each in people) > 0.85


def test_masked_clip_is_unchanged():
    clip = render_action("bow", 1)
    np.testing.assert_array_equal(remove_background(clip), clip)


@pytest.mark.parametrize("clip", [make_empty_room(), np.zeros((3, 48, 64), np.uint16)])
def test_empty_room_has_no_people_or_foreground(clip):
    assert find_people(clip) == []
    assert not remove_background(clip).any()


def test_single_pixel_clip_has_no_people():
    assert find_people(np.ones((1, 1, 1))) == []


@pytest.mark.parametrize("corrupt", [rooms.add_speckles, rooms.add_flying_pixels, rooms.add_blob])
def test_outliers_are_removed_from_masked_clip(corrupt):
    clip = render_action("punch", 3)
    foreground = remove_background(corrupt(clip, np.random.default_rng(0))).astype(int)
    assert compute_iou(foreground > 0, clip > 0) > 0.95
    assert np.mean(np.abs(foreground - clip)[foreground > 0] > 100) < 0.002


def test_foreground_statistics_ignore_outliers():
    clip = np.zeros((3, 100, 100), np.uint16)
    clip[:, 10:30, 10:20] = 2000 + np.arange(10)
    expected = compute_foreground_statistics(clip)
    assert expected[:2] == (19.5, 14.5)
    clip[:, 97:, 97:], clip[:, 20, 21] = 2000, 9000
    assert compute_foreground_statistics(clip) == pytest.approx(expected)


def test_median_filter_removes_jump_and_keeps_fast_motion():
    joints = np.zeros((3, len(JOINTS), 3))
    joints[:, JOINTS.index("pelvis"), 1] = 40
    joints[:, 7, 0], joints[:, 8, 0] = (5, 60, 7), (0, 70, 50)
    assert median_filter_joints(joints)[1, 7:9, 0].tolist() == [7, 70]


def test_fill_holes_equals_scipy_closing():
    clip = np.pad(render_action("clap", 1)[:4], ((0, 0), (2, 2), (2, 2)))
    expected = np.where(clip > 0, clip, ndimage.grey_closing(clip, (1, 3, 3)))
    np.testing.assert_array_equal(fill_holes(clip.copy()), expected)


def test_real_masked_clips_are_unchanged(real_clips):
    for clip in real_clips:
        np.testing.assert_array_equal(remove_background(clip), clip)


@pytest.mark.parametrize(
    ("index", "room_name"), list(enumerate(["nyu_living", "sunrgbd_bedroom_01"]))
)
def test_real_performer_is_segmented_in_real_room(real_data, real_clips, index, room_name):
    put_in_room = runpy.run_path(str(real_data / "put_in_room.py"))["put_in_room"]
    room = np.load(real_data / f"rooms/empty/{room_name}.npz")["depth"]
    assert not find_people(room)
    recording, true_mask = put_in_room(real_clips[index][::3], room, 0)
    assert compute_iou(remove_background(recording) > 0, true_mask) > 0.93


def test_five_people_are_found_in_real_scene(real_data):
    assert len(find_people(np.load(real_data / "rooms/people/pcl_five_people.npz")["depth"])) == 5


def test_real_masked_hand_is_not_a_person_and_is_unchanged(real_data):
    hand = depthjax.read_clip(real_data / "formats/hand_v73.mat")
    assert not find_people(hand)
    np.testing.assert_array_equal(segment_foreground(hand), hand)
    np.testing.assert_array_equal(remove_background(hand), hand)


@pytest.mark.parametrize("frames", [slice(None), [20] * 5], ids=["moving", "static"])
def test_real_hand_is_segmented_from_desk(real_data, frames):
    hand = depthjax.read_clip(real_data / "formats/hand_v73.mat")[frames]
    hand = np.pad(4 * hand, ((0, 0), (60, 57), (100, 100))).astype(np.uint16)
    desk = (1e6 / np.linspace(900, 1700, 240)).astype(np.uint16)[:, None].repeat(320, 1)
    foreground = remove_background(composite_clips(hand, desk), body=False)
    assert compute_iou(foreground > 0, hand > 0) > 0.98
