"""depthjax's implementation of each benchmarked stage.

Each `set_up_*` function is a setup, as `measure` defines it. Imports are local, so that a cold
start includes only the modules that its stage needs.
"""

from functools import partial

import numpy as np

import depthjax
from depthjax.training import allocator

CLASS_COUNT = 27


def read_upscaled_clip(path, scale=1):
    """Reads a clip, and repeats each pixel `scale` times along both image axes."""
    return depthjax.read_clip(path).repeat(scale, 1).repeat(scale, 2)


def compute_stream_images(clip):
    """Returns the 8 `fourstream:paper` images of the two entries at the center of a clip."""
    view = _create_method("fourstream:paper", {}).views()["features"].pictures
    start = max(len(clip) // 2 - 5, 0)
    return view(clip[start : start + 11], {})[4:6].reshape(-1, view.size, view.size)


def select_key_frames(clip):
    """Returns the 16 input frames of `keyframes:paper`."""
    return _create_method("keyframes:paper", {"input.k": 16}).views()["frames"](clip, {})


def create_random_features(seed):
    """Returns a batch of 64 inputs of the four-stream model."""
    return np.random.default_rng(seed).random((64, 20, 4, 1024), np.float32).astype(np.float16)


def set_up_function(name, **options):
    """Returns the public function `depthjax.<name>`, with `options` bound."""
    return partial(getattr(depthjax, name), **options)


def set_up_prediction(run_directory):
    """Returns a function from a clip to its label."""
    recognizer = depthjax.load(run_directory)
    return lambda clip: recognizer.predict(clip).label


def set_up_streaming(run_directory):
    """Returns a function from a clip to its event count."""
    recognizer = depthjax.load(run_directory)
    return lambda clip: len(list(recognizer.stream(fps=15).over(clip)))


def set_up_densenet(dtype):
    """Returns a function from uint8 grayscale images to DenseNet121 features."""
    import jax

    from depthjax.methods.views.features import extract_features
    from depthjax.models.backbones import IMAGE_BACKBONES

    weights = jax.device_put(IMAGE_BACKBONES["densenet121"].load_weights())
    return partial(extract_features, "densenet121", weights, dtype=dtype)


def set_up_four_stream_step(bfloat16):
    """Returns a training step on a batch of features. `bfloat16` is the `train.bfloat16` value."""
    allocator.keep_freed_memory()
    method = _create_method("fourstream:paper", {"train.bfloat16": bfloat16})
    return _create_training_step(method, _init_variables(method, (1, 20, 4, 1024)), "features")


def set_up_resnext_forward(weights_path):
    """Returns a function from a batch of uint8 clips to ResNeXt-101 embeddings."""
    import jax

    from depthjax import kernels

    method, variables = _load_resnext(weights_path)
    variables = jax.device_put(variables)
    apply_model = jax.jit(method.model(CLASS_COUNT).apply)

    def compute_embeddings(clips):
        with kernels.use_full_precision():
            return np.asarray(apply_model(variables, np.float32(clips / 255)).embedding)

    return compute_embeddings


def set_up_resnext_step(weights_path):
    """Returns a ResNeXt-101 training step on a batch of uint8 clips."""
    allocator.keep_freed_memory()
    return _create_training_step(*_load_resnext(weights_path), "frames")


def create_step_runner(method, variables, statistics):
    """Returns a function that trains on one device with a batch of rows, keyed by view name."""
    import jax

    from depthjax.training.classification import create_classification_objective
    from depthjax.training.optimizers import create_optimizer
    from depthjax.training.step import Batch, TrainState, create_step, replicate_state

    optimizer = create_optimizer(method.config.train, 10, method.is_trainable)
    optimizer_state = jax.jit(optimizer.init)(variables["params"])
    state = TrainState(variables["params"], variables["batch_stats"], optimizer_state, statistics)
    state = replicate_state(state, 1)
    step = create_step(create_classification_objective(method, CLASS_COUNT), optimizer)

    def run_step(rows):
        nonlocal state
        sample_indices = np.arange(len(jax.tree.leaves(rows)[0]), dtype=np.uint32)[None]
        device_rows = {name: array[None] for name, array in rows.items()}
        batch = Batch(device_rows, np.int32(sample_indices % CLASS_COUNT), sample_indices)
        state, _ = jax.block_until_ready(step(state, batch, np.zeros((1, 2), np.float32)))

    return run_step


def _create_training_step(method, variables, view_name):
    run_step = create_step_runner(method, variables, {})
    return lambda rows: run_step({view_name: rows})


def _create_method(config_name, overrides):
    from depthjax.methods import create_method

    return create_method(depthjax.load_config(config_name, overrides))


def _init_variables(method, input_shape):
    import jax

    model = method.model(CLASS_COUNT)
    init_model = jax.jit(lambda key: model.init(key, jax.numpy.zeros(input_shape)))
    return init_model(jax.random.key(0, impl="rbg"))


def _load_resnext(weights_path):
    import jax

    overrides = {"input.k": 16, "model.weights": weights_path, "model.input_scale": "centred_bytes"}
    method = _create_method("keyframes:paper", overrides)
    shapes = jax.eval_shape(partial(_init_variables, method, (1, 16, 112, 112)))
    return method, method.pretrained(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
