"""The four-stream method: a frozen network's features of depth and three motion projections."""

from collections.abc import Iterable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from depthjax.configs import check_config_field
from depthjax.kernels.precision import get_training_dtype
from depthjax.methods.base import Method
from depthjax.methods.views.augmented_features import AugmentedFeatures
from depthjax.methods.views.base import View
from depthjax.methods.views.extraction import get_image_backbone
from depthjax.methods.views.features import StreamFeatures, slice_center_window, slice_window
from depthjax.methods.views.streams import STREAMS, StreamPictures
from depthjax.methods.whitening import compute_whitening_statistics
from depthjax.models.fourstream import FourStream
from depthjax.ops.images import get_distortion_limits
from depthjax.ops.sampling import (
    TIME_WARP_NOISE_SIZE,
    drop_features,
    sample_signed_uniform,
    sample_warped_frames,
)
from depthjax.structures import Example, Tree

_POSITIONAL_FREQUENCY_COUNT = 6


class FourStreamMethod(Method):
    """Classifies sequences of image features with a BLSTM and attention."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        stream_names = config.model.streams.split(",")
        check_config_field(
            set(stream_names) <= set(STREAMS),
            "model.streams",
            f"a subset of {','.join(STREAMS)}",
            config.model.streams,
        )
        check_config_field(
            bool(config.input.frames or config.augment.window_steps),
            "augment.window_steps",
            "set when input.frames is 0",
        )
        get_image_backbone(config.input.extractor)  # rejects an unknown name before preprocessing
        self._copy_count = config.augment.copies
        check_config_field(self._copy_count >= 0, "augment.copies", "at least 0", self._copy_count)
        self._stream_indices = np.array([STREAMS.index(name) for name in stream_names])

    def views(self) -> dict[str, View]:
        """Returns the view `features`. If training uses windows, it has only the center one."""
        window = self.config.model.window if self.config.augment.window_steps else 0
        return {"features": self._create_feature_view(window)}

    def training_views(self) -> dict[str, View]:
        """Returns `features` of the whole clip, and of its `augment.copies` distorted copies."""
        view = self._create_feature_view(window=0)
        if not self._copy_count:
            return {"features": view}
        limits = tuple(get_distortion_limits(self.config.augment).items())
        dtype = jnp.dtype(get_training_dtype(self.config.train.bfloat16)).name
        return {"features": AugmentedFeatures(view, self._copy_count, limits, dtype)}

    def model(self, num_classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
        """Returns the sequence classifier. The feature extractor is part of the view."""
        fields = (
            "lstm_units",
            "heads",
            "head_width",
            "dense_units",
            "dropout",
            "attention_first",
            "attention_focus",
            "init_scale",
        )
        hyperparameters = {name: self.config.model[name] for name in fields}
        return FourStream(num_classes, **hyperparameters, dtype=dtype)

    def statistics(self, examples: Iterable[Example]) -> Tree:
        """Returns the whitening transform, or nothing if `model.feature_spread` is 0."""
        if not self.config.model.feature_spread:
            return {}
        features = (example["features"] for example in examples)
        return compute_whitening_statistics(features, self.config.model.feature_spread)

    def training_rows(self, example: Example) -> list[Example]:
        """Returns the sliding windows of each stride in `augment.window_steps`, if it is set."""
        strides, length = self.config.augment.window_steps, self.config.model.window
        if not strides:
            return [example]
        last_start = max(len(example["features"]) - length, 0)
        starts = [start for stride in strides for start in range(0, last_start + 1, stride)]
        return [{"features": slice_window(example["features"], start, length)} for start in starts]

    def test_row(self, example: Example) -> Example:
        """Returns the undistorted features, or their center window if training uses windows."""
        features = example["features"]
        if features.ndim == 4:  # a training example, whose copy 0 is undistorted
            features = features[:, :, 0]
        if self.config.augment.window_steps:
            features = slice_center_window(features, self.config.model.window)
        return {"features": features}

    def augment(self, key: jax.Array, row: Example, statistics: Tree) -> jax.Array:
        """Samples a copy of each stream, and applies time warping, dropout and attenuation."""
        augment = self.config.augment
        time_key, dropout_key, fade_key, copy_key = jax.random.split(key, 4)
        features = row["features"]
        if self._copy_count:
            copy_indices = jax.random.randint(copy_key, (len(STREAMS),), 0, self._copy_count + 1)
            features = features[:, np.arange(len(STREAMS)), copy_indices]
        time_noise = sample_signed_uniform(time_key, TIME_WARP_NOISE_SIZE)
        x = self._resample_and_whiten(features, statistics, time_noise)
        x = drop_features(dropout_key, x, augment.feature_dropout, x.shape[1:])
        # Unseen subjects activate the learned patterns weakly, so training attenuates them too.
        x *= jnp.exp(-augment.fade * jax.random.uniform(fade_key, (x.shape[1], 1)))
        return self._add_positional_encoding(x)

    def test_inputs(self, row: Example, statistics: Tree) -> jax.Array:
        """Returns a batch of one input, without augmentation."""
        x = self._resample_and_whiten(row["features"], statistics, jnp.zeros(TIME_WARP_NOISE_SIZE))
        return self._add_positional_encoding(x)[None]

    def _create_feature_view(self, window: int) -> StreamFeatures:
        fields = self.config.input.to_dict()
        extractor = fields.pop("extractor")
        weights_source = self.config.model.weights
        return StreamFeatures(StreamPictures(**fields), extractor, weights_source, window)

    def _resample_and_whiten(
        self, features: np.ndarray | jax.Array, statistics: Tree, time_noise: jax.Array
    ) -> jax.Array:
        """Returns `model.window` time steps of the streams in `model.streams`."""
        augment = self.config.augment
        x = jnp.asarray(features, jnp.float32)
        indices = sample_warped_frames(
            time_noise, len(x), self.config.model.window, crop=augment.crop, warp=augment.warp
        )
        x = x[indices]
        if statistics:  # whitens in the leading principal directions, and maps back to F features
            x = jnp.einsum("tsf,sfd->tsd", jnp.sqrt(x) - statistics["mean"], statistics["reduce"])
            x = jnp.einsum("tsd,sdf->tsf", x, statistics["expand"])
        return x[:, self._stream_indices]

    def _add_positional_encoding(self, x: jax.Array) -> jax.Array:
        """Adds cosines of time to the first channels, so that attention can distinguish steps."""
        times = (np.arange(len(x)) + 0.5) / len(x)
        frequencies = np.arange(1, _POSITIONAL_FREQUENCY_COUNT + 1)
        encoding = np.cos(np.pi * times[:, None, None] * frequencies)
        return x.at[..., :_POSITIONAL_FREQUENCY_COUNT].add(self.config.model.clock * encoding)
