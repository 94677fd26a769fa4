"""Exports what prediction needs of a run, without its clips, clip names or subjects."""

from os import PathLike
from pathlib import Path

from depthjax.configs import method_code
from depthjax.detection import body_model
from depthjax.errors import ExportError
from depthjax.exporting.body import write_body_model
from depthjax.exporting.conversion import convert_function, convert_graph, simplify_graph
from depthjax.exporting.destination import atomic_export_directory
from depthjax.exporting.verification import ExportVerifier
from depthjax.inference.exported_run import ExportedRun, create_classifier_graph
from depthjax.inference.trained_run import TrainedRun
from depthjax.methods import METHODS
from depthjax.methods.views.serialization import serialize_view
from depthjax.preprocessing.activity import ActivityStatistics
from depthjax.runs.export_metadata import write_export_metadata
from depthjax.runs.metadata import read_run
from depthjax.structures import Example, Tree

_EXPORTED_DATA_FIELDS = ("remove_background", "body")


def export(run: str | PathLike[str], out: str | PathLike[str]) -> float:
    """Writes a run as a directory of ONNX graphs, which `load` opens without JAX.

    Args:
        run: The directory that training wrote.
        out: A new or empty directory, or an earlier export, which is replaced.

    Returns:
        The largest difference from the run's probabilities, on rendered verification clips.

    Raises:
        ExportError: The run has a custom method, or the export does not reproduce its results.
        OutputPathError: Writing to `out` would overwrite a file that is not part of an export.
    """
    run = Path(run)
    if method_code.CODE_FIELD in read_run(run).config:
        raise ExportError(
            f"{run} has a custom method.py, and an export cannot contain code. Only runs of the "
            f"built-in methods can be exported: {', '.join(METHODS)}."
        )
    with atomic_export_directory(Path(out)) as directory:
        trained_run = TrainedRun(run)
        verifier = ExportVerifier(trained_run)
        write_body_model(trained_run.method.body_model, directory)
        for graph, call in verifier.calls.items():
            if graph not in body_model.GRAPHS:
                convert_graph(graph, call.arrays, call.constants, directory)
        _convert_classifier(trained_run, verifier.examples[0], directory)
        for path in list(directory.iterdir()):
            simplify_graph(path)
        if trained_run.calibration:
            trained_run.calibration.without_digests().write(directory)
        write_export_metadata(directory, _select_exported_fields(trained_run))
        return verifier.verify(ExportedRun(directory))


def _convert_classifier(trained_run: TrainedRun, example: Example, output_directory: Path) -> None:
    row = trained_run.method.test_row(example)
    convert_function(
        create_classifier_graph(row),
        lambda *arrays: trained_run.run_network(dict(zip(row, arrays, strict=True))),
        list(row.values()),
        output_directory,
    )


def _select_exported_fields(trained_run: TrainedRun) -> Tree:
    """Returns an allowlist of metadata, so that a field added to runs cannot leak into exports."""
    run = trained_run.run
    data_config = {name: run.config.data[name] for name in _EXPORTED_DATA_FIELDS}
    activity = ActivityStatistics.deserialize(trained_run.progress["rhythm"])
    return {
        "classes": run.classes,
        "outputs": run.outputs,
        "synthetic": run.synthetic,
        "config": {"method": run.config.method, "data": data_config},
        "views": {name: serialize_view(view) for name, view in trained_run.method.views().items()},
        "progress": {"step": trained_run.progress["step"], "rhythm": activity.serialize()},
    }
