"""The interface that a run and its export share."""

import abc
from collections.abc import Callable

import numpy as np

from depthjax.detection.detector import PersonDetector
from depthjax.methods.mirroring import mirror_arrays, mirror_clip
from depthjax.methods.preprocessor import Preprocessor
from depthjax.runs.metadata import RunMetadata
from depthjax.runs.open_set import Classification, NetworkOutput, OpenSetClassifier
from depthjax.structures import DepthClip, Example, PersonClip, Prediction, Tree


class StoredModel(abc.ABC):
    """A trained classifier with its preprocessing, loaded from a directory."""

    run: RunMetadata
    progress: Tree  # the training state that its checkpoint records
    method: Preprocessor
    frozen: Tree  # the views' pretrained weights, by view name
    calibration: OpenSetClassifier | None  # None in a run of format 1, or in an unfinished one

    @abc.abstractmethod
    def run_network(self, example: Example) -> NetworkOutput:
        """Returns the uncalibrated probabilities of the trained classes, and the embedding."""

    def run_mirrored(self, example: Example, read_clip: Callable[[], DepthClip]) -> NetworkOutput:
        """Returns `run_network` of a clip's mirror image.

        `read_clip` returns the clip. It is called only if the arrays of its `example` cannot be
        mirrored directly.
        """
        mirrored = mirror_arrays(example, self.method.views())
        if mirrored is None:
            performer = self.method.select_performer(read_clip())
            mirrored = self.method.prepare(mirror_clip(performer), self.frozen)
        return self.run_network(mirrored)

    def predict_example(self, example: Example, read_clip: Callable[[], DepthClip]) -> Prediction:
        """Classifies a clip whose views are computed. See `run_mirrored` for `read_clip`."""
        probabilities, embedding = output = self.run_network(example)
        result = Classification(probabilities, familiarity=0.0)
        if self.calibration:
            result = self.calibration.classify(
                output, lambda: self.run_mirrored(example, read_clip)
            )
        order = np.argsort(-result.probabilities, kind="stable")
        ranked = {self.run.classes[index]: float(result.probabilities[index]) for index in order}
        return Prediction(
            label=next(iter(ranked)),
            probabilities=ranked,
            synthetic=self.run.synthetic,
            embedding=embedding,
            known=result.familiarity >= 0,
            familiarity=result.familiarity,
            mirrored=result.is_mirrored,
        )

    def predict_clip(self, clip: DepthClip) -> Prediction:
        """Classifies a clip. The performer is selected first, unless it is a `PersonClip`."""
        performer = self.method.select_performer(clip)
        return self.predict_example(self.method.prepare(performer, self.frozen), lambda: performer)

    def warm_up(self) -> None:
        """Compiles or opens every graph that a stream needs."""
        selector = self.method.selector
        if selector.remove_background and selector.body_mode != "no":
            PersonDetector(selector.body_model).warm_up()
        self.predict_clip(PersonClip(np.ones((2, 8, 8), np.uint16)))
