"""The four-stream method: DenseNet121 features, BLSTMs and attention.

    depthjax train --config=fourstream --dataset=msr_action3d --data=DIR

On one core, training takes about half an hour and reaches about 93%; see docs/results.md.

`fourstream:paper` has the paper's values. The default keeps its layers, their sizes and AdaMax, and
differs as follows:

- Images are 64 px crops of the performer, not 224 px of the whole frame, and the depth stream
  attenuates static pixels. Training also uses four augmented copies of each image.
- A clip is sampled at 20 steps of equal motion, with chunks of 7 frames. Training crops and warps
  that sequence instead of sliding windows along the clip, and testing uses all of it.
- Features are whitened to the 128 directions that augmentation changes least, and have a
  positional encoding.
- Attention is initialized to favor nearby steps, and the widest layers with small weights.
- Mixup, feature dropout, stream scaling, weight decay and label smoothing replace most dropout.
- It trains for 60 epochs in batches of 32 on a cosine schedule, not 500 of 64 at a constant rate.
"""

from ml_collections import ConfigDict

from depthjax.configs.common import base_config


def paper(dataset: str = "") -> ConfigDict:
    """Returns the paper's config, whose first dropout rate depends on `dataset`."""
    config = base_config(
        "fourstream",
        epochs=500,
        batch_size=64,
        optimizer="adamax",
        learning_rate=1e-3,
        schedule="constant",
    )
    config.input = {
        "extractor": "densenet121",
        "framing": "frame",
        "size": 224,
        "supersample": 1,
        "frames": 0,
        "length": 10,
        "stride": 1,
        "edge_pad": True,
        "bins": 32,
        "still": 1.0,
    }
    config.augment = {
        "window_steps": (3, 7, 10, 13),
        "crop": 0.0,
        "warp": 0.0,
        "feature_dropout": 0.0,
        "fade": 0.0,
        "copies": 0,
        "zoom": 0.0,
        "shift": 0.0,
        "turn": 0.0,
        "contrast": 0.0,
    }
    config.model = {
        "weights": "",
        "streams": "depth,xy,yz,xz",
        "feature_spread": 0.0,
        "window": 20,
        "lstm_units": 384,
        "heads": 2,
        "head_width": 72,
        "attention_first": False,
        "attention_focus": 0.0,
        "clock": 0.0,
        "init_scale": 1.0,
        "dense_units": 128,
        "dropout": (0.62 if dataset == "dha" else 0.6, 0.65, 0.65),
    }
    config.calibration.mirror = False
    return config


def get_config() -> ConfigDict:
    """Returns the default config."""
    config = paper()
    config.input.update(framing="performer", size=64, supersample=2, frames=21, length=7, still=0.4)
    config.augment.update(window_steps=(), crop=0.2, warp=0.4, feature_dropout=0.5, fade=0.5)
    config.augment.update(copies=4, zoom=0.22, shift=0.06, turn=0.15, contrast=0.3)
    config.model.update(
        feature_spread=0.05,
        clock=18.0,
        attention_focus=15.0,
        init_scale=0.1,
        dropout=(0.1, 0.1, 0.1),
    )
    config.train.update(
        epochs=60,
        batch_size=32,
        learning_rate=2e-3,
        schedule="cosine",
        weight_decay=1.0,
        label_smoothing=0.1,
        mixup=0.7,
        bfloat16="accelerators",
    )
    config.calibration.update(temperature=0.6, mirror=True)
    return config


VARIANTS = {"paper": paper}
