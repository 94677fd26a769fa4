"""Parses a command line, and dispatches it to a command or prints its help."""

import inspect
import os
from collections.abc import Mapping, Sequence

from absl import flags

import depthjax
from depthjax.cli.command_arguments import ArgumentKind, CommandArguments
from depthjax.cli.commands import COMMANDS
from depthjax.errors import ArgumentError
from depthjax.utils.optional_dependencies import require_full_package

_DEFAULT_COMMAND = "train"
_TRAINING_COMMANDS = ("train", "train_body", "reproduce")
_HELP_FLAGS = {"-h", "--help"}
_OVERRIDE_PREFIX = "--config."


def dispatch_command(arguments: Sequence[str]) -> int:
    """Runs the command that `arguments` name, and returns its exit status.

    Flags may precede or follow the command name.
    """
    if "--version" in arguments:
        print(f"depthjax {depthjax.__version__}")
        return 0
    if _HELP_FLAGS & set(arguments):
        name = next((argument for argument in arguments if argument in COMMANDS), None)
        print(_format_command_help(name) if name else _format_program_help())
        return 0
    name, request = _parse_command_line(arguments)
    if name not in _TRAINING_COMMANDS:
        # JAX would preallocate 75% of the GPU memory, which a training process may be using.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Autotuning Triton GEMM for a GPU takes minutes, whereas cuBLAS is ready in seconds.
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=false")
    with require_full_package(name):
        return COMMANDS[name].run(request) or 0


def _parse_command_line(arguments: Sequence[str]) -> tuple[str, CommandArguments]:
    """Returns the command's name and its validated arguments."""
    overrides, other_arguments = _extract_overrides(arguments)
    # Only the flags of all commands can tell a flag's value from the command name.
    all_flags = _create_flags(*COMMANDS)
    name, *paths = _parse_flags(all_flags, other_arguments) or [_DEFAULT_COMMAND]
    if name not in COMMANDS:
        raise ArgumentError(f"The command must be one of {', '.join(COMMANDS)}, got '{name}'.")
    present_flags = [all_flags[flag] for flag in all_flags if all_flags[flag].present]
    _validate_arguments(name, present_flags, paths, overrides)
    command_flags = _create_flags(name)
    _parse_flags(command_flags, other_arguments)
    return name, CommandArguments(command_flags, paths, overrides)


def _validate_arguments(
    command_name: str,
    present_flags: Sequence[flags.Flag],
    paths: Sequence[str],
    overrides: Mapping[str, str],
) -> None:
    command_flags = _create_flags(command_name)
    accepted = COMMANDS[command_name].ACCEPTED_ARGUMENTS
    unexpected = [f"--{flag.name}" for flag in present_flags if flag.name not in command_flags]
    if ArgumentKind.OVERRIDES not in accepted:
        unexpected += [f"{_OVERRIDE_PREFIX}{field}" for field in overrides]
    if ArgumentKind.PATHS not in accepted:
        unexpected += paths
    if unexpected:
        raise ArgumentError(f"{command_name} does not accept the argument {unexpected[0]}.")
    for flag in present_flags:
        if flag.value in ("", []):  # an unset shell variable must not select the demo data
            raise ArgumentError(f"--{flag.name} must not be empty.")


def _create_flags(*command_names: str) -> flags.FlagValues:
    """Returns the union of the commands' flags. Flags of the same name must have the same type."""
    merged_flags = flags.FlagValues()
    for name in command_names:
        command_flags = flags.FlagValues()
        COMMANDS[name].define_flags(command_flags)
        for flag_name in command_flags:
            if flag_name not in merged_flags:
                merged_flags[flag_name] = command_flags[flag_name]
    return merged_flags


def _parse_flags(flag_values: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    """Sets `flag_values`, and returns the positional arguments."""
    try:
        return flag_values(["depthjax", *arguments])[1:]
    except flags.Error as error:
        raise ArgumentError(str(error)) from error


def _extract_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the `--config.FIELD=VALUE` arguments by field, and all other arguments."""
    overrides = {}
    other_arguments = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument.startswith(_OVERRIDE_PREFIX):
            field, separator, value = argument.removeprefix(_OVERRIDE_PREFIX).partition("=")
            overrides[field] = value if separator else next(remaining, "")
        else:
            other_arguments.append(argument)
    return overrides, other_arguments


def _format_program_help() -> str:
    summaries = "".join(
        f"  {name:11}{_get_description(name).splitlines()[0]}\n" for name in COMMANDS
    )
    return (
        f"Recognizes human actions in depth video.\n\n{summaries}\nThe default command is "
        f"{_DEFAULT_COMMAND}. See depthjax COMMAND --help, and depthjax --version."
    )


def _format_command_help(name: str) -> str:
    command_flags = _create_flags(name)
    lines = [_get_description(name), ""]
    for flag_name in command_flags:
        flag = command_flags[flag_name]
        default = f" Default: {flag.default_unparsed}." if flag.default else ""
        lines.append(f"  --{flag.name:21}{flag.help}{default}")
    return "\n".join(lines)


def _get_description(name: str) -> str:
    return inspect.getdoc(COMMANDS[name]) or name
