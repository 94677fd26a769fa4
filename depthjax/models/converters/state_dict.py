"""Strict access to PyTorch state dicts, so that a checkpoint never loads partially."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from depthjax.errors import WeightsError

_BATCH_NORM_EPSILON = 1e-5  # PyTorch's default
_MAX_LISTED_NAME_COUNT = 5


def create_color_transform(mean: Sequence[float], std: Sequence[float]) -> Float[np.ndarray, "2 3"]:
    """Returns the gains and the offsets that convert grayscale in [0, 1] to normalized RGB."""
    return np.divide([np.ones(3), np.negative(mean)], std).astype(np.float32)


IMAGENET_COLOR_TRANSFORM = create_color_transform((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class StateDict:
    """A checkpoint's tensors without its classifier. Each must be popped exactly once."""

    def __init__(self, tensors: Mapping[str, np.ndarray], *, classifier_name: str) -> None:
        unprefixed = {name.removeprefix("module."): value for name, value in tensors.items()}
        self._remaining = {
            name: value
            for name, value in unprefixed.items()
            if not (name.startswith(f"{classifier_name}.") or name.endswith("num_batches_tracked"))
        }

    def get_shape(self, name: str) -> tuple[int, ...]:
        """Returns a tensor's shape, or () if it is absent."""
        return self._remaining[name].shape if name in self._remaining else ()

    def pop_tensor(self, name: str, *shape: int) -> np.ndarray:
        """Removes a tensor that must have `shape`, and returns it in float32."""
        if name not in self._remaining:
            raise WeightsError(f"The weights must include the tensor {name}, which is missing.")
        value = self._remaining.pop(name)
        if value.shape != shape:
            raise WeightsError(f"The tensor {name} must have shape {shape}, got {value.shape}.")
        return value.astype(np.float32)

    def pop_pointwise_kernel(self, name: str, in_channels: int, out_channels: int) -> np.ndarray:
        """Returns a 1 x 1 convolution's weights as an (in_channels, out_channels) matrix."""
        return self.pop_tensor(f"{name}.weight", out_channels, in_channels, 1, 1)[:, :, 0, 0].T

    def pop_batch_norm(self, name: str, channel_count: int) -> tuple[np.ndarray, ...]:
        """Returns a batch norm's scale, bias, mean and variance."""
        suffixes = ("weight", "bias", "running_mean", "running_var")
        return tuple(self.pop_tensor(f"{name}.{suffix}", channel_count) for suffix in suffixes)

    def pop_folded_batch_norm(self, name: str, channel_count: int) -> dict[str, np.ndarray]:
        """Returns a batch norm as a "scale" and a "bias" that include its running statistics."""
        weight, bias, mean, variance = self.pop_batch_norm(name, channel_count)
        scale = weight / np.sqrt(variance + _BATCH_NORM_EPSILON)
        return {"scale": scale, "bias": bias - mean * scale}

    def check_empty(self) -> None:
        """Raises `WeightsError` if any tensor has not been popped."""
        if not self._remaining:
            return
        listing = ", ".join(sorted(self._remaining)[:_MAX_LISTED_NAME_COUNT])
        if len(self._remaining) > _MAX_LISTED_NAME_COUNT:
            listing += f" and {len(self._remaining) - _MAX_LISTED_NAME_COUNT} more"
        raise WeightsError(f"The weights include tensors that the network lacks: {listing}.")
