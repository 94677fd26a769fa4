"""GIF encoding, and animated thumbnails of depth clips."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from depthjax.preprocessing.frames import compute_bounding_box, subsample_indices
from depthjax.structures import DepthClip
from depthjax.tracking.performers import PerformerSelector
from depthjax.visualization.overlay import COLORS, PersonOverlay, draw_overlays

_THUMBNAIL_FRAME_COUNT = 16
_THUMBNAIL_SIZE = 128  # pixels along the longer edge
_ORANGE, _BLUE = COLORS[0], COLORS[3]
_PALETTE = Image.new("P", (1, 1))  # 16 gray levels and 2 bone colors keep the report small
_PALETTE.putpalette([*np.repeat(np.arange(0, 256, 16), 3).tolist(), *_ORANGE, *_BLUE])


def encode_gif(frames: Sequence[Image.Image], frame_duration_ms: int = 100) -> bytes:
    """Returns the frames as a looping GIF."""
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=frame_duration_ms, loop=0
    )
    return buffer.getvalue()


def create_thumbnail_gif(clip: DepthClip, selector: PerformerSelector) -> bytes:
    """Returns a small GIF of a clip, cropped to the performers if there are any.

    Skeletons are blue on the person's right side and orange elsewhere. Masks are not drawn.
    """
    selection = selector.select(clip)
    depth = selection.clip.depth
    performers = [person for person in selector.build_people(selection) if person.performing]
    rows, columns = compute_bounding_box(selection.foreground if performers else depth)
    crop_origin = columns.start, rows.start, 0

    def draw_frame(frame_index: int) -> Image.Image:
        cropped = depth[frame_index, rows, columns]
        empty_mask = np.zeros(cropped.shape, bool)
        overlays = [
            PersonOverlay(empty_mask, person.joints[frame_index] - crop_origin, _ORANGE)
            for person in performers
        ]
        image = draw_overlays(cropped, overlays, _THUMBNAIL_SIZE, bone_colors=(_ORANGE, _BLUE))
        return image.quantize(palette=_PALETTE, dither=Image.Dither.NONE)

    frame_indices = subsample_indices(len(depth), _THUMBNAIL_FRAME_COUNT)
    return encode_gif([draw_frame(index) for index in frame_indices])
