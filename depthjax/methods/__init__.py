"""Recognition methods, one per module: each defines its views, model and augmentation."""

import pkgutil
from functools import lru_cache
from typing import TYPE_CHECKING

from ml_collections import ConfigDict, FrozenConfigDict

from depthjax.configs import check_config_field, method_code
from depthjax.errors import ConfigError

if TYPE_CHECKING:
    from depthjax.methods.base import Method

# Resolved on first use, so that a run imports only its method's dependencies.
METHODS = {
    "compact": "depthjax.methods.compact:CompactMethod",
    "fourstream": "depthjax.methods.fourstream:FourStreamMethod",
    "keyframes": "depthjax.methods.keyframes:KeyFrameMethod",
}
COMPILED_CACHE_SIZE = 8  # the maximum number of entries in each cache of jitted functions
_NETWORK_CONFIG_FIELDS = ("method", "input", "model", "joints", "augment")


def create_method(config: ConfigDict) -> "Method":
    """Instantiates the config file's `METHOD`, or else the method that `config.method` names."""
    from depthjax.methods.base import Method  # imports JAX, which the views must not need

    if method_code.CODE_FIELD not in config:
        expectation = f"one of {', '.join(METHODS)}, unless the config file defines METHOD"
        check_config_field(config.method in METHODS, "method", expectation, config.method)
        return pkgutil.resolve_name(METHODS[config.method])(config)
    method_class = method_code.get_defined_method(config[method_code.CODE_FIELD])
    if not (isinstance(method_class, type) and issubclass(method_class, Method)):
        raise ConfigError(
            f"A config file's METHOD must be a subclass of Method, got {method_class!r}."
        )
    if abstract_names := method_class.__abstractmethods__:
        raise ConfigError(f"{method_class.__name__} must define {min(abstract_names)}().")
    return method_class(config)


def get_shared_method(method: "Method") -> "Method":
    """Returns one instance for all methods with the same model and inputs, as a jit cache key.

    Its config has only the fields that determine the network. A custom method may read any field,
    so it is returned unchanged.
    """
    config = method.config
    if method_code.CODE_FIELD in config:
        return method
    fields = {name: config[name] for name in _NETWORK_CONFIG_FIELDS if name in config}
    return _create_cached_method(FrozenConfigDict(fields))


_create_cached_method = lru_cache(COMPILED_CACHE_SIZE)(create_method)
