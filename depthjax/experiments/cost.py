"""The key-frame paper's table 3: its network's parameter count, operation count and latency."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from depthjax import configs
from depthjax.datasets.clip_set import ClipSet
from depthjax.experiments.grid import NOT_RUN
from depthjax.methods import create_method
from depthjax.methods.base import Method
from depthjax.preprocessing.frames import subsample_indices
from depthjax.structures import Tree

TITLE = "Cost of the paper's network with 27 classes (the key-frame paper's table 3)"
HEADER = (
    "k",
    "published parameters, M",
    "ours",
    "published FLOPs, G",
    "our multiply-adds, G",
    "published ms a clip, GPU",
    "our ms",
)
# Millions of parameters, GFLOPs and milliseconds per clip, by the number of key frames.
_PUBLISHED_COSTS = {16: (47.58, 9.67, 36), 20: (47.58, 12.95, 40), 24: (47.58, 14.55, 42)}
_CLASS_COUNT = 27
_TIMED_CLIP_COUNT = 20


def compute_cost_rows(
    clip_set: ClipSet | None, overrides: Mapping[str, Any]
) -> Iterator[list[str]]:
    """Yields one row per key-frame count. The latency is measured only if `clip_set` is set."""
    for frame_count, (parameter_millions, gigaflops, latency_ms) in _PUBLISHED_COSTS.items():
        config = configs.load_config("keyframes:paper", {**overrides, "input.k": frame_count})
        method = create_method(config)
        image_size = method.config.input.size
        inputs = np.zeros((1, frame_count, image_size, image_size), np.float32)
        shapes = jax.eval_shape(method.model(_CLASS_COUNT).init, jax.random.key(0), inputs)
        parameter_count = sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
        multiply_add_count = count_multiply_adds(shapes["params"], frame_count, image_size)
        yield [
            str(frame_count),
            str(parameter_millions),
            f"{parameter_count / 1e6:.2f}",
            str(gigaflops),
            f"{multiply_add_count / 1e9:.2f}",
            str(latency_ms),
            f"{1000 * _measure_latency(method, shapes, clip_set):.0f}" if clip_set else NOT_RUN,
        ]


def count_multiply_adds(params: Tree, frame_count: int, image_size: int) -> int:
    """Returns the multiply-adds per clip of the network as defined, with three color channels.

    Each kernel weight counts once per output position.
    """

    def count_positions(downsampling_count: int) -> int:
        length = math.ceil(frame_count / 2 ** (downsampling_count - 1))
        return length * math.ceil(image_size / 2**downsampling_count) ** 2

    total = 0
    for path, weights in jax.tree.leaves_with_path(params):
        block_name, *layer_path = (entry.key for entry in path)
        if not layer_path[-1].endswith("kernel"):
            continue
        if not block_name.startswith("stage"):
            total += weights.size
            continue
        stage = int(block_name[len("stage")])
        precedes_stride = stage > 1 and block_name.endswith("first") and layer_path[0] == "conv1"
        total += weights.size * count_positions(stage if precedes_stride else stage + 1)
    return total


def _measure_latency(method: Method, shapes: Tree, clip_set: ClipSet) -> float:
    """Returns the mean seconds from a clip in memory to logits, including key-frame ranking."""
    network = method.model(_CLASS_COUNT)
    variables = jax.device_put(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
    compute_logits = jax.jit(
        lambda variables, example: network.apply(variables, method.test_inputs(example, {}))
    )
    durations = []
    for index in subsample_indices(len(clip_set.clips), _TIMED_CLIP_COUNT):
        clip = clip_set.read(clip_set.clips[index])
        jax.block_until_ready(compute_logits(variables, method.prepare(clip, {})))  # compiles
        start_time = time.perf_counter()
        jax.block_until_ready(compute_logits(variables, method.prepare(clip, {})))
        durations.append(time.perf_counter() - start_time)
    return float(np.mean(durations))
