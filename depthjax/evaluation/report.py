"""Writes a run's HTML report, with each misclassified clip beside its nearest training clips."""

import base64
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.splits import ClipInfo
from depthjax.evaluation.clip_results import ClipResult
from depthjax.inference.trained_run import TrainedRun
from depthjax.utils import parallel
from depthjax.utils.filesystem import write_text
from depthjax.visualization.animation import create_thumbnail_gif

MAX_MISCLASSIFICATIONS = 60


class ClipThumbnail(NamedTuple):
    """A clip and its animation."""

    clip: ClipInfo
    gif_base64: str  # empty if the clip is not in the evaluated data set


class Misclassification(NamedTuple):
    """The report's entry for one misclassified clip."""

    thumbnail: ClipThumbnail
    top_classes: list[tuple[str, float]]  # the two most probable classes, with their probabilities
    true_probability: float
    is_known: bool
    neighbors: list[ClipThumbnail]  # the nearest training clips of the true and predicted classes


def explain_misclassifications(
    incorrect_results: Sequence[ClipResult],
    model: TrainedRun,
    clip_set: ClipSet,
    folds: Sequence[TrainedRun] = (),
) -> list[Misclassification]:
    """Returns entries for the most confident errors, which are the most informative.

    The neighbors of a fold's test clip come from that fold's model, which embedded it.
    """
    run = model.run
    fold_by_digest = {
        ClipInfo(*row).digest: fold for fold in folds for row in fold.run.clips["test"]
    }
    training_clips = [ClipInfo(*row) for row in run.clips["train"] + run.taught]
    training_clip_by_digest = {clip.digest: clip for clip in training_clips}
    available_digests = {clip.digest for clip in clip_set.clips}

    @cache
    def create_thumbnail(clip: ClipInfo) -> ClipThumbnail:
        if clip.digest not in available_digests:
            return ClipThumbnail(clip, "")
        gif = create_thumbnail_gif(clip_set.read(clip), model.method.selector)
        return ClipThumbnail(clip, base64.b64encode(gif).decode())

    def explain_result(result: ClipResult) -> Misclassification:
        clip, prediction = result
        return Misclassification(
            thumbnail=create_thumbnail(clip),
            top_classes=list(prediction.probabilities.items())[:2],
            true_probability=prediction.probabilities.get(clip.label, 0.0),
            is_known=prediction.known,
            neighbors=[
                create_thumbnail(training_clip_by_digest[digest])
                for digest in _find_neighbor_digests(result, fold_by_digest.get(clip.digest, model))
                if digest in training_clip_by_digest
            ],
        )

    by_confidence = sorted(incorrect_results, key=lambda result: -result.confidence)
    return list(parallel.map_parallel(explain_result, by_confidence[:MAX_MISCLASSIFICATIONS]))


def _find_neighbor_digests(result: ClipResult, model: TrainedRun) -> list[str | None]:
    """Returns the digests of the nearest training clips of the true and the predicted class."""
    clip, prediction = result
    classes = model.run.classes
    if model.calibration is None or prediction.label not in classes:
        return []
    return [
        model.calibration.find_nearest_digest(prediction.embedding, classes.index(label))
        for label in (clip.label, prediction.label)
        if label in classes
    ]


def write_report(
    path: Path,
    metrics: dict[str, Any],
    history: Sequence[dict[str, float]],
    misclassifications: Sequence[Misclassification],
    error_count: int,
) -> None:
    """Writes a self-contained HTML page.

    Args:
        path: The output file.
        metrics: The contents of `metrics.json`.
        history: The training metrics of each epoch.
        misclassifications: The entries to display.
        error_count: The number of misclassified clips, including those without an entry.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("depthjax.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = lambda fraction: f"{100 * fraction:.1f}%"
    curve_names = list(history[0]) if history else []
    html = environment.get_template("report.html").render(
        metrics=metrics,
        curves={name: [epoch[name] for epoch in history] for name in curve_names},
        misclassifications=misclassifications,
        error_count=error_count,
    )
    write_text(path, html)
