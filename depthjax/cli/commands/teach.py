"""Adds new classes, or more examples of existing ones, to a run from a few clips of each.

  depthjax teach --init_from=RUN --data=MORE --workdir=NEW_RUN

It takes seconds, does not need the original training data, and does not modify RUN.
"""

import json

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_read_flags,
    define_run_flags,
)
from depthjax.cli.output import append_synthetic_notice

ACCEPTED_ARGUMENTS = ArgumentKind.ONLY_FLAGS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax teach`."""
    flags.DEFINE_string("init_from", None, "The finished run to start from.", flag_values)
    flags.DEFINE_string(
        "data", None, "A directory with one subdirectory per class, or a manifest.", flag_values
    )
    define_run_flags(flag_values, "The directory of the new run.")
    define_read_flags(flag_values)


def run(arguments: CommandArguments) -> None:
    """Writes the new run, and prints the number of added clips per class."""
    source_run = arguments.get_required_flag("init_from")
    data_path = arguments.get_required_flag("data")
    run_directory = arguments.get_required_flag("workdir")
    options = arguments.flags

    from depthjax.training.teaching import teach

    result = teach(
        source_run,
        data_path,
        run_directory,
        trust_code=options.trust_code,
        **arguments.get_read_keywords(),
    )
    if options.json:
        print(json.dumps(result))
        return
    for label, clip_count in result["taught"].items():
        status = "new" if label in result["new_classes"] else "existing"
        noun = "clips" if clip_count > 1 else "clip"
        print(f"Taught the {status} class {label}, from {clip_count} {noun}.")
    summary = f"{run_directory} has {len(result['classes'])} classes."
    print(append_synthetic_notice(summary, result["synthetic"]))
