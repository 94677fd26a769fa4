"""Records a camera as lossless video with timestamps and calibration, until Ctrl-C.

depthjax record realsense://[SERIAL] --out=take.mkv [--duration=SECONDS]
CAMERA | depthjax record - --frame_size=640x480 --out=take.mkv
depthjax record RECORDING --out=take.mkv
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from absl import flags

from depthjax.cli.command_arguments import ArgumentKind, CommandArguments
from depthjax.cli.frame_source import FrameSource, define_source_flags
from depthjax.cli.interrupts import defer_interrupts, handle_interrupts
from depthjax.cli.output import define_overwrite_flag
from depthjax.errors import ArgumentError, DepthjaxError

if TYPE_CHECKING:
    from depthjax.io.cameras.camera import Camera
    from depthjax.io.video_writer import DepthVideoWriter
    from depthjax.structures import DepthFrame

ACCEPTED_ARGUMENTS = ArgumentKind.PATHS


def define_flags(values: flags.FlagValues) -> None:
    """Adds the command's flags to `values`."""
    define_source_flags(values)
    flags.DEFINE_string("out", None, "The .mkv file to write.", values)
    flags.DEFINE_float("duration", None, "Seconds after which to stop.", flag_values=values)
    define_overwrite_flag(values)


def run(arguments: CommandArguments) -> None:
    """Writes the source to --out, and prints a summary, also if the source fails."""
    from depthjax.io.video_writer import DepthVideoWriter

    duration = arguments.flags.duration
    if duration is not None and not duration > 0:
        raise ArgumentError(f"--duration must be a positive number of seconds, got {duration:g}.")
    source = FrameSource(arguments)
    (output,) = source.create_outputs([arguments.get_required_flag("out")])
    writer = DepthVideoWriter(output, fps=source.fps)
    try:
        with (
            source.open_frames(keep_all_frames=True) as (frames, _),
            source.close_outputs_on_exit(writer, [output]),
            _stop_camera_on_interrupt(source.camera),
        ):
            if source.is_live:
                print(f"Recording to {output.path}. Press Ctrl-C to stop.", file=sys.stderr)
            _write_frames(frames, writer, duration)
    except KeyboardInterrupt:
        if not (source.is_live and writer.frame_count):
            _print_summary(writer, source)
            raise
    except DepthjaxError:
        _print_summary(writer, source)
        raise
    _print_summary(writer, source)


def _stop_camera_on_interrupt(camera: "Camera | None") -> AbstractContextManager[None]:
    """Replaces `KeyboardInterrupt`, which would lose the frames in the camera's buffer."""
    return handle_interrupts(lambda signal_number: camera.stop()) if camera else nullcontext()


def _write_frames(
    frames: Iterator["DepthFrame"], writer: "DepthVideoWriter", duration: float | None
) -> None:
    for frame in frames:
        with defer_interrupts():
            writer.add_frame(frame)
        if duration is not None and writer.duration_seconds >= duration:
            return


def _print_summary(writer: "DepthVideoWriter", source: FrameSource) -> None:
    if not writer.frame_count:
        return
    unit = "frame" if writer.frame_count == 1 else "frames"
    dropped = f" Dropped frames: {source.camera.dropped_frame_count:,}." if source.camera else ""
    print(
        f"Recorded {writer.frame_count:,} {unit} in {writer.duration_seconds:.1f} s to "
        f"{writer.path}. Longest interval: {1000 * writer.max_interval_seconds:.0f} ms.{dropped}"
    )
