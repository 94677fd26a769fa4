"""Writes the body model as ONNX. Run as a module, it regenerates the shipped ONNX files."""

import shutil
from pathlib import Path

import numpy as np

from depthjax.backends import get_graph_path
from depthjax.detection.body_model import GRAPHS, INPUT_SHAPES, SHIPPED_WEIGHTS_PATH, BodyModel
from depthjax.exporting.conversion import convert_graph


def write_body_model(body_model: BodyModel, output_directory: Path) -> None:
    """Copies the shipped model's ONNX files, or converts any other model."""
    if body_model.weights_path != SHIPPED_WEIGHTS_PATH:
        _convert_body_model(body_model.weights_path, output_directory)
        return
    for graph in GRAPHS:
        source = get_graph_path(SHIPPED_WEIGHTS_PATH.parent, graph.name)
        shutil.copyfile(source, get_graph_path(output_directory, graph.name))


def _convert_body_model(weights_path: Path | None, output_directory: Path) -> None:
    for graph in GRAPHS:
        shapes = INPUT_SHAPES[graph.name]
        arrays = [np.zeros((graph.batch_size, *shape), np.float32) for shape in shapes]
        convert_graph(graph, arrays, {"weights_path": weights_path}, output_directory)


if __name__ == "__main__":
    _convert_body_model(SHIPPED_WEIGHTS_PATH, SHIPPED_WEIGHTS_PATH.parent)
