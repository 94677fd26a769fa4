"""Times each module of depthjax/kernels against its reference, end to end on a default config.

    python benchmarks/kernels.py MSR_DIRECTORY [conv2d stem ...] [--seconds=45]

A variant replaces one module with its reference implementation and keeps the others optimized. The
variants of an operation are compiled in one process, and their calls are interleaved in random
order. The speedup is the ratio of the median times, followed by the quartiles of the per-round
ratios. The `control` row times the optimized variant a second time, and shows the noise. It needs
an idle CPU; all modules take about 8 minutes on two cores.
"""

import argparse
import random
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import stages

import depthjax
from depthjax.kernels import conv2d, conv3d, dense_block, lstm, matmul, winograd
from depthjax.methods import create_method
from depthjax.methods.views import extraction
from depthjax.models import resnet3d
from depthjax.models.layers3d import BatchNorm
from depthjax.structures import DepthClip
from depthjax.training import allocator

_CLIP_COUNT = 2
# Replaces a module's `kernels` global, which switches only that module.
_REFERENCE_SWITCH = SimpleNamespace(is_cpu_optimized=lambda: False, is_accelerator=lambda: False)


class ReferenceStem(resnet3d.Stem):
    """An RGB convolution, batch norm, ReLU and max pooling, in that order."""

    @nn.compact
    def __call__(self, clips):
        gains, offsets = self.variable("batch_stats", "colours", jnp.eye, 2, 3).value
        kernel = self.param("kernel", nn.initializers.zeros, (7, 7, 7, 3, self.width))
        x = clips[..., None] * gains + offsets
        x = conv3d.convolve_3d(x, kernel, (1, 2, 2), [(3, 3)] * 3, self.dtype)
        return nn.max_pool(
            nn.relu(BatchNorm(self.train, name="bn")(x)), (3, 3, 3), (2, 2, 2), ((1, 1),) * 3
        )


def convolve_2d_reference(x, kernel, strides, padding, dtype):
    """Has the signature of `convolve_2d`, and XLA's gradient."""
    return conv2d.convolve_2d_with_xla(x, kernel, strides, padding)


def create_random_variables(method, example, statistics):
    """Returns the model's variables, created in NumPy so that `init` is not compiled."""
    rng = np.random.default_rng(0)

    def init_model():
        inputs = method.test_inputs(method.test_row(example), statistics)
        return method.model(stages.CLASS_COUNT).init(jax.random.key(0), inputs)

    def create_leaf(path, leaf):
        name = path[-1].key
        if name.endswith("kernel"):
            return 0.02 * rng.standard_normal(leaf.shape, np.float32)
        return np.full(leaf.shape, 1 if name in ("scale", "var", "colours") else 0, np.float32)

    return jax.tree.map_with_path(create_leaf, jax.eval_shape(init_model))


def compute_training_example(method, performer, weights):
    """Returns a clip's training views, which for `fourstream` include its augmented copies."""
    views = method.training_views()
    return {name: view.compute(performer, weights.get(name, {})) for name, view in views.items()}


def prepare_training(method, clips, weights):
    """Returns a factory of training steps with augmentation, at the config's batch size."""
    performers = map(method.select_performer, clips)
    examples = [compute_training_example(method, performer, weights) for performer in performers]
    statistics = method.statistics(examples)
    variables = create_random_variables(method, examples[0], statistics)
    indices = np.arange(method.config.train.batch_size) % len(examples)
    rows = jax.tree.map(lambda *arrays: np.stack(arrays)[indices], *examples)

    def create_operation():
        # The step donates its state, so each variant needs a copy.
        copies = jax.tree.map(np.array, (variables, statistics))
        return partial(stages.create_step_runner(method, *copies), rows)

    return create_operation


def prepare_extraction(method, clips, weights):
    """Returns a factory of functions that compute one training example."""
    performer = method.select_performer(clips[0])
    return lambda: partial(compute_training_example, method, performer, weights)


def prepare_prediction(method, clips, weights):
    """Returns a factory of functions that preprocess and classify one clip."""
    example = method.prepare(clips[0], weights)
    statistics = method.statistics([example])
    variables = jax.device_put(create_random_variables(method, example, statistics))
    model = method.model(stages.CLASS_COUNT)

    def create_operation():
        @jax.jit
        def classify_row(variables, row):
            return model.apply(variables, method.test_inputs(row, statistics))

        return lambda: classify_row(variables, method.test_row(method.prepare(clips[0], weights)))

    return create_operation


# For each config and operation, the modules that it times and the patches to their references.
BENCHMARKS = {
    ("keyframes", "prediction", prepare_prediction): {
        "conv3d": (conv3d, "kernels", _REFERENCE_SWITCH),
    },
    ("keyframes", "training step", prepare_training): {
        "conv2d": (conv3d, "convolve_2d", convolve_2d_reference),
        "stem": (resnet3d, "Stem", ReferenceStem),
    },
    ("fourstream", "feature extraction", prepare_extraction): {
        "dense_block": (dense_block, "kernels", _REFERENCE_SWITCH),
        "winograd": (winograd, "kernels", _REFERENCE_SWITCH),
    },
    ("fourstream", "training step", prepare_training): {
        "lstm": (lstm, "kernels", _REFERENCE_SWITCH),
        "matmul": (matmul, "kernels", _REFERENCE_SWITCH),
    },
}


def copy_jitted_function(function, **jit_options):
    """Returns a copy that shares no traces with the jitted `function`."""
    return jax.jit(lambda *args, **kwargs: function.__wrapped__(*args, **kwargs), **jit_options)


def create_timer(operation, patches):
    """Returns a function that runs `operation` under `patches`, and returns the seconds."""
    convolve = copy_jitted_function(winograd.convolve_3x3, static_argnums=2)
    extract = copy_jitted_function(
        extraction.compute_features, static_argnames=("extractor", "dtype")
    )
    jit_patches = (dense_block, "convolve_3x3", convolve), (extraction, "compute_features", extract)

    def time_call():
        with ExitStack() as stack:
            for patch in (*patches, *jit_patches):
                stack.enter_context(mock.patch.object(*patch))
            start_time = time.perf_counter()
            jax.block_until_ready(operation())
            return time.perf_counter() - start_time

    return time_call


def time_variants(create_operation, patches_by_module, duration_seconds):
    """Returns each variant's warm durations in seconds, one per round."""
    timers = {"optimized": create_timer(create_operation(), [])}
    for name, patch in patches_by_module.items():
        timers[name] = create_timer(create_operation(), [patch])
    for time_call in timers.values():
        time_call()  # compiles
    timers["control"] = timers["optimized"]
    durations = {name: [] for name in timers}
    deadline = time.perf_counter() + duration_seconds
    while not durations["optimized"] or time.perf_counter() < deadline:
        for name in random.sample(list(timers), len(timers)):
            durations[name].append(timers[name]())
    return durations


def print_rows(title, durations):
    """Prints a table row for each variant other than the optimized one."""
    optimized = durations.pop("optimized")
    for name, reference in durations.items():
        lower, upper = np.percentile(np.divide(reference, optimized), [25, 75])
        speedup = np.median(reference) / np.median(optimized)
        print(
            f"| {name} | {title} | {1000 * np.median(optimized):.0f} "
            f"| {1000 * np.median(reference):.0f} | {speedup:.2f} ({lower:.2f} to {upper:.2f}) "
            f"| {len(reference)} |",
            flush=True,
        )


def main():
    module_names = [name for patches in BENCHMARKS.values() for name in patches]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("msr_directory", type=Path)
    parser.add_argument("modules", nargs="*", default=module_names, help=", ".join(module_names))
    parser.add_argument("--seconds", type=float, default=45, help="of warm calls per operation")
    options = parser.parse_args()
    if not set(options.modules) <= set(module_names):
        parser.error(f"modules must be among {module_names}, got {options.modules}")
    allocator.keep_freed_memory()
    paths = sorted(options.msr_directory.rglob("a*_s*_e*"))[:_CLIP_COUNT]
    clips = [DepthClip(depthjax.read_clip(path)) for path in paths]
    print("| module | operation | optimized ms | reference ms | speedup | rounds |")
    print("| --- " * 6 + "|", flush=True)
    for (config_name, operation_name, prepare_operation), patches in BENCHMARKS.items():
        selected = {name: patch for name, patch in patches.items() if name in options.modules}
        if selected:
            method = create_method(depthjax.load_config(config_name, {"data.body": "yes"}))
            weights = jax.device_put(method.frozen_weights())
            create_operation = prepare_operation(method, clips, weights)
            durations = time_variants(create_operation, selected, options.seconds)
            print_rows(f"{config_name} {operation_name}", durations)


if __name__ == "__main__":
    main()
