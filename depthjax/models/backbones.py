"""The registries of the image and video backbones that a config can name."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from depthjax.configs import check_config_field
from depthjax.models.c3d import C3D
from depthjax.models.converters.densenet import convert_densenet
from depthjax.models.converters.resnet3d import (
    INPUT_SCALES,
    convert_resnet3d,
    scale_residual_branches,
)
from depthjax.models.converters.resnetv2 import convert_resnetv2
from depthjax.models.converters.weight_files import read_weights
from depthjax.models.densenet import DenseNet
from depthjax.models.fcnn import FCNN
from depthjax.models.i3d import I3D
from depthjax.models.layers3d import VideoNetwork
from depthjax.models.r2plus1d import R2Plus1D
from depthjax.models.resnet3d import BLOCK_COUNTS_BY_DEPTH, ResNet3D
from depthjax.models.resnetv2 import ResNetV2
from depthjax.models.x3d import X3D
from depthjax.structures import Tree


class ImageBackbone(NamedTuple):
    """A frozen network from (B, H, W) grayscale images to features, named by `input.extractor`."""

    network: DenseNet | ResNetV2
    convert_tensors: Callable[..., Tree]
    default_source: str  # the Hugging Face repository of its ImageNet weights

    def load_weights(self, source: str = "") -> Tree:
        """Reads and converts the weights in `source`, a file or a Hugging Face repository."""
        tensors = read_weights(source or self.default_source)
        return self.convert_tensors(tensors, self.network.block_sizes)


class VideoBackbone:
    """A network from (B, T, H, W) grayscale clips to logits, named by `model.backbone`.

    The constructor takes the config's `model` section, and raises `ConfigError` for invalid values.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.config = config

    def create_model(self, num_classes: int, dtype: DTypeLike) -> nn.Module:
        """Returns the Flax module, with matmul operands in `dtype`."""
        raise NotImplementedError

    def load_pretrained(self, variables: Tree) -> Tree:
        """Returns random `variables` with any pretrained weights loaded, except the classifier."""
        return variables

    def is_trainable(self, module_name: str) -> bool:
        """Returns whether training updates the top-level module of this name."""
        return True


class RandomInitBackbone(VideoBackbone):
    """A backbone that has no pretrained weights."""

    def __init__(self, network_class: type[VideoNetwork], config: ConfigDict) -> None:
        super().__init__(config)
        self._network_class = network_class
        weights = config.get("weights")  # the shipped configs of these backbones omit the field
        check_config_field(not weights, "model.weights", f"empty for {config.backbone}", weights)

    def create_model(self, num_classes: int, dtype: DTypeLike) -> nn.Module:
        return self._network_class(num_classes, self.config.dropout, dtype)


class ResNet3DBackbone(VideoBackbone):
    """`ResNet3D`, optionally from a 2D or a 3D checkpoint and with its first stages frozen."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        depth, frozen_parts, input_scale = config.depth, config.frozen_parts, config.input_scale
        check_config_field(
            depth in BLOCK_COUNTS_BY_DEPTH,
            "model.depth",
            f"one of {tuple(BLOCK_COUNTS_BY_DEPTH)}",
            depth,
        )
        check_config_field(
            0 <= frozen_parts <= 5, "model.frozen_parts", "from 0 to 5", frozen_parts
        )
        check_config_field(
            input_scale in ("", *INPUT_SCALES),
            "model.input_scale",
            f"empty, or one of {', '.join(INPUT_SCALES)}",
            input_scale,
        )

    def create_model(self, num_classes: int, dtype: DTypeLike) -> nn.Module:
        fields = ("depth", "cardinality", "width", "frozen_parts", "dropout")
        return ResNet3D(num_classes, **{name: self.config[name] for name in fields}, dtype=dtype)

    def load_pretrained(self, variables: Tree) -> Tree:
        config = self.config
        if config.weights:
            tensors = read_weights(config.weights)
            variables = convert_resnet3d(tensors, variables, config.depth, config.input_scale)
        else:
            check_config_field(
                config.frozen_parts == 0,
                "model.frozen_parts",
                "0 without model.weights",
                config.frozen_parts,
            )
        return scale_residual_branches(variables, config.residual_gain, self.is_trainable)

    def is_trainable(self, module_name: str) -> bool:
        frozen_prefixes = tuple(f"stage{index}" for index in range(self.config.frozen_parts))
        return not module_name.startswith(frozen_prefixes)


IMAGE_BACKBONES = {
    "densenet121": ImageBackbone(
        DenseNet((6, 12, 24, 16)), convert_densenet, "timm/densenet121.tv_in1k"
    ),
    "densenet169": ImageBackbone(
        DenseNet((6, 12, 32, 32)), convert_densenet, "timm/densenet169.tv_in1k"
    ),
    "resnet101v2": ImageBackbone(
        ResNetV2((3, 4, 23, 3)), convert_resnetv2, "timm/resnetv2_101.a1h_in1k"
    ),
}
VIDEO_BACKBONES: dict[str, Callable[[ConfigDict], VideoBackbone]] = {
    "resnet3d": ResNet3DBackbone,
    "c3d": partial(RandomInitBackbone, C3D),
    "i3d": partial(RandomInitBackbone, I3D),
    "r2plus1d": partial(RandomInitBackbone, R2Plus1D),
    "x3d": partial(RandomInitBackbone, X3D),
    "fcnn": partial(RandomInitBackbone, FCNN),
}
