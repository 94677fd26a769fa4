"""Measures the F1, edit distance, latency and cost of streaming.

    python benchmarks/streaming.py RUN DATA CMU_DIRECTORY msr_action3d|utd_mhad DIRECTORY [CASE ...]
    taskset -c 0 python benchmarks/streaming.py RUN DATA CMU_DIRECTORY DATASET DIRECTORY cost memory
    python benchmarks/streaming.py RUN DATA CMU_DIRECTORY chalearn DIRECTORY
    python benchmarks/streaming.py RUN DATA CMU_DIRECTORY demo -

DATA contains `rooms/` and `put_in_room.py`, and DIRECTORY the data set that RUN was trained on.
recordings.py describes how recordings are composed. An event is correct if its label and person
match an action's, and its IoU with the motion is at least 0.5. `--develop` uses only the training
subjects and every second room, or ChaLearn's odd test videos instead of the even ones. `--every=N`
uses every Nth recording.
"""

import argparse
import csv
import math
import mmap
import time
from collections.abc import Iterable
from itertools import chain, cycle, groupby, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from recordings import (
    FRAME_WIDTH,
    PERFORMER_DEPTH_MILLIMETERS,
    Action,
    RecordingComposer,
    find_extreme_frame,
    mirror_clip,
    read_aligned_clips,
    slow_down_clip,
    sustain_clip,
)

import depthjax
from depthjax.datasets import get_builder_class
from depthjax.evaluation.event_metrics import Annotation, match_events, summarize_events
from depthjax.evaluation.recordings import stream_recording

DATASET_FPS = {"msr_action3d": 15, "utd_mhad": 30, "chalearn": 10, "demo": 15}
CLIPS_PER_RECORDING = 8
NON_REPEATABLE_LABELS = ("stand to sit", "sit to stand")
WAVING_LABELS = ("high arm wave", "two hand wave", "wave")
MAX_COLUMN_DISTANCE = 60  # pixels between an event's person and an action's performer
HOLD_SECONDS = 3
WAVING_SECONDS = 7.5
WALKING_PATHS = {  # from one (column, millimeters) to another
    "toward": ((160, 6300), (160, 2100)),
    "diagonal": ((70, 6000), (270, 2300)),
    "across": ((0, 4000), (320, 4000)),
}


class Recording(NamedTuple):
    """A stream's input and its ground truth."""

    frames: Iterable  # of (depth, seconds)
    actions: list


class RecordingGenerator:
    """Generates the recordings of each case in `CASES`."""

    def __init__(self, options):
        self.fps = DATASET_FPS[options.dataset]
        self._options = options
        self._composer = RecordingComposer(options.data, options.cmu_directory, self.fps)
        room_paths = sorted(options.data.glob("rooms/empty/*.npz"))
        self._room_paths = room_paths[::2] if options.develop else room_paths
        entries = []
        if options.dataset not in CASES_BY_DATASET:
            entries = get_builder_class(options.dataset).list_entries(options.directory, "odd_even")
        entries = [entry for entry in entries if (entry.split == "train") == options.develop]
        self._entries = sorted(entries, key=lambda entry: (entry.subject, entry.label))

    def generate_one_performer(self, fps=None, drop_probability=0.0):
        """Yields recordings of one subject, optionally at a lower `fps` or with dropped frames."""
        for room_path, entries in self._create_sessions():
            layer = self._composer.create_performer_layer(read_aligned_clips(entries))
            yield self._create_recording(room_path, [layer], fps, drop_probability)

    def generate_altered_performances(self, alter_clip):
        """Yields the recordings of `generate_one_performer`, with each clip altered."""
        for room_path, entries in self._create_sessions():
            clips = list(map(alter_clip, read_aligned_clips(entries)))
            yield self._create_recording(room_path, [self._composer.create_performer_layer(clips)])

    def generate_held_performances(self):
        """Yields recordings in which each action pauses in its extreme pose."""
        return self.generate_altered_performances(
            lambda clip: self._composer.hold_clip(clip, HOLD_SECONDS)
        )

    def generate_continued_waving(self):
        """Yields recordings of one wave each, which is prolonged by looping its middle."""
        entries = [entry for entry in self._entries if entry.label in WAVING_LABELS]
        for room_path, entry in self._assign_rooms(entries):
            clip = sustain_clip(*read_aligned_clips([entry]), WAVING_SECONDS * self.fps)
            layer = self._composer.create_performer_layer([clip], trim=True)
            yield self._create_recording(room_path, [layer])

    def generate_gesturing_walkers(self, path_name):
        """Yields rendered people who do a demo action with their arms, or none, as they walk."""
        cases = list(product(range(4), ("wave", "punch", "clap", None)))
        for room_path, (_, label) in self._assign_rooms(cases):
            layer = self._composer.create_gesturing_walker_layer(label, *WALKING_PATHS[path_name])
            yield self._create_recording(room_path, [layer])

    def generate_chalearn(self, slowdown=1, hold_seconds=0):
        """Yields half of ChaLearn's test videos, optionally slower, or with each gesture held."""
        directory = Path(self._options.directory)
        with (directory / "segments.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
        videos = [(name, list(group)) for name, group in groupby(rows, lambda row: row["path"])]
        for name, video_rows in videos[not self._options.develop :: 2]:
            depth = depthjax.read_clip(directory / name)
            bounds = [(int(row["start_frame"]), int(row["end_frame"])) for row in video_rows]
            repeat_counts = np.full(len(depth), slowdown)
            for start, end in bounds:
                extreme_index = start + find_extreme_frame(depth[start:end])
                repeat_counts[extreme_index] += hold_seconds * self.fps
            times = np.cumsum([0, *repeat_counts]) / self.fps
            actions = [
                Action(row["label"], None, times[start], times[end])
                for row, (start, end) in zip(video_rows, bounds, strict=True)
            ]
            frames = enumerate(depth.repeat(repeat_counts, 0))
            yield Recording(((frame, index / self.fps) for index, frame in frames), actions)

    def generate_two_performers(self):
        """Yields recordings of two subjects about 1.3 m apart, who act independently."""
        sessions = self._create_sessions()
        half = len(sessions) // 2
        session_pairs = zip(sessions[:half], sessions[half:], strict=False)
        for (room_path, left_entries), (_, right_entries) in session_pairs:
            left_clips = read_aligned_clips(left_entries, FRAME_WIDTH // 2 - 68)
            right_clips = read_aligned_clips(
                right_entries, FRAME_WIDTH // 2 + 68, 1.05 * PERFORMER_DEPTH_MILLIMETERS
            )
            layers = list(map(self._composer.create_performer_layer, (left_clips, right_clips)))
            yield self._create_recording(room_path, layers)

    def generate_passers_by(self):
        """Yields recordings of one subject, with rendered people who cross the frame."""
        for room_path, entries in self._create_sessions():
            performer = self._composer.create_performer_layer(read_aligned_clips(entries))
            passers_by = self._composer.create_passer_by_layer(performer)
            yield self._create_recording(room_path, [performer, passers_by])

    def generate_repetitions(self):
        """Yields each subject's clips of one action, trimmed to their motion and concatenated."""
        groups = groupby(self._entries, lambda entry: (entry.subject, entry.label))
        sessions = [
            list(group) for (_, label), group in groups if label not in NON_REPEATABLE_LABELS
        ]
        for room_path, entries in self._assign_rooms(sessions):
            layer = self._composer.create_performer_layer(
                read_aligned_clips(entries), no_pause_probability=1, trim=True
            )
            yield self._create_recording(room_path, [layer])

    def generate_visits(self):
        """Yields recordings in which a person walks in, acts and walks out without pausing."""
        entries = [entry for entry in self._entries if entry.label not in NON_REPEATABLE_LABELS]
        for room_path, entry in self._assign_rooms(entries[::5]):
            (clip,) = read_aligned_clips([entry])
            yield self._create_recording(room_path, [self._composer.create_visitor_layer(clip)])

    def generate_empty_rooms(self):
        """Yields a total of ten minutes of empty rooms at 30 frames per second."""
        frames_per_room = -(-600 * 30 // len(self._room_paths))
        for room_path in self._room_paths:
            frames = self._composer.composite_frames(room_path, [], frames_per_room)
            yield Recording(((frame, index / 30) for index, frame in enumerate(frames)), [])

    def generate_real_walkers(self):
        """Yields the real sequences at 3 frames per second. Their true frame rate is unknown."""
        for path in sorted(self._options.data.glob("rooms/people/*.npz")):
            frames = np.load(path)["depth"]
            if len(frames) > 3:
                yield Recording([(frame, index / 3) for index, frame in enumerate(frames)], [])

    def _create_sessions(self):
        """Returns rooms with shuffled entries of one subject. Standing up follows sitting down."""
        rng = np.random.default_rng(0)
        sessions = []
        for _, group in groupby(self._entries, lambda entry: entry.subject):
            entries = list(group)
            sitting_down, standing_up = (
                [entry for entry in entries if entry.label == label]
                for label in NON_REPEATABLE_LABELS
            )
            sequences = list(zip(sitting_down, standing_up, strict=False))
            sequences += [[entry] for entry in entries if entry.label not in NON_REPEATABLE_LABELS]
            session_count = max(len(entries) // CLIPS_PER_RECORDING, 1)
            for indices in np.array_split(rng.permutation(len(sequences)), session_count):
                sessions.append(list(chain.from_iterable(sequences[i] for i in indices)))
        return self._assign_rooms(sessions)

    def _assign_rooms(self, sessions):
        """Reseeds the composer, and returns (room path, session) for the selected sessions."""
        self._composer.reset_rng()
        return list(zip(cycle(self._room_paths), sessions[:: self._options.every]))

    def _create_recording(self, room_path, layers, fps=None, drop_probability=0.0):
        """Composites `layers`. At a lower `fps`, it keeps the first frame of each frame period."""
        rng = np.random.default_rng(0)
        fps = fps or self.fps
        indexed_frames = enumerate(self._composer.composite_frames(room_path, layers))
        periods = groupby(indexed_frames, lambda item: int(item[0] * fps / self.fps))
        frames = ((next(group)[1], period_index / fps) for period_index, group in periods)
        received_frames = (frame for frame in frames if rng.random() >= drop_probability)
        return Recording(received_frames, [action for layer in layers for action in layer.actions])


CASES = {
    "one": RecordingGenerator.generate_one_performer,
    "held": RecordingGenerator.generate_held_performances,
    "half_speed": lambda generator: generator.generate_altered_performances(slow_down_clip),
    "mirrored": lambda generator: generator.generate_altered_performances(mirror_clip),
    "ten_fps": lambda generator: generator.generate_one_performer(fps=10),
    "six_fps": lambda generator: generator.generate_one_performer(fps=6),
    "dropped": lambda generator: generator.generate_one_performer(drop_probability=1 / 3),
    "two": RecordingGenerator.generate_two_performers,
    "passers_by": RecordingGenerator.generate_passers_by,
    "repetitions": RecordingGenerator.generate_repetitions,
    "visits": RecordingGenerator.generate_visits,
    "empty": RecordingGenerator.generate_empty_rooms,
    "walkers": RecordingGenerator.generate_real_walkers,
}
CASES_BY_DATASET = {  # of the data sets that are not spliced
    "chalearn": {
        "plain": RecordingGenerator.generate_chalearn,
        "held": lambda generator: generator.generate_chalearn(hold_seconds=HOLD_SECONDS),
        "half_speed": lambda generator: generator.generate_chalearn(slowdown=2),
    },
    "demo": {
        name: lambda generator, name=name: generator.generate_gesturing_walkers(name)
        for name in WALKING_PATHS
    },
}


def create_annotation(action):
    """Returns an action's interval, and the columns near its performer."""
    columns = -math.inf, math.inf
    if action.column is not None:
        columns = action.column - MAX_COLUMN_DISTANCE, action.column + MAX_COLUMN_DISTANCE
    return Annotation(action.label, action.start, action.end, columns)


def measure_accuracy(recognizer, recordings):
    """Returns one line with the counts, F1, edit distance and latencies of these recordings."""
    results, clip_results, latencies = [], [], []
    for frames, actions in recordings:
        depth_frames = (depthjax.DepthFrame(*frame) for frame in frames)
        events, report_times = stream_recording(recognizer.stream(), depth_frames)
        annotations = list(map(create_annotation, actions))
        results.append((events, annotations))
        clips = [
            each._replace(start=each.clip_interval[0], end=each.clip_interval[1])
            if each.clip_interval
            else each
            for each in actions
        ]
        clip_results.append((events, list(map(create_annotation, clips))))
        matches = match_events(events, annotations).items()
        latencies += [report_times[event] - actions[action].end for action, event in matches]
    metrics = summarize_events(results)
    action_count, correct_count = metrics["num_actions"], metrics["num_correct"]
    text = (
        f"{action_count} actions in {len(results)} recordings, {correct_count} found, "
        f"{metrics['num_events'] - correct_count} other events"
    )
    if not correct_count:
        return text
    count_error = sum(abs(len(events) - len(annotations)) for events, annotations in results)
    return (
        f"{text}; F1 {metrics['f1']:.3f} ({summarize_events(clip_results)['f1']:.3f} by the "
        f"clips' intervals), recall {metrics['recall']:.1%}, edit distance "
        f"{metrics['edit_distance']:.1%}, count {1 - count_error / action_count:.1%}; "
        f"within 0.5 s of the motion's end {np.mean(np.array(latencies) <= 0.5):.1%}"
    )


def measure_waving(recognizer, generator):
    """Returns a line with the delays from the start of continued waving to its reports."""
    active_delays, event_delays, event_counts, other_count = [], [], [], 0
    for frames, (action,) in generator.generate_continued_waving():
        stream = recognizer.stream()
        active_times, event_times = [], []
        for frame, seconds in frames:
            labels = [event.label for event in stream.push(frame, seconds)]
            event_times += [seconds] * labels.count(action.label)
            other_count += len(labels) - labels.count(action.label)
            if any(active.label == action.label for active in stream.get_active_actions()):
                active_times.append(seconds)
        active_delays.append(min(active_times, default=math.inf) - action.start)
        event_delays.append(min(event_times, default=math.inf) - action.start)
        event_counts.append(len(event_times))
    return (
        f"{np.sum(np.array(active_delays) <= 1.5)} of {len(active_delays)} active within 1.5 s; "
        f"medians: active after {np.median(active_delays):.1f} s, first event after "
        f"{np.median(event_delays):.1f} s, {np.median(event_counts):g} events; "
        f"{other_count} events of other classes"
    )


def generate_full_size_recordings(generator):
    """Yields the frames of two-performer recordings at 640 x 480 and 30 frames per second."""
    for recording in generator.generate_two_performers():
        frames = [frame.repeat(2, 0).repeat(2, 1) for frame, _ in recording.frames]
        yield [frame for frame in frames for _ in range(30 // generator.fps)]


def measure_cpu_cost(recognizer, generator):
    """Returns a line with the CPU time relative to the duration of four recordings."""
    cpu_seconds = recording_seconds = 0
    for frames in islice(generate_full_size_recordings(generator), 4):
        stream = recognizer.stream()
        start_time = time.process_time()
        list(stream.over(frames))
        cpu_seconds += time.process_time() - start_time
        recording_seconds += len(frames) / 30
    return f"{cpu_seconds / recording_seconds:.1%} of a core, over {recording_seconds:.0f} s"


def measure_memory(recognizer, generator):
    """Returns a line with the resident memory while one recording loops for an hour (Linux)."""
    stream = recognizer.stream()
    frames = next(generate_full_size_recordings(generator))
    resident_sizes = []
    for frame_count, frame in enumerate(islice(cycle(frames), 30 * 3600), 1):
        stream.push(frame)
        if frame_count % (30 * 600) == 0:
            page_count = int(Path("/proc/self/statm").read_text().split()[1])
            resident_sizes.append(f"{page_count * mmap.PAGESIZE / 2**20:.0f}")
    return f"{', '.join(resident_sizes)} MiB resident after each ten minutes"


MEASUREMENTS = {"waving": measure_waving, "cost": measure_cpu_cost, "memory": measure_memory}


def main():
    """Prints one line for each requested case."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "data", "cmu_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("dataset", choices=DATASET_FPS)
    parser.add_argument("directory")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()
    recognizer = depthjax.load(options.run)
    generator = RecordingGenerator(options)
    cases = CASES_BY_DATASET.get(options.dataset, CASES)
    for name in options.cases or cases:
        if name in MEASUREMENTS:
            summary = MEASUREMENTS[name](recognizer, generator)
        else:
            summary = measure_accuracy(recognizer, cases[name](generator))
        print(f"{name}: {summary}", flush=True)


if __name__ == "__main__":
    main()
