"""Exports a run to ONNX, for prediction and streaming without JAX.

depthjax export --workdir=RUN --out=MODEL
"""

from absl import flags

from depthjax.cli.command_arguments import ArgumentKind, CommandArguments

ACCEPTED_ARGUMENTS = ArgumentKind.ONLY_FLAGS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax export`."""
    flags.DEFINE_string("workdir", None, "The run directory.", flag_values)
    flags.DEFINE_string(
        "out", None, "The output directory: a new one, or an export to replace.", flag_values
    )


def run(arguments: CommandArguments) -> None:
    """Writes the export, and prints its maximum difference from the run."""
    run_directory = arguments.get_required_flag("workdir")
    output_directory = arguments.get_required_flag("out")

    from depthjax.exporting.api import export
    from depthjax.training import processes

    processes.use_compilation_cache()
    difference = export(run_directory, output_directory)
    print(f"Wrote {output_directory}. On rendered clips, it is within {difference:.0e} of the run.")
