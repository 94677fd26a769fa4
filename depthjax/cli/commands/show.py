"""Draws the people in a clip, and its depth frames, motion frames and key frames.

depthjax show CLIP --out=IMAGE [--workdir=RUN]
"""

from pathlib import Path

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_read_flags,
    define_run_flags,
)
from depthjax.cli.output import define_overwrite_flag

ACCEPTED_ARGUMENTS = ArgumentKind.PATHS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax show`."""
    flags.DEFINE_string(
        "out", None, "The output image: .png, .jpg, .pdf, .svg or .gif.", flag_values
    )
    define_overwrite_flag(flag_values)
    define_run_flags(flag_values, "A run whose prediction is added to the title.", json=False)
    define_read_flags(flag_values)


def run(arguments: CommandArguments) -> None:
    """Writes the image, and prints the person count and the prediction."""
    from depthjax.training import processes
    from depthjax.visualization.overview import write_overview

    source = arguments.create_source(arguments.get_single_path("clip"))
    output_path = Path(arguments.get_required_flag("out"))
    processes.use_compilation_cache()
    recognizer = arguments.load_recognizer() if arguments.flags.workdir else None
    summary = write_overview(source, output_path, recognizer, overwrite=arguments.flags.overwrite)
    print(f"Wrote {output_path}: {summary}")
