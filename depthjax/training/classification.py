"""The training objective of a classifier."""

from typing import Any

import jax
import numpy as np
import optax
from jax.typing import ArrayLike

from depthjax.kernels.precision import get_training_dtype
from depthjax.methods.base import Method
from depthjax.structures import Tree
from depthjax.training.step import Batch, Objective, StepOutput

_MIXUP_RNG_STREAM = 2**31  # folded into a row's dropout key


def create_classification_objective(method: Method, num_classes: int) -> Objective:
    """Returns the cross-entropy objective on the method's augmented inputs."""
    config = method.config
    model = method.model(num_classes, get_training_dtype(config.train.bfloat16))

    def create_row_keys(sample_index: ArrayLike) -> jax.Array:
        return jax.random.split(jax.random.fold_in(jax.random.key(config.seed), sample_index))

    def compute_loss(
        variables: Tree, statistics: Tree, batch: Batch
    ) -> tuple[jax.Array, StepOutput]:
        keys = jax.vmap(create_row_keys)(batch.sample_indices)
        augment_keys, dropout_keys = keys[:, 0], keys[:, 1]
        inputs = jax.vmap(method.augment, (0, 0, None))(augment_keys, batch.rows, statistics)
        targets = jax.nn.one_hot(batch.labels, num_classes)
        if config.train.mixup:
            inputs, targets = _apply_mixup((inputs, targets), config.train.mixup, dropout_keys)
        output, updated_variables = model.apply(
            variables,
            inputs,
            train=True,
            keys=dropout_keys,
            rngs={"dropout": dropout_keys[0]},
            mutable="batch_stats",
        )
        logits = output.logits  # type: ignore[union-attr]
        targets = optax.smooth_labels(targets, config.train.label_smoothing)
        accuracy = (logits.argmax(-1) == batch.labels).mean()
        cross_entropy = -(jax.nn.log_softmax(logits) * targets).sum(-1).mean()
        return cross_entropy, StepOutput(accuracy, updated_variables.get("batch_stats", {}))

    return Objective(config, compute_loss, method.is_trainable)


def _apply_mixup(rows: Any, max_weight: float, keys: jax.Array) -> Any:
    """Applies mixup: blends each row with its neighbor, by a random weight up to `max_weight`.

    Rows 2i and 2i + 1 are paired, so the pairs are the same for all shards of even size.
    """

    def sample_fraction(key: jax.Array) -> jax.Array:
        return jax.random.uniform(jax.random.fold_in(key, _MIXUP_RNG_STREAM))

    weights = max_weight * jax.vmap(sample_fraction)(keys)
    neighbors = np.minimum(np.arange(len(keys)) ^ 1, len(keys) - 1)
    return jax.tree.map(lambda x: x + ((x[neighbors] - x).T * weights).T, rows)
