"""Scored candidate segments, and the selection of the best disjoint ones."""

from collections.abc import Sequence
from typing import NamedTuple

from depthjax.streaming.observations import Observation
from depthjax.streaming.segment_classifier import SegmentPrediction


class Segment(NamedTuple):
    """A classified range between two boundaries, whose times are in seconds."""

    start: float
    end: float
    motion: Sequence[Observation]  # without the static frames at either end
    prediction: SegmentPrediction
    openness: float  # see `ActionDetectorConfig`
    score: float


class CandidateSet:
    """The segments that are not yet reported or discarded.

    Attributes:
        segments: All of them, by their start and end.
        selection: The disjoint ones with the highest total score, in order of time.
    """

    def __init__(self) -> None:
        self.segments: dict[tuple[float, float], Segment] = {}
        self.selection: list[Segment] = []

    def add_segment(self, segment: Segment) -> None:
        """Adds a segment, or replaces the one with the same times."""
        self.segments[segment.start, segment.end] = segment
        self.selection = select_best_segments(list(self.segments.values()))

    def discard_before(self, timestamp: float) -> None:
        """Drops the segments that start before `timestamp`."""
        self.segments = {key: each for key, each in self.segments.items() if key[0] >= timestamp}
        self.selection = select_best_segments(list(self.segments.values()))


def select_best_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Solves weighted interval scheduling by dynamic programming."""
    selections: list[tuple[float, list[Segment]]] = [(0.0, [])]  # with their total scores
    for segment in sorted(segments, key=lambda segment: segment.end):
        total, selection = max(
            (each for each in selections if not each[1] or each[1][-1].end <= segment.start),
            key=lambda each: each[0],
        )
        selections.append((total + segment.score, [*selection, segment]))
    return max(selections, key=lambda each: each[0])[1]
