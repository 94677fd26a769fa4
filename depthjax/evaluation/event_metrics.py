"""Compares the events of streams with annotated actions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from natsort import natsorted

MIN_IOU = 0.5  # of an event and its action in time


class Annotation(NamedTuple):
    """A true action, with its times in seconds."""

    label: str
    start: float
    end: float
    column_range: tuple[float, float] = (float("-inf"), float("inf"))  # contains the performer


class LocatedEvent(NamedTuple):
    """A detected action, with its times in seconds."""

    label: str
    start: float
    end: float
    column: float = 0.0  # of the performer's center


def compute_overlap(event: LocatedEvent, annotation: Annotation) -> float:
    """Returns the seconds that both cover, or 0 if their performers differ."""
    left, right = annotation.column_range
    overlap = min(event.end, annotation.end) - max(event.start, annotation.start)
    return max(overlap, 0.0) if left <= event.column < right else 0.0


def match_events(
    events: Sequence[LocatedEvent], annotations: Sequence[Annotation]
) -> dict[int, int]:
    """Pairs events one to one with annotations of the same label and performer, by descending IoU.

    Returns:
        The index of each matched annotation's event, by the annotation's index.
    """
    candidates = []
    for event_index, event in enumerate(events):
        for annotation_index, annotation in enumerate(annotations):
            if event.label == annotation.label and (overlap := compute_overlap(event, annotation)):
                union = max(event.end, annotation.end) - min(event.start, annotation.start)
                candidates.append((-overlap / union, event_index, annotation_index))
    matches: dict[int, int] = {}
    for negative_iou, event_index, annotation_index in sorted(candidates):
        if -negative_iou >= MIN_IOU and event_index not in matches.values():
            matches.setdefault(annotation_index, event_index)
    return matches


def compute_edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Returns the fewest insertions, deletions and substitutions between two label sequences."""
    distances = list(range(len(second) + 1))
    for row, first_label in enumerate(first, 1):
        previous, distances = distances, [row]
        for column, second_label in enumerate(second):
            substitution = previous[column] + (first_label != second_label)
            distances.append(min(substitution, previous[column + 1] + 1, distances[column] + 1))
    return distances[-1]


def summarize_events(
    recordings: Sequence[tuple[Sequence[LocatedEvent], Sequence[Annotation]]],
) -> dict[str, Any]:
    """Returns the event metrics of recordings, each of which has its events and its annotations.

    `edit_distance` is `num_edits` over `num_actions`, or None without actions. Any other ratio of 0
    to 0 is reported as 0.
    """
    event_counts: Counter[str] = Counter()
    action_counts: Counter[str] = Counter()
    match_counts: Counter[str] = Counter()
    edit_count = 0
    for events, annotations in recordings:
        event_counts.update(event.label for event in events)
        action_counts.update(annotation.label for annotation in annotations)
        match_counts.update(annotations[index].label for index in match_events(events, annotations))
        edit_count += compute_edit_distance(_list_labels(events), _list_labels(annotations))
    action_count = action_counts.total()
    return {
        **_compute_detection_metrics(match_counts.total(), event_counts.total(), action_count),
        "edit_distance": edit_count / action_count if action_count else None,
        "num_edits": edit_count,
        "num_recordings": len(recordings),
        "per_class": {
            label: _compute_detection_metrics(
                match_counts[label], event_counts[label], action_counts[label]
            )
            for label in natsorted(event_counts | action_counts)
        },
    }


def _list_labels(intervals: Sequence[LocatedEvent | Annotation]) -> list[str]:
    return [interval.label for interval in sorted(intervals, key=lambda each: each.start)]


def _compute_detection_metrics(
    match_count: int, event_count: int, action_count: int
) -> dict[str, float]:
    return {
        "f1": 2 * match_count / max(event_count + action_count, 1),
        "precision": match_count / max(event_count, 1),
        "recall": match_count / max(action_count, 1),
        "num_actions": action_count,
        "num_events": event_count,
        "num_correct": match_count,
    }
