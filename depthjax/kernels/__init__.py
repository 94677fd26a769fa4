"""Optimized implementations of layers, and the switch between them and their references.

A kernel has a reference implementation in stock JAX operations, which exports use, and optimized
ones for a CPU or an accelerator. They are equal within rounding. Each module states its speedup:
the time of a whole operation with only that module's reference, divided by the time with every
kernel optimized. `benchmarks/kernels.py` measures it; the figures are for two Zen 3 cores.
"""

from contextlib import AbstractContextManager, nullcontext

import jax

_CPU, _ACCELERATOR, _REFERENCE = "cpu", "accelerator", "reference"
_OVERRIDE = jax.make_user_context("")  # part of jit's cache key, so a change causes a retrace


def is_cpu_optimized() -> bool:
    """Returns whether kernels use their CPU implementations."""
    return _get_implementation() == _CPU


def is_accelerator() -> bool:
    """Returns whether kernels use their GPU and TPU implementations, which are mostly XLA's."""
    return _get_implementation() == _ACCELERATOR


def use_full_precision() -> AbstractContextManager[object]:
    """Returns a context in which matmuls are traced in float32, where a GPU would use TF32."""
    return nullcontext() if is_cpu_optimized() else jax.default_matmul_precision("highest")


def plain() -> AbstractContextManager[object]:
    """Returns a thread-local context that selects the reference implementations."""
    return _OVERRIDE(_REFERENCE)


def as_on_card() -> AbstractContextManager[object]:
    """Returns a thread-local context that selects the GPU implementations on any device."""
    return _OVERRIDE(_ACCELERATOR)


def _get_implementation() -> str:
    return _OVERRIDE.value or (_CPU if jax.default_backend() == "cpu" else _ACCELERATOR)
