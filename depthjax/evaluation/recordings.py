"""Streams the recordings whose segments a manifest lists, and scores their events."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.entries import Entry, apply_read_options
from depthjax.datasets.manifest import read_manifest
from depthjax.datasets.names import is_background
from depthjax.datasets.splits import ClipInfo
from depthjax.errors import ArgumentError, DepthjaxError
from depthjax.evaluation.event_metrics import (
    Annotation,
    LocatedEvent,
    compute_overlap,
    summarize_events,
)
from depthjax.inference.model import StoredModel
from depthjax.inference.recognizer import DEFAULT_FPS, Recognizer
from depthjax.io.recording import Source
from depthjax.io.sources import open_source
from depthjax.streaming.events import Event
from depthjax.streaming.stream import Stream
from depthjax.structures import DepthFrame
from depthjax.utils.progress import create_progress_bar

_logger = logging.getLogger(__name__)


class StreamedRecording(NamedTuple):
    """The result of streaming one recording. Times are seconds from its first frame."""

    events: list[LocatedEvent]
    report_times: list[float]  # of the frame after which each event was returned


def stream_recording(stream: Stream, frames: Iterable[DepthFrame]) -> StreamedRecording:
    """Streams all frames, and locates each event's performer at the middle of the event."""
    trajectories: dict[int, list[tuple[float, float]]] = defaultdict(list)  # time and column
    reports: list[tuple[Event, float]] = []
    timestamp = 0.0
    for frame in frames:
        events = stream.push(frame)
        if result := stream.last_result:
            timestamp = result.timestamp
            for track_id, observation in result.people.items():
                column = observation.left + observation.depth.shape[1] / 2
                trajectories[track_id].append((timestamp, result.stride * column))
        reports += [(event, timestamp) for event in events]
    reports += [(event, timestamp) for event in stream.flush()]
    located = []
    for event, _ in reports:
        times, columns = np.transpose(trajectories[event.person])
        column = float(np.interp((event.start + event.end) / 2, times, columns))
        located.append(LocatedEvent(event.label, event.start, event.end, column))
    return StreamedRecording(located, [report_time for _, report_time in reports])


def evaluate_recordings(
    model: StoredModel, clip_set: ClipSet, test_clips: Sequence[ClipInfo], *, fps: float | None
) -> dict[str, Any]:
    """Returns the field `events` of `metrics.json`, or no field if no test clip is a segment.

    An event that lies mostly within a row that is not among `test_clips` is not scored, because the
    run may have been trained on it.

    Args:
        model: The run.
        clip_set: The data, which has recordings only if its source is a manifest.
        test_clips: Clips of `clip_set`, with labels that are spelled as the run's classes.
        fps: Frames per second of recordings for which neither the file nor a row states it.
    """
    manifest_path = Path(clip_set.source)
    if clip_set.name != "user_clips" or not manifest_path.is_file():
        return {}
    # A run's stored clips have their former names if the manifest has changed.
    name_by_digest = {clip.digest: clip.name for clip in clip_set.clips}
    names = {clip.name for clip in clip_set.clips}
    test_labels = {
        clip.name if clip.name in names else name_by_digest[clip.digest]: clip.label
        for clip in test_clips
    }
    entries_by_source = defaultdict(list)
    for entry in apply_read_options(read_manifest(manifest_path), clip_set.read_options):
        if entry.segment and (entry.segment.start or entry.segment.end < math.inf):
            source = Source(entry.path, entry.topic, calibration=entry.calibration)
            entries_by_source[source].append(entry)
    recordings = {
        source: entries
        for source, entries in entries_by_source.items()
        if any(entry.name in test_labels for entry in entries)
    }
    if not recordings:
        return {}
    recognizer, results = Recognizer(model), []
    with create_progress_bar("Streaming", len(recordings), unit="recording") as progress_bar:
        for source, entries in recordings.items():
            try:
                results.append(_evaluate_recording(recognizer, source, entries, test_labels, fps))
            except ArgumentError:
                raise
            except DepthjaxError as error:  # the clips' results are still valid
                _logger.warning(
                    "No event metrics, because %s cannot be streamed. %s", source, error
                )
                return {}
            progress_bar.update()
    metrics = summarize_events(results)
    return {"events": {"summary": _format_summary(metrics), **metrics}}


def _evaluate_recording(
    recognizer: Recognizer,
    source: Source,
    entries: Sequence[Entry],
    test_labels: Mapping[str, str],
    default_fps: float | None,
) -> tuple[list[LocatedEvent], list[Annotation]]:
    """Returns the events to score, and the true actions. `test_labels` is by entry name."""
    row_rates = (entry.segment.fps for entry in entries if entry.segment and entry.segment.fps)
    fps = next(row_rates, DEFAULT_FPS if default_fps is None else default_fps)
    frame_times: list[float] = []

    def read_frames() -> Iterator[DepthFrame]:
        for index, frame in enumerate(open_source(source)):
            frame_times.append(index / fps if frame.timestamp is None else frame.timestamp)
            yield frame

    events = stream_recording(recognizer.stream(fps=fps), read_frames()).events
    actions, excluded_intervals = [], []
    for entry in entries:
        annotation = _create_annotation(entry, test_labels.get(entry.name, ""), frame_times)
        if entry.name not in test_labels:
            excluded_intervals.append(annotation)
        elif annotation.label in recognizer.classes and not is_background(annotation.label):
            actions.append(annotation)
    scored_events = [
        event
        for event in events
        if 2 * sum(compute_overlap(event, each) for each in excluded_intervals)
        <= event.end - event.start
    ]
    return scored_events, actions


def _create_annotation(entry: Entry, label: str, frame_times: Sequence[float]) -> Annotation:
    segment = entry.segment
    assert segment is not None
    start, end = segment.start, segment.end
    if segment.is_in_frames:
        start, end = (frame_times[int(min(index, len(frame_times) - 1))] for index in (start, end))
    left, right = segment.column_range
    return Annotation(label, start, min(end, frame_times[-1]), (left, right or math.inf))


def _format_summary(metrics: dict[str, Any]) -> str:
    summary = (
        f"Streaming {metrics['num_recordings']} recording(s) found {metrics['num_correct']} of "
        f"{metrics['num_actions']} actions, with "
        f"{metrics['num_events'] - metrics['num_correct']} other event(s)"
    )
    if not metrics["num_actions"]:
        return f"{summary}."
    return f"{summary}: F1 {metrics['f1']:.3f}, edit distance {metrics['edit_distance']:.1%}."
