"""Measures rejection in runs that are trained on three of UTD-MHAD's gestures.

    python benchmarks/few_classes.py UTD_DIRECTORY WORKDIR [--background] [--choices 0 1 ...]

The 21 arm gestures are divided at random into seven choices of three. Each is trained on three
clips per class: one subject's three takes in even choices, and three subjects' first takes in odd
ones. All clips of the even subjects are classified. `--background` also trains a `background` class
on one clip of each of 12 other actions, which are then excluded from the test.
"""

import argparse
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import depthjax
from depthjax.io.sources import load_clip
from depthjax.io.spreadsheets import write_csv
from depthjax.structures import BACKGROUND_CLASS

ACTION_COUNT = 27
GESTURE_COUNT = 21  # the remaining actions move the whole body
CHOICES = np.sort(np.random.default_rng(0).permutation(GESTURE_COUNT).reshape(-1, 3) + 1).tolist()
TRAINING_SUBJECTS = (1, 3, 5, 7)
BACKGROUND_ACTION_COUNT = 12


class ClipKey(NamedTuple):
    """The numbers in a clip's file name."""

    action: int
    subject: int
    take: int


def select_training_clips(choice, has_background):
    """Returns the label of each training clip, by its key."""
    actions = CHOICES[choice]
    subject = TRAINING_SUBJECTS[choice // 2]
    if choice % 2 == 0:
        performances = [(subject, take) for take in (1, 2, 3)]
    else:
        performances = [(other, 1) for other in TRAINING_SUBJECTS if other != subject]
    labels = {ClipKey(action, *pair): str(action) for action in actions for pair in performances}
    if has_background:
        other_actions = [action for action in range(1, ACTION_COUNT + 1) if action not in actions]
        shuffled = np.random.default_rng(choice).permutation(other_actions)
        for index, action in enumerate(sorted(shuffled[:BACKGROUND_ACTION_COUNT].tolist())):
            labels[ClipKey(action, performances[index % 3][0], 1)] = BACKGROUND_CLASS
    return labels


def train_model(labels, paths, directory):
    """Trains or reopens a run on all clips in `labels`."""
    directory.mkdir(parents=True, exist_ok=True)
    rows = [(paths[key].absolute(), label, key.subject, "train") for key, label in labels.items()]
    write_csv(directory / "clips.csv", ("path", "label", "subject", "split"), rows)
    depthjax.train(data=directory / "clips.csv", workdir=directory / "run")
    return depthjax.load(directory / "run").model


def prepare_example(model, path):
    """Returns a clip's example, which is the same for every run."""
    return model.method.prepare(load_clip(path), model.frozen)


def measure_rates(model, labels, paths, examples):
    """Returns the fractions of class clips that are found, and of other clips that trigger."""
    trained_actions = {key.action for key in labels}
    is_found, is_triggered = [], []
    for key, example in examples.items():
        prediction = model.predict_example(example, lambda key=key: load_clip(paths[key]))
        if str(key.action) in model.run.classes:
            is_found.append(prediction.known and prediction.label == str(key.action))
        elif key.action not in trained_actions:
            is_triggered.append(prediction.known)
    return np.mean(is_found), np.mean(is_triggered)


def main():
    """Prints both rates for each choice, and their means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("utd_directory", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--background", action="store_true")
    all_choices = range(len(CHOICES))
    parser.add_argument("--choices", type=int, nargs="+", choices=all_choices, default=all_choices)
    options = parser.parse_args()
    paths = {
        ClipKey(*map(int, re.findall(r"\d+", path.name))): path
        for path in sorted(options.utd_directory.rglob("a*_depth.mat"))
    }
    test_keys = [key for key in paths if key.subject not in TRAINING_SUBJECTS]
    examples, all_rates = {}, []
    for choice in options.choices:
        labels = select_training_clips(choice, options.background)
        name = f"choice{choice}_background" if options.background else f"choice{choice}"
        model = train_model(labels, paths, options.workdir / name)
        examples = examples or {key: prepare_example(model, paths[key]) for key in test_keys}
        rates = measure_rates(model, labels, paths, examples)
        all_rates.append(rates)
        print(
            f"actions {CHOICES[choice]}: {rates[0]:.1%} found, {rates[1]:.1%} trigger", flush=True
        )
    found_rate, trigger_rate = np.mean(all_rates, axis=0)
    print(f"mean: {found_rate:.1%} found, {trigger_rate:.1%} trigger")


if __name__ == "__main__":
    main()
