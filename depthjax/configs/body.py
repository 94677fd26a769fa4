"""The training config of the shipped body model.

    depthjax train_body --data=BVH_DIRECTORY --workdir=RUN

docs/body.md states its training time and accuracy.
"""

from ml_collections import ConfigDict

from depthjax.configs.common import base_config


def get_config() -> ConfigDict:
    """Returns the config that `depthjax train_body` uses."""
    defaults = base_config(
        "body",
        epochs=172,
        min_steps_per_epoch=100,
        batch_size=16,
        optimizer="muon",
        learning_rate=0.004,
        weight_decay=0.08,
        momentum=0.93,
    )
    return ConfigDict(
        {
            "name": "body",
            "seed": 0,
            "networks": "detector,estimator,pose",  # any others are copied from the active model
            "uses_of_a_scene": 3,  # detector samples per rendered scene, on average
            "train": defaults.train,
            "runtime": defaults.runtime,
        }
    )
