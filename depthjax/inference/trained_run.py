"""Loads a run's method and its latest weights, for inference in JAX."""

import logging
from pathlib import Path

import jax
import numpy as np

from depthjax.errors import DamagedFileError, RunError
from depthjax.inference.model import StoredModel
from depthjax.methods import create_method
from depthjax.methods.base import Method
from depthjax.methods.scoring import create_scorer
from depthjax.runs import checkpoints
from depthjax.runs.metadata import load_method_code, read_run
from depthjax.runs.open_set import OPEN_SET_FILE, OpenSetClassifier, read_open_set_classifier
from depthjax.structures import Example

_logger = logging.getLogger(__name__)


class TrainedRun(StoredModel):
    """A run directory, loaded at its latest intact checkpoint.

    Attributes:
        directory: The run directory.
        model: The checkpoint's variables, input statistics and frozen weights, on the device.
        finished: Whether all epochs are trained, and the run is calibrated if it must be.
        warning: A message for reports if the run is unfinished, otherwise empty.
    """

    method: Method

    def __init__(
        self, run_directory: Path, *, trust_code: bool = False, quiet: bool = False
    ) -> None:
        """Loads the run. `trust_code` allows its `method.py`, and `quiet` disables warnings."""
        self.directory = run_directory
        self.run = read_run(run_directory)
        load_method_code(run_directory, self.run, trust_code=trust_code)
        checkpoint = checkpoints.restore_checkpoint(run_directory)
        if checkpoint is None:
            raise RunError(
                f"{run_directory} has no checkpoint yet; run its training command again."
            )
        self.progress = checkpoint.progress
        if self.run.activity_statistics:
            self.progress["rhythm"] = self.run.activity_statistics
        self.calibration = read_open_set_classifier(run_directory, self.progress["step"])
        if self.run.taught and not self.calibration:
            raise DamagedFileError(
                f"{run_directory} is a taught run, but has no {OPEN_SET_FILE} for its checkpoint. "
                "Run `depthjax teach` again."
            )

        # Epochs are compared, because train.epochs may have been raised after this checkpoint.
        completed_epochs = len(self.progress["history"])
        total_epochs = self.run.config.train.epochs
        is_calibration_pending = self.run.requires_calibration and not self.calibration
        self.is_finished = completed_epochs >= total_epochs and not is_calibration_pending
        self.warning = ""
        if not self.is_finished:
            self.warning = (
                f"Training is unfinished: these weights are from after {completed_epochs} of "
                f"{total_epochs} epochs, and are not calibrated. Repeat the training command to "
                "resume the run."
            )

        self.method = create_method(self.run.config)
        self.model = jax.device_put(checkpoint.model)
        self.frozen = self.model["frozen"]
        trained_classes = self.run.classes[: len(self.run.outputs)]  # taught classes come last
        self._scorer = create_scorer(self.method, self.run.outputs, trained_classes)
        if not quiet:
            self._log_warnings()

    def save_open_set_classifier(self, classifier: OpenSetClassifier) -> None:
        """Writes the classifier to the run directory, which finishes the run."""
        classifier.write(self.directory)
        self.calibration = classifier
        self.is_finished = True
        self.warning = ""

    def run_network(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        """Returns the uncalibrated probabilities of the trained classes, and the embedding."""
        return self._scorer(self.model, example)

    def _log_warnings(self) -> None:
        if self.warning:
            _logger.warning(self.warning)
        if self.run.body_model and self.run.body_model != self.method.body_model.checksum:
            _logger.warning(
                "%s was trained with body model %s, but %s is in use, which may lower its "
                "accuracy. Set DEPTHJAX_BODY_MODEL as it was for training.",
                self.directory,
                self.run.body_model,
                self.method.body_model.checksum,
            )
