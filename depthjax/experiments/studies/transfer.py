"""Trains on MSRAction3D, and evaluates on UTD-MHAD, which has other subjects, room and camera."""

from collections.abc import Iterator

from depthjax.datasets.clip_set import ClipSet
from depthjax.errors import ArgumentError
from depthjax.evaluation.clip_results import (
    compute_acceptance_rate,
    compute_accuracy,
    compute_rejection_rate,
    predict_clips,
)
from depthjax.experiments.studies.context import ExperimentContext, Measurement, Study

# MSRAction3D labels by UTD-MHAD label, for each row of the table. Circle drawing is excluded,
# because its direction is not fixed in MSRAction3D.
_LABEL_MAPS = {
    "actions of the same name": {
        label: label for label in ("draw x", "pick up and throw", "tennis serve", "tennis swing")
    },
    "actions of another name": {"clap": "hand clap", "jog": "jogging", "throw": "high throw"},
}
# UTD-MHAD classes that resemble no MSRAction3D class.
_UNKNOWN_CLASSES = ("walk", "sit to stand", "stand to sit", "lunge", "squat")


def _measure_part(context: ExperimentContext, part: str) -> Iterator[Measurement]:
    if context.clip_set.name != "msr_action3d" or not context.other_data_path:
        raise ArgumentError(
            "transfer requires --dataset=msr_action3d, its --data, and the UTD-MHAD directory as "
            "--other_data."
        )
    target_set = ClipSet("utd_mhad", context.other_data_path)
    test_clips = [clip for clip in target_set.clips if clip.split == "test"]
    with context.train_run("all_classes", context.create_split()) as model:
        for prefix, label_map in _LABEL_MAPS.items():
            clips = [
                clip._replace(label=label_map[clip.label])
                for clip in test_clips
                if clip.label in label_map
            ]
            if results := predict_clips(model, target_set, clips):
                yield Measurement(f"{prefix}: accuracy", compute_accuracy(results), len(results))
                yield Measurement(
                    f"{prefix}: taken as known", compute_acceptance_rate(results), len(results)
                )
        for label in _UNKNOWN_CLASSES:
            clips = [clip for clip in test_clips if clip.label == label]
            if results := predict_clips(model, target_set, clips):
                yield Measurement(
                    f"{label}: called unknown", compute_rejection_rate(results), len(results)
                )


STUDY = Study("From MSRAction3D to UTD-MHAD", ("all",), _measure_part)
