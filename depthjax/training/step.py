"""The data-parallel training step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import logging
from ml_collections import ConfigDict

from depthjax import kernels
from depthjax.errors import ConfigError
from depthjax.models.layers import DEVICE_AXIS
from depthjax.structures import Example, Tree


class TrainState(NamedTuple):
    """The arrays that the step receives and returns, replicated on all devices."""

    params: Tree
    batch_stats: Tree
    optimizer_state: Any
    statistics: Tree  # never changes; as a constant it would enlarge the compiled step


class Batch(NamedTuple):
    """Training rows. Outside the step, each array has the leading axes (device, row)."""

    rows: Example
    labels: np.ndarray
    sample_indices: np.ndarray  # each row's index among all samples of the run, for its RNG key


class StepOutput(NamedTuple):
    """The auxiliary results of a loss function."""

    accuracy: jax.Array
    batch_stats: Tree


class Objective(NamedTuple):
    """Defines what the training loop optimizes."""

    config: ConfigDict  # the loop reads its `train` and `runtime` sections
    # From the variables, the input statistics and one device's shard of a batch.
    compute_loss: Callable[[Tree, Tree, Batch], tuple[jax.Array, StepOutput]]
    is_trainable: Callable[[str], bool]  # from a top-level module's name


def choose_device_count(batch_size: int, available_count: int) -> int:
    """Returns the largest number of local devices that divides the batch, which is never padded."""
    if jax.process_count() > 1:
        if batch_size % jax.device_count():
            raise ConfigError(
                f"train.batch_size must be a multiple of the job's {jax.device_count()} devices, "
                f"got {batch_size}."
            )
        return available_count
    device_count = max(count for count in range(1, available_count + 1) if batch_size % count == 0)
    if device_count < available_count:
        logging.warning(
            "Using %d of %d devices, because their number must divide train.batch_size=%d.",
            device_count,
            available_count,
            batch_size,
        )
    return device_count


def replicate_state(state: TrainState, device_count: int) -> TrainState:
    """Returns `state` with the sharding of the step's result, so that the step compiles once."""
    if jax.process_count() > 1:
        return state
    return jax.device_put(state, create_sharding(device_count))


def create_sharding(device_count: int, *axes: str) -> jax.NamedSharding:
    """Returns a sharding that replicates an array or, with the axis `DEVICES`, splits axis 0."""
    mesh = jax.sharding.Mesh(jax.local_devices()[:device_count], DEVICE_AXIS)
    return jax.NamedSharding(mesh, jax.P(*axes))


def create_step(
    objective: Objective, optimizer: optax.GradientTransformation
) -> Callable[[TrainState, Batch, np.ndarray], tuple[TrainState, jax.Array]]:
    """Returns a pmapped function from (state, batch, flags) to the next state and a summary.

    `flags` has the shape (device, F). The summary is the loss, the accuracy and the F flags, each
    averaged over the devices of all processes, which lets processes agree on saving and stopping.
    """

    def update_state(
        state: TrainState, batch: Batch, flags: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        def compute_loss(params: Tree) -> tuple[jax.Array, StepOutput]:
            variables = {"params": params, "batch_stats": state.batch_stats}
            return objective.compute_loss(variables, state.statistics, batch)

        (loss, output), grads = jax.value_and_grad(compute_loss, has_aux=True)(state.params)
        accuracy, batch_stats = output
        summary = jnp.concatenate([jnp.stack([loss, accuracy]), flags])
        if (
            jax.lax.axis_size(DEVICE_AXIS) > 1
        ):  # on one device, pmean would still copy every gradient
            grads, batch_stats, summary = jax.lax.pmean((grads, batch_stats, summary), DEVICE_AXIS)
        updates, optimizer_state = optimizer.update(grads, state.optimizer_state, state.params)
        params = optax.apply_updates(state.params, updates)
        return TrainState(params, batch_stats, optimizer_state, state.statistics), summary

    def train_step(*arguments: Any) -> tuple[TrainState, jax.Array]:
        with kernels.use_full_precision():
            return update_state(*arguments)

    return jax.pmap(train_step, DEVICE_AXIS, in_axes=(None, 0, 0), out_axes=None, donate_argnums=0)
