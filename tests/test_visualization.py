"""Tests of `show`, `check --out` and the report's thumbnails, and that they match `predict`."""

import io
from dataclasses import replace

import numpy as np
import pytest
from helpers import render_action
from PIL import Image

import depthjax
from depthjax.cli.main import main
from depthjax.errors import ArgumentError, NobodyError
from depthjax.structures import DepthClip
from depthjax.synthetic import everyday
from depthjax.tracking.performers import PerformerSelector
from depthjax.visualization.animation import create_thumbnail_gif
from depthjax.visualization.overview import write_overview
from depthjax.visualization.person_counts import count_people


def add_wall(depth):
    """Returns the clip with a background behind its farthest point."""
    return np.where(depth > 0, depth, int(depth.max()) + 1200).astype(np.uint16)


def make_empty_room():
    return np.tile(np.linspace(3000, 4000, 160).astype(np.uint16), (6, 120, 1))


def run_show_and_predict(run, depth, directory, capsys):
    """Returns the results that `show` and `predict` print, without their path prefixes."""
    clip_path = directory / "clip.npy"
    np.save(clip_path, depth)
    assert main(["show", str(clip_path), f"--workdir={run}", f"--out={directory}/clip.png"]) == 0
    assert main(["predict", str(clip_path), f"--workdir={run}", "--top=1"]) == 0
    return [line.split(": ", 1)[1] for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(("file_name", "frame_count"), [("a.png", 1), ("b.gif", 6)])
def test_show_marks_key_frames(tmp_path, file_name, frame_count):
    clip_path = tmp_path / "$x^$.npy"  # invalid TeX, if the title were parsed
    np.save(clip_path, render_action("wave", 1)[8:14])
    assert main(["show", str(clip_path), f"--out={tmp_path / file_name}"]) == 0
    with Image.open(tmp_path / file_name) as image:
        assert image.n_frames == frame_count
        redness = np.asarray(image.convert("RGB"), int) @ [1, -1, -1]
        assert (redness > 100).any()


def test_show_rejects_unsupported_suffix(tmp_path):
    with pytest.raises(ArgumentError, match=r"out\.txt"):
        write_overview(tmp_path / "clip.npy", tmp_path / "out.txt")


def test_show_and_predict_agree_on_clip_with_background(run, tmp_path, capsys):
    depth = add_wall(render_action("kick", 7))
    show_result, predict_result = run_show_and_predict(run, depth, tmp_path, capsys)
    assert predict_result.startswith("kick ")
    assert show_result == f"1 person, {predict_result}"


def test_show_and_predict_agree_on_unknown_action(run, tmp_path, capsys):
    depth = everyday.render_everyday_clip("standing", 50)
    show_result, predict_result = run_show_and_predict(run, depth, tmp_path, capsys)
    assert predict_result.startswith("unknown; nearest: ")
    assert show_result == f"1 person, {predict_result}"


def test_show_check_and_predict_agree_on_empty_room(run, tmp_path):
    recognizer = depthjax.load(run)
    depth = make_empty_room()
    np.save(tmp_path / "room.npy", depth)
    with pytest.raises(NobodyError):
        recognizer.predict(depth)
    assert write_overview(tmp_path / "room.npy", tmp_path / "room.png", recognizer) == "nobody"
    count = count_people(DepthClip(depth), recognizer.model.method.selector, draw_thumbnail=True)
    assert (count.max_per_frame, count.has_person) == (0, False)


def test_check_selects_same_foreground_as_predict(run, tmp_path, monkeypatch):
    depth = add_wall(render_action("kick", 7))
    (tmp_path / "kick").mkdir()
    np.save(tmp_path / "kick" / "s7.npy", depth)
    foregrounds = []
    select = PerformerSelector.select

    def record_selection(selector, clip):
        selection = select(selector, clip)
        foregrounds.append(selection.foreground)
        return selection

    monkeypatch.setattr(PerformerSelector, "select", record_selection)
    depthjax.load(run).predict(depth)
    main(["check", f"--data={tmp_path}"])
    predict_foreground, check_foreground = foregrounds
    assert 0 < np.count_nonzero(predict_foreground) < depth.size / 2
    np.testing.assert_array_equal(check_foreground, predict_foreground)


@pytest.mark.parametrize("remove_background", [True, False])
def test_thumbnail_is_cropped_to_model_input(run, remove_background):
    run_selector = depthjax.load(run).model.method.selector
    selector = replace(run_selector, remove_background=remove_background)
    clip = DepthClip(add_wall(render_action("kick", 7)))
    rows, columns = np.nonzero(selector.select(clip).foreground.any(0))
    expected_aspect_ratio = (np.ptp(columns) + 1) / (np.ptp(rows) + 1)
    with Image.open(io.BytesIO(create_thumbnail_gif(clip, selector))) as image:
        assert image.width / image.height == pytest.approx(expected_aspect_ratio, abs=0.02)
