"""Converts one jitted function to one ONNX file, with jax2onnx."""

import pkgutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax2onnx
import numpy as np
import onnx
import onnxruntime

from depthjax import kernels
from depthjax.backends import Graph, get_graph_path, open_session
from depthjax.exporting.flattening import flatten_function
from depthjax.utils.filesystem import atomic_write

_OPSET_VERSION = 21


def convert_graph(
    graph: Graph, arrays: Sequence[np.ndarray], constants: dict[str, Any], output_directory: Path
) -> None:
    """Writes a graph's ONNX file for the shapes and dtypes of `arrays`, with fixed `constants`."""
    function = partial(pkgutil.resolve_name(graph.function), **constants)
    if graph.batch_size:
        arrays = [array[: graph.batch_size] for array in arrays]
    convert_function(graph, function, arrays, output_directory)


def convert_function(
    graph: Graph, function: Callable[..., Any], arrays: Sequence[np.ndarray], output_directory: Path
) -> None:
    """Writes `function` as the ONNX file of `graph`, for the shapes and dtypes of `arrays`."""
    input_types = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
    with kernels.plain():
        model: Any = jax2onnx.to_onnx(
            flatten_function(function, input_types),
            input_types,
            model_name=graph.name,
            opset=_OPSET_VERSION,
            input_names=graph.inputs,
            output_names=graph.outputs,
        )
    _strip_metadata(model)
    _rewrite_for_fusion(model.graph)
    onnx.save(model, get_graph_path(output_directory, graph.name))


def simplify_graph(path: Path) -> None:
    """Applies ONNX Runtime's hardware-independent optimizations in place, so loading is faster."""
    level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with atomic_write(path) as temporary_path:
        open_session(
            path, graph_optimization_level=level, optimized_model_filepath=str(temporary_path)
        )
    model = onnx.load(path)
    # ONNX Runtime declares its custom opsets even if they are unused. Other runtimes reject them.
    del model.opset_import[:]
    model.opset_import.add(version=_OPSET_VERSION)
    onnx.save(model, path)


def _rewrite_for_fusion(graph: onnx.GraphProto) -> None:
    """Rewrites Sub(x, c) as Add(x, -c), and Max(x, 0) as Relu(x).

    In these forms, a runtime fuses batch normalization and activations into convolutions.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type not in ("Sub", "Max") or node.input[1] not in constants:
            continue
        value = onnx.numpy_helper.to_array(constants[node.input[1]])
        if value.dtype != np.float32:
            continue
        if node.op_type == "Sub":
            node.op_type = "Add"
            node.input[1] = f"{node.output[0]}_negated"
            graph.initializer.append(onnx.numpy_helper.from_array(-value, node.input[1]))
        elif value.ndim == 0 and value == 0:
            node.op_type = "Relu"
            del node.input[1]
    used_names = {name for node in graph.node for name in node.input}
    used_names |= {output.name for output in graph.output}
    for name in constants.keys() - used_names:
        graph.initializer.remove(constants[name])


def _strip_metadata(message: Any) -> None:
    """Recursively clears a protobuf's metadata, which may hold source paths and stack traces."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type and field.name != "initializer":
            for child in value if isinstance(value, Sequence) else [value]:
                _strip_metadata(child)
