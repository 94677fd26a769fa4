"""Evaluates a run on its test split or on other data, and writes the results."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jax
from natsort import natsorted

from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.names import get_class_key, normalize_subject
from depthjax.datasets.splits import CROSS_VALIDATION, UNTESTED_NOTE, ClipInfo
from depthjax.errors import DataLeakageError, RunMismatchError
from depthjax.evaluation.clip_results import (
    NOBODY_LABEL,
    ClipResult,
    compute_accuracy,
    compute_open_set_metrics,
    partition_by_class,
    predict_clips,
)
from depthjax.evaluation.metrics import summarize_predictions
from depthjax.evaluation.recordings import evaluate_recordings
from depthjax.evaluation.report import explain_misclassifications, write_report
from depthjax.inference.trained_run import TrainedRun
from depthjax.io.read_options import IntrinsicsLike, parse_read_options
from depthjax.io.spreadsheets import write_csv
from depthjax.runs.metadata import lock_run_directory
from depthjax.training.provenance import TrainingProvenance
from depthjax.utils.filesystem import compute_fingerprint, write_json

_PREDICTION_COLUMNS = ("clip", "subject", "label", "predicted", "confidence", "synthetic", "known")
# Returns the fields that `metrics.json` gains for these test clips.
_EventEvaluator = Callable[[TrainedRun, ClipSet, Sequence[ClipInfo]], dict[str, Any]]


def evaluate(
    workdir: str | PathLike[str],
    data: str | PathLike[str] = "",
    *,
    dataset: str = "",
    topic: str = "",
    intrinsics: IntrinsicsLike | None = None,
    depth_scale: float | None = None,
    trust_code: bool = False,
    events: bool = True,
    fps: float | None = None,
) -> dict[str, Any]:
    """Evaluates a run, and writes its metrics, predictions and report.

    Args:
        workdir: The run directory.
        data: Other clips to evaluate on, whose results are written under RUN/eval. The default is
            the run's test split.
        dataset: The name of the benchmark in `data`, if it is one.
        topic: The depth topic, track or variable, in recordings that have several.
        intrinsics: FX, FY, CX and CY in pixels, to supply or override the recordings'.
        depth_scale: Meters per unit of depth, to supply or override the recordings'.
        trust_code: Allows a run with a custom method to execute its `method.py`.
        events: Whether to also stream the recordings whose segments a manifest lists, and to report
            the events' F1 and edit distance under the key `events`.
        fps: Their frames per second, if neither they nor the manifest state it.

    Returns:
        The contents of `metrics.json`, and the output directory under the key `folder`.
    """
    read_options = parse_read_options(topic, intrinsics, depth_scale)
    model = TrainedRun(Path(workdir), trust_code=trust_code)
    data_config = model.run.config.data
    measure_events = partial(evaluate_recordings, fps=fps) if events else None
    if data or dataset:
        protocol = data_config.protocol if dataset == data_config.dataset else ""
        clip_set = ClipSet(dataset, str(data), protocol, read_options)
        return _evaluate_on_other_data(model, clip_set, measure_events)
    read_options = read_options.fill_from(model.run.read_options)
    with lock_run_directory(model.directory):
        clip_set = ClipSet(
            data_config.dataset, data_config.path, data_config.protocol, read_options
        )
        return evaluate_run(model, clip_set, measure_events)


def evaluate_run(
    model: TrainedRun, clip_set: ClipSet, measure_events: _EventEvaluator | None = None
) -> dict[str, Any]:
    """Evaluates a run on its test split, or on the pooled test splits of its folds.

    It writes to the run directory, which the caller must have locked, and returns as `evaluate`.
    """
    run = model.run
    extra_metrics: dict[str, Any] = {}
    is_cross_validated = run.config.data.protocol == CROSS_VALIDATION or run.config.data.folds
    folds = []
    if run.clips["test"] or not (is_cross_validated or run.has_holdout_fold):
        results = _predict_split(model, clip_set, "test")
        if measure_events:
            extra_metrics |= measure_events(model, clip_set, [result.clip for result in results])
    else:
        folds = _load_folds(model)
        results_by_fold = [_predict_split(fold, clip_set, "test") for fold in folds]
        results = [result for fold_results in results_by_fold for result in fold_results]
        if is_cross_validated:
            extra_metrics["fold_accuracies"] = list(map(compute_accuracy, results_by_fold))
    if run.clips["validation"]:
        validation_results = _predict_split(model, clip_set, "validation")
        if validation_results:
            extra_metrics["validation_accuracy"] = compute_accuracy(validation_results)
            extra_metrics["num_validation"] = len(validation_results)

    inherited_subjects = TrainingProvenance(model.directory).inherited_subjects
    overlap_metrics, overlap_note = _describe_subject_overlap(results, inherited_subjects)
    notes = [run.note]
    if run.taught and not run.clips["test"]:
        notes = [UNTESTED_NOTE]
    elif run.taught:
        notes.append("These are the source run's test clips, excluding any that were taught.")
    notes.append(overlap_note)
    extra_metrics |= {"note": _join_notes(notes), **overlap_metrics}
    return _write_results(model.directory, model, clip_set, results, extra_metrics, folds=folds)


def _load_folds(model: TrainedRun) -> list[TrainedRun]:
    paths = [path for path in (model.directory / "folds").glob("*") if path.name.isdecimal()]
    return [TrainedRun(path) for path in natsorted(paths)]


def _predict_split(model: TrainedRun, clip_set: ClipSet, split_name: str) -> list[ClipResult]:
    """Classifies the clips that the run stored for a split, except any that it was taught."""
    clips = [ClipInfo(*row) for row in model.run.clips[split_name]]
    current_clips = {clip.digest: clip for clip in clip_set.clips}
    missing_names = [clip.name for clip in clips if clip.digest not in current_clips]
    if missing_names:
        raise RunMismatchError(
            f"{len(missing_names)} of the run's {split_name} clips are modified or missing, such "
            f"as {missing_names[0]}. To evaluate on the current data, specify it with --data."
        )
    if model.run.taught:
        training_clips = TrainingProvenance(model.directory).find_training_clips(
            [current_clips[clip.digest] for clip in clips], clip_set
        )
        clips = [clip for clip in clips if current_clips[clip.digest] not in training_clips]
    return predict_clips(model, clip_set, clips)


def _evaluate_on_other_data(
    model: TrainedRun, clip_set: ClipSet, measure_events: _EventEvaluator | None
) -> dict[str, Any]:
    run = model.run
    provenance = TrainingProvenance(model.directory)
    clips, notes = _select_test_clips(clip_set, run.classes, provenance)
    results, unknown_class_results = partition_by_class(
        predict_clips(model, clip_set, clips), run.classes
    )
    if unknown_classes := natsorted({result.clip.label for result in unknown_class_results}):
        notes.append(
            f"These classes are not in the run, and count as unknown: {', '.join(unknown_classes)}."
        )
    overlap_metrics, overlap_note = _describe_subject_overlap(results, provenance.subjects)
    has_subjects = provenance.subjects and clips[0].subject
    if not (has_subjects or run.synthetic or clip_set.synthetic):
        overlap_note = (
            "The training data or the test data has no subject IDs, so it is unknown whether the "
            "test subjects are new."
        )
    extra_metrics = {"note": _join_notes([*notes, overlap_note]), **overlap_metrics}
    if measure_events:
        extra_metrics |= measure_events(model, clip_set, clips)
    fingerprint = compute_fingerprint(
        [(clip.name, clip.label, clip.subject, clip.digest, clip.split) for clip in clips]
    )
    output_directory = model.directory / "eval" / f"{clip_set.title}-{fingerprint[:6]}"
    return _write_results(
        output_directory, model, clip_set, results, extra_metrics, unknown_class_results
    )


def _select_test_clips(
    clip_set: ClipSet, classes: Sequence[str], provenance: TrainingProvenance
) -> tuple[list[ClipInfo], list[str]]:
    """Returns the clips to evaluate on, with labels spelled as in `classes`, and notes on them."""
    notes = []
    clips = [clip for clip in clip_set.clips if clip.split == "test"] or clip_set.clips
    if len(clips) < len(clip_set.clips):
        notes.append("Only the data's test split was used.")
    class_by_key = {get_class_key(name): name for name in classes}
    clips = [
        clip
        if clip.label in classes
        else clip._replace(label=class_by_key.get(get_class_key(clip.label), clip.label))
        for clip in clips
    ]
    training_clips = provenance.find_training_clips(clips, clip_set)
    test_clips = [clip for clip in clips if clip not in training_clips]
    if excluded_count := len(clips) - len(test_clips):
        notes.append(f"Excluded {excluded_count} clips that the run was trained on.")
    if not test_clips:
        raise DataLeakageError(f"No test clips remain. {_join_notes(notes)}")
    return test_clips, notes


def _describe_subject_overlap(
    results: Sequence[ClipResult], training_subjects: set[str]
) -> tuple[dict[str, Any], str]:
    """Returns metrics and a note on the test subjects who are also training subjects."""
    test_subjects = {normalize_subject(result.clip.subject) for result in results}
    shared_subjects = natsorted(test_subjects & training_subjects)
    if not shared_subjects:
        return {}, ""
    metrics: dict[str, Any] = {"subjects_trained_on": shared_subjects}
    note = (
        f"The model was trained on subject {', '.join(shared_subjects)} too. Unless those IDs "
        "denote other people in this data, the accuracy on new subjects is overestimated."
    )
    new_subject_results = [
        result
        for result in results
        if normalize_subject(result.clip.subject) not in training_subjects
    ]
    if new_subject_results:
        accuracy = compute_accuracy(new_subject_results)
        metrics["accuracy_on_new_subjects"] = accuracy
        note += f" On the other {len(new_subject_results)} clips, it is {accuracy:.1%}."
    return metrics, note


def _join_notes(notes: Sequence[str]) -> str:
    return " ".join(filter(None, notes))


def _write_results(
    output_directory: Path,
    model: TrainedRun,
    clip_set: ClipSet,
    results: Sequence[ClipResult],
    extra_metrics: dict[str, Any],
    unknown_class_results: Sequence[ClipResult] = (),
    *,
    folds: Sequence[TrainedRun] = (),
) -> dict[str, Any]:
    """Writes predictions.csv, report.html and metrics.json, and returns as `evaluate`."""
    metrics = _compute_metrics(model, clip_set, results, extra_metrics, unknown_class_results)
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = [
        _format_prediction_row(result, metrics["synthetic"])
        for result in [*results, *unknown_class_results]
    ]
    write_csv(output_directory / "predictions.csv", _PREDICTION_COLUMNS, rows)
    incorrect_results = [result for result in results if not result.is_correct]
    write_report(
        output_directory / "report.html",
        metrics,
        model.progress["history"],
        explain_misclassifications(incorrect_results, model, clip_set, folds),
        len(incorrect_results),
    )
    # Written last, so that its existence implies that the other files are complete.
    write_json(output_directory / "metrics.json", metrics)
    return {**metrics, "folder": str(output_directory)}


def _compute_metrics(
    model: TrainedRun,
    clip_set: ClipSet,
    results: Sequence[ClipResult],
    extra_metrics: dict[str, Any],
    unknown_class_results: Sequence[ClipResult],
) -> dict[str, Any]:
    """Returns the contents of metrics.json. The accuracy excludes `unknown_class_results`."""
    run = model.run
    true_labels = [result.clip.label for result in results]
    predicted_labels = [result.prediction.label for result in results]
    subjects = [result.clip.subject for result in results]
    classes = run.classes + natsorted({*true_labels, *predicted_labels} - set(run.classes))

    notes = [model.warning, extra_metrics["note"]]
    skipped_names = model.progress.get("nobody", [])
    if skipped_names:
        notes.append(
            f"Training skipped {len(skipped_names)} clips in which no person was detected, "
            f"such as {skipped_names[0]}."
        )
    if undetected_count := predicted_labels.count(NOBODY_LABEL):
        notes.append(
            f"No person was detected in {undetected_count} test clips, which count as errors."
        )
    return {
        "config": run.config.name,
        "dataset": clip_set.name,
        "synthetic": run.synthetic or clip_set.synthetic,
        "seed": run.config.seed,
        "num_train": len(run.clips["train"]) + len(run.taught) - len(skipped_names),
        "num_parameters": sum(leaf.size for leaf in jax.tree.leaves(model.model["params"])),
        "step": model.progress["step"],
        "train_seconds": round(model.progress["seconds"], 1),
        "finished": model.is_finished,
        **extra_metrics,
        "note": _join_notes(notes),
        **summarize_predictions(classes, true_labels, predicted_labels, subjects),
        **compute_open_set_metrics([*results, *unknown_class_results], run.classes),
    }


def _format_prediction_row(result: ClipResult, is_synthetic: bool) -> list[Any]:
    clip, prediction = result
    confidence = round(result.confidence, 4)
    return [
        clip.name,
        clip.subject,
        clip.label,
        prediction.label,
        confidence,
        is_synthetic,
        prediction.known,
    ]
