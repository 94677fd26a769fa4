"""A run's predictions for labeled clips, and the metrics that need more than the labels."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted

from depthjax.datasets.names import is_background
from depthjax.datasets.splits import ClipInfo
from depthjax.evaluation.metrics import compute_auroc, compute_calibration_error
from depthjax.inference.trained_run import TrainedRun
from depthjax.structures import Prediction
from depthjax.training.examples import ClipReader, ExampleStore

NOBODY_LABEL = "(nobody)"  # the predicted label of a clip in which no person was detected
_NOBODY_PREDICTION = Prediction(
    label=NOBODY_LABEL,
    probabilities={NOBODY_LABEL: 0.0},
    synthetic=False,
    embedding=np.zeros(0),
    known=False,
    familiarity=-np.inf,
)


class ClipResult(NamedTuple):
    """A labeled clip and its prediction."""

    clip: ClipInfo
    prediction: Prediction

    @property
    def confidence(self) -> float:
        """The probability of the predicted class."""
        return self.prediction.probabilities[self.prediction.label]

    @property
    def is_correct(self) -> bool:
        """Whether the predicted class is the true class, regardless of `known`."""
        return self.prediction.label == self.clip.label


def predict_clips(
    model: TrainedRun, reader: ClipReader, clips: Sequence[ClipInfo]
) -> list[ClipResult]:
    """Classifies `clips` in order. A clip without a detected person gets `NOBODY_LABEL`."""
    examples = ExampleStore(reader, model.method, model.frozen)
    results = []
    for clip, example in zip(clips, examples.iterate(clips, "Testing"), strict=True):
        prediction = _NOBODY_PREDICTION
        if example is not None:
            prediction = model.predict_example(example, partial(reader.read, clip))
        results.append(ClipResult(clip, prediction))
    return results


def partition_by_class(
    results: Sequence[ClipResult], classes: Sequence[str]
) -> tuple[list[ClipResult], list[ClipResult]]:
    """Returns the results whose true class is in `classes`, and the remaining results."""
    return (
        [result for result in results if result.clip.label in classes],
        [result for result in results if result.clip.label not in classes],
    )


def compute_accuracy(results: Sequence[ClipResult]) -> float:
    """Returns the fraction of correct predictions."""
    return float(np.mean([result.is_correct for result in results]))


def compute_acceptance_rate(results: Sequence[ClipResult]) -> float:
    """Returns the fraction of clips that the open-set classifier accepts as known."""
    return float(np.mean([result.prediction.known for result in results]))


def compute_rejection_rate(results: Sequence[ClipResult]) -> float:
    """Returns the fraction of clips that the open-set classifier rejects as unknown."""
    return 1 - compute_acceptance_rate(results)


def compute_open_set_metrics(
    results: Sequence[ClipResult], classes: Sequence[str]
) -> dict[str, Any]:
    """Returns the fields of `metrics.json` that measure calibration and open-set rejection.

    `calibration_error` and `accepted` cover the clips of `classes`, and `unknown` covers the other
    clips and those of the background class. A field is absent if it would cover no clips.
    """
    action_classes = [name for name in classes if not is_background(name)]
    positives, negatives = partition_by_class(results, action_classes)
    metrics: dict[str, Any] = {}
    if positives:
        metrics["calibration_error"] = compute_calibration_error(
            [result.confidence for result in positives],
            [result.is_correct for result in positives],
        )
        metrics["accepted"] = compute_acceptance_rate(positives)
    if negatives:
        positive_scores = [result.prediction.familiarity for result in positives]
        negative_scores = [result.prediction.familiarity for result in negatives]
        is_correct = [result.is_correct and result.prediction.known for result in positives]
        is_correct += [not result.prediction.known for result in negatives]
        metrics["unknown"] = {
            "num_clips": len(negatives),
            "rejected": compute_rejection_rate(negatives),
            "auroc": compute_auroc(positive_scores, negative_scores) if positives else None,
            "accuracy_on_all": float(np.mean(is_correct)),
            "per_class": {
                label: compute_rejection_rate(
                    [result for result in negatives if result.clip.label == label]
                )
                for label in natsorted({result.clip.label for result in negatives})
            },
        }
    return metrics
