"""Detects each person's actions in an untrimmed recording, and prints each one as it ends.

depthjax stream --workdir=RUN RECORDING [--json] [--active] [--out=events.csv] [--out=preview.mp4]
CAMERA | depthjax stream --workdir=RUN - --frame_size=640x480
"""

import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from depthjax.cli.command_arguments import ArgumentKind, CommandArguments, define_run_flags
from depthjax.cli.frame_source import FrameSource, define_source_flags
from depthjax.cli.interrupts import defer_interrupts
from depthjax.cli.output import append_synthetic_notice, define_overwrite_flag
from depthjax.errors import ArgumentError, EmptyClipError
from depthjax.utils.optional_dependencies import require_writer_package
from depthjax.utils.output_files import OutputFile

if TYPE_CHECKING:
    from depthjax.streaming.events import Event
    from depthjax.streaming.stream import FrameResult, Stream
    from depthjax.streaming.writer_group import EventWriter, WriterGroup
    from depthjax.structures import DepthFrame

ACCEPTED_ARGUMENTS = ArgumentKind.PATHS


def define_flags(values: flags.FlagValues) -> None:
    """Adds the command's flags to `values`."""
    define_run_flags(values)
    define_source_flags(values)
    for name, meaning in (
        ("min_confidence", "probability of an event"),
        ("min_familiarity", "familiarity of an event, by default 0"),
    ):
        description = f"The minimum {meaning}: VALUE for all classes, or CLASS=VALUE for one."
        flags.DEFINE_multi_string(name, None, description, values)
    flags.DEFINE_bool("active", False, "Also print the actions in progress as they change.", values)
    flags.DEFINE_multi_string(
        "out", None, "An output file: a .csv manifest of the events, or an .mp4 preview.", values
    )
    define_overwrite_flag(values)


def run(arguments: CommandArguments) -> None:
    """Streams the source through the run, prints the events, and writes the --out files."""
    from depthjax.streaming.writer_group import EventPrinter, WriterGroup

    options = arguments.flags
    source = FrameSource(arguments)
    for path in options.out or []:
        _check_output_format(Path(path), source)
    outputs = source.create_outputs(options.out or [])
    with source.open_frames() as (frames, has_timestamps):
        writers = [_create_writer(arguments, source, output, has_timestamps) for output in outputs]
        recognizer = arguments.load_recognizer()
        is_synthetic = recognizer.model.run.synthetic
        stream = recognizer.stream(
            fps=source.fps,
            min_confidence=_parse_thresholds(options["min_confidence"], recognizer.classes),
            min_familiarity=_parse_thresholds(options["min_familiarity"], recognizer.classes),
            include_unknown=True,  # only the manifest lists them
        )
        printer = EventPrinter(
            partial(_format_event, as_json=options.json, is_synthetic=is_synthetic),
            partial(_format_active_actions, as_json=options.json, is_synthetic=is_synthetic),
        )
        group = WriterGroup([printer, *writers])
        with source.close_outputs_on_exit(group, outputs):
            _process_frames(stream, frames, group, reports_active=options.active)


def _parse_thresholds(flag: flags.Flag, classes: list[str]) -> dict[str, float]:
    """Returns thresholds by class. A class's own value overrides the one for all classes."""
    shared, by_class = {}, {}
    for text in flag.value or []:
        label, separator, number = text.rpartition("=")
        try:
            threshold = float(number)
        except ValueError as error:
            raise ArgumentError(
                f"--{flag.name} must be a number or CLASS=NUMBER, got {text!r}."
            ) from error
        if separator:
            by_class[label] = threshold
        else:
            shared = dict.fromkeys(classes, threshold)
    return shared | by_class


def _process_frames(
    stream: "Stream", frames: Iterator["DepthFrame"], group: "WriterGroup", *, reports_active: bool
) -> None:
    """Reports all events. After any exception, these include the actions in progress."""
    has_depth = has_people = False
    try:
        for frame in frames:
            with defer_interrupts():
                events = stream.push(frame)
                result = stream.last_result
                try:
                    if result and reports_active:
                        result = result._replace(active_actions=stream.get_active_actions())
                finally:
                    group.add_frame(result, events)
            if result:
                has_depth = has_depth or bool(result.depth.any())
                has_people = has_people or bool(result.people)
    finally:
        with defer_interrupts():
            group.add_frame(None, stream.flush())
    if not has_depth:
        raise EmptyClipError("The input is empty: no pixel of any frame has depth.")
    if not has_people:
        logging.warning("No person was detected in any frame.")


def _check_output_format(path: Path, source: FrameSource) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".mp4"):
        raise ArgumentError(f"--out must end in .csv or .mp4, got {path}.")
    if suffix == ".csv" and source.is_live:
        raise ArgumentError(
            f"--out={path} requires a recording that its rows can refer to, got a live source. "
            "Record to a file and stream that, or save the events with --json."
        )


def _create_writer(
    arguments: CommandArguments, source: FrameSource, output: OutputFile, has_timestamps: bool
) -> "EventWriter":
    path = output.path
    if path.suffix.lower() == ".mp4":
        with require_writer_package(path.name):
            from depthjax.visualization.preview import PreviewWriter

        return PreviewWriter(output)
    from depthjax.streaming.event_table import EventTableWriter

    options = arguments.flags
    if has_timestamps and options.fps:
        raise ArgumentError(
            f"The times in --out={path} must match the recording's timestamps, but "
            f"--fps={options.fps:g} overrides them. Omit --fps."
        )
    fps = None if has_timestamps else source.fps
    return EventTableWriter(output, arguments.create_source(source.name), fps)


def _format_event(event: "Event", *, as_json: bool, is_synthetic: bool) -> str:
    if as_json:
        return json.dumps(event.to_dict() | {"synthetic": is_synthetic})
    interval = f"{event.start:8.2f} s to {event.end:8.2f} s"
    side = "  mirrored" if event.mirrored else ""
    line = f"{interval}  {event.label} {event.confidence:.1%}  person {event.person}{side}"
    return append_synthetic_notice(line, is_synthetic)


def _format_active_actions(result: "FrameResult", *, as_json: bool, is_synthetic: bool) -> str:
    if as_json:
        actions = [action._asdict() for action in result.active_actions]
        return json.dumps({"time": result.timestamp, "active": actions, "synthetic": is_synthetic})
    descriptions = ", ".join(
        f"{action.label} {action.confidence:.1%}  person {action.person}"
        for action in result.active_actions
    )
    line = f"{result.timestamp:8.2f} s in progress:  {descriptions or '(nothing)'}"
    return append_synthetic_notice(line, is_synthetic)
