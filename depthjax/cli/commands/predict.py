"""Classifies clips, or every clip in a directory.

depthjax predict --workdir=RUN CLIP... [--json]
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from depthjax.cli.command_arguments import (
    ArgumentKind,
    CommandArguments,
    define_read_flags,
    define_run_flags,
)
from depthjax.cli.output import append_synthetic_notice
from depthjax.errors import ArgumentError, DepthjaxError

if TYPE_CHECKING:
    from depthjax.structures import Prediction

ACCEPTED_ARGUMENTS = ArgumentKind.PATHS


def define_flags(flag_values: flags.FlagValues) -> None:
    """Defines the flags of `depthjax predict`."""
    define_run_flags(flag_values)
    define_read_flags(flag_values)
    flags.DEFINE_integer("top", 3, "The number of classes to print.", 1, flag_values=flag_values)


def run(arguments: CommandArguments) -> int:
    """Prints one line per clip, and returns 1 if any clip could not be classified."""
    if not arguments.paths:
        raise ArgumentError("Specify at least one clip, or a directory of clips.")
    arguments.get_read_options()  # reports an invalid flag once, instead of once per clip
    recognizer = arguments.load_recognizer()
    exit_status = 0
    for path in _expand_directories(arguments.paths):
        try:
            prediction = recognizer.predict(arguments.create_source(path))
        except DepthjaxError as error:  # the remaining clips are still classified
            print(f"depthjax: {error}", file=sys.stderr)
            exit_status = 1
            continue
        if arguments.flags.json:
            print(_format_json_line(path, prediction))
        else:
            print(_format_text_line(path, prediction, arguments.flags.top))
    return exit_status


def _expand_directories(paths: Sequence[str]) -> Iterator[str]:
    from depthjax.io.discovery import find_clips

    for path in paths:
        if Path(path).is_dir():
            yield from map(str, find_clips(Path(path)))
        else:
            yield path


def _format_json_line(path: str, prediction: "Prediction") -> str:
    return json.dumps(
        {
            "path": path,
            "label": prediction.label,
            "known": prediction.known,
            "familiarity": prediction.familiarity,
            "mirrored": prediction.mirrored,
            "probabilities": prediction.probabilities,
            "synthetic": prediction.synthetic,
        }
    )


def _format_text_line(path: str, prediction: "Prediction", class_count: int) -> str:
    from depthjax.io.recording import escape_path

    top_classes = list(prediction.probabilities.items())[:class_count]
    ranking = ", ".join(f"{name} {probability:.1%}" for name, probability in top_classes)
    if not prediction.known:
        ranking = f"unknown; nearest: {ranking}"
    if prediction.mirrored:
        ranking += " (mirrored)"
    return append_synthetic_notice(f"{escape_path(path)}: {ranking}", prediction.synthetic)
