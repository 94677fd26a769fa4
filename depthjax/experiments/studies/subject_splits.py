"""Trains on a different half of the subjects per seed. The mean is more reliable than one split."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from natsort import natsorted

from depthjax.datasets.splits import create_holdout_split
from depthjax.errors import ArgumentError, DatasetError
from depthjax.evaluation.clip_results import compute_accuracy, predict_clips
from depthjax.experiments.studies.context import ExperimentContext, Measurement, Study

_MAX_SEED_COUNT = 10_000


def select_training_subjects(subjects: Sequence[str], seed: int) -> list[str]:
    """Returns half of the subjects, rounded up.

    `seed` indexes one fixed random order of all such subsets, so no two seeds get the same subset.
    """
    subset_size = math.ceil(len(subjects) / 2)
    subset_count = min(math.comb(len(subjects), subset_size), _MAX_SEED_COUNT)
    if seed >= subset_count:
        raise ArgumentError(
            f"With {len(subjects)} subjects, --seeds must be at most {subset_count - 1}, "
            f"got {seed}."
        )
    rng = np.random.default_rng(0)
    subsets: dict[frozenset[str], None] = {}  # an insertion-ordered set
    while len(subsets) <= seed:
        subsets[frozenset(rng.permutation(natsorted(subjects))[:subset_size].tolist())] = None
    return natsorted(list(subsets)[seed])


def _measure_part(context: ExperimentContext, part: str) -> Iterator[Measurement]:
    clips = context.clip_set.clips
    subjects = list({clip.subject for clip in clips} - {""})
    if len(subjects) < 2:
        raise DatasetError(f"splits requires at least 2 subject IDs, got {len(subjects)}.")
    training_subjects = select_training_subjects(subjects, context.seed)
    split = create_holdout_split(clips, train_subjects=",".join(training_subjects))
    with context.train_run("halves", split) as model:
        results = predict_clips(model, context.clip_set, split.test)
    yield Measurement("accuracy", compute_accuracy(results), len(results))


STUDY = Study(
    "Training on half of the subjects, another half for each seed", ("all",), _measure_part
)
