"""Trains the body model on rendered depth, or resumes its training.

  depthjax train_body --data=BVH_DIRECTORY --workdir=RUN

--config.FIELD=VALUE overrides a field of configs/body.py.
"""

from pathlib import Path

from absl import flags

from depthjax.cli.command_arguments import ArgumentKind, CommandArguments

ACCEPTED_ARGUMENTS = ArgumentKind.OVERRIDES


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags of this command."""
    flags.DEFINE_string("data", None, "A directory to search recursively for BVH files.", values)
    flags.DEFINE_string("workdir", None, "The directory for checkpoints and weights.", values)


def run(arguments: CommandArguments) -> None:
    """Trains the body model, and prints the path of its weights."""
    from depthjax.configs import body, load_config
    from depthjax.training import allocator, processes
    from depthjax.training.body.trainer import train_body

    mocap_directory = Path(arguments.get_required_flag("data"))
    run_directory = Path(arguments.get_required_flag("workdir"))
    allocator.keep_freed_memory()
    processes.use_compilation_cache()
    config = load_config(body.__file__, arguments.overrides)
    weights_path = train_body(config, mocap_directory, run_directory)
    print(f"Wrote {weights_path}. To use it, set DEPTHJAX_BODY_MODEL to that path.")
