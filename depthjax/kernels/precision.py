"""The choice between bfloat16 and float32 matmul operands for training."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

_CPUINFO_PATH = Path("/proc/cpuinfo")
_MIN_NVIDIA_COMPUTE_CAPABILITY = 8  # Ampere
_AMD_BFLOAT16_ARCHITECTURES = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")


def has_native_bfloat16(device: jax.Device) -> bool:
    """Returns whether `device` has bfloat16 instructions. A T4 or a V100 only emulates them."""
    if device.platform == "cpu":
        return _CPUINFO_PATH.exists() and b"avx512_bf16" in _CPUINFO_PATH.read_bytes()
    major_version = str(getattr(device, "compute_capability", "")).partition(".")[0]
    if major_version.isdecimal():
        return int(major_version) >= _MIN_NVIDIA_COMPUTE_CAPABILITY
    return device.platform == "tpu" or major_version.startswith(_AMD_BFLOAT16_ARCHITECTURES)


def get_training_dtype(bfloat16: str) -> DTypeLike:
    """Returns the dtype of matmul operands in training.

    Args:
        bfloat16: The config's `train.bfloat16`: "never", "always", or "accelerators" for any device
            with bfloat16 instructions.
    """
    is_accelerated = bfloat16 == "accelerators" and has_native_bfloat16(jax.local_devices()[0])
    return jnp.bfloat16 if is_accelerated or bfloat16 == "always" else jnp.float32
