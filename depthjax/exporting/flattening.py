"""Retraces a function as a flat sequence of JAX primitives, with inlining and constant folding.

jax2onnx patches `jax.numpy` and Flax with less complete implementations, which a flattened
function never calls. Random numbers from a fixed key, which ONNX cannot reproduce, are folded.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from depthjax.exporting.rewrites import find_rewrite

# For each call primitive, the parameter that holds its body.
_CALL_BODY_PARAMETERS = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_EXPANDING_PRIMITIVES = ("broadcast_in_dim", "convert_element_type")


class _Constant(NamedTuple):
    """A folded value. If it expands a smaller one, the graph stores that and the expansion."""

    value: Any
    trace: Callable[[], Any]  # adds it to the current trace


def flatten_function(
    function: Callable[..., Any], arrays: Sequence[Any]
) -> Callable[..., list[Any]]:
    """Returns an equivalent function that only binds primitives, for the shapes of `arrays`."""
    nested = jax.make_jaxpr(function)(*arrays)

    def evaluate_inlined(*arguments: Any) -> list[Any]:
        outputs = _evaluate_jaxpr(nested.jaxpr, nested.consts, arguments)
        return [_trace_value(output) for output in outputs]

    return jaxpr_as_fun(jax.make_jaxpr(evaluate_inlined)(*arrays))


def _evaluate_jaxpr(jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values.update(zip(jaxpr.constvars, map(_wrap_constant, constants), strict=True))

    def read_atom(atom: Any) -> Any:
        is_literal = isinstance(atom, Literal)
        return _wrap_constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        results = _evaluate_equation(equation, [read_atom(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read_atom(atom) for atom in jaxpr.outvars]


def _evaluate_equation(equation: Any, inputs: list[Any]) -> list[Any]:
    primitive, params = equation.primitive, equation.params
    if rewrite := find_rewrite(equation):
        body = jax.make_jaxpr(rewrite)(*(atom.aval for atom in equation.invars))
        return _evaluate_jaxpr(body.jaxpr, body.consts, inputs)
    if primitive.name in _CALL_BODY_PARAMETERS:
        body = params[_CALL_BODY_PARAMETERS[primitive.name]]
        return _evaluate_jaxpr(body.jaxpr, body.consts, inputs)

    def bind_primitive(operands: Iterable[Any]) -> list[Any]:
        results = primitive.bind(*operands, **params)
        return results if primitive.multiple_results else [results]

    if not all(isinstance(operand, _Constant) for operand in inputs):
        return bind_primitive(map(_trace_value, inputs))
    with jax.ensure_compile_time_eval():
        results = bind_primitive(operand.value for operand in inputs)
    if primitive.name in _EXPANDING_PRIMITIVES and results[0].nbytes > inputs[0].value.nbytes:
        return [_Constant(results[0], lambda: bind_primitive(map(_trace_value, inputs))[0])]
    return list(map(_wrap_constant, results))


def _wrap_constant(value: Any) -> _Constant:
    return _Constant(value, lambda: value)


def _trace_value(value: Any) -> Any:
    return value.trace() if isinstance(value, _Constant) else value
