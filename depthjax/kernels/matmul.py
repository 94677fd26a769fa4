"""Mixed-precision matmuls: the operands are cast to `dtype`, and the accumulation is in float32.

Speedup: 1.03x on the `fourstream` training step in float32.

The custom gradient is for bfloat16 training, the default on CPUs with AVX-512 BF16. With autodiff,
both backward matmuls have float32 operands. XLA's CPU backend also converts to float32 any matmul
that contracts the first axis of its left operand, so the weight gradient needs a transposed copy.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax import kernels


def apply_linear(
    x: Float[Array, "... I"], kernel: Float[Array, "I O"], dtype: DTypeLike = jnp.float32
) -> Float[Array, "... O"]:
    """Returns `x @ kernel`. On a CPU, the operands of its gradients are also cast to `dtype`."""
    if kernels.is_accelerator():
        # XLA aborts when it fuses certain strided slices into a Triton GEMM.
        x = jax.lax.optimization_barrier(x)
    implementation = _matmul_with_custom_vjp if kernels.is_cpu_optimized() else matmul
    return implementation(x.reshape(-1, x.shape[-1]), kernel, dtype).reshape(*x.shape[:-1], -1)


def matmul(
    a: Float[Array, "N I"], b: Float[Array, "I O"], dtype: DTypeLike = jnp.float32
) -> Float[Array, "N O"]:
    """Returns `a @ b`."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def matmul_transposed_right(
    a: Float[Array, "N I"], b: Float[Array, "O I"], dtype: DTypeLike = jnp.float32
) -> Float[Array, "N O"]:
    """Returns `a @ b.T`. With an explicit transpose, XLA's CPU backend would use float32."""
    return jnp.inner(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def matmul_transposed_left(
    a: Float[Array, "N I"], b: Float[Array, "N O"], dtype: DTypeLike = jnp.float32
) -> Float[Array, "I O"]:
    """Returns `a.T @ b`."""
    return matmul(materialize_transpose(a.astype(dtype)), b, dtype)


def materialize_transpose(x: Float[Array, "N I"]) -> Float[Array, "I N"]:
    """Returns `x.T`, on a CPU as a row-major copy that XLA cannot fold into a matmul."""
    if not kernels.is_cpu_optimized():
        return x.T
    row_major = Layout((0, 1))
    return with_layout_constraint(with_layout_constraint(x, row_major).T, row_major)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _matmul_with_custom_vjp(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
    return matmul(x, kernel, dtype)


def _compute_gradients(
    dtype: DTypeLike, residuals: tuple[Array, Array], d_output: Array
) -> tuple[Array, Array]:
    x, kernel = residuals
    d_x = matmul_transposed_right(d_output, kernel, dtype)
    return d_x, matmul_transposed_left(x, d_output, dtype)


_matmul_with_custom_vjp.defvjp(
    lambda x, kernel, dtype: (matmul(x, kernel, dtype), (x, kernel)), _compute_gradients
)
