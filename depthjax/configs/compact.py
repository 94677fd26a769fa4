"""The compact method: networks on point clouds and joints, with one config for all data sets.

    depthjax train --dataset=msr_action3d --data=DIR

On two cores, training takes two to four minutes and reaches about 96%; see docs/results.md.
"""

from ml_collections import ConfigDict

from depthjax.configs.common import base_config


def get_config() -> ConfigDict:
    """Returns the default config."""
    config = base_config(
        "compact",
        epochs=200,
        min_steps_per_epoch=3,
        batch_size=32,
        optimizer="muon",
        learning_rate=0.012,
        weight_decay=0.3,
        label_smoothing=0.1,
    )
    config.input = {"frames": 32, "points": 128}
    config.augment = {
        "crop": 0.2,
        "warp": 0.5,
        "turn": 0.5,
        "stretch": 0.25,
        "shift": 0.22,
        "gain": 0.8,
        "feature_dropout": 0.2,
        "mirror": False,
    }
    config.model = {
        "members": 4,
        "frames": 24,
        "points": 16,
        "point_width": 64,
        "width": 64,
        "dilations": (1, 2, 4),
        "channel_dropout": 0.15,
        "dropout": 0.4,
        "test_views": 4,
    }
    config.joints = {
        "members": 4,
        "frames": 12,
        "amplitude": 0.3,
        "wobble": 0.15,
        "bones": 0.12,
        "turn": 0.35,
        "depth": 0.3,
    }
    config.calibration.update(temperature=0.5, strictness=0.56)
    config.runtime.cpu_devices = 2
    return config
