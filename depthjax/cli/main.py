"""The entry point of the `depthjax` program: logging, signals, error reporting and exit status."""

import gc
import io
import logging as python_logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from absl import flags, logging

from depthjax.cli.arguments import dispatch_command
from depthjax.errors import DepthjaxError
from depthjax.utils.filesystem import is_disk_full_error

_EXIT_FAILURE = 1
_EXIT_INTERRUPTED = 130
# At Python's default of 700 allocations, garbage collection slows down importing and tracing.
_GC_THRESHOLD = 10_000


def run() -> None:
    """Runs the command in `sys.argv`, and exits the process with its status."""
    gc.set_threshold(_GC_THRESHOLD)
    sys.unraisablehook = _report_unraisable_exception
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack a character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        exit_status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        exit_status = _EXIT_FAILURE
    if exit_status == _EXIT_FAILURE and _is_distributed():
        # A normal exit would deadlock: JAX waits for the peer processes, which wait for this one.
        sys.stdout.flush()
        os._exit(exit_status)
    gc.freeze()  # skips the garbage collection of all JAX objects at interpreter shutdown
    sys.exit(exit_status)


def main(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status. Expected errors are printed, not raised."""
    _configure_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return dispatch_command(arguments)
    except DepthjaxError as error:
        message = str(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_FAILURE
    except KeyboardInterrupt as interrupt:
        print(f"\nStopped. {interrupt}", file=sys.stderr)
        return _EXIT_INTERRUPTED
    except Exception as error:
        if is_disk_full_error(error):
            detail = str(error).partition("\n")[0]
            message = f"The disk is full. Free disk space and run the same command again. {detail}"
        elif isinstance(error, OSError):
            message = str(error)
        else:
            raise
    print(f"depthjax: {message}", file=sys.stderr)
    return _EXIT_FAILURE


def _is_distributed() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _should_log(record: python_logging.LogRecord) -> bool:
    """Filters out the disk-full traceback of each Orbax thread, since `main` reports it once."""
    return not (record.exc_info and is_disk_full_error(record.exc_info[1]))


def _report_unraisable_exception(details: "sys.UnraisableHookArgs") -> None:
    """Suppresses the error that each pending write raises after a checkpoint save has failed."""
    if str(details.exc_value) != "Event loop is closed":  # asyncio raises a plain RuntimeError
        sys.__unraisablehook__(details)


def _configure_logging() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # The global flags belong to libraries, and keep their defaults. Commands have separate flags.
    flags.FLAGS.mark_as_parsed()
    logging.use_absl_handler()
    logging.get_absl_handler().setFormatter(python_logging.Formatter("%(message)s"))
    logging.get_absl_handler().addFilter(_should_log)
    logging.set_verbosity(logging.WARNING)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its retry warnings would obscure the error
    # On a full disk this cache fails first, and the only cost is recompilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
