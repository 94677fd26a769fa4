"""Adds the fields that a stored config, or a config file written from scratch, may lack.

Each value disables the feature that its field controls, so completion does not change what a config
computes. The migration of stored runs depends on these values: never change one.
`calibration.mirror` is the exception, because a stored open-set classifier does not read it.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from depthjax.configs.method_code import CODE_FIELD

_COMMON_FIELDS: dict[str, dict[str, Any]] = {
    "data": {"body": "auto"},
    "train": {"mixup": 0.0},
    "calibration": {"temperature": 1.0, "strictness": 0.25, "passers_by": 6, "mirror": True},
}
_METHOD_FIELDS: dict[str, dict[str, dict[str, Any]]] = {
    "compact": {
        "joints": {
            "members": 0,  # the other fields of this section have no effect without members
            "frames": 12,
            "amplitude": 0.3,
            "wobble": 0.15,
            "bones": 0.12,
            "turn": 0.35,
            "depth": 0.3,
        }
    },
    "fourstream": {
        "input": {"still": 1.0},
        "augment": {"copies": 0, "zoom": 0.0, "shift": 0.0, "turn": 0.0, "contrast": 0.0},
    },
    "keyframes": {
        "input": {"still": 1.0},
        "augment": {"turn": 0.0, "bend": 0.0, "hide": 0.0},
        "model": {"backbone": "resnet3d", "test_views": 1},
    },
}
_RESNET3D_FIELDS = {"model": {"input_scale": ""}}


def add_missing_fields(config: ConfigDict | dict[str, Any]) -> None:
    """Completes an unlocked classifier config in place, and keeps every value that it has."""
    _add_defaults(config, _COMMON_FIELDS)
    if CODE_FIELD in config:  # a custom method may pass a whole section as keyword arguments
        return
    _add_defaults(config, _METHOD_FIELDS.get(config["method"], {}))
    if config["method"] == "keyframes" and config["model"]["backbone"] == "resnet3d":
        _add_defaults(config, _RESNET3D_FIELDS)


def _add_defaults(
    config: ConfigDict | dict[str, Any], defaults: Mapping[str, Mapping[str, Any]]
) -> None:
    for section, fields in defaults.items():
        if section not in config:
            config[section] = {}
        for name, value in fields.items():
            if name not in config[section]:
                config[section][name] = value
