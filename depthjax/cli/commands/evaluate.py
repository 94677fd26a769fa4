"""Evaluates a run on its test split, or on other data.

depthjax eval --workdir=RUN [--data=OTHER]
"""

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_data_flags,
    define_read_flags,
    define_run_flags,
)
from depthjax.cli.output import print_metrics

ACCEPTED_ARGUMENTS = ArgumentKind.ONLY_FLAGS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax eval`."""
    define_run_flags(flag_values)
    define_data_flags(flag_values, protocol=False)
    define_read_flags(flag_values)
    flags.DEFINE_bool(
        "events",
        True,
        "Also stream the recordings whose segments a manifest lists, and score the events.",
        flag_values,
    )
    flags.DEFINE_float(
        "fps",
        None,
        "Frames per second of those recordings, if neither they nor the manifest state it.",
        lower_bound=1,
        flag_values=flag_values,
    )


def run(arguments: CommandArguments) -> None:
    """Evaluates the run, and prints its metrics."""
    from depthjax.evaluation.api import evaluate
    from depthjax.training import processes

    options = arguments.flags
    run_directory = arguments.get_required_flag("workdir")
    processes.use_compilation_cache()
    metrics = evaluate(
        run_directory,
        options.data or "",
        dataset=options.dataset or "",
        trust_code=options.trust_code,
        events=options.events,
        fps=options.fps,
        **arguments.get_read_keywords(),
    )
    print_metrics(metrics, as_json=options.json)
