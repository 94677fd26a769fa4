"""The SOURCE argument of the commands that process frames one at a time, and their --out files."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from absl import flags

from depthjax.cli.command_arguments import CommandArguments, define_read_flags
from depthjax.cli.interrupts import defer_interrupts
from depthjax.errors import ArgumentError
from depthjax.utils.output_files import OutputFile

if TYPE_CHECKING:
    from depthjax.io.cameras.camera import Camera
    from depthjax.structures import DepthFrame

_DEFAULT_FPS = 30
_STANDARD_INPUT = "-"
_RECORDING_BUFFER_SECONDS = 10  # outlasts a slow disk write; 184 MB at 640 x 480 and 30 fps


def define_source_flags(flag_values: flags.FlagValues) -> None:
    """Defines --fps, --frame_size and the read flags."""
    define_read_flags(flag_values)
    flags.DEFINE_float(
        "fps",
        None,
        f"Frames per second. The default is the source's rate, or {_DEFAULT_FPS} if it has none.",
        lower_bound=1,
        flag_values=flag_values,
    )
    flags.DEFINE_string(
        "frame_size",
        None,
        "WIDTHxHEIGHT of the uint16 frames on standard input, or of a camera's mode.",
        flag_values,
    )


class OutputWriter(Protocol):
    """A writer of --out files that `FrameSource.close_outputs_on_exit` can close."""

    def close(self, *, is_complete: bool) -> None:
        """Ends the output. `is_complete` is False if the command failed or was interrupted."""


class OpenedSource(NamedTuple):
    """The frames of a source whose first frame has been read without an error."""

    frames: Iterator["DepthFrame"]  # from the first; `FrameSource.fps` times any without timestamp
    has_timestamps: bool  # whether the source has its own, even if --fps overrides them


class FrameSource:
    """A command's only positional argument. The constructor does not access the source.

    Attributes:
        name: The argument: a recording's path, a camera's URL, or "-" for standard input.
        is_live: Whether the source is no file, so that an interrupt is its normal end.
        fps: The rate of frames that have no timestamp.
        camera: The camera that `open_frames` has started, or None.
    """

    def __init__(self, arguments: CommandArguments) -> None:
        from depthjax.io.cameras.drivers import is_camera_url

        self._arguments = arguments
        self.name = arguments.get_single_path("recording, realsense://, or - for standard input")
        self._is_camera = is_camera_url(self.name)
        self.is_live = self._is_camera or self.name == _STANDARD_INPUT
        self.camera: Camera | None = None
        self.fps: float = arguments.flags.fps or _DEFAULT_FPS

    def create_outputs(self, paths: Iterable[str]) -> list[OutputFile]:
        """Validates the values of --out against the source and --overwrite, without duplicates."""
        input_path = Path("/dev/stdin" if self.name == _STANDARD_INPUT else self.name)
        input_paths = [] if self._is_camera else [input_path]
        paths_by_location = {os.path.realpath(path): Path(path) for path in paths}
        return [
            OutputFile(path, input_paths, overwrite=self._arguments.flags.overwrite)
            for path in paths_by_location.values()
        ]

    @contextmanager
    def open_frames(self, *, keep_all_frames: bool = False) -> Iterator[OpenedSource]:
        """Opens the source for the duration of the block.

        --fps replaces a recording's timestamps, and selects a camera's mode.

        Args:
            keep_all_frames: Whether a live source's frames wait for a slow consumer. By default,
                they are dropped to limit the latency.
        """
        with ExitStack() as stack:
            if self._is_camera:
                calibration = self._arguments.get_read_options().calibration
                self.camera = stack.enter_context(self._open_camera(keep_all_frames))
                frames: Iterator[DepthFrame] = map(calibration.apply_to, self.camera)
            elif self.is_live:
                frames = self._read_standard_input(keep_all_frames)
            else:
                frames = self._read_recording()
            first_frame = next(frames)
            frames = chain([first_frame], frames)
            if self._arguments.flags.fps and not self.is_live:
                frames = (replace(frame, timestamp=None) for frame in frames)
            yield OpenedSource(frames, has_timestamps=first_frame.timestamp is not None)

    @contextmanager
    def close_outputs_on_exit(
        self, writer: OutputWriter, outputs: Sequence[OutputFile]
    ) -> Iterator[None]:
        """Closes `writer` after the block, and replaces existing files if the output is complete.

        It is complete if the block ends normally, or if an interrupt ends a live source.
        """
        is_complete = False
        try:
            yield
            is_complete = True
        except KeyboardInterrupt:
            is_complete = self.is_live
            raise
        finally:
            with defer_interrupts():
                _close_outputs(writer, outputs, is_complete=is_complete)

    def _read_recording(self) -> Iterator["DepthFrame"]:
        from depthjax.io.sources import open_source

        return open_source(self._arguments.create_source(self.name))

    def _open_camera(self, keep_all_frames: bool) -> "Camera":
        from depthjax.io.cameras.camera import Camera

        options = self._arguments.flags
        frame_size = _parse_frame_size(options.frame_size) if options.frame_size else None
        buffering = {"buffer_seconds": _RECORDING_BUFFER_SECONDS} if keep_all_frames else {}
        return Camera(self.name, frame_size=frame_size, fps=options.fps, **buffering)

    def _read_standard_input(self, keep_all_frames: bool) -> Iterator["DepthFrame"]:
        from depthjax.io.pipe import Pipe

        width, height = _parse_frame_size(self._arguments.get_required_flag("frame_size"))
        calibration = self._arguments.get_read_options().calibration
        pipe = Pipe(sys.stdin.buffer, height, width)
        frames = pipe.read_frames(self._arguments.flags.fps, keep_all_frames=keep_all_frames)
        return map(calibration.apply_to, frames)


def _parse_frame_size(text: str) -> tuple[int, int]:
    """Returns the width and the height of --frame_size."""
    match = re.fullmatch(r"(\d+)x(\d+)", text)
    if not match:
        raise ArgumentError(f"--frame_size must be WIDTHxHEIGHT, such as 640x480, got {text!r}.")
    return int(match[1]), int(match[2])


def _close_outputs(
    writer: OutputWriter, outputs: Sequence[OutputFile], *, is_complete: bool
) -> None:
    try:
        writer.close(is_complete=is_complete)
        if is_complete:
            for output in outputs:
                output.commit()
    finally:
        for output in outputs:
            if output.partial_path:
                logging.warning(
                    "%s is unchanged. The new output is in %s.", output.path, output.partial_path
                )
