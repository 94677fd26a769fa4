"""Tests of the GPU code path that need no GPU."""

import os
import re
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from helpers import SMALL_OVERRIDES, load_weights
from steps import lower_training_step

import depthjax
from depthjax import configs, kernels
from depthjax.backends import JAX_BACKEND
from depthjax.cli.main import main
from depthjax.configs import fourstream, keyframes
from depthjax.kernels import precision
from depthjax.kernels.conv3d import convolve_3d
from depthjax.kernels.matmul import apply_linear
from depthjax.training import batches

CONFIG_NAMES = [
    *configs.SHIPPED_CONFIGS,
    *(f"fourstream:{variant}" for variant in fourstream.VARIANTS),
    *(f"keyframes:{variant}" for variant in keyframes.VARIANTS),
]


@pytest.fixture(scope="module", params=CONFIG_NAMES)
def cuda_step_text(request):
    """The StableHLO of a shipped config's training step, lowered for CUDA."""
    with kernels.as_on_card(), jax.default_matmul_precision(None):
        return lower_training_step(depthjax.load_config(request.param), "cuda").as_text()


def lower_grouped_convolution():
    x = np.ones((1, 4, 5, 5, 8), np.float32)
    kernel = np.ones((3, 3, 3, 4, 8), np.float32)
    convolve = jax.jit(lambda *arrays: convolve_3d(*arrays, (1, 1, 1), "SAME"))
    return convolve.lower(x, kernel).as_text()


def lower_matmul_of_strided_slice():
    shortcut = jax.jit(lambda x: apply_linear(x[:, ::2, ::2], np.ones((8, 16), np.float32)))
    return shortcut.lower(np.ones((4, 9, 8, 8), np.float32)).as_text()


def test_cuda_step_does_not_use_tf32(cuda_step_text):
    operations = re.findall(r"stablehlo\.(?:dot_general|convolution).*", cuda_step_text)
    assert operations
    assert all("HIGHEST" in operation for operation in operations)


def test_cuda_step_has_no_cpu_layout_constraint(cuda_step_text):
    assert "LayoutConstraint" not in cuda_step_text


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("gpu", "7.0", False),
        ("gpu", "7.5", False),
        ("gpu", "8.0", True),
        ("gpu", "12.0", True),
        ("gpu", "gfx906", False),
        ("gpu", "gfx942", True),
        ("tpu", "", True),
    ],
)
def test_accelerator_bfloat16_support_follows_compute_capability(platform, capability, expected):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    assert precision.has_native_bfloat16(device) == expected


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        (None, False),
        ("flags : avx2 avx512f avx512_vnni", False),
        ("flags : avx2 avx512f avx512_bf16 avx512_vnni", True),
    ],
)
def test_cpu_bfloat16_support_follows_cpuinfo(cpuinfo, expected, tmp_path, monkeypatch):
    path = tmp_path / "cpuinfo"
    if cpuinfo is not None:
        path.write_text(cpuinfo)
    monkeypatch.setattr(precision, "_CPUINFO_PATH", path)
    assert precision.has_native_bfloat16(SimpleNamespace(platform="cpu")) == expected


def test_device_resident_rows_train_identical_weights(run, user_data, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_get_device_budget_bytes", lambda: 2**30)
    with mock.patch.object(
        batches.Batches,
        "_gather_host_rows",
        autospec=True,
        side_effect=batches.Batches._gather_host_rows,
    ) as gather_host_rows:
        depthjax.train("compact", data=user_data, workdir=tmp_path, overrides=SMALL_OVERRIDES)
    np.testing.assert_array_equal(load_weights(tmp_path), load_weights(run))
    assert gather_host_rows.call_count == 1


def test_accelerator_computes_motion_frames_in_one_call():
    clip = np.random.default_rng(0).integers(0, 900, (90, 6, 7), np.uint16)
    backend = SimpleNamespace(
        run=mock.Mock(wraps=JAX_BACKEND.run), is_accelerator=True, has_static_shapes=False
    )
    actual = depthjax.temporal_motion_frames(clip, backend=backend)
    np.testing.assert_equal(actual, depthjax.temporal_motion_frames(clip))
    assert backend.run.call_count == 1


@pytest.mark.parametrize(
    ("command", "expected"),
    [("predict", "false"), ("stream", "false"), ("show", "false"), ("train_body", None)],
)
def test_only_training_commands_preallocate_gpu_memory(command, expected, monkeypatch):
    environment = {name: value for name, value in os.environ.items() if "XLA_PY" not in name}
    monkeypatch.setattr(os, "environ", environment)
    main([command])
    assert os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == expected


@pytest.mark.parametrize(
    ("user_variables", "expected_flags"),
    [
        ({}, "--xla_gpu_enable_triton_gemm=false"),
        ({"XLA_FLAGS": "--xla_cpu_ftz=true"}, "--xla_cpu_ftz=true"),
    ],
)
def test_commands_disable_triton_gemm_unless_xla_flags_are_set(
    user_variables, expected_flags, monkeypatch
):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    monkeypatch.setattr(os, "environ", environment | user_variables)
    main(["predict"])
    assert os.environ["XLA_FLAGS"] == expected_flags


def test_gpu_grouped_convolution_lowers_to_matmuls():
    with kernels.as_on_card():
        assert "stablehlo.convolution" not in lower_grouped_convolution()


def test_reference_grouped_convolution_lowers_to_convolution():
    with kernels.plain():
        assert "feature_group_count = 2" in lower_grouped_convolution()


def test_gpu_matmul_has_optimization_barrier(monkeypatch):
    """XLA aborts the process if it fuses this slice into a Triton GEMM."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "optimization_barrier" in lower_matmul_of_strided_slice()


def test_reference_matmul_on_gpu_has_no_optimization_barrier(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with kernels.plain():  # as in an export
        assert "optimization_barrier" not in lower_matmul_of_strided_slice()
