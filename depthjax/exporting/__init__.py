"""Conversion of a run to ONNX graphs that reproduce its predictions without JAX."""

from depthjax.backends import import_onnx_runtime

import_onnx_runtime()  # disables its telemetry before these modules or jax2onnx import it
