"""Either side of the body: mirrored clips and views, the side classifier, and `mirrored`."""

import json
from unittest import mock

import numpy as np
import pytest
from helpers import ROOT, SMALL_OVERRIDES, render_action

import depthjax
from depthjax.cli.main import main
from depthjax.methods.mirroring import mirror_arrays, mirror_clip
from depthjax.methods.views.joints import Joints
from depthjax.methods.views.key_frames import KeyFrames
from depthjax.methods.views.points import Points
from depthjax.runs.open_set import OPEN_SET_FILE
from depthjax.runs.side_classifier import fit_side_classifier
from depthjax.structures import JOINTS, Intrinsics, PersonClip

# Embeddings of actions with the right side, of their mirror images, and of a symmetric action.
RIGHT_WAVE, LEFT_WAVE, RIGHT_KICK, LEFT_KICK, BOW = np.eye(5, 12)


def render_mirrored(action, performer, take=0):
    return render_action(action, performer, take)[..., ::-1].copy()


def write_clips(directory, label, clips):
    (directory / label).mkdir(parents=True)
    for index, clip in enumerate(clips):
        np.save(directory / label / f"take{index}.npy", clip)
    return directory


def fit_sides(*pairs, background_index=None):
    """Fits one clip per class, from its embedding and that of its mirror image."""
    embeddings = np.array(pairs).swapaxes(0, 1)
    embeddings = embeddings + np.random.default_rng(0).normal(0, 0.03, embeddings.shape)
    return fit_side_classifier(embeddings, np.arange(len(pairs)), background_index)


def test_mirror_clip_keeps_joints_on_their_pixels_and_swaps_sides():
    depth = np.arange(1, 11, dtype=np.uint16).reshape(1, 2, 5)
    joints = np.zeros((1, len(JOINTS), 3))
    joints[0, JOINTS.index("left hand")] = 1, 1, 7
    clip = PersonClip(depth, intrinsics=Intrinsics(9, 9, 1.5, 1), joints=joints.copy())
    mirrored = mirror_clip(clip)
    assert mirrored.joints[0, JOINTS.index("right hand")].tolist() == [3, 1, 7]
    assert mirrored.depth[0, 1, 3] == 7
    assert mirrored.intrinsics == (9, 9, 2.5, 1)
    np.testing.assert_array_equal(clip.joints, joints)


@pytest.mark.parametrize(
    ("view", "summarize"),
    [
        (Points(8, 128), lambda points: points.mean(1)),
        (Joints(8), lambda joints: joints),
        (KeyFrames("uniform", 8, "performer", 32, 2), lambda images: images / 255),
    ],
    ids=["points", "joints", "key_frames"],
)
def test_mirrored_array_approximates_view_of_mirrored_clip(view, summarize):
    array = view(render_action("wave", 1), {})
    expected = summarize(view(render_mirrored("wave", 1), {}))
    actual = summarize(mirror_arrays({"view": array}, {"view": view})["view"])
    assert np.abs(actual - expected).mean() < 0.4 * np.abs(summarize(array) - expected).mean()


def test_subclass_of_view_is_not_mirrored_as_array():
    class CustomPoints(Points):
        pass

    assert mirror_arrays({"view": np.zeros((1, 1, 6))}, {"view": CustomPoints(1, 1)}) is None


def test_side_classifier_finds_pair_from_one_clip_per_class():
    sides = fit_sides(
        (RIGHT_WAVE, LEFT_WAVE), (RIGHT_KICK, LEFT_KICK), (BOW, BOW), (LEFT_WAVE, RIGHT_WAVE)
    )
    assert sides.mirror_outputs.tolist() == [3, 5, 6, 0]
    assert sides.is_mirrored(LEFT_KICK, lambda: RIGHT_KICK)
    assert not sides.is_mirrored(LEFT_WAVE, lambda: RIGHT_WAVE)


def test_side_classifier_without_unpaired_class_never_mirrors():
    sides = fit_sides((RIGHT_WAVE, LEFT_WAVE), (LEFT_WAVE, RIGHT_WAVE))
    assert not sides.is_mirrored(LEFT_KICK, mock.Mock(side_effect=AssertionError))


def test_side_classifier_skips_mirror_image_of_trained_side():
    sides = fit_sides((RIGHT_WAVE, LEFT_WAVE), (RIGHT_KICK, LEFT_KICK))
    assert not sides.is_mirrored(RIGHT_WAVE, mock.Mock(side_effect=AssertionError))


def test_background_clip_of_other_side_makes_class_side_specific():
    sides = fit_sides(
        (RIGHT_WAVE, LEFT_WAVE),
        (RIGHT_KICK, LEFT_KICK),
        (LEFT_WAVE, RIGHT_WAVE),
        background_index=2,
    )
    assert [sides.is_side_specific(label) for label in (0, 1)] == [True, False]


@pytest.mark.parametrize("model_fixture", ["run", "exported"])
def test_other_side_is_recognized_and_marked(model_fixture, request):
    recognizer = depthjax.load(request.getfixturevalue(model_fixture))
    for action in ("wave", "kick"):
        for render, is_mirrored in ((render_action, False), (render_mirrored, True)):
            prediction = recognizer.predict(render(action, 7))
            assert (prediction.label, prediction.known) == (action, True)
            assert prediction.mirrored is is_mirrored


def test_symmetric_action_is_not_marked(run):
    recognizer = depthjax.load(run)
    for render in (render_action, render_mirrored):
        prediction = recognizer.predict(render("bow", 7))
        assert (prediction.label, prediction.mirrored) == ("bow", False)


def test_views_are_computed_again_if_arrays_cannot_be_mirrored(run):
    with mock.patch("depthjax.inference.model.mirror_arrays", return_value=None):
        prediction = depthjax.load(run).predict(render_mirrored("wave", 7))
    assert (prediction.label, prediction.known, prediction.mirrored) == ("wave", True, True)


def test_predict_command_reports_mirrored(run, tmp_path, capsys):
    write_clips(tmp_path, "wave", [render_action("wave", 7), render_mirrored("wave", 7)])
    command = ["predict", f"--workdir={run}", *map(str, sorted(tmp_path.glob("wave/*")))]
    assert main([*command, "--json"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["mirrored"] for line in lines] == [False, True]
    assert main(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.endswith("(mirrored)") for line in lines] == [False, True]


def test_taught_class_counts_on_either_side(run, tmp_path):
    clips = [render_action("punch", performer) for performer in (11, 12, 13)]
    depthjax.teach(run, write_clips(tmp_path / "clips", "punch", clips), tmp_path / "run")
    prediction = depthjax.load(tmp_path / "run").predict(render_mirrored("punch", 7))
    assert (prediction.label, prediction.known, prediction.mirrored) == ("punch", True, True)


def test_taught_counterpart_stays_apart(run, tmp_path):
    data = write_clips(tmp_path / "clips", "left wave", [render_mirrored("wave", 11)])
    depthjax.teach(run, data, tmp_path / "run")
    recognizer = depthjax.load(tmp_path / "run")
    clips = render_action("wave", 7), render_mirrored("wave", 7), render_mirrored("kick", 7)
    actual = [(result.label, result.mirrored) for result in map(recognizer.predict, clips)]
    assert actual == [("wave", False), ("left wave", False), ("kick", True)]


def test_config_disables_mirroring(run_copy, user_data):
    fields = json.loads((run_copy / "run.json").read_text())
    fields["config"]["calibration"]["mirror"] = False
    (run_copy / "run.json").write_text(json.dumps(fields))
    (run_copy / OPEN_SET_FILE).unlink()
    depthjax.train(data=user_data, workdir=run_copy, overrides=SMALL_OVERRIDES)
    prediction = depthjax.load(run_copy).predict(render_mirrored("wave", 7))
    assert not prediction.mirrored
    assert (prediction.label, prediction.known) != ("wave", True)


def test_stored_run_counts_only_trained_side():
    recognizer = depthjax.load(ROOT / "tests" / "data" / "format_2" / "compact")
    assert not recognizer.predict(render_mirrored("wave", 7)).mirrored
