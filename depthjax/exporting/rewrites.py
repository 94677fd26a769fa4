"""Equivalents of the JAX primitives that jax2onnx rejects, or converts to slow operators."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from depthjax.kernels.windows import slice_window_offsets

# NHWC inputs and outputs with HWIO kernels, as in Flax's 2D convolution.
_NHWC_LAYOUT = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))


def find_rewrite(equation: Any) -> Callable[..., Any] | None:
    """Returns a function that replaces a jaxpr equation, or None if it needs no replacement."""
    name, params = equation.primitive.name, equation.params
    if name == "conv_general_dilated" and params["dimension_numbers"] != _NHWC_LAYOUT:
        return partial(_convolve_as_nhwc, **params)
    if name == "reduce_window_max" and equation.outvars[0].aval.ndim > 3:
        return partial(_max_pool_by_slicing, **params)
    if name == "reduce_or" and equation.outvars[0].aval.dtype != bool:
        return partial(_reduce_bitwise_or, axes=params["axes"])
    if name == "dot_general" and _is_batched_dense_layer(equation):
        return _apply_dense_as_matmul
    if name == "integer_pow" and params["y"] == 2:
        return lambda x: x * x
    if name == "scan":  # otherwise its body would be neither flattened nor rewritten
        return partial(_unroll_scan, equation)
    return None


def _is_batched_dense_layer(equation: Any) -> bool:
    x, kernel = (atom.aval for atom in equation.invars)
    last_axis_contraction = (((x.ndim - 1,), (0,)), ((), ()))
    is_dense = equation.params["dimension_numbers"] == last_axis_contraction and kernel.ndim == 2
    return is_dense and x.ndim > 2


def _apply_dense_as_matmul(x: Array, kernel: Array) -> Array:
    """Flattens the batch axes, to avoid an Einsum, which repacks its kernel on every call."""
    return (x.reshape(-1, len(kernel)) @ kernel).reshape(*x.shape[:-1], -1)


def _unroll_scan(equation: Any, *operands: Array) -> list[Array]:
    """Evaluates a scan step by step.

    Its operands are constants, carries and sequences, and its results are carries and sequences.
    A sequence has one more axis than the body's corresponding value.
    """
    body, steps = equation.params["jaxpr"], range(equation.params["length"])
    result_pairs = zip(equation.outvars, body.out_avals, strict=True)
    carry_count = sum(outer.aval.ndim == inner.ndim for outer, inner in result_pairs)
    operand_pairs = zip(operands, body.in_avals, strict=True)
    sequences = [outer for outer, inner in operand_pairs if outer.ndim > inner.ndim]
    constant_count = len(operands) - len(sequences) - carry_count
    constants = operands[:constant_count]
    carries = operands[constant_count : constant_count + carry_count]
    step_outputs = {}
    for step in reversed(steps) if equation.params["reverse"] else steps:
        step_inputs = (lax.index_in_dim(sequence, step, keepdims=False) for sequence in sequences)
        results = jaxpr_as_fun(body)(*constants, *carries, *step_inputs)
        carries = results[:carry_count]
        step_outputs[step] = results[carry_count:]
    output_sequences = zip(*(step_outputs[step] for step in steps), strict=True)
    return [*carries, *map(jnp.stack, output_sequences)]


def _convolve_as_nhwc(x: Array, kernel: Array, **params: Any) -> Array:
    """Computes a 2D or 3D convolution as a 2D one in `_NHWC_LAYOUT`.

    In the 3D case, time is merged into the batch, and the temporal taps into the channels.
    """
    x_axes, kernel_axes, result_axes = params["dimension_numbers"]
    x = x.transpose(_get_channels_last_order(x_axes))
    kernel = kernel.transpose(*kernel_axes[2:], *kernel_axes[1::-1])
    if x.ndim == 5:
        taps = slice_window_offsets(
            x, 1, len(kernel), params["window_strides"][0], params["padding"][0]
        )
        x = jnp.stack(taps, -1)
        x = x.reshape(*x.shape[:-2], -1)
        kernel = jnp.moveaxis(kernel, 0, -2).reshape(*kernel.shape[1:3], -1, kernel.shape[-1])
    result = lax.conv_general_dilated(
        x.reshape(-1, *x.shape[-3:]),
        kernel,
        params["window_strides"][-2:],
        params["padding"][-2:],
        dimension_numbers=_NHWC_LAYOUT,
        feature_group_count=params["feature_group_count"],
    )
    result = result.reshape(*x.shape[:-3], *result.shape[1:])
    return jnp.moveaxis(result, range(result.ndim), _get_channels_last_order(result_axes))


def _get_channels_last_order(axes: Sequence[int]) -> tuple[int, ...]:
    batch_axis, channel_axis, *spatial_axes = axes
    return batch_axis, *spatial_axes, channel_axis


def _max_pool_by_slicing(x: Array, **params: Any) -> Array:
    """Pools one axis at a time.

    jax2onnx would pool over the batch and channel axes too, and ONNX allows at most three axes.
    """
    fields = ("window_dimensions", "window_strides", "padding")
    for axis in range(x.ndim):
        size, stride, padding = (params[field][axis] for field in fields)
        x = reduce(lax.max, slice_window_offsets(x, axis, size, stride, padding, -jnp.inf))
    return x


def _reduce_bitwise_or(x: Array, *, axes: tuple[int, ...]) -> Array:
    """Repeatedly combines each axis's two halves, since ONNX has no bitwise reduction.

    The halves of an odd length overlap, which is harmless because OR is idempotent.
    """
    for axis in axes:
        while (length := x.shape[axis]) > 1:
            first_half = lax.slice_in_dim(x, 0, length - length // 2, axis=axis)
            x = first_half | lax.slice_in_dim(x, length // 2, length, axis=axis)
    return jnp.squeeze(x, axes)
