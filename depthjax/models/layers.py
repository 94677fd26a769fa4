"""Shared layers, whose results do not depend on how a batch is sharded across devices."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Key

from depthjax.kernels.matmul import apply_linear

DEVICE_AXIS = "devices"  # the name of the axis that the training step is mapped over
CLASSIFIER = "classifier"  # the name of the only layer whose shape depends on the class count
BATCH_NORM_MOMENTUM = 0.9  # with 0.99, the statistics would be stale after a few hundred steps
BATCH_NORM_EPSILON = 1e-5

DropoutKeys = Key[Array, " B"] | None  # one per example in training, and None otherwise


class Output(NamedTuple):
    """The result of a model."""

    logits: Float[Array, "... B classes"]  # leading axes index the members of an ensemble
    embedding: Float[Array, "B features"]


def create_dense(features: int, dtype: DTypeLike = jnp.float32, **options: Any) -> nn.Dense:
    """Returns an `nn.Dense` with matmul operands in `dtype`, and sums and bias in float32."""
    return nn.Dense(
        features, dot_general=lambda x, kernel, *_, **__: apply_linear(x, kernel, dtype), **options
    )


def batch_norm(train: bool, name: str | None = None) -> nn.Module:
    """Returns an `nn.BatchNorm` whose training statistics are synchronized across devices."""
    return nn.BatchNorm(
        use_running_average=not train,
        momentum=BATCH_NORM_MOMENTUM,
        epsilon=BATCH_NORM_EPSILON,
        axis_name=DEVICE_AXIS if train else None,
        name=name,
    )


def dropout(
    x: Float[Array, "B ..."], rate: float, keys: DropoutKeys, *, site: int, train: bool
) -> Array:
    """Applies dropout with one key per example, so that a mask does not depend on its device.

    Args:
        x: The activations.
        rate: The probability that an element is set to 0.
        keys: One PRNG key per example.
        site: An index that differs between the dropout layers of a model.
        train: If false, `x` is returned unchanged.
    """
    if not train or rate == 0:
        return x

    def sample_keep_mask(key: Any) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, site), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(sample_keep_mask)(keys), x / (1 - rate), 0)
