"""The parsed arguments of a command, and the flags that several commands share."""

from enum import Flag, auto
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from absl import flags

from depthjax.errors import ArgumentError

if TYPE_CHECKING:
    from depthjax.inference.recognizer import Recognizer
    from depthjax.io.read_options import ReadOptions
    from depthjax.io.recording import Source


class ArgumentKind(Flag):
    """The kinds of argument that a command accepts in addition to its flags."""

    ONLY_FLAGS = 0
    PATHS = auto()
    OVERRIDES = auto()


class CommandArguments(NamedTuple):
    """The parsed arguments of one command."""

    flags: flags.FlagValues
    paths: list[str]  # the positional arguments after the command name
    overrides: dict[str, str]  # `--config.FIELD=VALUE`, by dotted field

    def get_required_flag(self, name: str) -> Any:
        """Returns a flag's value, or raises `ArgumentError` if it is unset."""
        if self.flags[name].value is None:
            raise ArgumentError(f"This command requires --{name}.")
        return self.flags[name].value

    def get_single_path(self, description: str) -> str:
        """Returns the only positional argument. `description` names it in the error message."""
        if len(self.paths) != 1:
            raise ArgumentError(
                f"Specify exactly one {description}; got {len(self.paths)} arguments."
            )
        return self.paths[0]

    def get_data_arguments(self) -> "tuple[str, str, str, ReadOptions]":
        """Returns --dataset, --data and --protocol, each "" if unset, and the read options."""
        values = self.flags
        if not (values.dataset or values.data):
            raise ArgumentError("This command requires --data or --dataset.")
        return (
            values.dataset or "",
            values.data or "",
            values.protocol or "",
            self.get_read_options(),
        )

    def get_read_options(self) -> "ReadOptions":
        """Returns the validated --topic, --intrinsics and --depth_scale."""
        from depthjax.io.read_options import parse_read_options

        return parse_read_options(**self.get_read_keywords())

    def get_read_keywords(self) -> dict[str, Any]:
        """Returns --topic, --intrinsics and --depth_scale as keywords of the Python API."""
        return {name: self.flags[name].value for name in ("topic", "intrinsics", "depth_scale")}

    def create_source(self, path: str | Path) -> "Source":
        """Returns a source that reads `path` with the read options."""
        from depthjax.io.recording import Source

        options = self.get_read_options()
        return Source(Path(path), options.topic, calibration=options.calibration)

    def load_recognizer(self) -> "Recognizer":
        """Loads the run or the export in --workdir. An export does not import JAX."""
        from depthjax.inference.recognizer import load
        from depthjax.runs.metadata import contains_run

        run_directory = self.get_required_flag("workdir")
        if contains_run(Path(run_directory)) and find_spec("jax"):
            from depthjax.training import processes

            processes.use_compilation_cache()
        return load(run_directory, trust_code=self.flags.trust_code)


def define_data_flags(flag_values: flags.FlagValues, *, protocol: bool = True) -> None:
    """Defines --dataset, --data and optionally --protocol."""
    flags.DEFINE_string("dataset", None, "A benchmark's name, such as msr_action3d.", flag_values)
    flags.DEFINE_string(
        "data",
        None,
        "A benchmark's directory, a directory with one subdirectory per class, or a manifest.",
        flag_values,
    )
    if protocol:
        flags.DEFINE_string(
            "protocol",
            None,
            "A data set's predefined split, or leave_one_subject_out.",
            flag_values,
        )


def define_read_flags(flag_values: flags.FlagValues) -> None:
    """Defines --topic, --intrinsics and --depth_scale."""
    flags.DEFINE_string(
        "topic", None, "The depth topic, track or variable, if a file has several.", flag_values
    )
    flags.DEFINE_string(
        "intrinsics", None, "FX,FY,CX,CY in pixels, to supply or override a file's.", flag_values
    )
    flags.DEFINE_string(
        "depth_scale", None, "Meters per depth unit, to supply or override a file's.", flag_values
    )


def define_split_flags(flag_values: flags.FlagValues) -> None:
    """Defines --folds, --train_subjects and --validation_subjects."""
    flags.DEFINE_integer(
        "folds", None, "The number of cross-validation folds.", 2, flag_values=flag_values
    )
    flags.DEFINE_string(
        "train_subjects", None, "The training subjects, such as 1,2,5.", flag_values
    )
    flags.DEFINE_string(
        "validation_subjects", None, "Training subjects to hold out for validation.", flag_values
    )


def define_run_flags(
    flag_values: flags.FlagValues, workdir_help: str = "The run directory.", *, json: bool = True
) -> None:
    """Defines --workdir, --trust_code and optionally --json."""
    flags.DEFINE_string("workdir", None, workdir_help, flag_values)
    flags.DEFINE_bool("trust_code", False, "Allow a run to execute its method.py.", flag_values)
    if json:
        flags.DEFINE_bool("json", False, "Print one JSON object per line.", flag_values)
