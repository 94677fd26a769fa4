"""Loads a config by shipped name or path, and applies overrides to it."""

import ast
import difflib
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depthjax.configs import method_code
from depthjax.configs.completion import add_missing_fields
from depthjax.errors import ConfigError

DEFAULT_CONFIG = "compact"
SHIPPED_CONFIGS = ("compact", "fourstream", "keyframes")
_SHIPPED_DIRECTORY = Path(__file__).parent


def load_config(
    spec: str = DEFAULT_CONFIG, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Executes a config file, and returns its config, locked against new fields.

    Args:
        spec: A shipped name or a path, with an optional `:variant`.
        overrides: Values by dotted field. A string is parsed as the type that the field has.
    """
    name, variant = split_variant(spec)
    path = _SHIPPED_DIRECTORY / f"{name}.py" if name in SHIPPED_CONFIGS else Path(name)
    if not path.is_file():
        raise ConfigError(
            f"The config must be a file or one of {', '.join(SHIPPED_CONFIGS)}, got '{name}'."
        )
    source = importlib.util.decode_source(path.read_bytes())
    namespace = vars(method_code.execute_config_source(source, path))
    if "get_config" not in namespace:
        raise ConfigError(f"{path} must define get_config().")
    variants = namespace.get("VARIANTS", {})
    if variant and variant not in variants:
        choices = ", ".join(variants) or "none"
        raise ConfigError(f"Unknown variant '{variant}' of {name}. Its variants: {choices}.")

    overrides = overrides or {}
    if variant:
        config = variants[variant](overrides.get("data.dataset", ""))
    else:
        config = namespace["get_config"]()
    with config.unlocked():
        config.name = f"{path.stem}-{variant}" if variant else path.stem
        if "METHOD" in namespace:
            config[method_code.CODE_FIELD] = source
        if "method" in config:  # the body model's config has none
            add_missing_fields(config)
    for field, value in overrides.items():
        override_field(config, field, value)
    return config.lock()


def split_variant(spec: str) -> tuple[str, str]:
    """Splits `NAME:variant` into the name and the variant, which is empty if there is none.

    A colon may also be part of a path, as after the letter of a Windows drive.
    """
    name, colon, variant = spec.rpartition(":")
    has_variant = bool(colon) and not set(variant) & set("/\\.")
    return (name, variant) if has_variant else (spec, "")


def check_config_field(condition: bool, field: str, expectation: str, actual: Any = None) -> None:
    """Raises `ConfigError` unless `condition` is true.

    Args:
        condition: Whether the field's value is valid.
        field: The dotted name of the field.
        expectation: The valid values, as the end of the sentence "The field must be ...".
        actual: The field's value, for the message.
    """
    if not condition:
        suffix = "" if actual is None else f", got {actual!r}"
        raise ConfigError(f"The config field {field} must be {expectation}{suffix}.")


def flatten_config(
    config: Mapping[str, Any] | ConfigDict, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yields the dotted name and the value of each field, with `prefix` before the name."""
    for key, value in config.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def override_field(config: ConfigDict, field: str, value: Any) -> None:
    """Sets an existing field by dotted name. A string is parsed as the type that the field has."""
    fields = dict(flatten_config(config))
    fields.pop(method_code.CODE_FIELD, None)
    if field not in fields:
        suffix = f".{field.split('.')[-1]}"
        suggestions = [name for name in fields if name.endswith(suffix)]
        suggestions = suggestions or difflib.get_close_matches(field, fields, n=1, cutoff=0.5)
        hint = f" Did you mean {suggestions[0]}?" if suggestions else ""
        raise ConfigError(f"Unknown config field '{field}'.{hint}")
    try:
        config.update_from_flattened_dict({field: _convert_value(value, fields[field])})
    except (ValueError, TypeError, SyntaxError) as error:
        raise ConfigError(
            f"The config field {field} must be a value like {fields[field]!r}, got {value!r}."
        ) from error


def _convert_value(value: Any, template: Any) -> Any:
    """Converts `value` to the type of `template`. Of the number types, only int widens to float."""
    if isinstance(template, str):
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if isinstance(value, str):
        value = ast.literal_eval(value.capitalize() if isinstance(template, bool) else value)
    if isinstance(template, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        item_template = template[0] if template else 0
        return tuple(_convert_value(item, item_template) for item in items)
    if type(value) is not type(template) and (type(value), type(template)) != (int, float):
        raise TypeError
    return type(template)(value)
