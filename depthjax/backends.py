"""The two implementations of a computation graph: JAX in a run, and ONNX Runtime in an export."""

import importlib
import os
import pkgutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from depthjax.utils.optional_dependencies import require_full_package

Arrays = tuple[np.ndarray, ...]

_LOG_SEVERITY_ERROR = 3
_TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"


@dataclass(frozen=True)
class Graph:
    """A jitted function from arrays to a tuple of arrays, which an export stores as ONNX."""

    name: str  # the stem of its ONNX file
    function: str  # "module:name", resolved on first use because the module imports JAX
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    batch_size: int = 0  # of its ONNX file, if items along axis 0 are independent


class Backend(Protocol):
    """Executes graphs."""

    @property
    def is_accelerator(self) -> bool:
        """Whether call overhead dominates, so that callers should pass larger batches."""

    @property
    def has_static_shapes(self) -> bool:
        """Whether each graph accepts only one input shape."""

    def run(self, graph: Graph, *arrays: Any, **constants: Any) -> Arrays:
        """Returns the graph's outputs. An export has the `constants` built into its files."""


class JaxBackend:
    """Calls each graph's jitted function."""

    has_static_shapes = False

    @property
    def is_accelerator(self) -> bool:
        with require_full_package("Running a graph outside an export"):
            return pkgutil.resolve_name("depthjax.kernels:is_accelerator")()

    def run(self, graph: Graph, *arrays: Any, **constants: Any) -> Arrays:
        with require_full_package(f"Running the {graph.name} graph outside an export"):
            function = pkgutil.resolve_name(graph.function)
        return tuple(map(np.asarray, function(*arrays, **constants)))


JAX_BACKEND = JaxBackend()


class OnnxBackend:
    """Runs ONNX graphs on the CPU, and opens each on first use.

    Args:
        files: The directory of the ONNX files, or their contents by file name.
    """

    is_accelerator = False
    has_static_shapes = True

    def __init__(self, files: Path | Mapping[str, bytes]) -> None:
        self._files = files
        self._sessions: dict[str, Any] = {}
        self._lock = threading.Lock()

    def run(self, graph: Graph, *arrays: Any, **constants: Any) -> Arrays:
        if not graph.batch_size:
            return _run_session(self._get_session(graph.name), graph.inputs, arrays)
        # One thread per session, because callers distribute batches over the cores.
        session = self._get_session(graph.name, thread_count=1)
        results: list[Arrays] = []
        previous_batch: list[np.ndarray] = []
        for start in range(0, len(arrays[0]), graph.batch_size):
            batch = [array[start : start + graph.batch_size] for array in arrays]
            is_padding = previous_batch and all(map(np.array_equal, batch, previous_batch))
            results.append(
                results[-1] if is_padding else _run_session(session, graph.inputs, batch)
            )
            previous_batch = batch
        return tuple(map(np.concatenate, zip(*results, strict=True)))

    def get_shapes(self, graph: Graph) -> dict[str, list[int]]:
        """Opens a graph, and returns the shapes of its inputs and outputs by name."""
        session = self._get_session(graph.name, thread_count=1 if graph.batch_size else 0)
        return {item.name: item.shape for item in (*session.get_inputs(), *session.get_outputs())}

    def _get_session(self, name: str, *, thread_count: int = 0) -> Any:
        with self._lock:
            if name not in self._sessions:
                if isinstance(self._files, Path):
                    model: Path | bytes = get_graph_path(self._files, name)
                else:
                    model = self._files[get_graph_file_name(name)]
                self._sessions[name] = open_session(model, intra_op_num_threads=thread_count)
            return self._sessions[name]


def get_graph_file_name(name: str) -> str:
    """Returns the name of a graph's ONNX file."""
    return f"{name}.onnx"


def get_graph_path(directory: Path, name: str) -> Path:
    """Returns the path of a graph's ONNX file."""
    return directory / get_graph_file_name(name)


@cache
def import_onnx_runtime() -> ModuleType:
    """Imports ONNX Runtime with telemetry disabled, a setting that it reads only on import."""
    is_set_by_user = _TELEMETRY_VARIABLE in os.environ
    os.environ.setdefault(_TELEMETRY_VARIABLE, "1")
    try:
        return importlib.import_module("onnxruntime")
    finally:
        if not is_set_by_user:
            os.environ.pop(_TELEMETRY_VARIABLE, None)


def open_session(model: Path | bytes, **session_options: Any) -> Any:
    """Opens an ONNX file or its content on the CPU, with these attributes of `SessionOptions`."""
    onnxruntime = import_onnx_runtime()
    options = onnxruntime.SessionOptions()
    for name, value in {"log_severity_level": _LOG_SEVERITY_ERROR, **session_options}.items():
        setattr(options, name, value)
    # Spinning threads would keep a core busy between the frames of a stream.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _run_session(session: Any, input_names: Sequence[str], arrays: Sequence[Any]) -> Arrays:
    return tuple(session.run(None, dict(zip(input_names, map(np.asarray, arrays), strict=True))))
