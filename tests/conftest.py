import gc
import lzma
import os
import shutil
import signal
import socket
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

# Set before depthjax is imported, and inherited by its subprocesses and by xdist's workers.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["DEPTHJAX_CACHE"] = tempfile.mkdtemp(prefix="depthjax-tests-")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # all test processes share one GPU
# OpenBLAS threads would compete with the other workers, and count against memory limits.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # pytest's stacks are deep

import helpers
import jax

import depthjax
from depthjax import kernels
from depthjax.training import allocator, processes

processes.use_compilation_cache()
allocator.keep_freed_memory()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with SIG_IGN
gc.set_threshold(50_000)  # the default makes tracing pause for collections


def pytest_configure(config):
    """Tests compare runs bit for bit, so GPU reductions must be deterministic."""
    flags = "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0"
    if config.option.markexpr == "not long":  # optimization would double compile time
        flags += " --xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
        if jax.__version_info__ < (0, 11):  # its older emitters compile faster
            flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)


def pytest_unconfigure():
    gc.freeze()  # skips two full garbage collections at exit
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(os.environ["DEPTHJAX_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DEPTHJAX_TEST_DATA"):
        pytest.skip("DEPTHJAX_TEST_DATA does not name the directory of real depth data")
    return Path(os.environ["DEPTHJAX_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def real_clips(real_data):
    """One clip of MSRAction3D and one of UTD-MHAD."""
    names = ("msr_action3d/a07_s01_e01_sdepth.mat", "formats/a22_s4_t2_depth.mat")
    return [depthjax.read_clip(real_data / name) for name in names]


@pytest.fixture
def real_bin(real_data, tmp_path):
    path = tmp_path / "a01_s01_e01_sdepth.bin"
    path.write_bytes(lzma.decompress((real_data / "formats" / f"{path.name}.xz").read_bytes()))
    return path


@pytest.fixture(scope="session")
def user_data(tmp_path_factory):
    return helpers.write_user_data(tmp_path_factory.mktemp("clips"))


@pytest.fixture(scope="session")
def run(user_data, tmp_path_factory):
    """A small trained compact run. Tests that modify it use `run_copy`."""
    workdir = tmp_path_factory.mktemp("runs") / "compact"
    depthjax.train("compact", data=user_data, workdir=workdir, overrides=helpers.SMALL_OVERRIDES)
    return workdir


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    export_directory = tmp_path_factory.mktemp("exports") / "model"
    depthjax.export(run, export_directory)
    return export_directory


@pytest.fixture(autouse=True)
def full_matmul_precision():
    """The tolerances are float32's, and a GPU's default is TF32."""
    with kernels.use_full_precision():
        yield


@pytest.fixture(params=["optimized", "reference"])
def kernel_implementation(request):
    """Runs a test with this device's optimized kernels, and with the reference ones."""
    with kernels.plain() if request.param == "reference" else nullcontext():
        yield


@pytest.fixture
def run_copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.fixture
def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
