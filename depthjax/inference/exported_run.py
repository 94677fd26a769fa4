"""Prediction from an export, in ONNX Runtime."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from depthjax.backends import Graph, OnnxBackend
from depthjax.detection.body_model import BodyModel
from depthjax.inference.export_consistency import check_export_consistency
from depthjax.inference.model import StoredModel
from depthjax.methods.preprocessor import Preprocessor
from depthjax.methods.views.base import View
from depthjax.methods.views.serialization import deserialize_view
from depthjax.runs.export_metadata import contains_export, open_export_metadata, read_export_files
from depthjax.runs.metadata import RunMetadata, contains_run
from depthjax.runs.open_set import OPEN_SET_FILE, read_open_set_classifier
from depthjax.structures import Example


def is_export(directory: Path) -> bool:
    """Returns whether a directory holds an export. A run in the same directory takes precedence."""
    return contains_export(directory) and not contains_run(directory)


def create_classifier_graph(view_names: Iterable[str]) -> Graph:
    """Returns the graph from an example's views to probabilities and an embedding."""
    return Graph("classifier", "", tuple(view_names), ("probabilities", "embedding"))


class ExportedRun(StoredModel):
    """An export, whose files are read and verified when it is opened, and never accessed again."""

    def __init__(self, directory: Path) -> None:
        with open_export_metadata(directory) as fields:
            self.progress = fields["progress"]
            self.calibration = None
            if OPEN_SET_FILE in fields["files"]:  # first, so that the checksums cover this read
                self.calibration = read_open_set_classifier(directory, self.progress["step"])
            self.backend = OnnxBackend(read_export_files(directory, fields))
            body_model = BodyModel(self.backend)
            config = ConfigDict(fields["config"]).lock()
            classes, outputs, synthetic = fields["classes"], fields["outputs"], fields["synthetic"]
            self.run = RunMetadata(
                config, classes, outputs, synthetic, note="", clips={}, inherited=[]
            )
            views = {
                name: deserialize_view(view, self.backend, body_model)
                for name, view in fields["views"].items()
            }
            self._classifier_graph = create_classifier_graph(views)
            if fields["format_version"] == 1:
                shapes = self.backend.get_shapes(self._classifier_graph)
                check_export_consistency(directory, fields, shapes, self.calibration)
        self.method, self.frozen = _ExportedPreprocessor(config, body_model, views), {}

    def run_network(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        inputs = (example[name] for name in self._classifier_graph.inputs)
        probabilities, embedding = self.backend.run(self._classifier_graph, *inputs)
        return probabilities, embedding


class _ExportedPreprocessor(Preprocessor):
    def __init__(self, config: ConfigDict, body_model: BodyModel, views: dict[str, View]) -> None:
        super().__init__(config, body_model)
        self._views = views

    def views(self) -> dict[str, View]:
        return self._views
