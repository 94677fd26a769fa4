"""Measures the body model on real frames: false positives, person counts, joints and speed.

    python benchmarks/people.py DATA UTD_DIRECTORY [--develop]
    taskset -c 0 python benchmarks/people.py DATA UTD_DIRECTORY --speed

DATA contains `rooms/`, `msr_action3d/` and `kinect_skeletons/`. The counts in people_counts.csv
were labeled by a model, on evenly spaced frames. A count is a range if a person is barely visible.
`--develop` uses only the training subjects and every second empty room.
"""

import argparse
import csv
import runpy
import time
from itertools import groupby
from pathlib import Path

import numpy as np

import depthjax
from depthjax.datasets import get_builder_class

FOCAL_LENGTH_PIXELS = 285.6
JOINT_INDICES = [
    depthjax.JOINTS.index(f"{side} {joint}")
    for joint in ("elbow", "hand", "knee")
    for side in ("left", "right")
]
# The same joints in the Kinect's skeleton. Its videos are mirrored, so left and right are swapped.
KINECT_JOINT_INDICES = {"utd_mhad": [9, 5, 11, 7, 17, 13], "msr_action3d": [8, 7, 12, 11, 14, 13]}


def report_false_positives(data_directory, room_stride):
    """Prints the empty rooms in which a person is detected. Odd-numbered rooms are held out."""
    rooms = list(enumerate(sorted(data_directory.glob("rooms/empty/*.npz"))))[::room_stride]
    failures = {
        path.stem: index for index, path in rooms if depthjax.find_people(np.load(path)["depth"])
    }
    held_out_count = sum(index % 2 for index in failures.values())
    print(
        f"a person is detected in {len(failures)} of {len(rooms)} empty rooms, "
        f"{held_out_count} of them held out: {', '.join(failures)}"
    )


def report_count_accuracy(data_directory):
    """Prints in how many labeled frames the number of detected people is correct."""
    with Path(__file__).with_name("people_counts.csv").open() as file:
        labels = list(csv.DictReader(file))
    results, unambiguous_results = [], []
    for name, rows in groupby(labels, lambda row: row["recording"]):
        people = depthjax.find_people(np.load(data_directory / f"rooms/people/{name}.npz")["depth"])
        for row in rows:
            person_count = sum(person.mask[int(row["frame"])].any() for person in people)
            is_correct = int(row["fewest"]) <= person_count <= int(row["most"])
            results.append(is_correct)
            if row["fewest"] == row["most"]:
                unambiguous_results.append(is_correct)
    print(
        f"the count is correct in {sum(results)} of {len(results)} frames, "
        f"and in {sum(unambiguous_results)} of the {len(unambiguous_results)} unambiguous ones"
    )


def compute_joint_errors(entry, skeleton, dataset):
    """Returns (frame, joint) errors in centimeters, parallel to the image plane.

    Only frames in which the Kinect has all evaluated joints count. A missed joint is infinite.
    """
    clip = depthjax.read_clip(entry.path)
    people = depthjax.find_people(clip)
    frame_count = min(len(clip), len(skeleton))
    expected = skeleton[:frame_count, KINECT_JOINT_INDICES[dataset]]
    actual = people[0].joints[:frame_count, JOINT_INDICES] if people else np.nan * expected
    pixel_errors = np.linalg.norm((actual - expected)[..., :2], axis=-1)
    errors = pixel_errors * expected[..., 2] / FOCAL_LENGTH_PIXELS / 10
    is_evaluated = (expected[..., 2] > 0).all(1) & clip[:frame_count].any((1, 2))
    return np.nan_to_num(errors, nan=np.inf)[is_evaluated]


def report_joint_accuracy(data_directory, dataset, dataset_directory, split, clip_stride):
    """Prints the fraction of joints within 10 and 15 cm of the Kinect's."""
    skeletons = np.load(data_directory / f"kinect_skeletons/{dataset}.npz")
    entries = get_builder_class(dataset).list_entries(str(dataset_directory), "odd_even")
    entries = [entry for entry in entries if entry.split == split][::clip_stride]
    errors = np.concatenate(
        [
            compute_joint_errors(entry, skeletons[entry.name.rpartition("_")[0]], dataset)
            for entry in entries
        ]
    )
    pair_accuracies = (errors < 10).mean(0).reshape(3, 2).mean(1)
    by_joint = ", ".join(f"{accuracy:.1%}" for accuracy in pair_accuracies)
    print(
        f"{dataset}: {(errors < 10).mean():.1%} within 10 cm (elbows, hands, knees: {by_joint}), "
        f"{(errors < 15).mean():.1%} within 15 cm, in {len(errors)} frames"
    )


def report_throughput(name, clips):
    """Prints the frame rate of `find_people` on `clips`, upsampled to 640 x 480."""
    frame_count = detection_count = seconds = 0
    for clip in clips:
        clip = clip.repeat(2, 1).repeat(2, 2)
        start_time = time.perf_counter()
        people = depthjax.find_people(clip)
        seconds += time.perf_counter() - start_time
        frame_count += len(clip)
        detection_count += sum(person.mask.any((1, 2)).sum() for person in people)
    print(
        f"{name}: {frame_count / seconds:.0f} frames per second, "
        f"{detection_count / frame_count:.1f} people per frame"
    )


def report_speed(data_directory, utd_directory):
    """Prints the throughput of one pass over composites and real sequences, after a warm-up."""
    put_in_room = runpy.run_path(str(data_directory / "put_in_room.py"))["put_in_room"]
    rooms = [np.load(path)["depth"] for path in sorted(data_directory.glob("rooms/empty/*.npz"))]
    entries = get_builder_class("utd_mhad").list_entries(utd_directory, "odd_even")[::33]
    depthjax.find_people(depthjax.read_clip(entries[0].path))
    composites = (
        put_in_room(depthjax.read_clip(entry.path), room, 0)[0]
        for entry, room in zip(entries, rooms, strict=False)
    )
    report_throughput("performers in rooms", composites)
    paths = sorted(data_directory.glob("rooms/people/*.npz"))
    sequences = (np.load(path)["depth"] for path in paths)
    long_sequences = (sequence for sequence in sequences if len(sequence) > 30)
    report_throughput("real sequences at a few frames per second", long_sequences)


def main():
    """Prints the accuracy measurements, or with `--speed` the throughput."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("utd_directory")
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    if options.speed:
        report_speed(options.data, options.utd_directory)
        return
    report_false_positives(options.data, room_stride=2 if options.develop else 1)
    report_count_accuracy(options.data)
    split, clip_stride = ("train", 7) if options.develop else ("test", 1)
    directories = {"utd_mhad": options.utd_directory, "msr_action3d": options.data / "msr_action3d"}
    for dataset, directory in directories.items():
        report_joint_accuracy(options.data, dataset, directory, split, clip_stride)


if __name__ == "__main__":
    main()
