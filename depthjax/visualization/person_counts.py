"""Counts the people in each clip of a data set, and draws them on a contact sheet."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from depthjax.errors import DatasetError
from depthjax.structures import DepthClip
from depthjax.tracking.performers import PerformerSelection, PerformerSelector, infer_body_mode
from depthjax.visualization.image_output import ImageOutput
from depthjax.visualization.overlay import draw_people

CONTACT_SHEET_SUFFIXES = (".png", ".jpg", ".jpeg")
_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT = 192, 144
_CAPTION_HEIGHT = 14
_MAX_CAPTION_NAME_LENGTH = 32
_MAX_COLUMN_COUNT = 10
_MAX_TILE_COUNT = 1000


class PersonCount(NamedTuple):
    """The people who were detected in one clip."""

    max_per_frame: int
    has_person: bool  # by the stricter test that determines `data.body`
    thumbnail: Image.Image | None


def count_people(
    clip: DepthClip, selector: PerformerSelector, *, draw_thumbnail: bool
) -> PersonCount:
    """Selects the performer as training does, and optionally draws the most crowded frame."""
    selection = selector.select(clip)
    thumbnail = _draw_most_crowded_frame(selection, selector) if draw_thumbnail else None
    return PersonCount(selection.person_count, selector.has_person(clip.depth), thumbnail)


def summarize_person_counts(
    named_counts: Sequence[tuple[str, PersonCount]], training_counts: Sequence[PersonCount]
) -> tuple[str, list[str]]:
    """Returns a summary line, and a problem for each clip without a person.

    Args:
        named_counts: The name and the count of every clip.
        training_counts: The counts of the training clips. If they imply `data.body=no`, a clip
            without a person is not a problem.
    """
    empty_clips = [name for name, count in named_counts if count.max_per_frame == 0]
    crowded_clips = [name for name, count in named_counts if count.max_per_frame > 1]
    summary = (
        f"Detected nobody in {len(empty_clips)} clips, and several people in {len(crowded_clips)}"
    )
    summary += f", such as {crowded_clips[0]}." if crowded_clips else "."
    if infer_body_mode(training_counts, lambda count: count.has_person) == "no":
        summary += " Few clips show a person, so training would use foreground segmentation."
        return summary, []
    return summary, [f"No person was detected in {name}." for name in empty_clips]


def write_contact_sheet(
    output: ImageOutput, named_counts: Sequence[tuple[str, PersonCount]]
) -> None:
    """Writes a grid with one tile per clip. Clips without exactly one person come first."""
    if not named_counts:
        raise DatasetError("Cannot write the contact sheet: no clip is usable.")
    ordered = sorted(named_counts, key=lambda item: item[1].max_per_frame == 1)
    tiles = [_draw_tile(name, count) for name, count in ordered[:_MAX_TILE_COUNT]]
    column_count = min(len(tiles), _MAX_COLUMN_COUNT)
    padding_count = -len(tiles) % column_count
    tiles += [np.zeros_like(tiles[0])] * padding_count
    rows = [
        np.hstack(tiles[start : start + column_count])
        for start in range(0, len(tiles), column_count)
    ]
    buffer = io.BytesIO()
    Image.fromarray(np.vstack(rows)).save(buffer, "PNG" if output.suffix == ".png" else "JPEG")
    output.write_image(buffer.getvalue())


def _draw_most_crowded_frame(
    selection: PerformerSelection, selector: PerformerSelector
) -> Image.Image:
    depth = selection.clip.depth
    people = selector.build_people(selection)
    count_by_frame = np.zeros(len(depth), int)
    for person in people:
        count_by_frame[person.frames] += person.cropped_masks.masks.any((1, 2))
    candidate_indices = np.flatnonzero(count_by_frame == count_by_frame.max())
    image = draw_people(depth, people, candidate_indices[len(candidate_indices) // 2])
    image.thumbnail((_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT))
    return image


def _draw_tile(clip_name: str, count: PersonCount) -> np.ndarray:
    tile = Image.new("RGB", (_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT + _CAPTION_HEIGHT))
    if count.thumbnail:
        tile.paste(count.thumbnail, (0, _CAPTION_HEIGHT))
    caption = f"{count.max_per_frame}: {clip_name[-_MAX_CAPTION_NAME_LENGTH:]}"
    ImageDraw.Draw(tile).text((2, 1), caption, "white" if count.max_per_frame == 1 else "yellow")
    return np.asarray(tile)
