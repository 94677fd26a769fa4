"""The fields that every config has. docs/configs.md describes each."""

from typing import Any

from ml_collections import ConfigDict


def base_config(method: str, **train: Any) -> ConfigDict:
    """Returns an unlocked config with the common fields, to which a method adds its sections.

    Args:
        method: The name of a shipped method, or any name if the config file defines `METHOD`.
        **train: Values for existing fields of the `train` section.
    """
    config = ConfigDict(
        {
            "name": method,
            "method": method,
            "seed": 0,
            "init_from": "",
            "data": {
                "dataset": "",
                "path": "",
                "protocol": "",
                "folds": 0,
                "train_subjects": "",
                "validation_subjects": "",
                "remove_background": True,
                "body": "auto",
            },
            "train": {
                "epochs": 100,
                "min_steps_per_epoch": 1,
                "batch_size": 16,
                "optimizer": "adamw",
                "learning_rate": 1e-3,
                "schedule": "cosine",
                "decay_every": 20,
                "decay_factor": 0.9,
                "momentum": 0.9,
                "weight_decay": 0.0,
                "label_smoothing": 0.0,
                "mixup": 0.0,
                "bfloat16": "never",
            },
            "calibration": {
                "temperature": 1.0,
                "strictness": 0.25,
                "passers_by": 6,
                "mirror": True,
            },
            "runtime": {"memory_budget_mb": 512, "checkpoint_seconds": 120.0, "cpu_devices": 1},
        }
    )
    with config.train.lock().ignore_type():
        config.train.update(train)
    return config.unlock()
