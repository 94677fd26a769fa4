"""Resolves a config name, overrides and a stored run into the config to train with."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import logging
from ml_collections import ConfigDict

from depthjax import configs
from depthjax.configs import check_config_field, flatten_config, method_code
from depthjax.configs.completion import add_missing_fields
from depthjax.datasets import get_builder_class
from depthjax.runs.metadata import RunMetadata, load_method_code, read_resumable_run, read_run
from depthjax.tracking.performers import BODY_MODES
from depthjax.training.optimizers import create_optimizer

# The fields that select clips, by their short names. Fine-tuning inherits all other fields.
_DATA_SHORTHANDS = {
    "dataset": "data.dataset",
    "data": "data.path",
    "protocol": "data.protocol",
    "folds": "data.folds",
    "train_subjects": "data.train_subjects",
    "validation_subjects": "data.validation_subjects",
}
# Short names for the fields that most runs set, as flags and as keywords.
SHORTHANDS = {**_DATA_SHORTHANDS, "seed": "seed", "init_from": "init_from"}
_BFLOAT16_MODES = ("never", "accelerators", "always")


def resolve_config(
    config: str | ConfigDict | None,
    fields: Mapping[str, Any],
    *,
    trust_code: bool,
    run_directory: Path | None = None,
) -> ConfigDict:
    """Returns a new, validated config for training.

    A config file or a `ConfigDict` sets all its fields explicitly. A shipped name, or no config,
    only provides defaults, and a stored run takes precedence over them.

    Args:
        config: A shipped name or a path, with an optional `:variant`, or a config. By default it
            is the config of the run to resume, else that of `init_from`, else `compact`.
        fields: Explicit values by dotted field, which take precedence over all others.
        trust_code: Lets a stored run execute its `method.py`.
        run_directory: Where the run will be stored. A run with a checkpoint there is resumed.
    """
    stored_run = read_resumable_run(run_directory) if run_directory else None
    if run_directory and stored_run and _selects_stored_config(config, stored_run.config):
        load_method_code(run_directory, stored_run, trust_code=trust_code)
        resolved = _resolve_resumed_config(stored_run, fields)
        logging.warning("Resuming %s with its stored config.", run_directory)
    else:
        resolved = _resolve_new_config(config, fields)
    if resolved.init_from:
        source_directory = Path(resolved.init_from)
        load_method_code(source_directory, read_run(source_directory), trust_code=trust_code)
    _validate_classifier_config(resolved)
    validate_training_config(resolved)
    return resolved


def validate_training_config(config: ConfigDict) -> None:
    """Checks the fields that the training loop reads, for a classifier or the body model."""
    train = config.train
    check_config_field(train.epochs >= 1, "train.epochs", "at least 1", train.epochs)
    check_config_field(train.batch_size >= 2, "train.batch_size", "at least 2", train.batch_size)
    check_config_field(
        train.learning_rate > 0, "train.learning_rate", "above 0", train.learning_rate
    )
    check_config_field(0 <= train.mixup <= 1, "train.mixup", "from 0 to 1", train.mixup)
    _check_choice("train.bfloat16", train.bfloat16, _BFLOAT16_MODES)
    check_config_field(0 <= config.seed < 2**32, "seed", "from 0 to 2**32 - 1", config.seed)
    create_optimizer(train, 1, bool)  # validates train.optimizer and train.schedule


def _validate_classifier_config(config: ConfigDict) -> None:
    _check_choice("data.body", config.data.body, BODY_MODES)
    temperature = config.calibration.temperature
    check_config_field(temperature > 0, "calibration.temperature", "above 0", temperature)
    for name, maximum in (("strictness", 1), ("passers_by", 100)):
        value = config.calibration[name]
        check_config_field(
            0 <= value <= maximum, f"calibration.{name}", f"from 0 to {maximum}", value
        )


def _check_choice(field: str, value: str, choices: tuple[str, ...]) -> None:
    check_config_field(value in choices, field, f"one of {', '.join(choices)}", value)


def _is_shipped_name(config: str | ConfigDict) -> bool:
    return isinstance(config, str) and configs.split_variant(config)[0] in configs.SHIPPED_CONFIGS


def _selects_stored_config(config: str | ConfigDict | None, stored: ConfigDict) -> bool:
    """Returns whether `config` is absent, or the shipped name that `stored` was created from."""
    if config is None or config == "":
        return True
    if not _is_shipped_name(config) or method_code.CODE_FIELD in stored:
        return False
    shipped = configs.load_config(str(config))
    return (shipped.name, shipped.method) == (stored.name, stored.method)


def _resolve_resumed_config(stored_run: RunMetadata, fields: Mapping[str, Any]) -> ConfigDict:
    """Applies `fields` to the stored config. `create_or_resume_run` rejects any that conflict."""
    stored_dataset = stored_run.config.data.dataset
    # A path, with no data set named, replaces generated data by the user's clips.
    if fields.get("data.path") and get_builder_class(stored_dataset).IS_SYNTHETIC:
        fields = {"data.dataset": "", **fields}
    # The stored path and protocol are valid for the stored data set only.
    if fields.get("data.dataset", stored_dataset) != stored_dataset:
        fields = {"data.path": "", "data.protocol": "", **fields}
    return _copy_with_overrides(_get_requested_config(stored_run), fields)


def _resolve_new_config(config: str | ConfigDict | None, fields: Mapping[str, Any]) -> ConfigDict:
    if isinstance(config, ConfigDict):
        return _copy_with_overrides(config, fields)
    if config is None and fields.get("init_from"):
        source_config = _get_requested_config(read_run(Path(fields["init_from"])))
        defaults = dict(flatten_config(configs.load_config()))
        default_data = {field: defaults[field] for field in _DATA_SHORTHANDS.values()}
        return _copy_with_overrides(source_config, {**default_data, **fields})
    spec = config or configs.DEFAULT_CONFIG
    loaded = configs.load_config(spec, fields)
    if loaded.init_from and _is_shipped_name(spec):
        input_fields = _get_inherited_input_fields(spec, read_run(Path(loaded.init_from)).config)
        return _copy_with_overrides(loaded, {**input_fields, **fields})
    return loaded


def _get_inherited_input_fields(spec: str, source_config: ConfigDict) -> dict[str, Any]:
    """Returns the source run's `input.*` fields, except those that the variant in `spec` sets."""
    requested = configs.load_config(spec)
    if source_config.method != requested.method or method_code.CODE_FIELD in source_config:
        return {}
    defaults = configs.load_config(configs.split_variant(spec)[0])
    return {
        f"input.{name}": value
        for name, value in source_config.input.items()
        if name in requested.input and requested.input[name] == defaults.input[name]
    }


def _get_requested_config(run: RunMetadata) -> ConfigDict:
    """Returns a run's config as it was before training inferred `data.body`."""
    return _copy_with_overrides(run.config, {"data.body": "auto"} if run.body_inferred else {})


def _copy_with_overrides(config: ConfigDict, fields: Mapping[str, Any]) -> ConfigDict:
    result = copy.deepcopy(config)
    with result.unlocked():
        add_missing_fields(result)
    for field, value in fields.items():
        configs.override_field(result, field, value)
    return result
