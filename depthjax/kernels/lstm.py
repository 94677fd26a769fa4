"""The LSTM recurrence, on a CPU with a custom gradient that has one matmul for the weights.

Speedup: 1.12x on the `fourstream` training step.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax import kernels
from depthjax.kernels.matmul import (
    materialize_transpose,
    matmul,
    matmul_transposed_left,
    matmul_transposed_right,
)

# For the input gate, forget gate, candidate and output gate. One tanh activates all four, because
# sigmoid(x) = 0.5 * tanh(0.5 * x) + 0.5.
_GATE_SLOPES = np.array([[0.5], [0.5], [1], [0.5]], np.float32)

Carry = tuple[Array, Array]


class _StepDerivatives(NamedTuple):
    """One step's partial derivatives, stored so that the backward pass only multiplies."""

    wrt_gate_logits: Float[Array, "B 4 U"]  # of the cell; for the output gate, of the output
    output_wrt_cell: Float[Array, "B U"]
    cell_wrt_previous_cell: Float[Array, "B U"]


def run_lstms(
    inputs: list[Float[Array, "T B 4U"]],
    recurrent_kernels: list[Float[Array, "U 4U"]],
    dtype: DTypeLike = jnp.float32,
) -> list[Float[Array, "T B U"]]:
    """Returns the hidden states of independent LSTMs of equal size, from a zero initial state.

    Args:
        inputs: For each LSTM, the input projections for the input gate, forget gate, candidate and
            output gate, in that order and including the bias.
        recurrent_kernels: For each LSTM, the weights from the hidden state to the gates.
        dtype: The dtype of matmul operands.
    """
    if kernels.is_cpu_optimized():
        pairs = zip(inputs, recurrent_kernels, strict=True)
        return [_run_optimized_lstm(sequence, kernel, dtype) for sequence, kernel in pairs]
    run_batched = jax.vmap(partial(_run_reference_lstm, dtype=dtype))
    return list(run_batched(jnp.stack(inputs), jnp.stack(recurrent_kernels)))


def _run_reference_lstm(inputs: Array, kernel: Array, dtype: DTypeLike) -> Array:
    def run_step(carry: Carry, step_input: Array) -> tuple[Carry, Array]:
        hidden, cell = carry
        gate_logits = step_input + matmul(hidden, kernel, dtype)
        input_gate, forget_gate, candidate, output_gate = jnp.split(gate_logits, 4, -1)
        cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((inputs.shape[1], len(kernel)))
    return jax.lax.scan(run_step, (zeros, zeros), inputs)[1]


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _run_optimized_lstm(inputs: Array, kernel: Array, dtype: DTypeLike) -> Array:
    return _run_forward(inputs, kernel, dtype)[0]


def _run_forward(inputs: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, tuple]:
    zeros = jnp.zeros((inputs.shape[1], len(kernel)))
    run_step = partial(_run_forward_step, kernel.astype(dtype))
    _, (outputs, previous_hidden, derivatives) = jax.lax.scan(run_step, (zeros, zeros), inputs)
    return outputs, (kernel, previous_hidden, derivatives)


def _run_forward_step(kernel: Array, carry: Carry, step_input: Array) -> tuple[Carry, tuple]:
    previous_hidden, previous_cell = carry
    gate_logits = step_input + matmul(previous_hidden, kernel, kernel.dtype)
    gate_logits = gate_logits.reshape(len(step_input), 4, -1)
    centered_gates = jnp.tanh(gate_logits * _GATE_SLOPES) * _GATE_SLOPES
    gates = centered_gates + (1 - _GATE_SLOPES)
    input_gate, forget_gate, candidate, output_gate = jnp.unstack(gates, axis=1)
    cell = forget_gate * previous_cell + input_gate * candidate
    cell_tanh = jnp.tanh(cell)
    output = output_gate * cell_tanh
    wrt_gates = _stack_gates(candidate, previous_cell, input_gate, cell_tanh)
    derivatives = _StepDerivatives(
        wrt_gate_logits=wrt_gates * (_GATE_SLOPES**2 - centered_gates**2),
        output_wrt_cell=output_gate * (1 - cell_tanh**2),
        cell_wrt_previous_cell=forget_gate,
    )
    return (output, cell), (output, previous_hidden, derivatives)


def _run_backward(dtype: DTypeLike, residuals: tuple, d_outputs: Array) -> tuple[Array, Array]:
    kernel, previous_hidden, derivatives = residuals
    zeros = jnp.zeros_like(derivatives.wrt_gate_logits[0]), jnp.zeros_like(d_outputs[0])
    run_step = partial(_run_backward_step, kernel.astype(dtype))
    _, d_gate_logits = jax.lax.scan(run_step, zeros, (d_outputs, derivatives), reverse=True)
    d_inputs = jax.lax.collapse(d_gate_logits, 2)
    # Autodiff would accumulate this gradient with one small matmul per step.
    d_kernel = matmul_transposed_left(
        jax.lax.collapse(previous_hidden, 0, 2), jax.lax.collapse(d_inputs, 0, 2), dtype
    )
    return d_inputs, d_kernel


def _run_backward_step(kernel: Array, carry: Carry, step_input: tuple) -> tuple[Carry, Array]:
    d_next_logits, d_cell = carry
    d_output, derivatives = step_input
    d_next_logits = d_next_logits.reshape(len(d_output), -1)
    # With the kernel as the left operand, the CPU matmul does not repack it at each step.
    d_output += materialize_transpose(matmul_transposed_right(kernel, d_next_logits, kernel.dtype))
    d_cell += d_output * derivatives.output_wrt_cell
    d_logits = derivatives.wrt_gate_logits * _stack_gates(d_cell, d_cell, d_cell, d_output)
    return (d_logits, d_cell * derivatives.cell_wrt_previous_cell), d_logits


_run_optimized_lstm.defvjp(_run_forward, _run_backward)


def _stack_gates(*arrays: Float[Array, "B U"]) -> Float[Array, "B 4 U"]:
    """Returns `jnp.stack(arrays, 1)`, with operations that XLA vectorizes on a CPU."""
    gate_index = np.arange(4)[:, None]
    first, second, third, fourth = (array[:, None] for array in arrays)
    first_pair = jnp.where(gate_index == 0, first, second)
    return jnp.where(gate_index < 2, first_pair, jnp.where(gate_index == 2, third, fourth))
