"""Measures accuracy and IoU with real performers in real rooms, and on corrupted masked clips.

    python benchmarks/rooms.py DATA msr_action3d|utd_mhad BENCHMARK_DIRECTORY WORKDIR [--develop]

DATA contains `rooms/empty/*.npz` and `put_in_room.py`, which composites a masked clip into a room.
Training subjects are assigned to every second room in name order, and test subjects to all rooms.
One run trains on masked clips and one on the composites. `--develop` evaluates on the training
subjects instead of the test subjects.
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np

import depthjax
from depthjax.datasets import get_builder_class
from depthjax.utils import parallel
from depthjax.utils.filesystem import atomic_write

LATENCY_FRAME_COUNT = 40


def add_speckles(clip, rng):
    """Returns the clip with 0.2% of its pixels replaced by outliers."""
    return _add_outliers(clip, rng, 0.002)


def add_flying_pixels(clip, rng):
    """Returns the clip with 2% of its pixels replaced by outliers."""
    return _add_outliers(clip, rng, 0.02)


def add_blob(clip, rng):
    """Returns the clip with a static disk, 40 pixels wide, at 1.5 times the performer's depth."""
    rows, columns = np.ogrid[: clip.shape[1], : clip.shape[2]]
    row, column = rng.uniform(20, np.array(clip.shape[1:]) - 20)
    disk = (np.hypot(rows - row, columns - column) < 20) * 1.5 * _compute_median_depth(clip[0])
    return np.where(clip > 0, clip, disk.astype(clip.dtype))


def add_bystander(clip, rng, bystander_frame):
    """Returns the clip with a static person, 70 to 100 pixels aside and up to 15% farther away.

    The person receives independent noise in each frame.
    """
    frame = np.roll(bystander_frame, rng.choice([-1, 1]) * rng.integers(70, 101), 1)
    frame = frame * rng.uniform(1, 1.15) * _compute_median_depth(clip[0])
    frame /= _compute_median_depth(bystander_frame)
    mask = frame > 0
    bystander = np.zeros_like(clip)
    bystander[:, mask] = frame[mask] * rng.normal(1, 0.003, (len(clip), mask.sum()))
    return np.where((clip > 0) & ((clip < bystander) | (bystander == 0)), clip, bystander)


def _add_outliers(clip, rng, fraction):
    """Sets random pixels to between half and twice the performer's depth."""
    outlier_count = round(fraction * clip.size)
    depths = _compute_median_depth(clip[0]) * rng.uniform(0.5, 2, outlier_count)
    corrupted = clip.copy()
    corrupted.flat[rng.integers(clip.size, size=outlier_count)] = depths
    return corrupted


def _compute_median_depth(frame):
    return np.median(frame[frame > 0])


def read_masked_clip(entry):
    """Reads an entry's clip without its blank frames."""
    clip = depthjax.read_clip(entry.path)
    return clip[clip.any((1, 2))]


def write_room_clips(data_directory, entries, output_directory):
    """Writes each entry's composite and true mask, and returns its (room index, clip path)."""
    put_in_room = runpy.run_path(str(data_directory / "put_in_room.py"))["put_in_room"]
    rooms = [np.load(path)["depth"] for path in sorted(data_directory.glob("rooms/empty/*.npz"))]

    def write_clip(index):
        entry = entries[index]
        is_test = entry.split == "test"
        room_index = index % len(rooms) if is_test else 2 * (index % (len(rooms) // 2))
        path = output_directory / "clips" / entry.label / f"s{entry.subject}" / f"{index}.npy"
        if not path.exists():
            clip, true_mask = put_in_room(read_masked_clip(entry), rooms[room_index], index)
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(output_directory / f"mask{index}.npz", np.packbits(true_mask))
            with atomic_write(path) as temporary_path:
                np.save(temporary_path, clip)
        return room_index, path

    return list(parallel.map_parallel(write_clip, range(len(entries))))


def compute_mask_iou(clip_path):
    """Returns the IoU of the mask of `remove_background` and the true mask, over a whole clip."""
    actual = depthjax.remove_background(np.load(clip_path)).ravel() > 0
    mask_path = clip_path.parents[3] / f"mask{clip_path.stem}.npz"
    expected = np.unpackbits(np.load(mask_path)["arr_0"]) > 0
    return np.count_nonzero(actual & expected) / np.count_nonzero(actual | expected)


def predict_label(recognizer, clip):
    """Returns the predicted label, or None if the clip is rejected, as when it has no person."""
    try:
        return recognizer.predict(clip).label
    except depthjax.DepthjaxError:
        return None


def measure_latency(recognizer, clip_paths):
    """Returns the median milliseconds per prediction, over distinct clips that are in memory."""
    durations = []
    for clip in map(np.load, clip_paths[::3]):
        if len(clip) >= LATENCY_FRAME_COUNT:
            start_time = time.perf_counter()
            predict_label(recognizer, clip[:LATENCY_FRAME_COUNT])
            durations.append(time.perf_counter() - start_time)
    return 1000 * np.median(durations)


def main():
    """Trains both runs, and prints the latency and a table of percentages."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("dataset")
    parser.add_argument("directory")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    entries = get_builder_class(options.dataset).list_entries(options.directory, "odd_even")
    room_clips = write_room_clips(options.data, entries, options.workdir)
    room_indices, clip_paths = zip(*room_clips, strict=True)
    train_subjects = sorted({entry.subject for entry in entries if entry.split == "train"})
    evaluated_indices = [
        index for index, entry in enumerate(entries) if (entry.split == "train") == options.develop
    ]

    masked_run, room_run = options.workdir / "masked", options.workdir / "in_rooms"
    depthjax.train(dataset=options.dataset, data=options.directory, workdir=masked_run)
    depthjax.train(data=options.workdir / "clips", train_subjects=train_subjects, workdir=room_run)
    masked_recognizer, room_recognizer = depthjax.load(masked_run), depthjax.load(room_run)

    def evaluate_entry(index):
        entry = entries[index]
        rng = np.random.default_rng(index)
        clip = read_masked_clip(entry)
        other_indices = [i for i in evaluated_indices if entries[i].subject != entry.subject]
        bystander_frame = read_masked_clip(entries[rng.choice(other_indices)])[0]
        variants = {
            "masked": clip,
            "in a room": clip_paths[index],
            "specks": add_speckles(clip, rng),
            "flying_pixels": add_flying_pixels(clip, rng),
            "blob": add_blob(clip, rng),
            "bystander": add_bystander(clip, rng, bystander_frame),
        }
        scores = {
            name: predict_label(masked_recognizer, variant) == entry.label
            for name, variant in variants.items()
        }
        scores["trained in rooms"] = (
            predict_label(room_recognizer, clip_paths[index]) == entry.label
        )
        scores["IoU"] = compute_mask_iou(clip_paths[index])
        return scores

    results = list(parallel.map_parallel(evaluate_entry, evaluated_indices))
    latency = measure_latency(masked_recognizer, [clip_paths[i] for i in evaluated_indices])
    print(f"a {LATENCY_FRAME_COUNT}-frame room clip to its label: {latency:.0f} ms")
    held_out_results = [
        result
        for result, index in zip(results, evaluated_indices, strict=True)
        if room_indices[index] % 2 == 1
    ]
    print(f"{'':18}{len(results)} clips; {len(held_out_results)} in held-out rooms")
    subsets = [subset for subset in (results, held_out_results) if subset]
    for name in results[0]:
        means = (np.mean([result[name] for result in subset]) for subset in subsets)
        print(f"{name:18}", *(f"{100 * mean:6.1f}" for mean in means))


if __name__ == "__main__":
    main()
