"""Creates the optimizer and the learning-rate schedule from a config's `train` section."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from depthjax.configs import check_config_field
from depthjax.models.layers import CLASSIFIER, DEVICE_AXIS

_WARMUP_FRACTION = 1 / 7
_MIN_MUON_DIMENSION = 16


def create_schedule(train: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    """Returns the learning rate as a function of the zero-based step."""
    rate = train.learning_rate
    if train.schedule == "cosine":
        step_count = train.epochs * steps_per_epoch
        warmup_steps = int(step_count * _WARMUP_FRACTION)
        return optax.warmup_cosine_decay_schedule(rate / 20, rate, warmup_steps, step_count)
    if train.schedule == "steps":
        decay_steps = train.decay_every * steps_per_epoch
        return optax.exponential_decay(rate, decay_steps, train.decay_factor, staircase=True)
    check_config_field(
        train.schedule == "constant", "train.schedule", "cosine, steps or constant", train.schedule
    )
    return optax.constant_schedule(rate)


def create_optimizer(
    train: ConfigDict, steps_per_epoch: int, is_trainable: Callable[[str], bool]
) -> optax.GradientTransformation:
    """Returns the optimizer, which updates the top-level modules whose name `is_trainable`."""
    schedule = create_schedule(train, steps_per_epoch)
    decay = train.weight_decay
    factories = {
        "adamw": lambda: optax.adamw(schedule, weight_decay=decay, mask=_create_kernel_mask),
        "adamax": lambda: optax.adamaxw(
            schedule, eps=1e-7, weight_decay=decay, mask=_create_kernel_mask
        ),
        "sgd": lambda: optax.chain(
            optax.add_decayed_weights(decay, _create_kernel_mask),
            optax.sgd(schedule, train.momentum),
        ),
        "muon": lambda: _shard_updates(
            optax.contrib.muon(
                schedule,
                ns_steps=4,
                beta=train.momentum,
                weight_decay=decay,
                consistent_rms=0.2,
                muon_weight_dimension_numbers=_get_muon_dimensions,
            )
        ),
    }
    choices = f"one of {', '.join(factories)}"
    check_config_field(train.optimizer in factories, "train.optimizer", choices, train.optimizer)
    return optax.partition(
        {True: factories[train.optimizer](), False: optax.set_to_zero()},
        lambda params: {name: is_trainable(name) for name in params},
    )


def _shard_updates(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Wraps `optimizer` so that each device computes one shard of each stack of matrices."""

    def compute_updates(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        device_count = jax.lax.axis_size(DEVICE_AXIS)
        if device_count == 1:
            return optimizer.update(grads, state, params)

        def take_shard(array: jax.Array) -> jax.Array:
            if array.ndim < 3 or len(array) % device_count:
                return array
            return array.reshape(device_count, -1, *array.shape[1:])[
                jax.lax.axis_index(DEVICE_AXIS)
            ]

        def gather_shards(shard: jax.Array, grad: jax.Array) -> jax.Array:
            if shard.shape == grad.shape:
                return shard
            return jax.lax.all_gather(shard, DEVICE_AXIS, tiled=True)

        # XLA eliminates the unused result of each call, and the unsharded state is cheap.
        update_shards, _ = optimizer.update(*jax.tree.map(take_shard, (grads, state, params)))
        updates = jax.tree.map(gather_shards, update_shards, grads)
        _, next_state = optimizer.update(grads, state, params)
        return updates, next_state

    return optax.GradientTransformation(optimizer.init, compute_updates)


def _is_kernel(path: Any) -> bool:
    return path[-1].key.endswith("kernel")


def _create_kernel_mask(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: _is_kernel(path), params)


def _get_muon_dimensions(params: Any) -> Any:
    """Selects the matrices between hidden layers for Muon. Adam updates the other parameters."""

    def get_dimensions(path: Any, value: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_hidden = _is_kernel(path) and CLASSIFIER not in jax.tree_util.keystr(path)
        if not is_hidden or min(value.shape[-2:]) < _MIN_MUON_DIMENSION:
            return None
        return optax.contrib.MuonDimensionNumbers(value.ndim - 2, value.ndim - 1)

    return jax.tree.map_with_path(get_dimensions, params)
