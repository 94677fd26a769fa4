"""Converts torchvision and timm DenseNet checkpoints."""

import re
from collections.abc import Mapping

import jax
import numpy as np

from depthjax.models.converters.state_dict import IMAGENET_COLOR_TRANSFORM, StateDict
from depthjax.models.densenet import BOTTLENECK_WIDTH, GROWTH_RATE, STEM_WIDTH
from depthjax.structures import Tree


def convert_densenet(tensors: Mapping[str, np.ndarray], block_sizes: tuple[int, ...]) -> Tree:
    """Returns the weights of `DenseNet(block_sizes)`, from a PyTorch state dict."""
    # torchvision's published file has the name norm.1 for norm1.
    tensors = {
        re.sub(r"(norm|conv)\.([12])\.", r"\1\2.", name): value for name, value in tensors.items()
    }
    source = StateDict(tensors, classifier_name="classifier")
    width = STEM_WIDTH
    norm = source.pop_folded_batch_norm("features.norm0", width)
    kernel = source.pop_tensor("features.conv0.weight", width, 3, 7, 7)
    kernel = np.einsum("ocij,kc->ijko", kernel, IMAGENET_COLOR_TRANSFORM)  # inputs: grayscale, 1
    params: Tree = {"stem": {"kernel": kernel * norm["scale"], "bias": norm["bias"]}}
    for block, layer_count in enumerate(block_sizes, 1):
        for layer in range(1, layer_count + 1):
            name = f"features.denseblock{block}.denselayer{layer}"
            params[f"block{block}_layer{layer}"] = _convert_layer(source, name, width)
            width += GROWTH_RATE
        if block == len(block_sizes):
            params[f"norm{block}"] = source.pop_folded_batch_norm("features.norm5", width)
        else:
            name = f"features.transition{block}"
            params[f"norm{block}"] = source.pop_folded_batch_norm(f"{name}.norm", width)
            kernel = source.pop_pointwise_kernel(f"{name}.conv", width, width // 2)
            params[f"transition{block}"] = {"kernel": kernel}
            width //= 2
    source.check_empty()
    return jax.tree.map(np.ascontiguousarray, params)


def _convert_layer(source: StateDict, name: str, input_width: int) -> Tree:
    kernel_1x1 = source.pop_pointwise_kernel(f"{name}.conv1", input_width, BOTTLENECK_WIDTH)
    norm = source.pop_folded_batch_norm(f"{name}.norm2", BOTTLENECK_WIDTH)
    kernel_3x3 = source.pop_tensor(f"{name}.conv2.weight", GROWTH_RATE, BOTTLENECK_WIDTH, 3, 3)
    return {
        "norm": source.pop_folded_batch_norm(f"{name}.norm1", input_width),
        "squeeze": {"kernel": kernel_1x1 * norm["scale"], "bias": norm["bias"]},
        "taps": {"kernel": kernel_3x3.transpose(1, 2, 3, 0).reshape(BOTTLENECK_WIDTH, -1)},
    }
