"""The tracker and its offline passes, on synthetic detections. No network runs here."""

import numpy as np
import pytest

from depthjax import JOINTS, DepthClip, TrackerConfig
from depthjax.detection.detections import Detection, Proposal
from depthjax.tracking.offline import (
    get_tracking_timestamps,
    interpolate_proposals,
    link_detections,
    select_detection_frames,
)
from depthjax.tracking.tracker import Track, Tracker, compute_association_cost

BODY_SIZE = 100  # pixels
CONFIG = TrackerConfig()


def make_detection(column, depth=3000.0, score=7.0, frame_index=0):
    box = np.array([column - 20, 0, column + 20, BODY_SIZE], float)
    proposal = Proposal(frame_index, np.array([column, 50.0, depth]), box)
    mask, joints = np.ones((BODY_SIZE, 40), bool), np.zeros((len(JOINTS), 3))
    return Detection(proposal, score, 0, round(column) - 20, mask, joints)


def update(tracker, timestamp, *detections):
    """Returns the track ID of each detection."""
    return [track.track_id for track in tracker.update(detections, timestamp)]


def make_tracker_with_confirmed_track(config=None):
    tracker = Tracker(config)
    assert update(tracker, 0.0, make_detection(100, score=9)) == [1]
    return tracker


def test_second_detection_confirms_track():
    tracker = Tracker()
    assert [update(tracker, time, make_detection(100)) for time in (0, 0.1)] == [[0], [1]]


def test_low_scores_never_confirm_track():
    tracker = Tracker()
    track_ids = [update(tracker, step / 10, make_detection(100, score=4)) for step in range(30)]
    assert track_ids == [[0]] * 30


def test_confirmation_ignores_lower_half_of_scores():
    tracker = Tracker()
    update(tracker, 0, make_detection(100, score=2.6))
    assert update(tracker, 0.1, make_detection(100, score=5.5)) == [1]


def test_track_ids_follow_order_of_confirmation():
    tracker = Tracker()
    update(tracker, 0, make_detection(100, score=4), make_detection(400, score=9))
    assert update(tracker, 0.1, make_detection(100), make_detection(400)) == [2, 1]


@pytest.mark.parametrize(("absence_seconds", "expected_id"), [(1.9, 1), (2.0, 1), (2.1, 2)])
def test_track_expires_by_elapsed_time(absence_seconds, expected_id):
    tracker = make_tracker_with_confirmed_track()
    assert update(tracker, absence_seconds, make_detection(100, score=9)) == [expected_id]


def test_track_does_not_expire_by_frame_count():
    tracker = make_tracker_with_confirmed_track()
    for step in range(1, 150):
        tracker.update([], step / 100)
    assert update(tracker, 1.5, make_detection(100)) == [1]


def test_max_age_is_configurable():
    tracker = make_tracker_with_confirmed_track(TrackerConfig(max_age_seconds=10))
    assert update(tracker, 8, make_detection(100)) == [1]


@pytest.mark.parametrize("fields", [{"column": 200}, {"column": 100, "depth": 5000}])
def test_distant_detection_starts_new_track(fields):
    tracker = make_tracker_with_confirmed_track()
    assert update(tracker, 0.1, make_detection(**fields, score=9)) == [2]


def test_track_matches_only_nearest_detection():
    tracker = make_tracker_with_confirmed_track()
    assert update(tracker, 0.1, make_detection(130), make_detection(105)) == [0, 1]


def test_confirmed_track_matches_before_nearer_tentative_track():
    tracker = make_tracker_with_confirmed_track()
    update(tracker, 0.1, make_detection(100, score=9), make_detection(140, score=4))
    assert update(tracker, 0.2, make_detection(135, score=6)) == [1]


@pytest.mark.parametrize(("velocity_gain", "expected_ids"), [(0.7, [1, 2]), (0, [2, 1])])
def test_velocity_preserves_identities_through_crossing(velocity_gain, expected_ids):
    tracker = Tracker(TrackerConfig(velocity_gain=velocity_gain))
    for step in range(4):
        rightward, leftward = 100 + 30 * step, 245 - 30 * step
        detections = make_detection(rightward, score=9), make_detection(leftward, score=9)
        track_ids = update(tracker, step / 5, *detections)
    assert track_ids == expected_ids


def test_history_is_bounded():
    tracker = Tracker()
    for step in range(100):
        (track,) = tracker.update([make_detection(100)], step / 10)
    assert len(track.detections) == len(track.timestamps) == CONFIG.history_length


def test_association_cost_equals_hand_computed_value():
    track = Track([make_detection(100), make_detection(110)], [0.0, 0.1])
    detection = make_detection(147, depth=3000 * np.exp(0.135), score=9)
    # The prediction is 110 + 0.7 * 10 = 117: 1.2 * 0.3 sideways, and 2 * 0.135 in depth.
    expected = np.hypot(0.36, 0.27) + 0.3 * 0.1 / 2 + 0.03 * 2
    assert compute_association_cost(track, detection, 0.2, CONFIG) == pytest.approx(expected)


def test_offline_tracks_keep_all_detections():
    detections = [make_detection(100 + index, frame_index=index) for index in range(40)]
    (track,) = link_detections(detections, np.arange(40) / 15, CONFIG)
    assert list(track) == list(range(40))


def test_offline_pass_drops_low_scoring_track():
    detections = [make_detection(100, score=4, frame_index=index) for index in range(10)]
    assert link_detections(detections, np.arange(10) / 15, CONFIG) == []


def test_offline_pass_merges_alternating_tracks():
    columns = [[100], [100], [100, 140], [140], [100], [140], [100], [140]]
    detections = [
        make_detection(column, score=9, frame_index=index)
        for index, frame_columns in enumerate(columns)
        for column in frame_columns
    ]
    (track,) = link_detections(detections, np.arange(8) / 15, CONFIG)
    assert list(track) == list(range(8))


def test_offline_pass_keeps_adjacent_people_separate():
    detections = [make_detection(c, frame_index=i) for i in range(8) for c in (100, 140)]
    assert len(link_detections(detections, np.arange(8) / 15, CONFIG)) == 2


def test_interpolated_proposal_lies_between_detections():
    track = {0: make_detection(100), 4: make_detection(140, depth=3400, frame_index=4)}
    (proposal,) = interpolate_proposals(track, [1])
    np.testing.assert_allclose(proposal.anchor, [110, 50, 3100])
    np.testing.assert_allclose(proposal.box, [90, 0, 130, BODY_SIZE])


@pytest.mark.parametrize(("frame_rate", "step"), [(None, 10), (30, 10), (3, 2), (0.1, 1)])
def test_static_clip_is_detected_often_enough_to_keep_tracks(frame_rate, step):
    timestamps = frame_rate and np.arange(21) / frame_rate
    clip = DepthClip(np.ones((21, 8, 8), np.uint16), timestamps)
    timestamps = get_tracking_timestamps(clip, CONFIG)
    frame_indices = select_detection_frames(clip.depth, timestamps, CONFIG)
    assert frame_indices == list(range(0, 21, step))
    assert np.diff(timestamps[frame_indices]).max() < CONFIG.max_age_seconds
