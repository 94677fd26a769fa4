"""Data directory layouts: the clips, classes, subjects and splits that are inferred."""

import re

import numpy as np
import pytest
import scipy.io
from helpers import make_tiny_clip, render_action, write_frames
from writers import write_bag, write_series, write_zip

from depthjax import read_clip
from depthjax.datasets.check import check_dataset
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.directory import (
    MixedLayoutError,
    UngroupedFramesError,
    UnlabeledClipError,
    read_directory,
)
from depthjax.datasets.reading import read_entries
from depthjax.datasets.splits import describe_motionless_clips, find_duplicates
from depthjax.errors import AmbiguousInputError, DatasetError, InvalidDepthError
from depthjax.preprocessing.frames import compute_bounding_box


def write_layout(root, paths):
    """Creates the space-separated `paths` under `root`, and returns `root`.

    A path with a suffix is a file, one that ends in "/" is an empty directory, and any other is a
    directory of frames.
    """
    for seed, name in enumerate(paths.split()):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir()
        elif path.suffix == ".npy":
            np.save(path, make_tiny_clip(seed))
        elif path.name == "run.json":
            path.write_text('{\n  "format_version": 1}')
        elif path.suffix:
            path.write_text("x")
        else:
            write_frames(path, make_tiny_clip(seed))
    return root


def write_mat(path, depth):
    scipy.io.savemat(path, {"depth": depth})


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("train/a/1.npy Test/a/2.npy val/b/x", "a::test a::train b::validation"),
        ("a/training/1.npy a/test_set/2.npy", "a::test a::train"),
        ("a/train_1.npy a/test_1.npy", "a::test a::train"),
        ("a/test1.npy a/test2.npy", "a:: a::"),
        ("s1/a/1.npy s2/b/take1", "a:1: b:2:"),
        ("train/P01/a/1.npy test/P02/a/1.npy", "a:1:train a:2:test"),
        ("subject_3/a subject_3/b/depth user4/a.npy", "a:3: a:4: b:3:"),
        ("sub-01/ses-2/a/1.npy sub-02/ses-1/b/1.npy", "a:1: b:2:"),
        ("depth/a/1.npy depth/b/1.npy rgb/a/1.mp4 ir/a/1.npy", "a:: b::"),
        ("train/1.npy wave/1.npy", "train:: wave::"),
        ("mask/1.npy wave/1.npy wave_mask/1.npy", "mask:: wave:: wave_mask::"),
        (
            "Wave/1.npy wave/2.npy side_kick/1.npy side-Kick/2.npy",
            "Wave:: Wave:: side-Kick:: side-Kick::",
        ),
        ("a/1.npy empty/ runs/", "a::"),
        ("a/1.npy runs/x/run.json runs/reproduce/t.md run/run.json out/1/run.json", "a::"),
        ("a/1.npy runs/1.npy", "a:: runs::"),
        ("a/1.npy preview.mp4 all.zip env/pyvenv.cfg", "a::"),
    ],
)
def test_layout_determines_label_subject_and_split(tmp_path, paths, expected):
    entries = read_directory(write_layout(tmp_path, paths))
    actual = sorted(f"{entry.label}:{entry.subject}:{entry.split}" for entry in entries)
    assert actual == expected.split()


@pytest.mark.parametrize(
    ("paths", "expected_names"),
    [
        ("a/t/depth a/t/ir a/t/rgb/1.jpg a/t/confidence", "a/t/depth"),
        ("a/t/Depth_frames a/t/left a/t/color.mp4", "a/t/Depth_frames"),
        ("a/t/depth.npy a/t/ir.npy a/t/timestamps.npy", "a/t/depth.npy"),
        ("a/1_depth.npy a/1_ir.npy a/1_color.avi a/2_depth a/2_rgb", "a/1_depth.npy a/2_depth"),
        ("a/1.npy a/1_ir.npy a/1.mp4 a/2 a/2.zip a/2.oni", "a/1.npy a/2"),
        ("a/depth/1 a/depth/2 a/infrared/1", "a/depth/1 a/depth/2"),
        ("a/1.npy a/2.oni", "a/1.npy a/2.oni"),
        ("a/1.npy a/put_on_mask.npy", "a/1.npy a/put_on_mask.npy"),
    ],
)
def test_other_modalities_are_ignored(tmp_path, paths, expected_names):
    entries = read_directory(write_layout(tmp_path, paths))
    assert [entry.name for entry in entries] == expected_names.split()


@pytest.mark.parametrize(
    ("paths", "error_type", "reported_path"),
    [
        ("train/a/1.npy test/a/2.npy extra/a/3.npy", MixedLayoutError, "test"),
        ("a/1.npy b/1.npy test/a/2.npy", MixedLayoutError, "test"),
        ("train/a/1.npy eval/a/2.npy", MixedLayoutError, "train"),
        ("s1/wave_1 s1/wave_2", UngroupedFramesError, "s1/wave_1"),
        ("a b", UngroupedFramesError, "a"),
        ("train/1.npy test/2.npy", UnlabeledClipError, "test/2.npy"),
        ("s1/take1 s2/take1", UnlabeledClipError, "s1/take1"),
        ("a/1.npy unlabeled.npy", UnlabeledClipError, "unlabeled.npy"),
    ],
)
def test_ambiguous_layout_is_rejected(tmp_path, paths, error_type, reported_path):
    with pytest.raises(error_type, match=re.escape(str(tmp_path / reported_path))):
        read_directory(write_layout(tmp_path, paths))


def test_path_with_two_splits_is_rejected(tmp_path):
    with pytest.raises(DatasetError, match=r"1\.npy.*test.*train"):
        read_directory(write_layout(tmp_path, "train/a/test/1.npy"))


def test_path_with_two_subjects_is_rejected(tmp_path):
    with pytest.raises(DatasetError, match=r"P01_s2\.npy.*\[1, 2\]"):
        read_directory(write_layout(tmp_path, "a/P01_s2.npy"))


def test_infrared_without_depth_is_rejected(tmp_path):
    write_layout(tmp_path, "a/1/ir b/ir/1 c/s1_ir.npy d/t/confidence.npy")
    results = read_entries(read_directory(tmp_path), lambda entry, clip: None)
    errors = [error for _, error in results]
    assert [type(error) for error in errors] == [InvalidDepthError] * 4
    assert set(map(str, errors)) <= set(check_dataset("", str(tmp_path)).problems)


def test_multi_file_recording_is_one_clip(tmp_path):
    class_directory = tmp_path / "a"
    expected = [make_tiny_clip(seed, 5) for seed in range(5)]
    write_series(class_directory / "1", expected[0], "{}.npy", np.save)
    write_series(class_directory / "1", expected[1], "ir{}.npy", np.save)
    write_series(class_directory / "2", expected[1], "f{}.mat", write_mat)
    write_zip(class_directory / "3.zip", expected[2])
    write_bag(class_directory / "4", {"/depth": ("16UC1", expected[3])})
    write_frames(class_directory / "5\udce9", expected[4])  # a name that is not valid UTF-8

    clip_set = ClipSet(source=str(tmp_path))

    assert [clip.name for clip in clip_set.clips] == ["a/1", "a/2", "a/3.zip", "a/4", "a/5\\xe9"]
    np.testing.assert_array_equal([clip_set.read(clip).depth for clip in clip_set.clips], expected)
    frame_rates = [clip_set.get_frame_rate(clip) for clip in clip_set.clips[2:4]]
    assert frame_rates == [None, pytest.approx(25)]


def test_ambiguous_axis_order_is_resolved_from_other_files(tmp_path):
    (tmp_path / "a").mkdir()
    action = render_action("wave", 1)
    unambiguous_clip = action[:, *compute_bounding_box(action)]
    ambiguous_clip = make_tiny_clip(0, 14)  # noise, stored as 12 x 16 x 14
    write_mat(tmp_path / "a" / "1.mat", ambiguous_clip.transpose(1, 2, 0))
    write_mat(tmp_path / "a" / "2.mat", unambiguous_clip.transpose(1, 2, 0))
    with pytest.raises(AmbiguousInputError):
        read_clip(tmp_path / "a" / "1.mat")

    clip_set = ClipSet(source=str(tmp_path))

    np.testing.assert_array_equal(clip_set.read(clip_set.clips[0]).depth, ambiguous_clip)


def check_variants(root, variants):
    """Runs `check_dataset` with the named `variants` added to class "a" of a valid data set."""
    write_layout(root, "a/1.npy b/1.npy")
    for name, depth in variants.items():
        np.save(root / "a" / f"{name}.npy", depth)
    report = check_dataset("", str(root))
    return report.problems, [clip for clip, _ in report.inspections]


def test_check_reports_motionless_clips(tmp_path):
    depth = make_tiny_clip(9, 6)
    variants = {"2": depth, "frozen": depth[[0, 0, 0]], "still": depth[1]}
    problems, clips = check_variants(tmp_path, variants)
    assert problems == list(describe_motionless_clips(clips))
    for name, problem in zip(["a/frozen.npy", "a/still.npy"], problems, strict=True):
        assert name in problem


def test_check_reports_padded_trimmed_and_slowed_duplicates(tmp_path):
    depth = make_tiny_clip(9, 6)
    variants = {
        "2": depth,
        "padded": np.insert(depth, [0, 3], 0, axis=0),
        "reversed": depth[::-1],  # not a duplicate
        "slowed": depth.repeat(2, axis=0),
        "trimmed": depth[1:-1],
    }
    expected_names = ["a/padded.npy", "a/slowed.npy", "a/trimmed.npy"]
    problems, clips = check_variants(tmp_path, variants)
    assert [clip.name for clip, _ in find_duplicates(clips)] == expected_names
    for name, problem in zip(expected_names, problems, strict=True):
        assert name in problem
        assert "a/2.npy" in problem
