"""Baselines: the papers' stages in NumPy, scikit-image, ONNX Runtime, Keras and PyTorch.

Each `set_up_*` function is a setup, as `measure` defines it.
"""

import os
from functools import partial
from itertools import pairwise

import numpy as np

from depthjax import backends
from depthjax.models.converters.state_dict import IMAGENET_COLOR_TRANSFORM
from depthjax.training.allocator import keep_freed_memory

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The fastest batch sizes on two cores.
_KERAS_BATCH_SIZE = 16
_ONNX_BATCH_SIZE = 4


def set_up_numpy_motion_frames():
    """Returns an equivalent of `depthjax.temporal_motion_frames`."""
    return _compute_motion_frames


def set_up_numpy_correlation():
    """Returns an equivalent of `depthjax.correlation_scores`."""

    def compute_scores(clip):
        return np.array([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairwise(clip)])

    return compute_scores


def _compute_motion_frames(clip, length=10, stride=3, bins=32):
    frame_count, height, width = clip.shape
    frame_indices, rows, columns = np.nonzero(clip)
    depth = clip[frame_indices, rows, columns].astype(np.float32)
    bin_indices = (depth - depth.min()) * bins // (depth.max() - depth.min())
    bin_indices = bin_indices.clip(0, bins - 1).astype(np.intp)
    side = np.zeros((frame_count, height, bins), np.float32)
    top = np.zeros((frame_count, bins, width), np.float32)
    side[frame_indices, rows, bin_indices] = top[frame_indices, bin_indices, columns] = 1
    changes = (np.abs(np.diff(view, axis=0)) for view in (clip.astype(np.float32), side, top))
    windows = (np.lib.stride_tricks.sliding_window_view(x, length - 1, 0) for x in changes)
    return [window[::stride].sum(-1) for window in windows]


def set_up_scikit_image_ssim():
    """Returns an equivalent of `depthjax.ssim_scores` with `data_range=4000`."""
    from skimage.metrics import structural_similarity

    def compute_scores(clip):
        pairs = pairwise(clip.astype(np.float32))  # faster than float64
        return np.array([structural_similarity(a, b, data_range=4000) for a, b in pairs])

    return compute_scores


def _create_keras_densenet(size=224):
    """Returns a graph from uint8 images to features. Its random weights do not affect the time."""
    import keras
    import tensorflow as tf

    model = keras.applications.DenseNet121(
        include_top=False, weights=None, input_shape=(size, size, 3), pooling="avg"
    )
    graph = tf.function(
        lambda images: model(tf.stack([tf.cast(images, "float32") / 255] * 3, -1)),
        input_signature=[tf.TensorSpec((None, size, size), "uint8")],
    )
    return partial(_map_batches, graph, batch_size=_KERAS_BATCH_SIZE)


def set_up_onnx_densenet(model_path):
    """Returns a function from uint8 images to features, for `save_onnx_densenet`'s file."""
    onnxruntime = backends.import_onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(model_path, options)
    gain, offset = IMAGENET_COLOR_TRANSFORM[:, :, None, None]

    def compute_features(images):
        return session.run(None, {"x": images[:, None] * (gain / 255) + offset})[0]

    return partial(_map_batches, compute_features, batch_size=_ONNX_BATCH_SIZE)


def _map_batches(function, rows, batch_size):
    starts = range(0, len(rows), batch_size)
    return np.concatenate([function(rows[start : start + batch_size]) for start in starts])


def set_up_torch_densenet(tensors):
    """Returns a function from uint8 images to features, for timm's `tensors`."""
    import torch

    device = _select_torch_device()
    network = _create_torch_densenet(tensors, device)
    gain, offset = torch.tensor(IMAGENET_COLOR_TRANSFORM[:, :, None, None], device=device).float()

    @torch.inference_mode()
    def compute_features(images):
        return network(torch.tensor(images, device=device)[:, None] * (gain / 255) + offset).cpu()

    return lambda images: compute_features(images).numpy()


def save_onnx_densenet(tensors, output_directory):
    """Exports timm's tensors through PyTorch, and returns the file's path."""
    import torch

    path = output_directory / "densenet.onnx"
    example = torch.zeros(_ONNX_BATCH_SIZE, 3, 224, 224)
    network = _create_torch_densenet(tensors, "cpu")
    torch.onnx.export(network, example, path, input_names=["x"], dynamo=False)
    return path


def _select_torch_device():
    """Returns the GPU if there is one, and disables TF32 to match depthjax's precision."""
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return "cuda" if torch.cuda.is_available() else "cpu"


def _create_torch_densenet(tensors, device):
    import torch
    from torch.nn import functional

    weights = {
        name.removeprefix("features."): torch.tensor(x, device=device)
        for name, x in tensors.items()
    }

    def apply_norm_relu(name, x):
        suffixes = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(
            x, *(weights[f"{name}.{suffix}"] for suffix in suffixes)
        ).relu()

    class Network(torch.nn.Module):
        def forward(self, x):
            x = functional.max_pool2d(
                apply_norm_relu("norm0", functional.conv2d(x, weights["conv0.weight"], None, 2, 3)),
                3,
                2,
                1,
            )
            for block, layer_count in enumerate((6, 12, 24, 16), 1):
                for layer in range(1, layer_count + 1):
                    name = f"denseblock{block}.denselayer{layer}"
                    y = functional.conv2d(
                        apply_norm_relu(f"{name}.norm1", x), weights[f"{name}.conv1.weight"]
                    )
                    y = functional.conv2d(
                        apply_norm_relu(f"{name}.norm2", y),
                        weights[f"{name}.conv2.weight"],
                        padding=1,
                    )
                    x = torch.cat([x, y], 1)
                if block < 4:
                    name = f"transition{block}"
                    x = functional.conv2d(
                        apply_norm_relu(f"{name}.norm", x), weights[f"{name}.conv.weight"]
                    )
                    x = functional.avg_pool2d(x, 2)
            return apply_norm_relu("norm5", x).mean((2, 3))

    return Network()


def set_up_keras_four_stream_step(dtype_policy, use_xla):
    """Returns a training step on a (B, 20, 4, 1024) batch of features."""
    keep_freed_memory()  # as depthjax's training does
    import keras

    keras.config.set_dtype_policy(dtype_policy)
    model = _create_keras_four_stream()
    model.compile("adamax", "sparse_categorical_crossentropy", jit_compile=use_xla)
    return lambda rows: model.train_on_batch(
        list(np.float32(rows).transpose(2, 0, 1, 3)), np.arange(len(rows)) % 20
    )


def set_up_keras_prediction(clip, size=64):
    """Returns a function that does the work of `fourstream` prediction, except detection."""
    from PIL import Image

    def compute_images():
        depth = clip[np.linspace(0, len(clip) - 1, 26).astype(int)]
        views = (depth[3:23].astype(np.float32), *_compute_motion_frames(depth, 7, 1))
        images = (Image.fromarray(x * (255 / view.max())) for view in views for x in view)
        return np.uint8([image.resize((size, size), Image.BILINEAR) for image in images])

    compute_features = _create_keras_densenet(size)
    head = _create_keras_four_stream()
    return lambda: head.predict_on_batch(
        list(compute_features(compute_images()).reshape(4, 1, 20, -1))
    )


def _create_keras_four_stream():
    import keras
    from keras import layers

    inputs = [keras.Input((20, 1024)) for _ in range(4)]
    streams = []
    for stream in inputs:
        x = layers.Bidirectional(layers.LSTM(384, return_sequences=True))(stream)
        streams.append(layers.Flatten()(layers.MultiHeadAttention(2, 72)(x, x)))
    x = layers.Concatenate()(streams)
    for rate in (0.6, 0.65, 0.65):
        x = layers.Dropout(rate)(layers.ReLU()(layers.BatchNormalization()(layers.Dense(128)(x))))
    return keras.Model(inputs, layers.Dense(20, activation="softmax", dtype="float32")(x))


def save_resnext(output_directory):
    """Saves random ResNeXt-101 weights for PyTorch and depthjax to load, and returns the path."""
    import torch

    torch.save({"state_dict": _create_resnext().state_dict()}, output_directory / "resnext.pth")
    return output_directory / "resnext.pth"


def set_up_torch_forward(weights):
    """Returns a function from a batch of uint8 clips to ResNeXt-101 embeddings."""
    import torch

    backbone = _load_resnext(weights).eval()[:-1]
    return torch.inference_mode()(lambda frames: backbone(_convert_to_rgb(frames)).cpu().numpy())


def set_up_torch_step(weights):
    """Returns a ResNeXt-101 training step on a batch of uint8 clips."""
    keep_freed_memory()  # as depthjax's training does
    import torch

    model = _load_resnext(weights)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9)

    def run_step(frames):
        optimizer.zero_grad()
        logits = model(_convert_to_rgb(frames))
        labels = torch.arange(len(frames), device=logits.device)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the GPU

    return run_step


def set_up_torch_prediction(clip, weights, size=32, view_count=5):
    """Returns a function that does the work of `keyframes` prediction, except detection."""
    import torch

    model = _load_resnext(weights).eval()
    compute_scores = set_up_scikit_image_ssim()

    @torch.inference_mode()
    def predict_clip():
        depth = torch.tensor(np.float32(clip[np.sort(compute_scores(clip).argsort()[:16])]))
        resized = torch.nn.functional.interpolate(depth[None], size, mode="area")
        return model(_convert_to_rgb(resized.repeat(view_count, 1, 1, 1)))

    return predict_clip


def _convert_to_rgb(frames):
    import torch

    frames = torch.as_tensor(frames, device=_select_torch_device())
    means = torch.tensor([114.77, 107.74, 99.48], device=frames.device)[:, None, None, None]
    rgb = frames[:, None] - means
    return rgb.contiguous(memory_format=torch.channels_last_3d)


def _load_resnext(weights):
    import torch

    with torch.device("meta"):
        model = _create_resnext()
    model.load_state_dict(torch.load(weights)["state_dict"], assign=True)
    return model.to(_select_torch_device())


def _create_resnext(class_count=27):
    """Returns the 3D ResNeXt-101, with the tensor names of the published checkpoints."""
    from collections import OrderedDict

    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self, in_channels, inner_width, stride):
            super().__init__()
            self.conv1 = nn.Conv3d(in_channels, inner_width, 1, bias=False)
            self.bn1 = nn.BatchNorm3d(inner_width)
            self.conv2 = nn.Conv3d(inner_width, inner_width, 3, stride, 1, groups=32, bias=False)
            self.bn2 = nn.BatchNorm3d(inner_width)
            self.bn3 = nn.BatchNorm3d(2 * inner_width)
            self.conv3 = nn.Conv3d(inner_width, 2 * inner_width, 1, bias=False)
            shortcut = (
                nn.Conv3d(in_channels, 2 * inner_width, 1, stride, bias=False),
                nn.BatchNorm3d(2 * inner_width),
            )
            self.downsample = (
                nn.Sequential(*shortcut) if in_channels != 2 * inner_width else nn.Identity()
            )

        def forward(self, x):
            y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
            return (self.bn3(self.conv3(y)) + self.downsample(x)).relu_()

    modules = OrderedDict(
        conv1=nn.Conv3d(3, 64, 7, (1, 2, 2), 3, bias=False),
        bn1=nn.BatchNorm3d(64),
        relu=nn.ReLU(inplace=True),
        pool=nn.MaxPool3d(3, 2, 1),
    )
    for stage, block_count in enumerate((3, 4, 23, 3)):
        inner_width = 128 * 2**stage
        first = Block(inner_width if stage else 64, inner_width, 2 if stage else 1)
        rest = (Block(2 * inner_width, inner_width, 1) for _ in range(block_count - 1))
        modules[f"layer{stage + 1}"] = nn.Sequential(first, *rest)
    modules.update(mean=nn.AdaptiveAvgPool3d(1), flat=nn.Flatten(), fc=nn.Linear(2048, class_count))
    return nn.Sequential(modules).to(memory_format=torch.channels_last_3d)
