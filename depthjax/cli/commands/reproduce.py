"""Reproduces a table of the papers, or a study: few_shot, unknown, transfer or splits.

  depthjax reproduce TABLE[:paper] [ROW...] [--dataset=NAME] [--data=DIR] [--seeds=0,1,2]

Without --dataset or --data, it only collects existing results. --config.FIELD=VALUE applies to
every row.
"""

from pathlib import Path

from absl import flags

from depthjax.cli.command_arguments import ArgumentKind, CommandArguments, define_data_flags
from depthjax.errors import ArgumentError

ACCEPTED_ARGUMENTS = ArgumentKind.PATHS | ArgumentKind.OVERRIDES
_DEFAULT_SEED_COUNT = 3
_SPLITS_SEED_COUNT = 10  # each seed of the `splits` study is a different split


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax reproduce`."""
    define_data_flags(flag_values)
    flags.DEFINE_string(
        "workdir", "runs/reproduce", "The output directory for tables and runs.", flag_values
    )
    flags.DEFINE_string("other_data", None, "The UTD-MHAD directory, for `transfer`.", flag_values)
    flags.DEFINE_list(
        "seeds", None, "The training seeds. Default: 0,1,2, or 0 to 9 for `splits`.", flag_values
    )


def run(arguments: CommandArguments) -> int:
    """Writes and prints the table, and returns 1 if any training run failed."""
    from depthjax.experiments.reproduce import TABLE_NAMES, reproduce_table
    from depthjax.training import allocator

    options = arguments.flags
    if not arguments.paths:
        raise ArgumentError(f"Specify a table: {', '.join(TABLE_NAMES)}.")
    table_spec, *row_names = arguments.paths
    seeds = _parse_seeds(options.seeds, table_spec)
    if table_spec != "cost":  # `cost` times prediction, which uses the default allocator settings
        allocator.keep_freed_memory()
    protocol_override = {"data.protocol": options.protocol} if options.protocol else {}
    output = reproduce_table(
        table_spec,
        row_names,
        output_directory=Path(options.workdir),
        dataset=options.dataset or "",
        data_path=options.data or "",
        other_data_path=options.other_data or "",
        seeds=seeds,
        overrides=arguments.overrides | protocol_override,
    )
    csv_path = output.markdown_path.with_suffix(".csv")
    print(f"{output.markdown}\nWrote {output.markdown_path} and {csv_path}")
    return 1 if output.failure_count else 0


def _parse_seeds(values: list[str] | None, table_spec: str) -> list[int]:
    if not values:
        return list(range(_SPLITS_SEED_COUNT if table_spec == "splits" else _DEFAULT_SEED_COUNT))
    if not all(value.isdecimal() for value in values):
        raise ArgumentError(
            f"--seeds must be non-negative integers, such as 0,1,2, got {','.join(values)}."
        )
    return [int(value) for value in values]
