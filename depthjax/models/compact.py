"""The compact model: ensembles of small temporal convolutional networks on points and joints."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.models.layers import (
    CLASSIFIER,
    DropoutKeys,
    Output,
    batch_norm,
    create_dense,
    dropout,
)

# These names and the indices of the `Linear_*` layers are checkpoint keys.
_ENSEMBLE_NAMES_BY_VIEW = {"points": "members", "joints": "joints"}


class Member(nn.Module):
    """One network of an ensemble, on (B, T, N, C) point clouds or (B, T, C) joint features."""

    num_classes: int
    point_width: int
    width: int
    dilations: tuple[int, ...]
    channel_dropout: float
    dropout: float
    dtype: DTypeLike
    train: bool

    @nn.compact
    def __call__(self, x: Float[Array, "B T ... C"], keys: DropoutKeys) -> Output:
        def create_linear(index: int, features: int, use_bias: bool = False) -> nn.Module:
            return create_dense(features, self.dtype, use_bias=use_bias, name=f"Linear_{index}")

        def apply_norm(x: Array) -> Array:
            return batch_norm(self.train)(x.reshape(-1, x.shape[-1])).reshape(x.shape)

        def apply_layer(index: int, *inputs: Array) -> Array:
            x = create_linear(index, self.width)(jnp.concatenate(inputs, -1))
            return nn.relu(apply_norm(x))

        def drop_channels(x: Array) -> Array:
            ones = jnp.ones((len(x), 1, x.shape[-1]))
            return x * dropout(ones, self.channel_dropout, keys, site=0, train=self.train)

        frame_count = x.shape[1]
        if x.ndim == 4:  # a PointNet encodes each frame
            x = nn.relu(create_linear(1, self.point_width // 2, use_bias=True)(x))
            x = apply_norm(create_linear(0, self.point_width)(x).max(-2))
            temporal_mean = x.mean(1, keepdims=True)  # mostly encodes the person, not the action
            x = drop_channels(jnp.concatenate([x, x - temporal_mean], -1))
            x = apply_layer(2, x, jnp.diff(x, axis=1, prepend=x[:, :1]))
        else:
            x = apply_layer(2, drop_channels(x))
        for index, dilation in enumerate(self.dilations, 3):  # temporal convolutions of size 3
            padded = jnp.pad(x, ((0, 0), (dilation, dilation), (0, 0)))
            x += apply_layer(index, padded[:, :frame_count], x, padded[:, -frame_count:])
        embedding = apply_norm(jnp.concatenate([x.mean(1), x.max(1)], -1))
        x = dropout(embedding, self.dropout, keys, site=1, train=self.train)
        return Output(create_dense(self.num_classes, self.dtype, name=CLASSIFIER)(x), embedding)


class Compact(nn.Module):
    """One ensemble per view, with the members along the first axis of the logits.

    Each member has an independently augmented input and a separate loss, to decorrelate errors.
    """

    num_classes: int
    point_width: int
    width: int
    dilations: tuple[int, ...]
    channel_dropout: float
    dropout: float
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        inputs: dict[str, Float[Array, "B members T ... C"]],
        *,
        train: bool = False,
        keys: DropoutKeys = None,
    ) -> Output:
        ensemble_class = nn.vmap(
            Member,
            in_axes=1,
            variable_axes={"params": 0, "batch_stats": 0},
            split_rngs={"params": True},
        )
        views = [view for view in _ENSEMBLE_NAMES_BY_VIEW if view in inputs]
        outputs = []
        for index, view in enumerate(views):
            ensemble = ensemble_class(
                self.num_classes,
                self.point_width,
                self.width,
                self.dilations,
                self.channel_dropout,
                self.dropout,
                self.dtype,
                train,
                name=_ENSEMBLE_NAMES_BY_VIEW[view],
            )
            member_keys = _split_member_keys(keys, index, inputs[view].shape[1]) if train else keys
            outputs.append(ensemble(inputs[view], member_keys))
        logits = jnp.concatenate([output.logits for output in outputs])
        embeddings = jnp.concatenate([output.embedding for output in outputs])
        return Output(logits, embeddings.swapaxes(0, 1).reshape(logits.shape[1], -1))


def _split_member_keys(keys: DropoutKeys, ensemble_index: int, member_count: int) -> Array:
    key_count = (ensemble_index + 1) * member_count
    return jax.vmap(lambda key: jax.random.split(key, key_count)[-member_count:])(keys)
