"""Selecting the depth among a recording's topics, tracks, variables and frame series."""

import numpy as np
import pytest
import scipy.io
import tifffile
from helpers import make_tiny_clip, write_frames
from PIL import Image
from writers import write_bag, write_png, write_raw, write_series, write_video

from depthjax import read_clip
from depthjax.errors import AmbiguousInputError, ArgumentError, InvalidDepthError

DEPTH = make_tiny_clip(0, 10)
OTHER = make_tiny_clip(1, 10)
LONGER = make_tiny_clip(1, 30)
COLOR = np.ones((10, 12, 16, 3), np.uint8)


def write_png_series(directory, **clips):
    """Writes one series per keyword, in which "N" stands for the frame number."""
    for name, clip in clips.items():
        write_series(directory, clip, f"{name}.png".replace("N", "{}"), write_png)


def write_topics(path, clips):
    write_bag(path, {topic: ("16UC1", clip) for topic, clip in clips.items()})


def write_mat(path, **variables):
    scipy.io.savemat(path, variables)


def write_modality_directories(path):
    write_frames(path / "ir", OTHER)
    write_frames(path / "depth", DEPTH)


def write_two_channel_tiff(path):
    tifffile.imwrite(path, np.stack([DEPTH, OTHER], 1), imagej=True, metadata={"axes": "TCYX"})


MULTIMODAL_WRITERS = {
    "ir_first.mkv": lambda path: write_video(path, {"IR": OTHER, "DEPTH": DEPTH}),
    "untitled.mkv": lambda path: write_video(path, {"IR": OTHER, "": DEPTH}),
    "longer_ir": lambda path: write_png_series(path, ir_N=LONGER, depth_N=DEPTH),
    "longer_left": lambda path: write_png_series(path, left_N=LONGER, N_Depth=DEPTH),
    "unnamed_depth": lambda path: write_png_series(path, infra1_N=LONGER, N=DEPTH),
    "with_confidence": lambda path: write_png_series(path, depth_conf_N=OTHER, frameN=DEPTH),
    "unnamed_color": lambda path: write_png_series(path, a_N=COLOR, b_N=DEPTH),
    "subdirectories": write_modality_directories,
    "confidence.npz": lambda path: np.savez(path, frames=DEPTH, depth_confidence=OTHER),
    "mask.npz": lambda path: np.savez(path, x=DEPTH, depthMask=OTHER, poses=np.ones((10, 4, 4))),
    "intrinsics.mat": lambda path: write_mat(
        path, x=DEPTH.transpose(1, 2, 0), depth_K=np.eye(3), info={"a": 1}
    ),
    "infra.bag": lambda path: write_topics(
        path, {"/ir_camera/infra1/image": OTHER, "/ir_camera/depth/image": DEPTH}
    ),
    "ir.db3.bag": lambda path: write_topics(
        path, {"/a": DEPTH, "/ir/image/compressedDepth": OTHER}
    ),
}


@pytest.mark.parametrize("name", MULTIMODAL_WRITERS)
def test_reader_selects_depth_among_modalities(tmp_path, name):
    MULTIMODAL_WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_clip(tmp_path / name), DEPTH)


@pytest.mark.parametrize("color_variable", ["rgb", "image"])
def test_reader_prefers_single_depth_frame_to_color_image(tmp_path, color_variable):
    write_mat(tmp_path / "a.mat", depth=DEPTH[0], **{color_variable: COLOR[0]})
    np.testing.assert_array_equal(read_clip(tmp_path / "a.mat"), DEPTH[:1])


def test_reader_ignores_thumbnails_copies_and_system_files(tmp_path):
    clip = make_tiny_clip(0, 11)
    write_frames(tmp_path / "clip", clip, "frame{}.png")
    for name in ("thumbnail.png", "cover.png", "._frame1.png", "frame3 copy.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / "clip" / name)
    (tmp_path / "clip" / "Thumbs.db").write_text("x")
    np.testing.assert_array_equal(read_clip(tmp_path / "clip"), clip)


# File name: (writer, the values that the error message must contain).
NO_DEPTH_CASES = {
    "one_track.mkv": (lambda path: write_video(path, {"IR": OTHER}), "IR"),
    "one_series": (lambda path: write_png_series(path, ir_N=OTHER), "ir_#"),
    "ir": (lambda path: write_frames(path, OTHER), "infrared"),
    "confidence.npz": (lambda path: np.savez(path, confidence=OTHER), "confidence"),
    "1_Infrared.raw": (lambda path: write_raw(path, OTHER[0], "Infrared", "Y16"), "infrared.*Y16"),
}
AMBIGUOUS_CASES = {
    "two.mkv": (lambda path: write_video(path, {"": DEPTH, " ": OTHER}), "track 0, track 1"),
    "two_cameras": (
        lambda path: write_png_series(path, depth1_N=DEPTH, depth2_N=OTHER[:3]),
        "depth1_#.*depth2_#",
    ),
    "camera_last": (lambda path: write_png_series(path, N_0=DEPTH, N_1=OTHER), "#_0.*#_1"),
    "two_series": (lambda path: write_png_series(path, a_N=DEPTH, b_N=OTHER[:3]), "a_#.*b_#"),
    "two.npz": (lambda path: np.savez(path, a=DEPTH, b=OTHER), "a, b"),
    "frame.npz": (lambda path: np.savez(path, depth=DEPTH[0], x=OTHER), r"depth.*\bx\b"),
    "sigma.npz": (lambda path: np.savez(path, frames=DEPTH, depth_sigma=OTHER), "depth_sigma"),
    "channels.tif": (write_two_channel_tiff, r"\b2\b"),
    "two.bag": (
        lambda path: write_topics(path, {"/left/depth": DEPTH, "/right/depth": DEPTH}),
        "/right/depth.*--topic",
    ),
}


@pytest.mark.parametrize("name", NO_DEPTH_CASES)
def test_reader_rejects_recording_without_depth(tmp_path, name):
    write_file, expected_values = NO_DEPTH_CASES[name]
    write_file(tmp_path / name)
    with pytest.raises(InvalidDepthError, match=f"{name}: .*{expected_values}"):
        read_clip(tmp_path / name)


@pytest.mark.parametrize("name", AMBIGUOUS_CASES)
def test_reader_rejects_several_depth_candidates(tmp_path, name):
    write_file, expected_values = AMBIGUOUS_CASES[name]
    write_file(tmp_path / name)
    with pytest.raises(AmbiguousInputError, match=f"{name}: .*{expected_values}"):
        read_clip(tmp_path / name)


TWO_TOPIC_WRITERS = {
    "two.bag": lambda path: write_topics(path, {"/a": DEPTH, "/b": OTHER}),
    "two.npz": lambda path: np.savez(path, a=DEPTH, b=OTHER),
    "two.mkv": lambda path: write_video(path, {"a": DEPTH, "b": OTHER}),
}


@pytest.mark.parametrize("name", TWO_TOPIC_WRITERS)
def test_topic_selects_candidate(tmp_path, name):
    TWO_TOPIC_WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_clip(tmp_path / name, topic="b"), OTHER)


@pytest.mark.parametrize("name", TWO_TOPIC_WRITERS)
def test_unknown_topic_error_lists_candidates(tmp_path, name):
    TWO_TOPIC_WRITERS[name](tmp_path / name)
    with pytest.raises(ArgumentError, match=r"'c'.*\ba\b.*\bb\b"):
        read_clip(tmp_path / name, topic="c")


def test_topic_selects_frame_series(tmp_path):
    write_png_series(tmp_path / "clip", depth1_N=DEPTH, depth2_N=OTHER)
    np.testing.assert_array_equal(read_clip(tmp_path / "clip", topic="depth2_#.png"), OTHER)
