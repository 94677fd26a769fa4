"""Memory of `find_people` in a long recording of a real room that people enter and leave.

    python benchmarks/entrances.py DATA MSR_CLIP [--minutes=10] [--entrances=50]

DATA holds `rooms/` and `put_in_room.py`. The recording has 15 frames per second of 320 x 240, and
repeats one real clip at equal intervals. Memory is traced by Python, and excludes the recording.
"""

import argparse
import runpy
import time
import tracemalloc
from pathlib import Path

import numpy as np

import depthjax

FRAME_RATE = 15
MEBIBYTE = 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--entrances", type=int, default=50)
    options = parser.parse_args()
    put_in_room = runpy.run_path(str(options.data / "put_in_room.py"))["put_in_room"]
    room = np.load(options.data / "rooms/empty/nyu_living.npz")["depth"]
    visit, mask = put_in_room(depthjax.read_clip(options.clip), room, 0)
    period_frames = round(options.minutes * 60 * FRAME_RATE / options.entrances)
    empty_frame = np.where(mask, 0, visit).max(0)
    empty_frame = np.where(mask.all(0), np.median(empty_frame), empty_frame).astype(np.uint16)
    period = np.concatenate([visit, np.tile(empty_frame, (period_frames - len(visit), 1, 1))])
    recording = np.tile(period, (options.entrances, 1, 1))

    tracemalloc.start()
    start_time = time.perf_counter()
    people = depthjax.find_people(recording)
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    print(
        f"{len(recording)} frames, {recording.nbytes / MEBIBYTE:.0f} MiB: {len(people)} people in "
        f"{time.perf_counter() - start_time:.0f} s; the result holds "
        f"{retained_bytes / MEBIBYTE:.0f} MiB, and the peak is {peak_bytes / MEBIBYTE:.0f} MiB"
    )


if __name__ == "__main__":
    main()
