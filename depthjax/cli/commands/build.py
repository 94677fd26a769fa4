"""Builds a data set in the cache, without training.

depthjax build --dataset=NAME --data=DIR
"""

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_data_flags,
    define_read_flags,
)

ACCEPTED_ARGUMENTS = ArgumentKind.ONLY_FLAGS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax build`."""
    define_data_flags(flag_values)
    define_read_flags(flag_values)


def run(arguments: CommandArguments) -> None:
    """Builds the data set, and prints its size and its directory."""
    from depthjax.datasets.clip_set import ClipSet

    clip_set = ClipSet(*arguments.get_data_arguments())
    noun = "synthetic clips" if clip_set.synthetic else "clips"
    print(
        f"{len(clip_set.clips)} {noun} of {len(clip_set.classes)} classes "
        f"are built in {clip_set.directory}"
    )
