"""The action detector, on skeletons with exactly known trajectories and a rule-based classifier.

A trajectory is a list of (seconds, body sizes) key points, which are interpolated linearly.
"""

from itertools import combinations, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from depthjax import JOINTS, ActionDetectorConfig, DepthFrame
from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.streaming.action_detector import ActionDetector
from depthjax.streaming.observations import Observation
from depthjax.streaming.observer import TrackKey
from depthjax.streaming.segment_classifier import SegmentPrediction
from depthjax.streaming.segment_clips import remove_locomotion
from depthjax.streaming.segments import Segment, select_best_segments

# Each joint's column and row. The spine is 50 pixels long, so the body size is 120.
STANDING_POSE = np.array([
    (0, 60), (0, 72), (0, 110), (12, 75), (-12, 75), (15, 95), (-15, 95), (30, 115), (-30, 115),
    (7, 112), (-7, 112), (7, 145), (-7, 145), (7, 178), (-7, 178),
], float)  # fmt: skip
BODY_SIZE_PIXELS = 120
HAND_INDEX = JOINTS.index("left hand")
UPPER_BODY = slice(JOINTS.index("left knee"))
ACTIVITY = ActivityStatistics(0.001, 45, max_pause_frames=5, cycle_counts={"lift": 2})
STATIC_HAND = [(0, 0), (8, 0)]


def classify_by_joint_ranges(observations):
    """Knows `walk` and `sit` by the head, and `lift` by a hand that gets above the shoulder."""
    joints = np.array([observation.joints[:, :2] for observation in observations])
    joints /= np.ptp(joints[0, [0, 2], 1]) / 50
    horizontal_range, vertical_range = np.ptp(joints[:, 0], axis=0)
    is_stabilized = len({observation.left for observation in observations}) == 1
    if vertical_range > 25:
        return SegmentPrediction("sit", 0.9, 0.5, is_accepted=True)
    if horizontal_range > BODY_SIZE_PIXELS / 3 and not is_stabilized:
        return SegmentPrediction("walk", 0.9, 0.5, is_accepted=True)
    is_lift = np.ptp(joints[:, HAND_INDEX, 1]) > 30
    return SegmentPrediction("lift", 0.9, 0.5 if is_lift else -0.5, is_accepted=is_lift)


def create_observation(timestamp, pixels, scale=1, motion_fraction=0.1):
    """Returns a skeleton, whose depth has a square at each joint."""
    pixels = (pixels - (0, 120)) * scale + (160, 120)
    left, top = np.rint(pixels.min(0)).astype(int) - 6
    depth = np.zeros(np.ptp(pixels, axis=0).astype(int)[::-1] + 14, np.uint16)
    for column, row in np.rint(pixels - (left, top)).astype(int):
        depth[row - 6 : row + 6, column - 6 : column + 6] = 3000 / scale
    joints = np.column_stack([pixels, np.full(len(JOINTS), 3000 / scale)])
    return Observation(timestamp, top, left, depth, joints, motion_fraction, is_certain=True)


def detect_actions(
    hand_height,
    *,
    body_x=((0, 0),),
    trunk_drop=((0, 0),),
    tilt_degrees=((0, 0),),
    fps=15,
    activity=ACTIVITY,
    include_unknown=False,
    is_polled=False,
    **observation_options,
):
    """Returns the events, their report times, the active actions by time, and the classified clips.

    `hand_height` determines the duration.
    """
    result = SimpleNamespace(events=[], report_times=[], active={}, clips=[])

    def classify(observations):
        result.clips.append(observations)
        return classify_by_joint_ranges(observations)

    detector = ActionDetector(
        TrackKey(1, has_joints=True),
        DepthFrame(np.zeros((240, 320))),
        classifier=classify,
        activity=activity,
        config=ActionDetectorConfig(),
        include_unknown=include_unknown,
    )
    rng = np.random.default_rng(0)
    for timestamp in np.arange(0, hand_height[-1][0], 1 / fps):
        hand_offset, x_offset, trunk_offset = (
            BODY_SIZE_PIXELS * np.interp(timestamp, *np.transpose(trajectory))
            for trajectory in (hand_height, body_x, trunk_drop)
        )
        pixels = STANDING_POSE + rng.normal((x_offset, 0), 0.5, STANDING_POSE.shape)
        pixels[HAND_INDEX, 1] -= hand_offset
        pixels[UPPER_BODY, 1] += trunk_offset
        tilt = np.radians(np.interp(timestamp, *np.transpose(tilt_degrees)))
        rotation = np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
        pixels = (pixels - pixels[-1]) @ rotation + pixels[-1]
        events = detector.push(create_observation(timestamp, pixels, **observation_options))
        result.events += events
        result.report_times += [timestamp] * len(events)
        if is_polled:
            result.active[timestamp] = detector.get_active_actions()
    result.events += detector.flush()
    result.labels = [event.label for event in result.events]
    return result


def make_lift_trajectory(start_time, count, return_height=0.0, period=1.0, height=0.5):
    """Returns a hand's trajectory for `count` lifts without pauses."""
    phases = np.arange(0, count, 0.05)
    baseline = np.where(phases < 0.5, 0, return_height)
    heights = baseline + (height - baseline) * np.sin(np.pi * phases) ** 2
    key_points = zip(start_time + period * phases, heights, strict=True)
    end_time = start_time + period * count
    return [(0, 0), *key_points, (end_time, return_height), (end_time + 2, return_height)]


def make_wave_trajectory(cycle_count, period=0.6):
    """Returns a raised hand that oscillates from 1.5 s, and is lowered in the next 0.5 s."""
    times = 1.5 + period / 2 * np.arange(2 * cycle_count + 1)
    oscillation = [(time, 0.8 if index % 2 else 0.55) for index, time in enumerate(times)]
    return [(0, 0), (1, 0), *oscillation, (times[-1] + 0.5, 0), (times[-1] + 2, 0)]


@pytest.mark.parametrize(("fps", "scale"), [(15, 1), (10, 0.4), (6, 1.5)])
def test_each_repetition_is_reported_with_low_latency(fps, scale):
    result = detect_actions(make_lift_trajectory(1, 12), fps=fps, scale=scale)
    assert result.labels == ["lift"] * 12
    end_times = np.arange(2, 14)
    assert [event.end for event in result.events] == pytest.approx(end_times, abs=0.2)
    assert (result.report_times - end_times).max() < 0.55


def test_event_times_have_no_padding():
    (event,) = detect_actions([(0, 0), (2, 0), (2.6, 0.5), (3.2, 0), (5, 0)]).events
    assert (event.start, event.end, event.duration) == pytest.approx((2, 3.2, 1.2), abs=0.07)


def test_repetitions_with_partial_returns_are_counted():
    result = detect_actions(make_lift_trajectory(1, 6, return_height=0.2))
    assert result.report_times[1:] == pytest.approx([3, 4, 5, 6, 7], abs=0.5)


@pytest.mark.parametrize("period", [2, 4])
def test_slow_repetitions_are_counted(period):
    result = detect_actions(make_lift_trajectory(1, 3, period=period))
    assert [event.duration for event in result.events] == pytest.approx([period] * 3, rel=0.3)


def test_held_action_is_one_event_whose_clip_has_a_short_pause():
    result = detect_actions([(0, 0), (1, 0), (1.5, 0.5), (5.5, 0.5), (6, 0), (8, 0)])
    (event,) = result.events
    assert (event.start, event.end, *result.report_times) == pytest.approx((1, 6, 6.2), abs=0.3)
    assert len(result.clips[-1]) < 2.2 * 15


def test_swaying_hold_is_shortened_in_clip():
    sway = [(1.5 + index / 2, 0.5 + 0.08 * (index % 2)) for index in range(9)]
    result = detect_actions([(0, 0), (1, 0), *sway, (6, 0), (8, 0)])
    assert [event.duration for event in result.events] == pytest.approx([5], abs=0.3)
    assert len(result.clips[-1]) < 2.2 * 15


def test_hold_near_start_pose_does_not_end_action():
    trajectory = [(0, 0), (1, 0), (1.5, 0.8), (1.9, 0.4), (4.9, 0.4), (5.3, 0.8), (5.8, 0), (8, 0)]
    assert [event.duration for event in detect_actions(trajectory).events] == pytest.approx(
        [4.8], abs=0.3
    )


@pytest.mark.parametrize("period", [0.6, 1.2])
def test_few_cycles_are_one_event(period):
    (event,) = detect_actions(make_wave_trajectory(3, period)).events
    assert (event.start, event.end) == pytest.approx((1, 2 + 3 * period), abs=0.15)


def test_sustained_action_gives_repetitions_as_they_happen():
    result = detect_actions(make_wave_trajectory(20))
    assert set(result.labels) == {"lift"}
    assert len(result.events) == pytest.approx(20 / 2, abs=2)  # a training clip has two cycles
    assert np.diff([1.5, *result.report_times]).max() < 3.7
    assert all(first.end == second.start for first, second in pairwise(result.events))
    assert (result.events[0].start, result.events[-1].end) == pytest.approx((1, 14), abs=0.15)


def test_action_is_active_only_while_in_progress():
    result = detect_actions(make_wave_trajectory(3), is_polled=True)
    active_times = [time for time, actions in result.active.items() if actions]
    assert (active_times[0], active_times[-1]) == pytest.approx((1.5, 3.9), abs=0.35)
    (action,) = result.active[active_times[-1]]
    assert (action.person, action.label, action.start) == (1, "lift", pytest.approx(1, abs=0.1))


def test_polling_active_actions_does_not_change_events():
    trajectory = make_wave_trajectory(10)
    assert detect_actions(trajectory, is_polled=True).events == detect_actions(trajectory).events


def test_event_has_range_of_joint_angles():
    # From the elbow, the shoulder is at (-3, -20), and the hand moves from (15, 20) to (15, -40).
    (event,) = detect_actions(make_lift_trajectory(1, 1, period=2)).events
    expected_range = np.degrees(np.arctan2(3, 20) + np.arctan2(15, [40, -20]))
    assert event.joint_angle_ranges["left_elbow"] == pytest.approx(expected_range, abs=7)
    assert event.joint_angle_ranges["right_knee"] == pytest.approx((180, 180), abs=7)


@pytest.mark.parametrize(("include_unknown", "labels"), [(False, []), (True, ["", ""])])
def test_unknown_movements_are_reported_only_on_request(include_unknown, labels):
    trajectory = make_lift_trajectory(1, 2, height=0.2)
    assert detect_actions(trajectory, include_unknown=include_unknown).labels == labels


SITTING = {"hand_height": STATIC_HAND, "trunk_drop": [(1, 0), (2, 0.3)]}


def test_changed_pose_is_reported_after_max_hold_seconds():
    assert detect_actions(**SITTING).report_times == pytest.approx([7], abs=0.4)


def test_transition_class_is_reported_at_its_pause():
    result = detect_actions(**SITTING, activity=ACTIVITY._replace(transition_labels=["sit"]))
    assert (result.labels, result.report_times) == (["sit"], pytest.approx([2.3], abs=0.2))


LIFT_BETWEEN_WALKS = {
    "hand_height": make_lift_trajectory(2, 1),
    "body_x": [(0, -1.3), (2, 0), (3, 0), (5, 1.3)],
}


def test_walking_is_ignored_without_locomotion_class():
    result = detect_actions(**LIFT_BETWEEN_WALKS)
    (event,) = result.events
    assert (event.label, event.start, event.end) == pytest.approx(("lift", 2, 3), abs=0.2)
    assert result.report_times[0] < 3.5


def test_walking_is_reported_as_locomotion_class():
    activity = ACTIVITY._replace(locomotion_labels=["walk"])
    assert detect_actions(**LIFT_BETWEEN_WALKS, activity=activity).labels == [
        "walk",
        "lift",
        "walk",
    ]


def test_locomotion_class_is_not_reported_in_place():
    activity = ACTIVITY._replace(locomotion_labels=["lift"])
    assert detect_actions(make_lift_trajectory(1, 1), activity=activity).events == []


def test_action_is_detected_during_walk():
    trajectory = make_lift_trajectory(1, 1, period=2)
    (event,) = detect_actions(trajectory, body_x=[(0, -1.3), (5, 1.3)]).events
    assert (event.label, event.start, event.end) == pytest.approx(("lift", 1, 3), abs=0.35)


def test_removing_locomotion_aligns_frames_at_different_positions_and_distances():
    near = create_observation(0, np.add(STANDING_POSE, (40, 0)))
    far = create_observation(1, np.add(STANDING_POSE, (-40, 0)), scale=0.8)
    first, second = (observation.depth for observation in remove_locomotion([near, far]))
    assert (first == second)[first > 0].mean() > 0.85


def test_sidestep_is_ignored():
    assert detect_actions(STATIC_HAND, body_x=[(1, 0), (2, 0.45)]).events == []


def test_fall_is_reported_without_locomotion_class():
    assert len(detect_actions(STATIC_HAND, tilt_degrees=[(1, 0), (2, 85)]).events) == 1


def test_single_frame_joint_jump_is_ignored():
    assert detect_actions([(0, 0), (1.01, 0), (1.02, 0.5), (5, 0.5)]).events == []


def test_joint_motion_without_depth_change_is_ignored():
    assert detect_actions(make_lift_trajectory(1, 3), motion_fraction=0).events == []


def test_clips_are_bounded_during_endless_motion():
    rng = np.random.default_rng(0)
    trajectory = [(0, 0), *((time, rng.uniform(0.5, 0.7)) for time in np.arange(1, 40, 0.2))]
    result = detect_actions(trajectory)
    assert max(map(len, result.clips)) < 1.2 * ActionDetectorConfig().max_frame_count


def test_selection_equals_exhaustive_search():
    rng = np.random.default_rng(0)
    for _ in range(20):
        bounds = sorted(sorted(rng.choice(10, 2, replace=False)) for _ in range(8))
        segments = [Segment(start, end, [], None, 0, rng.random()) for start, end in bounds]
        expected = max(
            sum(segment.score for segment in subset)
            for count in range(len(segments) + 1)
            for subset in combinations(segments, count)
            if all(first.end <= second.start for first, second in pairwise(subset))
        )
        actual = sum(segment.score for segment in select_best_segments(segments))
        assert actual == pytest.approx(expected)
