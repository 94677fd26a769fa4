"""Event metrics, against values that are worked out by hand or by a recursive definition."""

from functools import cache

import numpy as np
import pytest

from depthjax.evaluation.event_metrics import (
    Annotation,
    LocatedEvent,
    compute_edit_distance,
    match_events,
    summarize_events,
)


@cache
def compute_edit_distance_recursively(first, second):
    if not first or not second:
        return len(first) + len(second)
    return min(
        compute_edit_distance_recursively(first[1:], second[1:]) + (first[0] != second[0]),
        compute_edit_distance_recursively(first[1:], second) + 1,
        compute_edit_distance_recursively(first, second[1:]) + 1,
    )


def test_edit_distance_equals_recursive_definition():
    assert compute_edit_distance("kitten", "sitting") == 3
    rng = np.random.default_rng(0)
    for _ in range(100):
        pair = ["".join(rng.choice(list("abc"), rng.integers(7))) for _ in range(2)]
        assert compute_edit_distance(*pair) == compute_edit_distance_recursively(*pair)


@pytest.mark.parametrize(
    ("event", "is_match"),
    [
        pytest.param(LocatedEvent("wave", 1, 2, 50), True, id="iou_one_half"),
        pytest.param(LocatedEvent("wave", 1.1, 2, 50), False, id="iou_below_one_half"),
        pytest.param(LocatedEvent("kick", 0, 2, 50), False, id="other_label"),
        pytest.param(LocatedEvent("wave", 0, 2, 150), False, id="other_person"),
    ],
)
def test_match_requires_label_overlap_and_person(event, is_match):
    assert bool(match_events([event], [Annotation("wave", 0, 2, (0, 100))])) == is_match


def test_annotation_is_matched_only_to_its_best_event():
    events = [LocatedEvent("wave", 0, 1.5), LocatedEvent("wave", 0, 1.9)]
    assert match_events(events, [Annotation("wave", 0, 2)]) == {0: 1}


def test_summary_pools_recordings():
    first = (
        [LocatedEvent("b", 3, 4), LocatedEvent("a", 0, 1), LocatedEvent("a", 6, 7)],
        [Annotation("a", 0, 1), Annotation("b", 3, 4)],
    )
    second = [], [Annotation("b", 0, 1), Annotation("b", 2, 3)]
    metrics = summarize_events([first, second])
    assert (metrics["precision"], metrics["recall"], metrics["f1"]) == (2 / 3, 2 / 4, 4 / 7)
    assert (metrics["num_edits"], metrics["edit_distance"]) == (3, 3 / 4)
    assert metrics["per_class"]["b"]["recall"] == 1 / 3


def test_summary_without_actions_has_no_edit_distance():
    assert summarize_events([([LocatedEvent("a", 0, 1)], [])])["edit_distance"] is None
