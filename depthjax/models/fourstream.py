"""The four-stream paper's classifier: a BLSTM and self-attention per stream, then dense layers."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from depthjax.kernels.lstm import run_lstms
from depthjax.models.layers import (
    CLASSIFIER,
    DropoutKeys,
    Output,
    batch_norm,
    create_dense,
    dropout,
)


class BiLSTM(nn.Module):
    """A bidirectional LSTM on time-major input, which concatenates both directions' outputs."""

    units: int
    input_kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "T B F"]) -> Float[Array, "T B 2U"]:
        inputs, recurrent_kernels = [], []
        for direction, time_step in (("forward", 1), ("backward", -1)):
            input_layer = create_dense(
                4 * self.units,
                self.dtype,
                kernel_init=self.input_kernel_init,
                bias_init=_init_unit_forget_bias,
                name=f"{direction}_input",
            )
            inputs.append(input_layer(x)[::time_step])
            recurrent_kernel = self.param(
                f"{direction}_recurrent_kernel",
                nn.initializers.glorot_uniform(),
                (self.units, 4 * self.units),
            )
            recurrent_kernels.append(recurrent_kernel)
        forward, backward = run_lstms(inputs, recurrent_kernels, self.dtype)
        return jnp.concatenate([forward, backward[::-1]], -1)


class SelfAttention(nn.Module):
    """Multi-head self-attention. Each head projects from all input features, as in Keras."""

    heads: int
    head_width: int
    # If nonzero, the key weights start equal to the query weights and both are multiplied by this,
    # so that each step attends to similar steps. Otherwise attention starts as an average over
    # time, which erases the temporal order.
    focus: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "T B F"]) -> Float[Array, "T B F"]:
        step_count, batch_size, feature_count = x.shape
        projections = create_dense(
            3 * self.heads * self.head_width,
            self.dtype,
            kernel_init=self._init_projections,
            name="query_key_value",
        )(x)
        projections = projections.reshape(step_count, batch_size, 3, self.heads, -1)
        query, key, value = jnp.unstack(projections, axis=2)
        weights = nn.softmax(jnp.einsum("qbhd,kbhd->bhqk", query, key) / self.head_width**0.5)
        y = jnp.einsum("bhqk,kbhd->qbhd", weights, value).reshape(step_count, batch_size, -1)
        return create_dense(feature_count, self.dtype, name="output")(y)

    @nn.nowrap
    def _init_projections(self, rng: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
        query, key, value = jnp.split(nn.initializers.lecun_normal()(rng, shape), 3, -1)
        if self.focus:
            query = key = self.focus * query
        return jnp.concatenate([query, key, value], -1)


class FourStream(nn.Module):
    """Classifies sequences of per-stream image features."""

    num_classes: int
    lstm_units: int = 384
    heads: int = 2
    head_width: int = 72
    dense_units: int = 128
    dropout: tuple[float, ...] = (0.6, 0.65, 0.65)  # one rate for each dense layer
    attention_first: bool = False
    attention_focus: float = 0.0  # see `SelfAttention.focus`
    init_scale: float = 1.0  # of the widest layers, whose initial noise training must remove
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "B T streams F"],
        *,
        train: bool = False,
        keys: DropoutKeys = None,
    ) -> Output:
        scaled_init = nn.initializers.variance_scaling(self.init_scale**2, "fan_in", "uniform")
        stream_outputs = []
        for index, x in enumerate(features.transpose(2, 1, 0, 3)):
            lstm = BiLSTM(self.lstm_units, scaled_init, self.dtype, name=f"blstm{index}")
            attention = SelfAttention(
                self.heads,
                self.head_width,
                self.attention_focus,
                self.dtype,
                name=f"attention{index}",
            )
            x = lstm(attention(x)) if self.attention_first else attention(lstm(x))
            stream_outputs.append(x.swapaxes(0, 1).reshape(len(features), -1))
        x = jnp.concatenate(stream_outputs, -1)
        for index, rate in enumerate(self.dropout):
            kernel_init = scaled_init if index == 0 else nn.initializers.lecun_normal()
            x = create_dense(
                self.dense_units, self.dtype, kernel_init=kernel_init, name=f"dense{index}"
            )(x)
            x = nn.relu(batch_norm(train, f"norm{index}")(x))
            x = dropout(x, rate, keys, site=index, train=train)
        return Output(create_dense(self.num_classes, self.dtype, name=CLASSIFIER)(x), x)


def _init_unit_forget_bias(rng: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), shape[0] // 4)
