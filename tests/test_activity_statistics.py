"""The statistics that training computes for streaming."""

from types import SimpleNamespace

import numpy as np
import pytest

from depthjax.preprocessing.activity import ActivityStatistics, compute_activity_profile
from depthjax.preprocessing.motion_summary import count_cycles, summarize_motion
from depthjax.structures import PersonClip
from depthjax.training.activity import compute_activity_statistics


def make_block_clip(*columns):
    """Returns a block of 41 x 10 pixels whose left edge is at one of `columns` in each frame."""
    clip = np.zeros((len(columns), 60, 100), np.uint16)
    for frame, column in zip(clip, columns, strict=True):
        frame[10:51, column : column + 10] = 2000
    return clip


def compute_stored_statistics(base_statistics=None, **clips_by_label):
    examples = SimpleNamespace(
        get_activity_profile=lambda clip: compute_activity_profile(clips_by_label[clip.label]),
        get_motion_summary=lambda clip: summarize_motion(PersonClip(clips_by_label[clip.label])),
    )
    clips = [SimpleNamespace(label=label) for label in clips_by_label]
    return compute_activity_statistics(examples, clips, base_statistics)


def test_motion_summary_of_translating_block():
    summary = summarize_motion(PersonClip(make_block_clip(0, 40, 80)))
    assert summary.peak_change == pytest.approx(2 * 40 * 9 / 410)
    assert summary.final_change_ratio == pytest.approx(1)
    assert summary.ground_displacement == pytest.approx(80 / 40)
    assert summary.person_count == 1


@pytest.mark.parametrize("frames_per_cycle", [8, 16])
@pytest.mark.parametrize("cycle_count", [1, 3, 6])
def test_cycle_count_does_not_depend_on_speed(cycle_count, frames_per_cycle):
    phases = np.arange(cycle_count * frames_per_cycle + 1) / frames_per_cycle
    columns = np.rint(10 * np.sin(np.pi * phases) ** 2).astype(int)
    assert count_cycles(make_block_clip(*columns)) == pytest.approx(cycle_count, rel=0.34)


def test_added_clips_keep_cycle_counts_of_base_classes():
    base = compute_stored_statistics(wave=make_block_clip(*[0, 5, 10, 10, 5] * 4, 0))
    statistics = compute_stored_statistics(base, shift=make_block_clip(0, 5, 10))
    assert statistics["cycle_counts"] == {"shift": 1, "wave": 4}


@pytest.fixture(scope="module")
def base_statistics():
    return compute_stored_statistics(
        cycle=make_block_clip(0, 20, 40, 20, 0),
        shift=make_block_clip(0, 5, 10),
        idle=make_block_clip(0, 0, 0),
    )


def test_class_with_different_final_pose_is_transition(base_statistics):
    assert (base_statistics["one_way"], base_statistics["travelling"]) == (["shift"], [])


def test_added_class_extends_base_labels(base_statistics):
    statistics = compute_stored_statistics(base_statistics, walk=make_block_clip(0, 40, 80))
    assert (statistics["one_way"], statistics["travelling"]) == (["shift", "walk"], ["walk"])


def test_joints_are_used_if_most_classes_have_large_motion(base_statistics):
    assert base_statistics["by_joints"] is True


def test_joints_are_not_used_if_most_classes_have_small_motion():
    statistics = compute_stored_statistics(
        a=make_block_clip(0, 20, 0), b=make_block_clip(0, 1, 0), c=make_block_clip(5, 4, 5)
    )
    assert not statistics["by_joints"]


def test_joints_are_not_used_if_most_classes_have_two_people():
    performer = make_block_clip(0, 20, 0)
    statistics = compute_stored_statistics(
        a=performer + make_block_clip(80, 60, 80), b=performer + make_block_clip(70, 70, 70)
    )
    assert not statistics["by_joints"]


def test_deserialize_reads_format_1_keys():
    unused = {"shortest": 20, "typical": 30, "lead": 1, "tail": 2}
    stored = {"threshold": 0.001, "longest": 45, "hold": 5, **unused}
    expected = ActivityStatistics(threshold=0.001, max_action_frames=45, max_pause_frames=5)
    assert ActivityStatistics.deserialize(stored) == expected
