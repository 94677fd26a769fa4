"""The key-frame method: frames ranked by SSIM, classified by a 3D ResNeXt-101.

    depthjax train --config=keyframes --dataset=msr_action3d --protocol=odd_even_all --data=DIR

On one core, training takes about half an hour and reaches about 92%; see docs/results.md.

`keyframes:paper` has the paper's values. The default keeps its ranking and its network, and
differs as follows:

- Images are 32 px crops of the performer with static pixels attenuated, not 112 px of the frame.
- The network receives 16 of the 24 key frames, with random temporal cropping, time warping and
  image distortion. Testing averages five fixed augmentations.
- The stem and the first stage are frozen, and the other residual branches are scaled down.
- It trains with AdamW for 80 epochs on a cosine schedule with label smoothing, not SGD for 100.
"""

from functools import partial

from ml_collections import ConfigDict

from depthjax.configs.common import base_config


def _create_base_config(**train: object) -> ConfigDict:
    config = base_config("keyframes", batch_size=16, **train)
    config.input = {
        "metric": "ssim",
        "k": 24,
        "framing": "frame",
        "size": 112,
        "supersample": 1,
        "still": 1.0,
    }
    config.augment = dict.fromkeys(
        ("crop", "warp", "zoom", "shift", "turn", "bend", "contrast", "hide"), 0.0
    )
    config.model = {
        "backbone": "resnet3d",
        "weights": "timm/resnext50_32x4d.a1h_in1k",
        "input_scale": "",
        "depth": 101,
        "cardinality": 32,
        "width": 64,
        "frames": 0,
        "test_views": 1,
        "frozen_parts": 0,
        "residual_gain": 1.0,
        "dropout": 0.0,
    }
    return config


def paper(dataset: str = "") -> ConfigDict:
    """Returns the paper's config, whose protocol depends on `dataset`."""
    config = _create_base_config(
        epochs=100,
        optimizer="sgd",
        momentum=0.9,
        learning_rate=1e-3,
        schedule="steps",
        decay_every=20,
        decay_factor=0.9,
    )
    config.data.protocol = "odd_even_all" if dataset == "msr_action3d" else ""
    config.calibration.mirror = False
    return config


def get_config() -> ConfigDict:
    """Returns the default config."""
    config = _create_base_config(
        epochs=80,
        min_steps_per_epoch=3,
        learning_rate=3e-3,
        weight_decay=0.05,
        label_smoothing=0.1,
        bfloat16="accelerators",
    )
    config.input.update(framing="performer", size=32, supersample=2, still=0.4)
    config.augment.update(
        crop=0.2, warp=0.4, zoom=0.3, shift=0.1, turn=0.2, bend=0.03, contrast=0.3, hide=1.0
    )
    config.model.update(frames=16, test_views=5, frozen_parts=2, residual_gain=0.2, dropout=0.2)
    config.calibration.update(temperature=0.9, strictness=0.5)
    return config


def get_resnet101_config(dataset: str = "") -> ConfigDict:
    """Returns the default config with ResNet-101, which has no grouped convolutions."""
    config = get_config()
    config.model.update(cardinality=1, weights="timm/resnet50.a1_in1k")
    return config


def get_pretrain_config(dataset: str = "") -> ConfigDict:
    """Returns the config that pretrains on 200 rendered actions, for use with `--init_from`."""
    config = get_config()
    config.data.dataset = "rendered_actions"
    config.train.epochs = 8
    return config


def _create_backbone_config(backbone: str, learning_rate: float, dataset: str = "") -> ConfigDict:
    """Returns the default config with another network of the paper's figure 5, not pretrained.

    Most have slower steps, so they train for half as many epochs, with weaker augmentation.
    """
    config = get_config()
    config.model = {"backbone": backbone, "frames": 16, "test_views": 5, "dropout": 0.2}
    config.augment.update(zoom=0.22, shift=0.08, turn=0.15, bend=0.02)
    config.train.update(epochs=40, batch_size=8, learning_rate=learning_rate)
    return config


_LEARNING_RATES = {"c3d": 2e-4, "i3d": 2e-3, "r2plus1d": 1e-3, "x3d": 3e-3, "fcnn": 3e-3}
VARIANTS = {
    "paper": paper,
    "resnet101": get_resnet101_config,
    "pretrain": get_pretrain_config,
    **{
        name: partial(_create_backbone_config, name, rate) for name, rate in _LEARNING_RATES.items()
    },
}
