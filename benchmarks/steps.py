"""Measures the memory and the time of training steps, with the GPU implementations of the kernels.

    python benchmarks/steps.py keyframes:paper [MORE_CONFIGS] [--no_remat] [--time]

It compiles for the default device and uses random weights, so it needs no data.
"""

import argparse
import time
from contextlib import nullcontext
from unittest import mock

import jax
import numpy as np

import depthjax
from depthjax import kernels
from depthjax.methods import create_method
from depthjax.methods.views import extraction
from depthjax.synthetic import demo
from depthjax.training.classification import create_classification_objective
from depthjax.training.optimizers import create_optimizer
from depthjax.training.step import Batch, TrainState, create_step

CLASS_COUNT = 20
_FEATURE_COUNT = 1024
_WARM_UP_STEP_COUNT = 3
_TIMED_STEP_COUNT = 20


def create_example(method):
    """Returns a rendered clip's training example, with random values as pretrained features."""

    def sample_features(images, **_):
        return (np.random.default_rng(0).random((len(images), _FEATURE_COUNT)),)

    clip = demo.render_demo_clip("wave", 1)[::4]
    with mock.patch.object(extraction, "compute_features", sample_features):
        return {name: view(clip, {}) for name, view in method.training_views().items()}


def lower_training_step(config, platform):
    """Returns the config's training step on one device, lowered for `platform`."""
    config.data.body = "yes"
    method = create_method(config)
    example = create_example(method)
    statistics = method.statistics([example])
    optimizer = create_optimizer(config.train, 10, method.is_trainable)

    def create_state():
        inputs = method.test_inputs(method.test_row(example), statistics)
        variables = method.model(CLASS_COUNT).init(jax.random.key(0), inputs)
        params = variables["params"]
        batch_stats = variables.get("batch_stats", {})
        return TrainState(params, batch_stats, optimizer.init(params), statistics)

    row = Batch(method.training_rows(example)[0], np.int32(0), np.uint32(0))
    batch_shape = (1, config.train.batch_size)
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*batch_shape, *x.shape), x.dtype), row)
    objective = create_classification_objective(method, CLASS_COUNT)
    step = jax.jit(create_step(objective, optimizer), donate_argnums=0)
    traced = step.trace(jax.eval_shape(create_state), batch, np.zeros((1, 2), np.float32))
    return traced.lower(lowering_platforms=(platform,))


def time_step(step):
    """Returns the mean seconds per call of a compiled step, on random arguments."""
    rng = np.random.default_rng(0)
    state, *arguments = jax.tree.map(
        lambda x: jax.device_put((0.01 * rng.random(x.shape, np.float32)).astype(x.dtype)),
        step.args_info[0],
    )
    for step_count in (_WARM_UP_STEP_COUNT, _TIMED_STEP_COUNT):
        start_time = time.perf_counter()
        for _ in range(step_count):
            state, summary = step(state, *arguments)
        summary.block_until_ready()
    return (time.perf_counter() - start_time) / _TIMED_STEP_COUNT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--no_remat", action="store_true", help="disable rematerialization")
    parser.add_argument("--time", action="store_true", help="also run and time the steps")
    options = parser.parse_args()
    platform = "cuda" if jax.default_backend() == "gpu" else jax.default_backend()
    disable_remat = mock.patch("flax.linen.remat", lambda module: module)
    for config_name in options.configs:
        with kernels.as_on_card(), disable_remat if options.no_remat else nullcontext():
            step = lower_training_step(depthjax.load_config(config_name), platform).compile()
        memory = step.memory_analysis()
        report = (
            f"{config_name} on {platform}: {memory.argument_size_in_bytes / 1e9:.2f} GB of "
            f"weights, optimizer state and batch, and {memory.temp_size_in_bytes / 1e9:.2f} GB of "
            "temporary buffers"
        )
        if options.time:
            report += f"; {1000 * time_step(step):.1f} ms per step"
        print(report, flush=True)


if __name__ == "__main__":
    main()
