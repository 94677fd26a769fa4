"""Converts timm's ResNetV2 checkpoints."""

from collections.abc import Mapping

import jax
import numpy as np

from depthjax.models.converters.state_dict import StateDict
from depthjax.structures import Tree


def convert_resnetv2(tensors: Mapping[str, np.ndarray], block_sizes: tuple[int, ...]) -> Tree:
    """Returns the parameters of `ResNetV2(block_sizes)`, from a PyTorch state dict."""
    source = StateDict(tensors, classifier_name="head.fc")
    width = 64
    grayscale_kernel = source.pop_tensor("stem.conv.weight", width, 3, 7, 7).sum(1, keepdims=True)
    params: Tree = {"stem": {"kernel": grayscale_kernel.transpose(2, 3, 1, 0)}}
    for stage, block_count in enumerate(block_sizes):
        inner_width = 64 * 2**stage
        for index in range(block_count):
            name = f"stages.{stage}.blocks.{index}"
            params[f"stage{stage}_{index}"] = _convert_block(source, name, width, inner_width)
            width = 4 * inner_width
    params["norm"] = source.pop_folded_batch_norm("norm", width)
    source.check_empty()
    return jax.tree.map(np.ascontiguousarray, params)


def _convert_block(source: StateDict, name: str, input_width: int, inner_width: int) -> Tree:
    def fold_norm(kernel: np.ndarray, norm_name: str) -> dict[str, np.ndarray]:
        norm = source.pop_folded_batch_norm(f"{name}.{norm_name}", inner_width)
        return {"kernel": kernel * norm["scale"], "bias": norm["bias"]}

    output_width = 4 * inner_width
    kernel_1x1 = source.pop_pointwise_kernel(f"{name}.conv1", input_width, inner_width)
    kernel_3x3 = source.pop_tensor(f"{name}.conv2.weight", inner_width, inner_width, 3, 3)
    output_kernel = source.pop_pointwise_kernel(f"{name}.conv3", inner_width, output_width)
    params = {
        "norm": source.pop_folded_batch_norm(f"{name}.norm1", input_width),
        "conv1": fold_norm(kernel_1x1, "norm2"),
        "conv2": fold_norm(kernel_3x3.transpose(2, 3, 1, 0), "norm3"),
        "conv3": {"kernel": output_kernel},
    }
    if input_width != output_width:
        kernel = source.pop_pointwise_kernel(f"{name}.downsample.conv", input_width, output_width)
        params["shortcut"] = {"kernel": kernel}
    return params
