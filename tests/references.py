"""Reference networks and random checkpoints, with PyTorch's tensor names and axis order."""

import jax
import jax.numpy as jnp
import numpy as np

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])


def broadcast_channels(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def apply_conv(weights, name, x, stride=1):
    kernel = weights[f"{name}.weight"]
    strides = stride if isinstance(stride, tuple) else (stride,) * (x.ndim - 2)
    padding = [(size // 2,) * 2 for size in kernel.shape[2:]]
    groups = x.shape[1] // kernel.shape[1]
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, feature_group_count=groups)


def apply_norm(weights, name, x, is_training=False):
    mean, variance = weights[f"{name}.running_mean"], weights[f"{name}.running_var"]
    if is_training:
        axes = (0, *range(2, x.ndim))
        mean, variance = x.mean(axes), x.var(axes)
    x = (x - broadcast_channels(mean, x)) / jnp.sqrt(broadcast_channels(variance, x) + 1e-5)
    return x * broadcast_channels(weights[f"{name}.weight"], x) + broadcast_channels(
        weights[f"{name}.bias"], x
    )


def max_pool(x):
    axes = x.ndim - 2
    padding = ((0, 0), (0, 0), *[(1, 1)] * axes)
    return jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 1, *[3] * axes), (1, 1, *[2] * axes), padding
    )


def normalize_for_imagenet(images):
    """Converts grayscale images in [0, 1] to normalized RGB."""
    x = images[:, None]
    return (x - broadcast_channels(IMAGENET_MEAN, x)) / broadcast_channels(IMAGENET_STD, x)


def run_densenet(tensors, x, block_sizes):
    """Returns DenseNet's pooled features."""
    weights = {name.removeprefix("features."): value for name, value in tensors.items()}
    x = max_pool(jax.nn.relu(apply_norm(weights, "norm0", apply_conv(weights, "conv0", x, 2))))
    for block, layers in enumerate(block_sizes, 1):
        for layer in range(1, layers + 1):
            name = f"denseblock{block}.denselayer{layer}"
            y = x
            for index in (1, 2):
                y = jax.nn.relu(apply_norm(weights, f"{name}.norm{index}", y))
                y = apply_conv(weights, f"{name}.conv{index}", y)
            x = jnp.concatenate([x, y], 1)
        if block < len(block_sizes):
            x = jax.nn.relu(apply_norm(weights, f"transition{block}.norm", x))
            x = apply_conv(weights, f"transition{block}.conv", x)
            x = jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") / 4
    return jax.nn.relu(apply_norm(weights, "norm5", x)).mean((2, 3))


def run_resnetv2(weights, x, block_sizes):
    """Returns the pre-activation ResNet's pooled features."""
    x = max_pool(apply_conv(weights, "stem.conv", x, 2))
    for stage, block_count in enumerate(block_sizes):
        for index in range(block_count):
            name = f"stages.{stage}.blocks.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            y = jax.nn.relu(apply_norm(weights, f"{name}.norm1", x))
            if index == 0:
                x = apply_conv(weights, f"{name}.downsample.conv", y, stride)
            y = jax.nn.relu(
                apply_norm(weights, f"{name}.norm2", apply_conv(weights, f"{name}.conv1", y))
            )
            y = jax.nn.relu(
                apply_norm(
                    weights, f"{name}.norm3", apply_conv(weights, f"{name}.conv2", y, stride)
                )
            )
            x = x + apply_conv(weights, f"{name}.conv3", y)
    return jax.nn.relu(apply_norm(weights, "norm", x)).mean((2, 3))


def run_resnet(weights, x, block_sizes, is_training=False):
    """Returns the pooled features of a 2D or a 3D ResNet, depending on the rank of `x`."""
    x = apply_conv(weights, "conv1", x, (1, 2, 2) if x.ndim == 5 else (2, 2))
    x = max_pool(jax.nn.relu(apply_norm(weights, "bn1", x, is_training)))
    for stage, block_count in enumerate(block_sizes, 1):
        for index in range(block_count):
            name = f"layer{stage}.{index}"
            stride = 2 if stage > 1 and index == 0 else 1
            y = jax.nn.relu(
                apply_norm(
                    weights, f"{name}.bn1", apply_conv(weights, f"{name}.conv1", x), is_training
                )
            )
            y = jax.nn.relu(
                apply_norm(
                    weights,
                    f"{name}.bn2",
                    apply_conv(weights, f"{name}.conv2", y, stride),
                    is_training,
                )
            )
            y = apply_norm(
                weights, f"{name}.bn3", apply_conv(weights, f"{name}.conv3", y), is_training
            )
            if index == 0:
                x = apply_conv(weights, f"{name}.downsample.0", x, stride)
                x = apply_norm(weights, f"{name}.downsample.1", x, is_training)
            x = jax.nn.relu(x + y)
    return x.mean(range(2, x.ndim))


class RandomTensors(dict):
    """A random state dict. No scale is 0 or 1, so that every block affects the output."""

    def __init__(self, axes=2):
        self.rng = np.random.default_rng(0)
        self.axes = axes

    def add_conv(self, name, out_channels, in_channels, size):
        shape = (out_channels, in_channels, *[size] * self.axes)
        self[f"{name}.weight"] = np.float32(self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape))

    def add_norm(self, name, channels):
        for suffix in ("weight", "running_var"):
            self[f"{name}.{suffix}"] = np.float32(self.rng.uniform(0.5, 1.5, channels))
        for suffix in ("bias", "running_mean"):
            self[f"{name}.{suffix}"] = np.float32(self.rng.normal(0, 0.2, channels))


def create_random_densenet(block_sizes):
    weights = RandomTensors()
    channels = 64
    weights.add_conv("features.conv0", 64, 3, 7)
    weights.add_norm("features.norm0", 64)
    for block, layers in enumerate(block_sizes, 1):
        for layer in range(1, layers + 1):
            name = f"features.denseblock{block}.denselayer{layer}"
            for index, in_channels, out_channels, size in ((1, channels, 128, 1), (2, 128, 32, 3)):
                weights.add_norm(f"{name}.norm{index}", in_channels)
                weights.add_conv(f"{name}.conv{index}", out_channels, in_channels, size)
            channels += 32
        if block < len(block_sizes):
            weights.add_norm(f"features.transition{block}.norm", channels)
            weights.add_conv(f"features.transition{block}.conv", channels // 2, channels, 1)
            channels //= 2
    weights.add_norm("features.norm5", channels)
    return dict(weights)


def create_random_resnetv2(block_sizes):
    weights = RandomTensors()
    channels = 64
    weights.add_conv("stem.conv", 64, 3, 7)
    for stage, block_count in enumerate(block_sizes):
        inner_width = 64 * 2**stage
        for index in range(block_count):
            name = f"stages.{stage}.blocks.{index}"
            layers = (
                (channels, inner_width, 1),
                (inner_width, inner_width, 3),
                (inner_width, 4 * inner_width, 1),
            )
            for layer, (in_channels, out_channels, size) in enumerate(layers, 1):
                weights.add_norm(f"{name}.norm{layer}", in_channels)
                weights.add_conv(f"{name}.conv{layer}", out_channels, in_channels, size)
            if index == 0:
                weights.add_conv(f"{name}.downsample.conv", 4 * inner_width, channels, 1)
            channels = 4 * inner_width
    weights.add_norm("norm", channels)
    return dict(weights)


def create_random_resnet(block_sizes, width, cardinality, axes):
    """Returns the state dict of a ResNet with `axes` (2 or 3) convolved axes."""
    weights = RandomTensors(axes)

    def add_conv_norm(conv_name, norm_name, out_channels, in_channels, size):
        weights.add_conv(conv_name, out_channels, in_channels, size)
        weights.add_norm(norm_name, out_channels)

    add_conv_norm("conv1", "bn1", width, 3, 7)
    channels = width
    for stage, block_count in enumerate(block_sizes, 1):
        output_width = width * 2 ** (stage + 1)
        inner_width = output_width // (2 if cardinality > 1 else 4)
        for index in range(block_count):
            name = f"layer{stage}.{index}"
            add_conv_norm(f"{name}.conv1", f"{name}.bn1", inner_width, channels, 1)
            add_conv_norm(
                f"{name}.conv2", f"{name}.bn2", inner_width, inner_width // cardinality, 3
            )
            add_conv_norm(f"{name}.conv3", f"{name}.bn3", output_width, inner_width, 1)
            if index == 0:
                add_conv_norm(
                    f"{name}.downsample.0", f"{name}.downsample.1", output_width, channels, 1
                )
            channels = output_width
    weights["fc.weight"], weights["fc.bias"] = np.ones((27, channels)), np.ones(27)
    return {name: value.astype(np.float32) for name, value in weights.items()}
