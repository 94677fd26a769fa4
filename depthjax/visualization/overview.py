"""The image that `depthjax show` writes: the people in a clip, and the methods' inputs."""

import io
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from depthjax.detection.body_model import load_body_model
from depthjax.errors import EmptyClipError, NobodyError
from depthjax.inference.recognizer import Recognizer
from depthjax.io.sources import read_depth_clip
from depthjax.ops.motion import temporal_motion_frames
from depthjax.ops.ranking import key_frames
from depthjax.ops.similarity import correlation_scores, ssim_scores
from depthjax.preprocessing.frames import (
    compute_bounding_box,
    compute_depth_range,
    find_non_blank_frames,
    subsample_indices,
)
from depthjax.structures import Prediction
from depthjax.tracking.performers import PerformerSelection, PerformerSelector
from depthjax.visualization.animation import encode_gif
from depthjax.visualization.image_output import ImageOutput
from depthjax.visualization.overlay import draw_people

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg", ".gif")
_MAX_COLUMN_COUNT = 8
_MAX_GIF_FRAME_COUNT = 60
_MOTION_WINDOW_LENGTH = 10  # depth frames per motion frame
_KEY_FRAME_COUNT = 16
_MOTION_VIEW_NAMES = ("front (xy)", "side (yz)", "top (xz)")
_SIMILARITY_METRICS = (
    ("SSIM", "ssim", ssim_scores),
    ("correlation", "correlation", correlation_scores),
)


class _SimilarityCurve(NamedTuple):
    """The similarity of each frame to the next."""

    label: str
    frame_numbers: Int[np.ndarray, " T"]
    scores: Float[np.ndarray, " T"]
    is_key_frame: Bool[np.ndarray, " T"]


class _Overview(NamedTuple):
    """The contents of the figure."""

    title: str
    frame_numbers: Int[np.ndarray, " t"]  # of the drawn frames, counting blank frames too
    views: dict[str, np.ndarray]  # one image per drawn frame, by view name
    curves: list[_SimilarityCurve]


def write_overview(
    source: PathLike[str],
    output_path: Path,
    recognizer: Recognizer | None = None,
    *,
    overwrite: bool = False,
) -> str:
    """Draws a clip's people, depth frames, motion frames and frame similarity curves.

    Args:
        source: The clip to read.
        output_path: The image to write. A .gif is animated.
        recognizer: If set, it selects the performer, and its prediction is added to the title.
        overwrite: Whether to replace an existing file other than an earlier overview.

    Returns:
        The summary in the title: the number of people, and the prediction.
    """
    output = ImageOutput(
        output_path, [Path(source)], command="show", suffixes=_SUFFIXES, overwrite=overwrite
    )
    clip = read_depth_clip(source)
    if not clip.depth.any():
        raise EmptyClipError(f"{source} is empty: no pixel has depth.")

    if recognizer is None:  # the clip may show something other than a person, such as a hand
        selector = PerformerSelector(load_body_model(), body_mode="auto")
    else:
        selector = recognizer.model.method.selector
    selection = selector.select(clip)
    people = selector.build_people(selection)
    prediction = _predict_selection(recognizer, selection) if recognizer else None
    summary = _format_summary(len(people), prediction)

    depth = selection.clip.depth
    foreground = selection.foreground if selection.foreground.any() else depth
    frame_numbers = np.arange(len(clip.depth))[find_non_blank_frames(clip.depth)]
    is_animated = output.suffix == ".gif"
    max_frame_count = _MAX_GIF_FRAME_COUNT if is_animated else _MAX_COLUMN_COUNT
    frame_indices = subsample_indices(len(depth), max_frame_count)
    people_images = np.array([draw_people(depth, people, index) for index in frame_indices])
    short_path = "/".join(Path(source).absolute().parts[-2:])
    overview = _Overview(
        title=f"{short_path}: {summary}",
        frame_numbers=frame_numbers[frame_indices],
        views={"people": people_images, **_render_views(foreground, frame_indices)},
        curves=_compute_similarity_curves(foreground, frame_numbers),
    )

    # A file or class name may contain "$", which Matplotlib would parse as TeX.
    with matplotlib.rc_context({"text.parse_math": False}):
        if is_animated:
            output.write_image(_render_animation(overview))
        else:
            buffer = io.BytesIO()
            _draw_frame_grid(overview).savefig(buffer, format=output.suffix[1:])
            output.write_image(buffer.getvalue())
    return summary


def _predict_selection(recognizer: Recognizer, selection: PerformerSelection) -> Prediction | None:
    """Returns what `predict` would, without tracking again, or None if there is no performer."""
    try:
        return recognizer.model.predict_clip(selection.to_person_clip())
    except NobodyError:
        return None


def _format_summary(person_count: int, prediction: Prediction | None) -> str:
    count_text = {0: "nobody", 1: "1 person"}.get(person_count, f"{person_count} people")
    if prediction is None:
        return count_text
    label_text = f"{prediction.label} {prediction.probabilities[prediction.label]:.1%}"
    if not prediction.known:
        label_text = f"unknown; nearest: {label_text}"
    if prediction.synthetic:
        label_text += " (trained on synthetic demo data)"
    return f"{count_text}, {label_text}" if person_count else label_text


def _compute_similarity_curves(
    depth: np.ndarray, frame_numbers: np.ndarray
) -> list[_SimilarityCurve]:
    curves = []
    for label, metric, compute_scores in _SIMILARITY_METRICS:
        key_frame_indices = key_frames(depth, _KEY_FRAME_COUNT, metric)
        is_key_frame = np.isin(range(len(depth) - 1), key_frame_indices)
        scores = compute_scores(depth)
        curves.append(_SimilarityCurve(label, frame_numbers[:-1], scores, is_key_frame))
    return curves


def _render_views(depth: np.ndarray, frame_indices: np.ndarray) -> dict[str, np.ndarray]:
    """Returns cropped images in [0, 1] of each frame, and of the motion in a window around it."""
    cropped = depth[:, *compute_bounding_box(depth)]
    near, far = compute_depth_range(cropped)
    frames = cropped[frame_indices]
    views = {"depth": np.interp(frames, [near, far + 1e-9], [1, 0.25]) * (frames > 0)}

    last_start = max(len(cropped) - _MOTION_WINDOW_LENGTH, 0)
    window_starts = (frame_indices - _MOTION_WINDOW_LENGTH // 2).clip(0, last_start)
    motion_by_window = [
        temporal_motion_frames(cropped[start : start + _MOTION_WINDOW_LENGTH], near_far=(near, far))
        for start in window_starts
    ]
    motion_by_view = zip(*motion_by_window, strict=True)
    for name, windows in zip(_MOTION_VIEW_NAMES, motion_by_view, strict=True):
        motion = np.concatenate(windows)
        views[name] = np.sqrt(motion / max(motion.max(), 1e-9))
    return views


def _create_figure(
    overview: _Overview, row_count: int, column_count: int
) -> tuple[Figure, Any, Any]:
    """Returns a figure, its grid of empty image axes, and the axes of its plotted curves."""
    grid_height = 1.3 * row_count if row_count > 1 else 2.2  # inches
    figure = Figure(figsize=(13, 3.2 + grid_height), dpi=90, layout="constrained")
    figure.suptitle(overview.title)
    subfigures: Any = figure.subfigures(2, height_ratios=[figure.get_figheight() - 3, 3])
    image_subfigure, curve_subfigure = subfigures
    curve_axes = curve_subfigure.subplots(len(overview.curves), sharex=True)
    for axes, curve in zip(curve_axes, overview.curves, strict=True):
        axes.plot(curve.frame_numbers, curve.scores, color="#1f6feb")
        axes.plot(
            curve.frame_numbers[curve.is_key_frame],
            curve.scores[curve.is_key_frame],
            "o",
            color="#dc322f",
            markersize=4,
        )
        axes.set_ylabel(curve.label)
    curve_axes[-1].set_xlabel(
        f"frame (compared with the next frame); dots mark the key frames (k = {_KEY_FRAME_COUNT})"
    )
    image_axes = image_subfigure.subplots(
        row_count, column_count, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    return figure, image_axes, curve_axes


def _draw_image(axes: Any, view_name: str, image: np.ndarray) -> Any:
    aspect = "equal" if view_name in ("people", "depth", "front (xy)") else "auto"
    colormap = "gray" if view_name == "depth" else "magma"
    return axes.imshow(image, cmap=colormap, vmin=0, vmax=1, aspect=aspect)


def _draw_frame_grid(overview: _Overview) -> Figure:
    """Returns a figure with one row per view and one column per frame."""
    views, frame_numbers = overview.views, overview.frame_numbers
    figure, image_axes, _ = _create_figure(overview, len(views), len(frame_numbers))
    for row_axes, (view_name, images) in zip(image_axes, views.items(), strict=True):
        row_axes[0].set_ylabel(view_name)
        for axes, image in zip(row_axes, images, strict=True):
            _draw_image(axes, view_name, image)
    for axes, frame_number in zip(image_axes[0], frame_numbers, strict=True):
        axes.set_title(f"frame {frame_number}", fontsize=9)
    return figure


def _render_animation(overview: _Overview) -> bytes:
    """Returns a GIF with one column per view, and a cursor that moves along the curves."""
    views, frame_numbers = overview.views, overview.frame_numbers
    figure, (image_axes,), curve_axes = _create_figure(overview, 1, len(views))
    artists = []
    for axes, (view_name, images) in zip(image_axes, views.items(), strict=True):
        artists.append(_draw_image(axes, view_name, images[0]))
        axes.set_title(view_name, fontsize=10)
    cursors = [axes.axvline(frame_numbers[0], color="gray") for axes in curve_axes]
    canvas = FigureCanvasAgg(figure)
    gif_frames = []
    for index, frame_number in enumerate(frame_numbers):
        for artist, images in zip(artists, views.values(), strict=True):
            artist.set_data(images[index])
        for cursor in cursors:
            cursor.set_xdata([frame_number, frame_number])
        canvas.draw()
        figure.set_layout_engine("none")  # the layout is slow, and is the same for every frame
        gif_frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    return encode_gif(gif_frames)
