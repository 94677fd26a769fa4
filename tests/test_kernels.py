import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_relative_error
from scipy import signal

from depthjax import kernels
from depthjax.kernels.conv3d import convolve_3d
from depthjax.kernels.matmul import apply_linear
from depthjax.kernels.stem import convolve_and_pool
from depthjax.kernels.winograd import convolve_3x3

requires_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="tests a CPU kernel")


def sample_normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_matches_reference(function, *arrays):
    with kernels.plain():
        expected = function(*arrays)
    assert max(map(compute_relative_error, function(*arrays), expected)) < 1e-5


def create_linear_with_gradients(dtype):
    @jax.jit
    def run_with_gradients(x, kernel, d_output):
        output, backward = jax.vjp(lambda *operands: apply_linear(*operands, dtype), x, kernel)
        return output, *backward(d_output)

    return run_with_gradients


@pytest.mark.usefixtures("kernel_implementation")
def test_bfloat16_matmul_rounds_operands_and_accumulates_in_float32():
    row = np.float32([[1 + 2**-10, 1]])
    column = np.float32([[256], [0.125]])
    assert apply_linear(row, column).item() == 256.375
    assert apply_linear(row, column, jnp.bfloat16).item() == 256.125


@requires_cpu
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("row_count", "input_width", "output_width"),
    [(1, 1, 1), (1, 40, 33), (33, 1, 40), (33, 40, 1), (64, 130, 48), (600, 300, 128)],
)
def test_matmul_and_gradients_match_numpy(dtype, row_count, input_width, output_width):
    shapes = (row_count, input_width), (input_width, output_width), (row_count, output_width)
    arrays = [sample_normal(*shape) for shape in shapes]
    actual = create_linear_with_gradients(dtype)(*arrays)
    x, kernel, d_output = (array.astype(dtype).astype(np.float64) for array in arrays)
    expected = x @ kernel, d_output @ kernel.T, x.T @ d_output
    assert max(map(compute_relative_error, actual, expected)) < 1e-5


@requires_cpu
def test_bfloat16_backward_matmuls_have_bfloat16_operands():
    arrays = sample_normal(8, 4), sample_normal(4, 2), sample_normal(8, 2)
    text = create_linear_with_gradients(jnp.bfloat16).lower(*arrays).as_text()
    operand_dtypes = re.findall(r"dot_general.*\(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\)", text)
    assert operand_dtypes == [("bf16", "bf16")] * 3


@pytest.mark.usefixtures("kernel_implementation")
@pytest.mark.parametrize(("group_count", "stride"), [(1, 1), (3, 1), (3, 2), (6, 2)])
def test_conv3d_matches_scipy(group_count, stride):
    group_width = 6 // group_count
    x = sample_normal(1, 5, 6, 7, 6)
    kernel = sample_normal(3, 3, 3, group_width, 6)
    expected = np.zeros(x.shape[1:])
    for channel, offset in np.ndindex(6, group_width):
        source = x[0, ..., channel // group_width * group_width + offset]
        expected[..., channel] += signal.correlate(source, kernel[..., offset, channel], "same")
    actual = jax.jit(lambda *arrays: convolve_3d(*arrays, [stride] * 3, [(1, 1)] * 3))(x, kernel)
    assert compute_relative_error(actual[0], expected[::stride, ::stride, ::stride]) < 1e-5


@pytest.mark.parametrize(
    ("size", "window", "group_count", "strides", "padding"),
    [
        (7, (3, 3, 3), 1, (1, 1, 1), "VALID"),
        (6, (3, 2, 4), 1, (1, 1, 1), "SAME"),
        (6, (7, 7, 7), 1, (2, 2, 2), "SAME"),
        (2, (1, 3, 3), 1, (1, 1, 1), "SAME"),
        (21, (3, 3, 2), 1, (1, 2, 2), "VALID"),
        (20, (1, 4, 7), 1, (1, 1, 3), "SAME"),
        (5, (3, 1, 1), 1, (2, 2, 2), "SAME"),
        (5, (3, 3, 3), 2, (1, 1, 1), "SAME"),
        (5, (3, 3, 3), 4, (1, 2, 2), "SAME"),
        (5, (5, 1, 1), 4, (1, 1, 1), "SAME"),
    ],
)
def test_conv3d_gradients_match_reference(size, window, group_count, strides, padding):
    @jax.jit
    def run_with_gradients(x, kernel):
        output, backward = jax.vjp(lambda *pair: convolve_3d(*pair, strides, padding), x, kernel)
        return output, *backward(sample_normal(*output.shape))

    x = sample_normal(2, 4, size, size + 1, 4)
    assert_matches_reference(run_with_gradients, x, sample_normal(*window, 4 // group_count, 4))


def test_stem_output_and_gradients_match_reference():
    def run_stem(clips, kernel):
        pooled, (_, mean_square) = convolve_and_pool(
            clips, kernel, sample_normal(2, 3), np.ones(2), jnp.float32
        )
        return mean_square.sum(), pooled

    @jax.jit
    def run_with_gradients(clips, kernel):
        gradients, pooled = jax.grad(run_stem, (0, 1), has_aux=True)(clips, kernel)
        return pooled, *gradients

    clips = sample_normal(2, 3, 14, 37)
    assert_matches_reference(run_with_gradients, clips, sample_normal(7, 7, 7, 3, 2))


# The heights select the single matmul, tiles of 4 rows and tiles of 7 rows, two heights each.
@pytest.mark.parametrize("height", [1, 7, 22, 24, 25, 28])
@pytest.mark.usefixtures("kernel_implementation")
def test_3x3_convolution_matches_scipy(height):
    x = sample_normal(1, height, 14, 4)
    kernel = sample_normal(4, 3, 3, 1)
    expected = sum(
        signal.correlate2d(x[0, ..., channel], kernel[channel, ..., 0], "same")
        for channel in range(4)
    )
    actual = jax.jit(lambda: convolve_3x3(x, kernel))()
    assert compute_relative_error(actual[0, ..., 0], expected) < 1e-5


@requires_cpu
def test_implementation_switch_retraces_compiled_functions():
    is_cpu_optimized = jax.jit(lambda: jnp.array(kernels.is_cpu_optimized()))
    assert is_cpu_optimized()
    with kernels.plain():
        assert not is_cpu_optimized()
    assert is_cpu_optimized()
