"""Times each stage against baselines in other libraries, which need the `peers` extra.

    python benchmarks/speed.py MSR_DIRECTORY [ssim correlation motion densenet head resnet]
    python benchmarks/speed.py MSR_DIRECTORY functions --run=RUN

Each implementation makes one pass over distinct real clips, in a new process with nothing compiled.
Its time includes imports and compilation, and excludes reading the files. The implementations run
in interleaved rounds.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import baselines
import measure
import numpy as np
import stages

from depthjax.backends import JAX_BACKEND
from depthjax.kernels.precision import get_training_dtype
from depthjax.models.backbones import IMAGE_BACKBONES
from depthjax.models.converters.weight_files import read_weights
from depthjax.preprocessing.frames import subsample_indices

_CLIP_COUNT = 300
_UPSCALED_CLIP_COUNT = 40


def compare_implementations(title, items, setups, baseline_setups, *, tolerance=None):
    """Prints a table row for each depthjax implementation, against the fastest baseline.

    Args:
        title: The start of each row's label.
        items: The inputs, or functions that return them.
        setups: depthjax's setups, by the suffix of their label.
        baseline_setups: The baselines' setups by name, if there are any.
        tolerance: If set, the maximum relative difference between outputs for the first item.
    """
    results = measure.time_passes([*setups.values(), *baseline_setups.values()], items)
    baselines = dict(zip(baseline_setups, results[len(setups) :], strict=True))
    baseline_name = min(baselines, key=lambda name: baselines[name].total_seconds, default="")
    baseline = baselines.get(baseline_name)
    for suffix, result in zip(setups, results, strict=False):
        if tolerance is not None:
            _assert_outputs_close(result.first_output, baseline.first_output, tolerance)
        comparison = "| | |"
        if baseline:
            comparison = (
                f"{baseline_name} | {_format_result(baseline)} "
                f"| {baseline.total_seconds / result.total_seconds:.2f} "
                f"| {baseline.warm_seconds / result.warm_seconds:.2f}"
            )
        print(f"| {title}{suffix} | {_format_result(result)} | {comparison} |", flush=True)


def _assert_outputs_close(actual_arrays, expected_arrays, tolerance):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def _format_result(result):
    return f"{result.total_seconds:.1f} / {1000 * result.warm_seconds:,.1f} / {result.peak_gib:.2f}"


def _subsample_paths(paths, count):
    return [paths[index] for index in subsample_indices(len(paths), count)]


def _create_readers(paths, count, scale=1):
    return [
        partial(stages.read_upscaled_clip, path, scale) for path in _subsample_paths(paths, count)
    ]


def _compare_at_two_resolutions(name, paths, count, setup, baseline_setups, tolerance):
    for readers, resolution in (
        (_create_readers(paths, count), "240 x 320"),
        (_create_readers(paths, _UPSCALED_CLIP_COUNT, scale=2), "480 x 640"),
    ):
        title = f"{name}, {len(readers)} clips of {resolution}"
        compare_implementations(title, readers, {"": setup}, baseline_setups, tolerance=tolerance)


def _list_dtypes():
    """Returns "float32", and also "bfloat16" if training would use it on this device."""
    return list(dict.fromkeys(["float32", np.dtype(get_training_dtype("accelerators")).name]))


def _time_ssim(paths, **_):
    setup = partial(stages.set_up_function, "ssim_scores", data_range=4000)
    baseline_setups = {"scikit-image": baselines.set_up_scikit_image_ssim}
    _compare_at_two_resolutions("SSIM", paths, len(paths), setup, baseline_setups, 1e-4)


def _time_correlation(paths, **_):
    setup = partial(stages.set_up_function, "correlation_scores")
    baseline_setups = {"NumPy": baselines.set_up_numpy_correlation}
    _compare_at_two_resolutions("correlation", paths, _CLIP_COUNT, setup, baseline_setups, 1e-6)


def _time_motion_frames(paths, **_):
    setup = partial(stages.set_up_function, "temporal_motion_frames")
    baseline_setups = {"NumPy": baselines.set_up_numpy_motion_frames}
    _compare_at_two_resolutions("motion frames", paths, _CLIP_COUNT, setup, baseline_setups, 0)


def _time_densenet(paths, temporary_directory, **_):
    tensors = read_weights(IMAGE_BACKBONES["densenet121"].default_source)
    if JAX_BACKEND.is_accelerator:
        baseline_setups = {"PyTorch": partial(baselines.set_up_torch_densenet, tensors)}
    else:
        onnx_path = baselines.save_onnx_densenet(tensors, temporary_directory)
        baseline_setups = {"ONNX Runtime": partial(baselines.set_up_onnx_densenet, onnx_path)}
    batches = [stages.compute_stream_images(read()) for read in _create_readers(paths, _CLIP_COUNT)]
    setups = {f", {dtype}": partial(stages.set_up_densenet, dtype) for dtype in _list_dtypes()}
    title = f"DenseNet121, 8 images of each of {len(batches)} clips"
    compare_implementations(title, batches, setups, baseline_setups, tolerance=0.05)


def _time_four_stream_step(paths, **_):
    batches = [partial(stages.create_random_features, seed) for seed in range(60)]
    settings = {"float32": ("never", "float32"), "bfloat16": ("always", "mixed_bfloat16")}
    for dtype in _list_dtypes():
        bfloat16, dtype_policy = settings[dtype]
        set_up_keras = partial(baselines.set_up_keras_four_stream_step, dtype_policy)
        baseline_setups = {
            "Keras": partial(set_up_keras, use_xla=False),
            "Keras, XLA": partial(set_up_keras, use_xla=True),
        }
        setups = {f", {dtype}": partial(stages.set_up_four_stream_step, bfloat16)}
        title = "four-stream step, 60 synthetic batches of 64"
        compare_implementations(title, batches, setups, baseline_setups)


def _time_resnext(paths, temporary_directory, **_):
    weights_path = baselines.save_resnext(temporary_directory)
    clips = np.stack([stages.select_key_frames(read()) for read in _create_readers(paths, 200)])
    for name, setup, baseline_setup, batch_size, tolerance in (
        ("forward", stages.set_up_resnext_forward, baselines.set_up_torch_forward, 1, 1e-4),
        ("step in batches of 4", stages.set_up_resnext_step, baselines.set_up_torch_step, 4, None),
    ):
        compare_implementations(
            f"ResNeXt-101 {name}, {len(clips)} clips of 16 x 112 x 112",
            list(clips.reshape(-1, batch_size, *clips.shape[1:])),
            {"": partial(setup, weights_path)},
            {"PyTorch": partial(baseline_setup, weights_path)},
            tolerance=tolerance,
        )


def _time_functions(paths, run_directory, **_):
    """Times the public functions that have no baseline."""
    selected_paths = _subsample_paths(paths, _CLIP_COUNT)
    setups = {"": partial(stages.set_up_function, "read_clip")}
    compare_implementations(f"read_clip, {len(selected_paths)} clips", selected_paths, setups, {})
    names = ("key_frames", "find_people", "remove_background")
    setups = {name: partial(stages.set_up_function, name) for name in names}
    setups["predict"] = partial(stages.set_up_prediction, run_directory)
    setups["stream"] = partial(stages.set_up_streaming, run_directory)
    compare_implementations("", _create_readers(paths, _CLIP_COUNT), setups, {})


_DEFAULT_BENCHMARKS = {
    "ssim": _time_ssim,
    "correlation": _time_correlation,
    "motion": _time_motion_frames,
    "densenet": _time_densenet,
    "head": _time_four_stream_step,
    "resnet": _time_resnext,
}
_BENCHMARKS = {**_DEFAULT_BENCHMARKS, "functions": _time_functions}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("msr_directory", type=Path)
    parser.add_argument("stages", nargs="*", default=list(_DEFAULT_BENCHMARKS))
    parser.add_argument("--run", type=Path, help="the run directory for the `functions` stage")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share one GPU
    units = "pass s / warm ms / GiB"
    print(f"| stage | {units} | baseline | {units} | speedup | warm speedup |")
    print("| --- " * 6 + "|", flush=True)
    paths = sorted(options.msr_directory.rglob("a*_s*_e*"))
    for name in options.stages:
        with tempfile.TemporaryDirectory() as directory:
            _BENCHMARKS[name](paths, temporary_directory=Path(directory), run_directory=options.run)


if __name__ == "__main__":
    main()
