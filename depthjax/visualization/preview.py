"""Writes a video of a stream with a clock, and each person's mask, skeleton, action and counts."""

from collections import Counter
from contextlib import ExitStack
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depthjax.streaming.events import Event
from depthjax.streaming.stream import FrameResult
from depthjax.utils.output_files import OutputFile
from depthjax.visualization.overlay import COLORS, PersonOverlay, draw_overlays

_Color = tuple[int, int, int]

_IMAGE_SIZE = 640  # pixels along the longer side
_NOMINAL_FPS = 15  # each frame also has its own timestamp
_TIME_BASE = Fraction(1, 1000)  # seconds per unit of a presentation timestamp
_LABEL_DISPLAY_SECONDS = 1.5
_FONT_SIZE = 18
_TEXT_MARGIN_PIXELS = 4
_MAX_COUNT_LINES = 12
_CLOCK_COLOR = 255, 255, 255
# A fragmented file needs no index at its end, so it is playable up to its last whole fragment.
_CONTAINER_OPTIONS = {
    "movflags": "empty_moov+default_base_moof",
    "frag_duration": "500000",  # microseconds
    "flush_packets": "1",
}
_ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency"}  # so that it buffers no frames


class _DisplayedEvent(NamedTuple):
    event: Event
    report_time: float  # seconds


class PreviewWriter:
    """Encodes annotated frames as H.264 in an MP4 file, which is playable while it grows."""

    def __init__(self, output: OutputFile) -> None:
        self._output = output
        self._exit_stack = ExitStack()
        self._video_stream: Any = None  # opened for the first frame, which determines its size
        self._file: Any = None
        self._last_result: FrameResult | None = None
        self._last_pts = -1
        self._displayed_events: dict[int, _DisplayedEvent] = {}  # by track ID
        self._event_counts: Counter[tuple[int, str]] = Counter()  # by track ID and label
        self._font = ImageFont.load_default(_FONT_SIZE)

    def add_frame(self, result: FrameResult | None, events: list[Event]) -> None:
        """Encodes a frame with the events that it ended.

        If `result` is None, the previous frame is repeated, but only if there are events to show.
        """
        events = [event for event in events if event.label]
        self._last_result = result or self._last_result
        if self._last_result is None or not (result or events):
            return
        timestamp = self._last_result.timestamp
        self._displayed_events = {
            track_id: displayed
            for track_id, displayed in self._displayed_events.items()
            if timestamp - displayed.report_time < _LABEL_DISPLAY_SECONDS
        }
        for event in events:
            self._displayed_events[event.person] = _DisplayedEvent(event, timestamp)
            key = event.person, event.label
            # Reinsertion keeps the keys in the order of their last event.
            self._event_counts[key] = self._event_counts.pop(key, 0) + 1
        self._encode_image(self._render_frame(self._last_result), timestamp)

    def close(self, *, is_complete: bool) -> None:
        """Writes the last fragment, whether or not the stream is complete."""
        with self._exit_stack:
            if self._video_stream is not None:
                self._video_stream.container.mux(self._video_stream.encode())

    def _render_frame(self, result: FrameResult) -> Image.Image:
        image = draw_overlays(result.depth, _create_overlays(result), _IMAGE_SIZE)
        scale = _IMAGE_SIZE / max(result.depth.shape)
        active_labels = {action.person: action.label for action in result.active_actions}
        for track_id, observation in result.people.items():
            text = str(track_id)
            if track_id in self._displayed_events:
                event = self._displayed_events[track_id].event
                text += f": {event.label} {event.confidence:.0%}"
            elif track_id in active_labels:
                text += f": {active_labels[track_id]}..."
            y = max(observation.top * scale - 1.3 * _FONT_SIZE, 2)
            self._draw_text(image, observation.left * scale, y, text, _get_track_color(track_id))
        recent_counts = list(self._event_counts.items())[-_MAX_COUNT_LINES:]
        for line, ((track_id, label), count) in enumerate(sorted(recent_counts, reverse=True), 1):
            y = image.height - 1.2 * _FONT_SIZE * line - _TEXT_MARGIN_PIXELS
            self._draw_text(
                image, 0, y, f"{track_id}: {label} ({count})", _get_track_color(track_id)
            )
        clock_y = image.height - 1.2 * _FONT_SIZE - _TEXT_MARGIN_PIXELS
        self._draw_text(image, image.width, clock_y, f"{result.timestamp:.2f} s", _CLOCK_COLOR)
        return image

    def _draw_text(self, image: Image.Image, x: float, y: float, text: str, color: _Color) -> None:
        """Draws text, shifted horizontally to stay within the margins."""
        draw = ImageDraw.Draw(image)
        max_x = image.width - draw.textlength(text, self._font) - _TEXT_MARGIN_PIXELS
        x = max(min(x, max_x), _TEXT_MARGIN_PIXELS)
        draw.text((x, y), text, color, self._font, stroke_width=2, stroke_fill="black")

    def _encode_image(self, image: Image.Image, timestamp: float) -> None:
        if self._video_stream is None:
            self._video_stream = self._open_video_stream(*image.size)
        self._last_pts = max(round(timestamp / _TIME_BASE), self._last_pts + 1)
        frame = av.VideoFrame.from_image(image)
        frame.pts = self._last_pts
        frame.time_base = _TIME_BASE
        self._video_stream.container.mux(self._video_stream.encode(frame))
        self._file.flush()

    def _open_video_stream(self, width: int, height: int) -> Any:
        self._file = file = self._exit_stack.enter_context(
            self._output.create_incremental_file().open("wb")
        )
        container = self._exit_stack.enter_context(
            av.open(file, "w", format="mp4", container_options=_CONTAINER_OPTIONS)
        )
        frame_format: dict[str, Any] = {
            "pix_fmt": "yuv420p",  # requires even dimensions
            "width": width + width % 2,
            "height": height + height % 2,
        }
        return container.add_stream(
            "h264", _NOMINAL_FPS, dict(_ENCODER_OPTIONS), time_base=_TIME_BASE, **frame_format
        )


def _create_overlays(result: FrameResult) -> list[PersonOverlay]:
    """Returns an overlay for each person. An observation of the whole frame has none."""
    overlays = []
    for track_id, observation in result.people.items():
        if observation.joints is not None:
            top, left = observation.top, observation.left
            height, width = observation.depth.shape
            mask = np.zeros(result.depth.shape, bool)
            mask[top : top + height, left : left + width] = observation.depth > 0
            overlays.append(PersonOverlay(mask, observation.joints, _get_track_color(track_id)))
    return overlays


def _get_track_color(track_id: int) -> _Color:
    return COLORS[(track_id - 1) % len(COLORS)]
