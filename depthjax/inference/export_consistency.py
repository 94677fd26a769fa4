"""Detects edits to the metadata of a format 1 export, which has no checksum of its own."""

from collections.abc import Mapping
from pathlib import Path

from depthjax.backends import get_graph_file_name
from depthjax.detection.body_model import GRAPHS
from depthjax.runs.kernel_ridge import NEGATIVE_LABEL
from depthjax.runs.open_set import OPEN_SET_FILE, OpenSetClassifier
from depthjax.structures import Tree

# The stored fields that are the leading dimensions of a view's array, by the view's stored name.
_SHAPE_FIELDS = {"Points": ("frames", "points"), "Joints": ("frames",), "KeyFrames": ("k", "size")}


def check_export_consistency(
    directory: Path,
    fields: Tree,
    classifier_shapes: Mapping[str, list[int]],
    calibration: OpenSetClassifier | None,
) -> None:
    """Raises `ValueError` if the metadata `fields` contradict each other or the export's files.

    Args:
        directory: The export.
        fields: Its metadata.
        classifier_shapes: The shapes of the classifier graph's inputs and outputs, by name.
        calibration: The open-set classifier that the metadata selects.
    """
    classes, outputs = fields["classes"], fields["outputs"]
    body_files = {get_graph_file_name(graph.name) for graph in GRAPHS}
    _check_equal("the unlisted graphs", sorted(body_files - fields["files"].keys()), [])
    if calibration is None and (directory / OPEN_SET_FILE).exists():
        raise ValueError(f"files and progress.step must match {OPEN_SET_FILE}")
    _check_equal("the number of distinct classes", len(set(classes)), len(classes))
    _check_equal("the number of outputs", len(outputs), classifier_shapes["probabilities"][0])
    _check_equal("the trained classes", sorted(classes[: len(outputs)]), sorted(outputs))
    class_count = calibration.support_weights.shape[1] if calibration else len(outputs)
    _check_equal("the number of classes", len(classes), class_count)
    if calibration:  # its training clips are stored in the order of `outputs`
        indices = dict.fromkeys(calibration.labels[~calibration.is_support].tolist())
        labels = [classes[index] for index in indices if index != NEGATIVE_LABEL]
        expected_labels = [name for name in outputs if name in labels]
        _check_equal("the training clips' classes", labels, expected_labels)
    input_names = classifier_shapes.keys() - {"probabilities", "embedding"}
    _check_equal("the views", sorted(fields["views"]), sorted(input_names))
    for name, view in fields["views"].items():
        shape = [view[key] for key in _SHAPE_FIELDS.get(view["view"], ())]
        _check_equal(f"the shape of the view {name}", shape, classifier_shapes[name][: len(shape)])


def _check_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise ValueError(f"{description} must be {expected}, got {actual}")
