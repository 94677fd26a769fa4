"""Executes config files. A run stores the source of one that defines `METHOD`, for prediction.

Code is executed only if the user passes its file, has trained with it, or sets `trust_code`.
"""

import ast
import hashlib
import sys
from pathlib import Path
from types import ModuleType

from depthjax.errors import ConfigError, UntrustedCodeError
from depthjax.utils.filesystem import get_cache_directory, get_cache_root

CODE_FIELD = "method_code"  # the config field with the source; absent without a `METHOD`
_TRUSTED_DIRECTORY = "trusted"  # in the cache, with one empty file per trusted source


def execute_config_source(source: str, path: Path) -> ModuleType:
    """Executes `source` as a new module. `path` is its `__file__`, and appears in tracebacks."""
    module = ModuleType(_get_module_name(source))
    vars(module).update(__file__=str(path), __source__=source)
    code = compile(source, path, "exec")
    sys.modules[module.__name__] = module  # dataclasses, and therefore Flax, look it up there
    try:
        exec(code, vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise
    return module


def execute_if_trusted(source: str, path: Path, *, trust_code: bool) -> None:
    """Executes the source that a run stores in `path`, or raises `UntrustedCodeError`."""
    if _get_module_name(source) in sys.modules:
        return
    if not (trust_code or _is_marked_trusted(source)):
        raise UntrustedCodeError(
            f"This run contains code that you have not trained with on this machine. Review "
            f"{path}; to execute it, pass --trust_code (trust_code=True in Python)."
        )
    execute_config_source(source, path)


def mark_trusted(source: str) -> None:
    """Records in the cache that runs with exactly this source load without `trust_code`."""
    (get_cache_directory(_TRUSTED_DIRECTORY) / _get_module_name(source)).touch()


def get_defined_method(source: str) -> object:
    """Returns the `METHOD` of a source that is already executed. Never executes code."""
    module = sys.modules.get(_get_module_name(source))
    if module is None:
        raise ConfigError("This config's code has not been executed; load it with load_config.")
    return getattr(module, "METHOD", None)


def normalize_method_source(source: str) -> list[str]:
    """Returns the source's statements in a form that ignores comments and formatting.

    `get_config` is omitted, because its result is compared field by field.
    """
    statements = ast.parse(source).body
    return [ast.dump(node) for node in statements if getattr(node, "name", "") != "get_config"]


def _is_marked_trusted(source: str) -> bool:
    try:
        return (get_cache_root() / _TRUSTED_DIRECTORY / _get_module_name(source)).exists()
    except OSError:
        return False


def _get_module_name(source: str) -> str:
    return f"_config_{hashlib.sha256(source.encode()).hexdigest()}"
