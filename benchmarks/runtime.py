"""Compares the runtime distribution on an export with the full package on the source run.

    python benchmarks/runtime.py RUN ROOM_CLIP [--msr_action3d=DIR] [--recording=FILE]

It installs the last commit's runtime with pip from a Git URL, and times each installation from
process start to the label of ROOM_CLIP. The options also compare their predictions and events.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import time_command

import depthjax

_REPEAT_COUNT = 5
_CLI_SCRIPT = "from depthjax.cli.main import run; run()"


class Installation(NamedTuple):
    """A Python interpreter with depthjax, and the run or export that it loads."""

    name: str
    python: Path
    model_directory: Path
    environment: dict[str, str]  # overrides of `os.environ`

    def format_cli_arguments(self, *arguments):
        """Returns the interpreter's arguments for a depthjax command."""
        return ["-Pc", _CLI_SCRIPT, *arguments, f"--workdir={self.model_directory}"]

    def measure_cli(self, *arguments):
        """Returns a depthjax command's duration in seconds and its peak memory in GiB."""
        python_arguments = self.format_cli_arguments(*arguments)
        return time_command(*python_arguments, python=self.python, **self.environment)

    def run_cli(self, *arguments):
        """Returns the JSON records that a depthjax command prints."""
        output = subprocess.check_output(
            [self.python, *self.format_cli_arguments(*arguments, "--json")],
            env={**os.environ, **self.environment},
        )
        return [json.loads(line) for line in output.splitlines()]


def install_runtime(venv_directory):
    """Installs the runtime in a new virtual environment, and returns its interpreter."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv_directory], check=True)
    url = f"git+{Path(__file__).absolute().parents[1].as_uri()}#subdirectory=runtime"
    pip = [sys.executable, "-m", "pip", f"--python={venv_directory}", "install", "--quiet", url]
    subprocess.run(pip, check=True, env={**os.environ, "PYTHONPATH": ""})
    size_bytes = sum(path.lstat().st_size for path in venv_directory.rglob("*"))
    package_count = len(list(venv_directory.glob("lib/*/site-packages/*.dist-info")))
    print(f"Installed: {size_bytes / 1e6:.0f} MB in {package_count} packages, including bytecode.")
    return venv_directory / "bin" / "python"


def compare_startup(installations, clip_path):
    """Prints the median time to the first label, and the median peak memory."""
    _warm_up, *repeats = [  # the warm-up fills the file cache and JAX's compilation cache
        [installation.measure_cli("predict", clip_path) for installation in installations]
        for _ in range(_REPEAT_COUNT + 1)
    ]
    for installation, (seconds, peak_gib) in zip(installations, np.median(repeats, 0), strict=True):
        peak_mb = peak_gib * 2**30 / 1e6
        print(f"{installation.name}: {seconds:.2f} s to the first label, and {peak_mb:.0f} MB.")


def compare_labels(installations, data_directory, clip_directory):
    """Prints the agreement on MSRAction3D's test clips, which it writes to `clip_directory`."""
    from depthjax.datasets.clip_set import ClipSet

    dataset = ClipSet("msr_action3d", data_directory)
    clip_directory.mkdir()
    for clip in dataset.clips:
        if clip.split == "test":  # converted because the runtime cannot read .mat without SciPy
            np.savez_compressed(clip_directory / clip.name, dataset.read(clip).depth)
    actual, expected = (each.run_cli("predict", clip_directory) for each in installations)
    pairs = list(zip(actual, expected, strict=True))
    match_count = sum(a["label"] == b["label"] and a["known"] == b["known"] for a, b in pairs)
    max_difference = max(
        abs(probability - b["probabilities"][label])
        for a, b in pairs
        for label, probability in a["probabilities"].items()
    )
    print(
        f"The same label on {match_count} of {len(pairs)} test clips; "
        f"probabilities within {max_difference:.0e}."
    )


def compare_events(installations, recording_path):
    """Prints whether the installations detect the same events in a recording."""
    actual, expected = (each.run_cli("stream", recording_path) for each in installations)
    pairs = zip(actual, expected, strict=False)
    differences = [abs(a.pop("confidence") - b.pop("confidence")) for a, b in pairs]
    result = "the same" if actual == expected else "DIFFERENT"
    print(f"{len(actual)} events, {result}; confidence within {max(differences, default=0):.0e}.")


def main():
    """Runs the comparisons that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "room_clip", "--msr_action3d", "--recording"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_directory = Path(temporary_directory, "export")
        depthjax.export(arguments.run, export_directory)
        runtime_python = install_runtime(Path(temporary_directory, "environment"))
        installations = [
            Installation("runtime", runtime_python, export_directory, {"PYTHONPATH": ""}),
            Installation("full package", Path(sys.executable), Path(arguments.run), {}),
        ]
        compare_startup(installations, arguments.room_clip)
        if arguments.msr_action3d:
            clip_directory = Path(temporary_directory, "clips")
            compare_labels(installations, arguments.msr_action3d, clip_directory)
        if arguments.recording:
            compare_events(installations, arguments.recording)


if __name__ == "__main__":
    main()
