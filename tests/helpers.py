"""Synthetic data and command-line helpers that the tests share."""

import os
import struct
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from depthjax.runs import checkpoints
from depthjax.synthetic import demo

ROOT = Path(__file__).parents[1]
CLASSES = ("bow", "kick", "wave")
SMALL_OVERRIDES = {
    "model.members": 1,
    "joints.members": 1,
    "calibration.passers_by": 1,
    "model.point_width": 32,
    "model.width": 32,
    "model.dilations": (1,),
    "train.batch_size": 8,
    "train.epochs": 25,
    "train.min_steps_per_epoch": 4,
    "runtime.cpu_devices": 1,
}
_ROWS = np.arange(120)[:, None]
# A wall 4.5 m away, and the floor 1 m below the camera.
WALL_AND_FLOOR = np.minimum(142e3 / (_ROWS - 59.5).clip(1), 4500).repeat(160, 1).astype(np.uint16)


@cache
def render_action(action, performer, take=0):
    clip = demo.render_demo_clip(action, performer, take)
    clip.flags.writeable = False
    return clip


def write_user_data(root, classes=CLASSES, subjects=range(1, 5)):
    for action in classes:
        (root / action).mkdir(parents=True, exist_ok=True)
        for subject in subjects:
            np.savez_compressed(root / action / f"s{subject}.npz", render_action(action, subject))
    return root


def make_tiny_clip(seed, frames=3):
    return np.random.default_rng(seed).integers(1, 4000, (frames, 12, 16), np.uint16)


def write_bin(path, clip):
    frames, height, width = clip.shape
    path.write_bytes(struct.pack("<3i", frames, width, height) + clip.astype("<i4").tobytes())


def write_frames(directory, clip, name="{}.png"):
    directory.mkdir(parents=True)
    for number, frame in enumerate(clip, 1):
        Image.fromarray(frame).save(directory / name.format(number))


def format_override_flags(overrides):
    return [f"--config.{field}={value}" for field, value in overrides.items()]


def start_cli(*arguments, stdin=None, **environment):
    return subprocess.Popen(
        [sys.executable, ROOT / "main.py", *map(str, arguments)],
        env={**os.environ, **environment},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    return output


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def list_saved_steps(run):
    return sorted(int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit())


def load_weights(run):
    model = checkpoints.restore_checkpoint(run).model
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(model)])


def composite_clips(*clips):
    """Returns the nearest depth of clips and (H, W) frames, for the length of the shortest clip."""
    frame_count = min(len(clip) for clip in clips if clip.ndim == 3)
    layers = np.broadcast_arrays(*(c[:frame_count] if c.ndim == 3 else c for c in clips))
    return (np.array(layers) - np.uint16(1)).min(0) + np.uint16(1)  # 0 wraps around to the farthest


def shift_clip(clip, offset):
    """Moves a rendered person to `offset` columns right of the frame's center."""
    return np.roll(clip, offset - round(np.nonzero(clip)[-1].mean() - 80), -1)


def make_empty_room(frame_count=8):
    noise = np.random.default_rng(0).integers(8, size=(frame_count, 120, 160), dtype=np.uint16)
    return WALL_AND_FLOOR + noise


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def compute_relative_error(actual, expected):
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()
