"""Times each method end to end: training from raw files, then prediction by CLI and in Python.

    python benchmarks/methods.py MSR_DIRECTORY WORKDIR [compact fourstream keyframes]

Training starts with an empty cache, so it includes the data set build and all compilation, but not
the download of pretrained weights. The runs are seed 0 of `depthjax reproduce methods` in WORKDIR.
The papers' methods are compared with Keras and PyTorch baselines, which need the `peers` extra.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import baselines
import measure
import numpy as np

import depthjax
from depthjax.experiments.grid import ExperimentGrid
from depthjax.experiments.paper_tables import TABLES
from depthjax.preprocessing.frames import sample_indices_evenly

_FRAME_COUNTS_AND_SCALES = ((40, 1), (300, 1), (40, 2), (300, 2))


def time_cli(cache_directory, *arguments):
    """Returns the duration in seconds and the peak memory in GiB of one `depthjax` command."""
    program = Path(__file__).parents[1] / "main.py"
    return measure.time_command(program, *arguments, DEPTHJAX_CACHE=str(cache_directory))


def benchmark_training(method_name, msr_directory, output_directory, cache_directory):
    """Times training, checks that `eval` repeats its predictions, and returns the run directory."""
    row = TABLES["methods"].rows[method_name]
    experiments = ExperimentGrid(output_directory, "", {})
    run_directory = experiments.get_directory(row, "msr_action3d") / "seed0"
    if run_directory.exists() or cache_directory.exists():
        print(f"{method_name}: {run_directory} or its cache exists, so training is not timed")
        return run_directory
    seconds, peak_gib = time_cli(
        cache_directory,
        "train",
        f"--config={method_name}",
        "--dataset=msr_action3d",
        f"--data={msr_directory}",
        f"--protocol={row.msr_protocol}",
        f"--workdir={run_directory}",
    )
    predictions = (run_directory / "predictions.csv").read_text()
    time_cli(cache_directory, "eval", f"--workdir={run_directory}")
    assert (run_directory / "predictions.csv").read_text() == predictions
    metrics = json.loads((run_directory / "metrics.json").read_text())
    print(
        f"{method_name}: {metrics['accuracy']:.1%} in {seconds:.0f} s and {peak_gib:.1f} GiB, with "
        f"{metrics['num_parameters'] / 1e6:.2f} M parameters; eval gives the same predictions"
    )
    return run_directory


def get_baseline_factory(method_name, cache_directory):
    """Returns a function from a clip to the baseline's prediction function, or None."""
    if method_name == "keyframes":
        return partial(
            baselines.set_up_torch_prediction, weights=baselines.save_resnext(cache_directory)
        )
    return baselines.set_up_keras_prediction if method_name == "fourstream" else None


def benchmark_prediction(run_directory, msr_directory, cache_directory, create_baseline):
    """Prints the warm and the cold prediction time for clips of several sizes."""
    recognizer = depthjax.load(run_directory)
    clip_path = cache_directory / "clip.npy"
    source_clip = depthjax.read_clip(next(msr_directory.rglob("a07_s02_e01_*")))
    for frame_count, scale in _FRAME_COUNTS_AND_SCALES:
        clip = source_clip[sample_indices_evenly(len(source_clip), frame_count)]
        clip = clip.repeat(scale, 1).repeat(scale, 2)
        np.save(clip_path, clip)
        functions = [partial(recognizer.predict, clip)]
        if create_baseline:
            functions.append(create_baseline(clip))
        for function in functions:
            function()
        warm_ms = measure.time_warm_calls(functions)
        arguments = "predict", f"--workdir={run_directory}", clip_path
        first_seconds, _ = time_cli(cache_directory, *arguments)
        second_seconds, peak_gib = time_cli(cache_directory, *arguments)
        print(
            "  {} frames of {} x {}:".format(*clip.shape),
            f"{warm_ms[0]:.1f} ms in Python;",
            f"by command {first_seconds:.1f} s, then {second_seconds:.1f} s and {peak_gib:.1f} GiB",
        )
        if create_baseline:
            seconds, peak_gib = measure.time_cold_start(partial(create_baseline, clip))
            print(
                f"    baseline: {warm_ms[1]:.1f} ms;",
                f"by command {seconds:.1f} s and {peak_gib:.1f} GiB",
            )


def main():
    """Benchmarks the methods that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("msr_directory", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("methods", nargs="*", default=list(TABLES["methods"].rows))
    options = parser.parse_args()
    for name in options.methods:
        cache_directory = options.workdir / "caches" / name
        run_directory = benchmark_training(
            name, options.msr_directory, options.workdir, cache_directory
        )
        create_baseline = get_baseline_factory(name, cache_directory)
        benchmark_prediction(run_directory, options.msr_directory, cache_directory, create_baseline)


if __name__ == "__main__":
    main()
