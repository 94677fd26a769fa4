"""The axis order of stored arrays, and the validation of arrays passed to `load_clip`."""

import h5py
import numpy as np
import pytest
from helpers import make_tiny_clip, render_action

from depthjax import read_clip
from depthjax.errors import AmbiguousInputError, FrameShapeError, InvalidDepthError
from depthjax.io.sources import load_clip
from depthjax.preprocessing.frames import compute_bounding_box

# Each has a sensor's frame size along the wrong axes, or none at all.
MISLEADING_SHAPES = [
    (192, 256, 256), (120, 160, 160), (120, 160, 90), (256, 192, 256), (90, 60, 40),
]  # fmt: skip


def resize_clip(clip, shape):
    """Resizes all three axes by nearest-neighbor sampling."""
    indices = [
        np.arange(new_length) * old_length // new_length
        for new_length, old_length in zip(shape, clip.shape, strict=True)
    ]
    return clip[np.ix_(*indices)]


@pytest.fixture(scope="module", params=MISLEADING_SHAPES, ids=str)
def misleading_clip(request):
    return resize_clip(render_action("wave", 1), request.param)


def test_time_first_file_with_misleading_shape_is_read(tmp_path, misleading_clip):
    np.save(tmp_path / "a.npy", misleading_clip)
    np.testing.assert_array_equal(read_clip(tmp_path / "a.npy"), misleading_clip)


def test_time_last_file_with_misleading_shape_is_read_or_rejected(tmp_path, misleading_clip):
    np.save(tmp_path / "a.npy", misleading_clip.transpose(1, 2, 0))
    try:
        actual = read_clip(tmp_path / "a.npy")
    except AmbiguousInputError:
        return
    np.testing.assert_array_equal(actual, misleading_clip)


def test_reader_rejects_noise_with_equal_outer_axes(tmp_path):
    np.save(tmp_path / "a.npy", make_tiny_clip(0, 16))
    with pytest.raises(AmbiguousInputError, match=r"\(16, 12, 16\)"):
        read_clip(tmp_path / "a.npy")


def test_reader_rejects_transposed_mat_without_matlab_header(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file["depth"] = np.ones((3, 320, 240), np.uint16)
    with pytest.raises(AmbiguousInputError, match=r"a\.mat: .*\(3, 320, 240\)"):
        read_clip(tmp_path / "a.mat")


@pytest.fixture(scope="module", params=["full", "cropped", "resized", "short"])
def time_first_clip(request):
    clip = render_action("kick", 2)
    return {
        "full": clip,
        "cropped": clip[:, *compute_bounding_box(clip)],
        "resized": resize_clip(clip, (120, 160, 90)),
        "short": clip[:3],
    }[request.param]


def test_load_clip_accepts_time_first_array(time_first_clip):
    np.testing.assert_array_equal(load_clip(time_first_clip).depth, time_first_clip)


def test_load_clip_rejects_time_last_array(time_first_clip):
    with pytest.raises(FrameShapeError, match=r"np\.moveaxis"):
        load_clip(time_first_clip.transpose(1, 2, 0))


def test_load_clip_rejects_eight_bit_array():
    with pytest.raises(InvalidDepthError, match="8 bits"):
        load_clip((make_tiny_clip(0) // 16).astype(np.uint8))
