"""Trains a recognizer or resumes its training, and evaluates it.

  depthjax train [--config=NAME[:paper]] [--dataset=NAME] [--data=DIR] [--workdir=RUN]

--config.FIELD=VALUE overrides a config field. Without --dataset or --data, it trains on synthetic
demo data.
"""

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_data_flags,
    define_read_flags,
    define_run_flags,
    define_split_flags,
)
from depthjax.cli.output import print_metrics

ACCEPTED_ARGUMENTS = ArgumentKind.OVERRIDES


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax train`."""
    flags.DEFINE_string(
        "config", None, "compact (the default), fourstream, keyframes or a path.", flag_values
    )
    define_data_flags(flag_values)
    define_run_flags(flag_values, "The run directory; by default under runs/.")
    define_split_flags(flag_values)
    define_read_flags(flag_values)
    flags.DEFINE_integer(
        "seed", None, "Seeds initialization, shuffling and augmentation.", flag_values=flag_values
    )
    flags.DEFINE_string("init_from", None, "A run to fine-tune.", flag_values)
    flags.DEFINE_bool(
        "distributed", False, "Train on all processes of a SLURM or MPI job.", flag_values
    )
    flags.DEFINE_string(
        "coordinator", None, "HOST:PORT of process 0, without SLURM or MPI.", flag_values
    )
    flags.DEFINE_integer(
        "num_processes", None, "The process count, for --coordinator.", 1, flag_values=flag_values
    )
    flags.DEFINE_integer(
        "process_id", None, "This process's index, for --coordinator.", 0, flag_values=flag_values
    )


def run(arguments: CommandArguments) -> None:
    """Trains and evaluates. Only the primary process prints the metrics."""
    from depthjax.training import allocator, distributed

    options = arguments.flags
    allocator.keep_freed_memory()
    if options.distributed or options.coordinator:
        distributed.initialize_distributed(
            options.coordinator, options.num_processes, options.process_id
        )

    from depthjax.experiments.api import train
    from depthjax.training.config import SHORTHANDS

    keyword_arguments = {
        name: getattr(options, name) for name in ("workdir", "trust_code", *SHORTHANDS)
    }
    keyword_arguments |= arguments.get_read_keywords()
    metrics = train(options.config, overrides=arguments.overrides, **keyword_arguments)
    if metrics:
        print_metrics(metrics, as_json=options.json)
