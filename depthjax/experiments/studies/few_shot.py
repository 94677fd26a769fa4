"""Trains on each single training subject in turn, and evaluates on the test subjects."""

from collections.abc import Iterator, Sequence

from natsort import natsorted

from depthjax.datasets.splits import ClipInfo, Split
from depthjax.errors import DatasetError
from depthjax.evaluation.clip_results import (
    compute_acceptance_rate,
    compute_accuracy,
    predict_clips,
)
from depthjax.experiments.studies.context import ExperimentContext, Measurement, Study

_ROW_PREFIXES = {"one_take": "one take a class", "all_takes": "all of one person's takes"}


def select_one_take(clips: Sequence[ClipInfo], take_index: int) -> list[ClipInfo]:
    """Returns each class's clip at `take_index` in name order, modulo the class's clip count."""
    clips_by_class: dict[str, list[ClipInfo]] = {}
    for clip in natsorted(clips):
        clips_by_class.setdefault(clip.label, []).append(clip)
    return [takes[take_index % len(takes)] for takes in clips_by_class.values()]


def _measure_part(context: ExperimentContext, part: str) -> Iterator[Measurement]:
    split = context.create_split()
    subjects = natsorted({clip.subject for clip in split.train} - {""})
    if not subjects:
        raise DatasetError("few_shot requires subject IDs, but no training clip has one.")
    for subject_number, subject in enumerate(subjects, 1):
        training_clips = [clip for clip in split.train if clip.subject == subject]
        if part == "one_take":
            training_clips = select_one_take(training_clips, context.seed)
            training_clips.sort(key=lambda clip: clip.digest)
        classes = {clip.label for clip in training_clips}
        test_clips = [clip for clip in split.test if clip.label in classes]
        subject_split = Split(training_clips, [], test_clips)
        with context.train_run(f"{part}_{subject_number}", subject_split) as model:
            results = predict_clips(model, context.clip_set, test_clips)
        prefix = _ROW_PREFIXES[part]
        yield Measurement(f"{prefix}: accuracy", compute_accuracy(results), len(results))
        yield Measurement(
            f"{prefix}: taken as known", compute_acceptance_rate(results), len(results)
        )


STUDY = Study("Learning from one person", tuple(_ROW_PREFIXES), _measure_part)
