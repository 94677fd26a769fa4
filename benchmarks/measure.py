"""Measures the time and the peak memory of commands and of function calls.

A `setup` is a picklable function without arguments that performs a stage's imports and
initialization, and returns the function to be timed.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

# A child's peak memory starts at its parent's, so a small intermediate process launches it.
_LAUNCHER_SCRIPT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("\\n", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)"""
_SINGLE_CALL_SCRIPT = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))()()"
_WORKER_SCRIPT = "import measure, sys; measure.run_pass_worker(sys.argv[1])"
_PYTHON_PATH = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
_ROUND_END_MESSAGE = "round finished\n"
_ROUND_COUNT = 25
_WARM_TIME_LIMIT_SECONDS = 20
_PAUSE_SECONDS = 0.3  # until the previous worker's threads stop spinning


class PassResult(NamedTuple):
    """The measurements of one pass of an implementation over a list of items."""

    total_seconds: float  # includes the setup, its imports and all compilation
    warm_seconds: float  # the mean per item, over the second half of the items
    peak_gib: float
    first_output: object  # for the first item


def time_command(*arguments, python=sys.executable, **environment):
    """Runs `python ARGUMENTS`, and returns its duration in seconds and its peak memory in GiB."""
    start_time = time.perf_counter()
    peak_gib = _wait_for_peak_memory(_start_process(arguments, environment, python))
    return time.perf_counter() - start_time, peak_gib


def time_cold_start(setup):
    """Returns the seconds and the peak GiB of `setup()()` in a new process."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(setup, file)
        file.flush()
        return time_command("-c", _SINGLE_CALL_SCRIPT, file.name, PYTHONPATH=_PYTHON_PATH)


def time_warm_calls(functions):
    """Returns each function's median milliseconds. Calls are interleaved to cancel load drift."""
    rounds = []
    while np.sum(rounds) < _WARM_TIME_LIMIT_SECONDS and len(rounds) < _ROUND_COUNT:
        rounds.append([timeit.timeit(function, number=1) for function in functions])
    return 1000 * np.median(rounds, 0)


def time_passes(setups, items):
    """Returns a `PassResult` for each setup, whose function runs once per item in a new process.

    The processes run in interleaved rounds, to cancel drift in the machine's speed. A callable item
    is replaced by its result outside the timing.
    """
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        workers = {}
        for index, setup in enumerate(setups):
            path = Path(directory, f"{index}.pickle")
            path.write_bytes(pickle.dumps((setup, items)))
            process = _start_process(["-c", _WORKER_SCRIPT, path], {"PYTHONPATH": _PYTHON_PATH})
            workers[path] = stack.enter_context(process)
            _wait_for_round_end(process)
        for _ in range(_ROUND_COUNT):
            for process in workers.values():
                print(file=process.stdin)
                _wait_for_round_end(process)
        return [_read_pass_result(path, process) for path, process in workers.items()]


def run_pass_worker(path):
    """Times the setup and the items pickled in `path`, and overwrites it with the measurements."""
    setup, items = pickle.loads(Path(path).read_bytes())
    start_time = time.perf_counter()
    function = setup()
    durations = [time.perf_counter() - start_time]
    first_output = None
    for indices in np.array_split(range(len(items)), _ROUND_COUNT):
        input(_ROUND_END_MESSAGE)
        for index in indices:
            item = items[index]() if callable(items[index]) else items[index]
            start_time = time.perf_counter()
            output = function(item)
            durations.append(time.perf_counter() - start_time)
            if index == 0:
                first_output = output
    Path(path).write_bytes(pickle.dumps((durations, first_output)))
    print(end=_ROUND_END_MESSAGE, flush=True)


def _start_process(arguments, environment, python=sys.executable):
    return subprocess.Popen(
        [sys.executable, "-c", _LAUNCHER_SCRIPT, python, *arguments],
        env={**os.environ, **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )


def _wait_for_peak_memory(process):
    output, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return float(output.split()[-1])


def _wait_for_round_end(process):
    if not any(line.endswith(_ROUND_END_MESSAGE) for line in process.stdout):
        raise RuntimeError(f"Worker process {process.pid} exited before the end of its round.")
    time.sleep(_PAUSE_SECONDS)


def _read_pass_result(path, process):
    peak_gib = _wait_for_peak_memory(process)
    durations, first_output = pickle.loads(path.read_bytes())
    warm_seconds = np.mean(durations[len(durations) // 2 + 1 :])
    return PassResult(sum(durations), warm_seconds, peak_gib, first_output)
