"""Runs independent PyTorch implementations of the video backbones on deterministic weights.

    python benchmarks/backbones.py [c3d i3d r2plus1d x3d]

It needs torchvision, pytorchvideo, cd-fvd and mmaction2. Those packages are too large for CI, so
tests/test_backbones.py stores the values that this script prints.
"""

import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np

CLASS_COUNT = 400
_VARIABLE_NAMES = ("kernel", "scale", "bias", "mean", "var")


def create_clip(backbone):
    """Returns a random (1, T, H, W) grayscale clip of a size that `backbone` accepts."""
    shape = (1, 16, 112, 112) if backbone == "c3d" else (1, 8, 64, 64)
    return np.random.RandomState(0).random(shape).astype(np.float32)


def create_weights(variable_name, layer_index, shape):
    """Returns deterministic values for a layer's variable. Kernels have output channels last."""
    rng = np.random.RandomState([layer_index, _VARIABLE_NAMES.index(variable_name)])
    values = rng.random_sample(int(np.prod(shape)) % 1009 + 1009) - 0.5
    values = np.resize(values - values.mean(), shape).astype(np.float32)
    if variable_name == "kernel":
        return values * np.float32(np.sqrt(18 / np.prod(shape[:-1])))
    return values / 4 + (1 if variable_name in ("scale", "var") else 0)


def _find_package_file(package, relative_path):
    """Returns the path of a file, so that it can run without its package's dependencies."""
    return str(Path(find_spec(package).submodule_search_locations[0], relative_path))


def _create_c3d():
    from torch import nn

    path = _find_package_file("mmaction", "models/backbones/c3d.py")
    registry = mock.Mock(**{"MODELS.register_module.return_value": lambda cls: cls})
    stubs = dict.fromkeys(("mmaction", "mmaction.utils", "mmengine.runner"), mock.Mock())
    sys.modules.update(stubs, **{"mmaction.registry": registry})
    features = runpy.run_path(path)["C3D"]()
    # It flattens in channels-first order, and depthjax in channels-last order.
    features.pool5.register_forward_hook(lambda _, __, x: x.permute(0, 2, 3, 4, 1))
    return nn.Sequential(features, nn.Linear(4096, CLASS_COUNT))


def _create_i3d():
    from torch import nn

    path = _find_package_file("cdfvd", "third_party/i3d/pytorch_i3d.py")
    network = runpy.run_path(path)["InceptionI3d"](CLASS_COUNT)
    network.avg_pool = nn.AdaptiveAvgPool3d(1)
    return network


def _create_r2plus1d():
    from torchvision.models.video import r2plus1d_18

    return r2plus1d_18(num_classes=CLASS_COUNT)


def _create_x3d():
    from pytorchvideo.models.x3d import create_x3d

    _, frame_count, size, _ = create_clip("x3d").shape
    return create_x3d(input_clip_length=frame_count, input_crop_size=size, head_activation=None)


_FACTORIES = {
    "c3d": _create_c3d,
    "i3d": _create_i3d,
    "r2plus1d": _create_r2plus1d,
    "x3d": _create_x3d,
}


def run_pytorch_backbone(backbone):
    """Returns the parameter count and the logits. Layers are indexed in execution order."""
    import torch
    from torch import nn

    network = _FACTORIES[backbone]().eval()
    rgb_clip = torch.tensor(create_clip(backbone))[:, None].repeat(1, 3, 1, 1, 1)
    executed_layers = []
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.Linear | nn.BatchNorm3d):
            layer.register_forward_hook(lambda layer, *_: executed_layers.append(layer))
    with torch.no_grad():
        network(rgb_clip)
        for layer_index, layer in enumerate(executed_layers):
            if isinstance(layer, nn.BatchNorm3d):
                layer.eps = 1e-5
                tensors = {
                    "scale": layer.weight,
                    "mean": layer.running_mean,
                    "var": layer.running_var,
                }
            else:
                flax_axes = (*range(2, layer.weight.ndim), 1, 0)
                tensors = {"kernel": layer.weight.permute(flax_axes)}
            for name, tensor in {**tensors, "bias": layer.bias}.items():
                if tensor is not None:
                    tensor.copy_(torch.tensor(create_weights(name, layer_index, tensor.shape)))
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        return parameter_count, network(rgb_clip).ravel().numpy()


if __name__ == "__main__":
    for backbone in sys.argv[1:] or _FACTORIES:
        parameter_count, logits = run_pytorch_backbone(backbone)
        first_logits = ", ".join(f"{logit:.5g}" for logit in logits[:5])
        print(f'"{backbone}": ({parameter_count:_}, [{first_logits}]),')
