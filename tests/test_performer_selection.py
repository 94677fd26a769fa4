"""How training, `predict` and the commands treat rooms, empty clips and data without bodies."""

import shutil

import numpy as np
import pytest
from helpers import (
    SMALL_OVERRIDES,
    WALL_AND_FLOOR,
    composite_clips,
    make_empty_room,
    render_action,
    shift_clip,
    write_user_data,
)
from PIL import Image

import depthjax
from depthjax import DepthClip, Intrinsics, NobodyError
from depthjax.cli.main import main
from depthjax.detection.body_model import SHIPPED_BODY_MODEL
from depthjax.synthetic import demo, furniture
from depthjax.synthetic.camera import create_pinhole_camera
from depthjax.synthetic.solids import create_rotation_matrix
from depthjax.tracking.performers import PerformerSelector

GESTURE_DIRECTIONS = {"across": (1, 0, 0), "up": (0, 1, 0)}
DESK = WALL_AND_FLOOR // 4


def render_hand_gesture(direction, seed):
    hand = furniture.sample_furniture(np.random.default_rng(seed), "hand")
    camera, rotation = create_pinhole_camera(160, 120, 142), create_rotation_matrix()
    positions = np.linspace(-0.06, 0.06, 10)[:, None] * direction + (0, 0, 0.5)
    frames = [camera.render(hand.transform(rotation, position))[0] for position in positions]
    return (1000 * np.array(frames)).astype(np.uint16)


@pytest.fixture(scope="module")
def hand_recognizer(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hands")
    for label, direction in GESTURE_DIRECTIONS.items():
        (directory / "data" / label).mkdir(parents=True)
        for seed in range(1, 7):
            np.save(
                directory / "data" / label / f"s{seed}.npy", render_hand_gesture(direction, seed)
            )
    workdir = directory / "run"
    metrics = depthjax.train(data=directory / "data", workdir=workdir, overrides=SMALL_OVERRIDES)
    assert metrics["accuracy"] == 1
    return depthjax.load(workdir)


@pytest.fixture
def data_with_empty_clips(user_data, tmp_path):
    data = shutil.copytree(user_data, tmp_path / "data")
    np.save(data / "bow" / "s1_empty.npy", make_empty_room())
    np.save(data / "bow" / "s2_empty.npy", make_empty_room() + 50)
    pair = shift_clip(render_action("wave", 8), 25), shift_clip(render_action("wave", 9), -25)
    np.save(data / "wave" / "s3_two.npy", composite_clips(*pair))
    return data


def test_selection_carries_metadata_to_person_clip():
    depth = composite_clips(render_action("wave", 1)[:6], WALL_AND_FLOOR) / np.float32(1000)
    depth[2] = 0
    intrinsics = Intrinsics(142, 142, 80, 60)
    clip = DepthClip(depth, np.arange(6) / 10, intrinsics, depth_scale=1.0)
    performer = PerformerSelector(SHIPPED_BODY_MODEL).select(clip).to_person_clip()
    np.testing.assert_allclose(performer.timestamps, [0, 0.1, 0.3, 0.4, 0.5])
    assert (performer.intrinsics, performer.depth_scale) == (intrinsics, 0.001)


def test_training_on_hands_infers_no_body(hand_recognizer):
    assert hand_recognizer.model.run.config.data.body == "no"


def test_hand_run_predicts_in_front_of_desk(hand_recognizer):
    for label, direction in GESTURE_DIRECTIONS.items():
        clip = composite_clips(render_hand_gesture(direction, 9), DESK)
        assert hand_recognizer.predict(clip).label == label


@pytest.mark.parametrize("has_desk", [False, True])
def test_hand_run_streams_whole_frame_as_one_person(hand_recognizer, has_desk):
    padded_indices = np.arange(-5, 20).clip(0, 9)
    first, second = (render_hand_gesture(d, 9)[padded_indices] for d in GESTURE_DIRECTIONS.values())
    frames = np.concatenate([first, np.zeros_like(first), second])
    events = hand_recognizer.stream(fps=15).over(
        composite_clips(frames, DESK) if has_desk else frames
    )
    assert [(event.label, event.person) for event in events] == [("across", 1), ("up", 1)]


def test_run_on_masked_clips_predicts_in_room(run):
    recognizer = depthjax.load(run)
    assert recognizer.model.run.config.data.body == "yes"
    for action in recognizer.classes:
        assert recognizer.predict(demo.render_demo_clip(action, 7, room=True)).label == action


def test_predict_rejects_empty_room(run):
    with pytest.raises(NobodyError):
        depthjax.load(run).predict(make_empty_room())


def test_stream_ignores_swinging_door(run):
    frames = make_empty_room(40)
    for frame, width in zip(frames, np.abs(np.arange(-20, 20)), strict=True):
        frame[20:100, 40 : 90 - 2 * width] = 2000
    assert list(depthjax.load(run).stream(min_confidence=0).over(frames)) == []


def test_check_reports_clips_without_people(data_with_empty_clips, tmp_path, capsys):
    assert main(["check", f"--data={data_with_empty_clips}", f"--out={tmp_path}/sheet.png"]) == 1
    output = capsys.readouterr().out
    assert "nobody in 2 clips, and several people in 1" in output
    assert "bow/s1_empty.npy" in output
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.size == (1920, 2 * 158)


def test_training_skips_and_testing_fails_clips_without_people(data_with_empty_clips, tmp_path):
    workdir = tmp_path / "run"
    metrics = depthjax.train(data=data_with_empty_clips, workdir=workdir, overrides=SMALL_OVERRIDES)
    assert (metrics["num_train"], metrics["num_test"], metrics["accuracy"]) == (10, 4, 0.75)
    assert "bow/s1_empty.npy" in metrics["note"] and "count as errors" in metrics["note"]
    assert "s2_empty.npy,2,bow,(nobody)" in (workdir / "predictions.csv").read_text()


def test_training_rejects_class_without_people(tmp_path):
    data = write_user_data(tmp_path / "data", subjects=(1,))
    (data / "idle").mkdir()
    np.save(data / "idle" / "s1.npy", make_empty_room())
    with pytest.raises(depthjax.DepthjaxError, match="idle"):
        depthjax.train(data=data, workdir=tmp_path / "run", overrides=SMALL_OVERRIDES)


def test_show_prints_person_count_and_prediction(run, tmp_path, capsys):
    np.save(tmp_path / "clip.npy", demo.render_demo_clip("kick", 7, room=True))
    assert (
        main(["show", f"{tmp_path}/clip.npy", f"--workdir={run}", f"--out={tmp_path}/a.png"]) == 0
    )
    assert "1 person, kick" in capsys.readouterr().out
