"""Open-set evaluation: on negatives, on held-out classes, and after teaching those classes."""

from collections.abc import Iterator, Sequence

import numpy as np
from natsort import natsorted

from depthjax.datasets.names import find_background_index
from depthjax.datasets.splits import ClipInfo, Split
from depthjax.errors import DatasetError
from depthjax.evaluation.clip_results import (
    ClipResult,
    compute_acceptance_rate,
    compute_accuracy,
    compute_open_set_metrics,
    compute_rejection_rate,
    predict_clips,
)
from depthjax.experiments.studies.context import ExperimentContext, Measurement, Study
from depthjax.inference.trained_run import TrainedRun
from depthjax.training.calibration import EmbeddedClips, NegativeClips, embed_clips, subsample_clips

_NEGATIVE_PERSON_SEEDS = range(1000, 1010)  # of rendered people whom calibration never uses
_FROZEN_CLIP_COUNT = 40
_SUPPORT_CLIP_COUNT = 3  # per taught class


def select_held_out_classes(classes: Sequence[str], seed: int) -> list[str]:
    """Returns a third of the classes. Seeds 3n to 3n + 2 hold out each class exactly once."""
    shuffled = np.random.default_rng(seed // 3).permutation(natsorted(classes))
    return shuffled[seed % 3 :: 3].tolist()


def _measure_part(context: ExperimentContext, part: str) -> Iterator[Measurement]:
    split = context.create_split()
    if part == "unlike":
        return _measure_negatives(context, split)
    return _measure_held_out_classes(context, split)


def _measure_negatives(context: ExperimentContext, split: Split) -> Iterator[Measurement]:
    """Trains on all classes, and evaluates on frozen frames and rendered everyday motion."""
    with context.train_run("all_classes", split) as model:
        results = predict_clips(model, context.clip_set, split.test)
        person_seeds = _NEGATIVE_PERSON_SEEDS if model.run.config.data.body != "no" else ()
        negatives = NegativeClips(
            context.clip_set, subsample_clips(split.test, _FROZEN_CLIP_COUNT), person_seeds
        )
        negative_results = predict_clips(model, negatives, negatives.clips)
    metrics = compute_open_set_metrics(results + negative_results, model.run.classes)
    yield Measurement("all classes: accuracy", compute_accuracy(results), len(results))
    yield Measurement("all classes: calibration error", metrics["calibration_error"], len(results))
    yield Measurement("all classes: taken as known", compute_acceptance_rate(results), len(results))
    for label in dict.fromkeys(clip.label for clip in negatives.clips):
        group = [result for result in negative_results if result.clip.label == label]
        description = label if label == "frozen frame" else f"{label} (synthetic)"
        yield Measurement(
            f"all classes: {description} called unknown", compute_rejection_rate(group), len(group)
        )


def _measure_held_out_classes(context: ExperimentContext, split: Split) -> Iterator[Measurement]:
    """Trains without a third of the classes, then teaches each from each training subject."""
    classes = list({clip.label for clip in split.train} & {clip.label for clip in split.test})
    if len(classes) < 3:
        raise DatasetError(
            f"held_out requires at least 3 classes that are in both splits, got {len(classes)}."
        )
    held_out_classes = select_held_out_classes(classes, context.seed)
    training_clips = [clip for clip in split.train if clip.label not in held_out_classes]
    test_clips = [clip for clip in split.test if clip.label not in held_out_classes]
    with context.train_run("held_out", Split(training_clips, [], test_clips)) as model:
        base_results = predict_clips(model, context.clip_set, split.test)
        metrics = compute_open_set_metrics(base_results, model.run.classes)
        unknown = metrics["unknown"]
        prefix = "a third held out"
        yield Measurement(f"{prefix}: AUROC", unknown["auroc"], len(base_results))
        yield Measurement(
            f"{prefix}: the rest taken as known", metrics["accepted"], len(test_clips)
        )
        yield Measurement(f"{prefix}: called unknown", unknown["rejected"], unknown["num_clips"])
        test_outputs = embed_clips(model, context.clip_set, split.test, mirror=True)
        for label in held_out_classes:
            class_clips = natsorted(clip for clip in split.train if clip.label == label)
            for subject in dict.fromkeys(clip.subject for clip in class_clips):
                subject_clips = [clip for clip in class_clips if clip.subject == subject]
                support_set = subject_clips[:_SUPPORT_CLIP_COUNT]
                yield from _measure_teaching(
                    context, model, support_set, base_results, test_outputs
                )


def _measure_teaching(
    context: ExperimentContext,
    model: TrainedRun,
    support_set: list[ClipInfo],
    base_results: list[ClipResult],
    test_outputs: EmbeddedClips,
) -> Iterator[Measurement]:
    """Measures the effect of `teach` with one new class, without writing a run directory."""
    base_classes = model.run.classes
    new_class = support_set[0].label
    support = embed_clips(model, context.clip_set, support_set, mirror=True)
    if not support.clips or model.calibration is None:
        return
    all_classes = [*base_classes, new_class]
    classifier = model.calibration.with_support_examples(
        support.embeddings,
        [len(base_classes)] * len(support.clips),
        [clip.digest for clip in support.clips],
        find_background_index(all_classes),
    )
    test_indices = {clip: index for index, clip in enumerate(test_outputs.clips)}

    def reclassify_result(result: ClipResult) -> tuple[bool, bool]:
        """Returns whether the new prediction is correct, and whether it is also accepted."""
        index = test_indices.get(result.clip)
        if index is None:  # no person was detected
            return False, False
        output, mirrored_output = zip(
            test_outputs.probabilities[:, index], test_outputs.embeddings[:, index], strict=True
        )
        probabilities, familiarity, _ = classifier.classify(output, lambda: mirrored_output)
        is_correct = all_classes[probabilities.argmax()] == result.clip.label
        return is_correct, is_correct and familiarity >= 0

    old_results = [result for result in base_results if result.clip.label in base_classes]
    new_results = [result for result in base_results if result.clip.label == new_class]
    recall, accepted_recall = np.mean([reclassify_result(result) for result in new_results], axis=0)
    accuracy_after = np.mean([reclassify_result(result)[0] for result in old_results])
    accuracy_drop = float(compute_accuracy(old_results) - accuracy_after)
    prefix = "taught from one person's three clips"
    yield Measurement(f"{prefix}: recall", recall, len(new_results))
    yield Measurement(f"{prefix}: recalled and taken as known", accepted_recall, len(new_results))
    yield Measurement(f"{prefix}: points lost by the old classes", accuracy_drop, len(old_results))


STUDY = Study("Unknown actions", ("unlike", "held_out"), _measure_part)
