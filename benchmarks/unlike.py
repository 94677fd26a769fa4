"""Measures how often each run rejects rendered everyday motion capture as unknown.

    python benchmarks/unlike.py CMU_DIRECTORY TRIALS.csv RUN...

Each clip is 2.5 s from a random offset in a motion capture trial, rotated to face the camera and
rendered on a random body. Only even-numbered subjects are used; the odd ones are for development.
"""

import argparse
import csv
import re
from pathlib import Path

import numpy as np

import depthjax
from depthjax.synthetic import postures as bones
from depthjax.synthetic.bvh import read_bvh
from depthjax.synthetic.clips import render_clip
from depthjax.synthetic.solids import create_rotation_matrix

CATEGORY_PATTERNS = {  # matched against a trial's description
    "standing about": "idle|wait",
    "walking": "^walk$",
    "sitting": "^sit",
    "chores": "drink|phone|wash|sweep|eat",
    "dancing": "dance",
}
CLIPS_PER_CATEGORY = 20
FPS = 12
FRAME_COUNT = 30


def render_trial_clip(path, rng):
    """Renders a random segment of a BVH file, with its first frame facing the camera."""
    postures = read_bvh(path, FPS)
    start = rng.integers(max(len(postures) - FRAME_COUNT, 1))
    postures = postures[start : start + FRAME_COUNT]
    hip_x, _, hip_z = postures[0, bones.HIPS]
    rotation = create_rotation_matrix(-np.arctan2(hip_z, hip_x))
    return render_clip(rng, rng, postures @ rotation, width=240)


def is_rejected(recognizer, clip):
    """Returns whether the prediction is unknown, or no person is detected."""
    try:
        return not recognizer.predict(clip).known
    except depthjax.NobodyError:
        return True


def main():
    """Prints each run's rejection rate for each category."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cmu_directory", type=Path)
    parser.add_argument("trials", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    rows = list(csv.DictReader(options.trials.read_text().splitlines()))
    rows = [row for row in rows if int(row["trial"].split("_")[0]) % 2 == 0]
    recognizers = [depthjax.load(run) for run in options.runs]
    for category, pattern in CATEGORY_PATTERNS.items():
        trials = [row["trial"] for row in rows if re.search(pattern, row["description"], re.I)]
        clips = [
            render_trial_clip(options.cmu_directory / f"{trial}.bvh", rng)
            for trial in rng.choice(trials, CLIPS_PER_CATEGORY)
        ]
        rejection_rates = [
            np.mean([is_rejected(recognizer, clip) for clip in clips]) for recognizer in recognizers
        ]
        print(f"{category}: " + ", ".join(f"{rate:.0%}" for rate in rejection_rates))


if __name__ == "__main__":
    main()
