"""Converts 3D ResNet checkpoints (Jester, Kinetics), and inflates 2D ones (ImageNet) to 3D."""

from collections.abc import Callable, Mapping

import jax
import numpy as np

from depthjax.errors import ConfigError
from depthjax.models.converters.state_dict import (
    IMAGENET_COLOR_TRANSFORM,
    StateDict,
    create_color_transform,
)
from depthjax.models.resnet3d import BLOCK_COUNTS_BY_DEPTH
from depthjax.structures import Tree

# The input normalizations that checkpoints are trained with. A 3D checkpoint does not record its
# normalization, and the gains differ by a factor of up to 70.
INPUT_SCALES = {
    "imagenet": IMAGENET_COLOR_TRANSFORM,
    "kinetics": create_color_transform((0.4345, 0.4051, 0.3775), (0.2768, 0.2713, 0.2737)),
    "activitynet": create_color_transform((0.4477, 0.4209, 0.3906), (0.2767, 0.2695, 0.2714)),
    "centred_bytes": np.array([[255, 255, 255], [-114.77, -107.74, -99.48]], np.float32),
}
_STEM_KERNEL_SHAPES = [(channels, frames, 7, 7) for channels in (3, 1) for frames in (7, 3)]
# From Flax module names to PyTorch's.
_POINTWISE_NAMES = {"conv1": "conv1", "conv3": "conv3", "shortcut": "downsample.0"}
_NORM_NAMES = {"bn1": "bn1", "bn2": "bn2", "bn3": "bn3", "shortcut_bn": "downsample.1"}


def convert_resnet3d(
    tensors: Mapping[str, np.ndarray], variables: Tree, depth: int, input_scale: str = ""
) -> Tree:
    """Returns `variables` with everything but the classifier replaced from a PyTorch state dict.

    Args:
        tensors: A 2D or a 3D checkpoint.
        variables: A `ResNet3D`'s variables, which define the expected shapes.
        depth: A key of `BLOCKS`.
        input_scale: A key of `INPUT_SCALES`, which a 3D checkpoint requires.
    """
    source = StateDict(tensors, classifier_name="fc")
    is_2d = len(source.get_shape("conv1.weight")) == 4
    params = dict(variables["params"])
    width = params["stage0"]["kernel"].shape[-1]
    if is_2d:
        stem_kernel = _inflate_stem_kernel(source.pop_tensor("conv1.weight", width, 3, 7, 7))
    elif input_scale:
        stem_kernel = _pop_3d_stem_kernel(source, width)
    else:
        raise ConfigError(
            "model.input_scale must be set for a 3D checkpoint, which does not record its input "
            "normalization. Pass --config.model.input_scale=centred_bytes for Real-time-GesRec's "
            "files, or kinetics for the current ones of 3D-ResNets-PyTorch; see docs/methods.md."
        )
    norm_params, norm_stats = _convert_batch_norm(source, "bn1", width)
    params["stage0"] = {"kernel": stem_kernel.transpose(2, 3, 4, 1, 0), "bn": norm_params}
    stats: Tree = {"stage0": {"bn": norm_stats, "colours": INPUT_SCALES[input_scale or "imagenet"]}}

    for stage, block_count in enumerate(BLOCK_COUNTS_BY_DEPTH[depth], 1):
        first, rest = f"stage{stage}_first", f"stage{stage}_rest"
        params[first], stats[first] = _convert_block(
            source, f"layer{stage}.0", params[first], is_2d=is_2d, is_strided=stage > 1
        )
        if block_count > 1:
            params[rest], stats[rest] = _convert_stacked_blocks(
                source, stage, block_count, params[rest], is_2d=is_2d
            )
    source.check_empty()
    return jax.tree.map(np.ascontiguousarray, {"params": params, "batch_stats": stats})


def scale_residual_branches(
    variables: Tree, gain: float, is_selected: Callable[[str], bool]
) -> Tree:
    """Multiplies by `gain` the residual branches of the top-level modules that are selected.

    Late pretrained blocks are specialized for large photographs. Attenuating them lets the early
    features reach the classifier.
    """
    params = dict(variables["params"])
    for name, block in params.items():
        if "bn3" in block and is_selected(name):
            params[name] = {**block, "bn3": jax.tree.map(lambda value: value * gain, block["bn3"])}
    return {**variables, "params": params}


def _pop_3d_stem_kernel(source: StateDict, width: int) -> np.ndarray:
    """Zero-pads a one-channel kernel to the first color, and a 3-frame one to the middle frames."""
    shape = source.get_shape("conv1.weight")[1:]
    expected_shape = shape if shape in _STEM_KERNEL_SHAPES else (3, 7, 7, 7)
    kernel = source.pop_tensor("conv1.weight", width, *expected_shape)
    channel_padding = (0, 3 - kernel.shape[1])
    time_padding = ((7 - kernel.shape[2]) // 2,) * 2
    return np.pad(kernel, ((0, 0), channel_padding, time_padding, (0, 0), (0, 0)))


def _inflate_stem_kernel(kernel: np.ndarray) -> np.ndarray:
    """Applies the red weights to the previous frame, green to the current and blue to the next.

    A static clip gives the 2D network's result, and color-contrast filters respond to motion.
    """
    inflated = np.zeros((len(kernel), 3, 7, 7, 7), np.float32)
    for channel in range(3):
        inflated[:, channel, 2 + channel] = kernel[:, channel]
    return inflated


def _convert_stacked_blocks(
    source: StateDict, stage: int, block_count: int, template: Tree, *, is_2d: bool
) -> tuple[Tree, Tree]:
    """Returns the stacked parameters and statistics of a stage's blocks after the first."""
    # A 50-layer 2D checkpoint may initialize a deeper network. Any shorter one is incomplete.
    stored_count = min(block_count, BLOCK_COUNTS_BY_DEPTH[50][stage - 1]) if is_2d else block_count
    if source.get_shape(f"layer{stage}.{stored_count}.conv1.weight"):
        stored_count = block_count
    blocks = [
        _convert_block(source, f"layer{stage}.{index}", template, is_2d=is_2d, is_strided=False)
        for index in range(1, stored_count)
    ]
    for index in range(stored_count, block_count):
        blocks.append(_copy_as_identity(blocks[(index - 1) % (stored_count - 1)]))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *blocks)


def _convert_block(
    source: StateDict, name: str, template: Tree, *, is_2d: bool, is_strided: bool
) -> tuple[Tree, Tree]:
    params: Tree = {}
    stats: Tree = {}
    axis_count = 2 if is_2d else 3
    for flax_name, torch_name in _POINTWISE_NAMES.items():
        if flax_name in template:
            in_channels, out_channels = template[flax_name]["kernel"].shape[-2:]
            shape = (out_channels, in_channels, *[1] * axis_count)
            kernel = source.pop_tensor(f"{name}.{torch_name}.weight", *shape)
            params[flax_name] = {"kernel": kernel.reshape(out_channels, in_channels).T}
    in_channels, out_channels = template["conv2_kernel"].shape[-2:]
    kernel = source.pop_tensor(f"{name}.conv2.weight", out_channels, in_channels, *[3] * axis_count)
    if is_2d:  # no blur in time, except that a stride averages the two frames that it merges
        time_weights = np.array([0, 0.5, 0.5] if is_strided else [0, 1, 0], np.float32)
        kernel = kernel[:, :, None] * time_weights[:, None, None]
    params["conv2_kernel"] = kernel.transpose(2, 3, 4, 1, 0)
    for flax_name, torch_name in _NORM_NAMES.items():
        if flax_name in template:
            params[flax_name], stats[flax_name] = _convert_batch_norm(
                source, f"{name}.{torch_name}", template[flax_name]["scale"].shape[-1]
            )
    return params, stats


def _convert_batch_norm(source: StateDict, name: str, channel_count: int) -> tuple[Tree, Tree]:
    scale, bias, mean, variance = source.pop_batch_norm(name, channel_count)
    return {"scale": scale, "bias": bias}, {"mean": mean, "var": variance}


def _copy_as_identity(block: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
    """Returns a copy with a zeroed last batch norm, which is the identity until it is trained."""
    params, stats = block
    return {**params, "bn3": jax.tree.map(np.zeros_like, params["bn3"])}, stats
