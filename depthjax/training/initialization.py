"""Creates the model that training starts from."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from depthjax.configs import flatten_config, method_code
from depthjax.datasets.splits import ClipInfo
from depthjax.errors import RunMismatchError
from depthjax.inference.trained_run import TrainedRun
from depthjax.methods import COMPILED_CACHE_SIZE, get_shared_method
from depthjax.methods.base import Method
from depthjax.models.layers import CLASSIFIER
from depthjax.structures import Example, Tree
from depthjax.training.examples import ExampleStore


def initialize_model(
    examples: ExampleStore,
    clips: Sequence[ClipInfo],
    num_classes: int,
    source_run: TrainedRun | None,
) -> Tree:
    """Returns the initial `params`, `batch_stats` and input `statistics`.

    With a `source_run`, all but the classifier layer are copied from it. Otherwise the statistics
    are computed from `clips`, and the variables are random or the method's pretrained ones.
    """
    method = examples.method
    if source_run:
        statistics = jax.device_get(source_run.model["statistics"])
    else:
        statistics = method.statistics(examples[clip] for clip in clips)

    # This generator compiles much faster than the default one when there are many layers.
    key = jax.random.key(method.config.seed, impl="rbg")
    initializer = _create_initializer(get_shared_method(method), num_classes)
    variables = jax.device_get(initializer(key, method.test_row(examples[clips[0]]), statistics))
    if source_run:
        new_views = method.views().keys() - source_run.method.views().keys()
        variables = _copy_source_variables(variables, source_run, new_views)
    else:
        variables = method.pretrained(variables)
    return {**variables, "statistics": statistics}


def check_source_run(method: Method, source_run: TrainedRun) -> None:
    """Raises `RunMismatchError` unless `source_run` has the same method, `input.*` and views."""
    requested = dict(flatten_config(method.config))
    stored = dict(flatten_config(source_run.method.config))
    requested["views"] = _describe_views(method, method)
    stored["views"] = _describe_views(source_run.method, method)
    input_fields = [name for name in requested if name.startswith("input.")]
    for field in ["method", *input_fields, "views"]:
        if requested[field] != stored.get(field):
            raise RunMismatchError(
                f"Cannot initialize from {source_run.directory}: {field} must be "
                f"{stored.get(field)!r} as in that run, got {requested[field]!r}. Omit --config "
                "to use that run's config."
            )


def _describe_views(method: Method, requested_method: Method) -> Any:
    """Returns the views of `method`, in the form in which `requested_method` compares them."""
    views: Any = method.views()
    if requested_method.config.method == "compact":  # its joints view depends on the data
        views = views.get("points")
    # View classes from two config files are never equal.
    return repr(views) if method_code.CODE_FIELD in requested_method.config else views


@lru_cache(COMPILED_CACHE_SIZE)
def _create_initializer(method: Method, num_classes: int) -> Callable[..., Tree]:
    @jax.jit
    def initialize_variables(key: jax.Array, row: Example, statistics: Tree) -> Tree:
        inputs = method.test_inputs(row, statistics)
        model = method.model(num_classes, np.float32)
        return {"batch_stats": {}, **model.init(key, inputs, train=False, keys=None)}

    return initialize_variables


def _copy_source_variables(initial: Tree, source_run: TrainedRun, new_views: set[str]) -> Tree:
    """Replaces the `initial` variables, except the classifier layer and those of `new_views`."""
    source_variables = traverse_util.flatten_dict(jax.device_get(source_run.model))
    variables = traverse_util.flatten_dict(initial)
    for path, value in variables.items():
        is_new_view = path[1] in new_views  # a network branch has the name of its view
        if CLASSIFIER in path or is_new_view:
            continue
        if path not in source_variables or source_variables[path].shape != value.shape:
            raise RunMismatchError(
                f"Cannot initialize from {source_run.directory}: its model has no variable "
                f"{'.'.join(path)} of shape {value.shape}."
            )
        variables[path] = source_variables[path]
    return {"batch_stats": {}, **traverse_util.unflatten_dict(variables)}
