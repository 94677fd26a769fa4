"""Synthetic untrimmed recordings of 160 x 120 pixels, which the streaming tests share."""

import numpy as np
from helpers import composite_clips, render_action

FPS = 15


def make_action_recording(
    action, performer=7, column=80, repetitions=1, leading_frames=8, trailing_frames=10
):
    """Returns an action that is performed at `column`, with static frames before and after it."""
    clip = render_action(action, performer)
    clip = np.roll(clip, column - round(np.nonzero(clip[0])[1].mean()), 2)
    leading, trailing = clip[[0] * leading_frames], clip[[-1] * trailing_frames]
    return np.concatenate([leading, *[clip] * repetitions, trailing])


def make_unfinished_kick():
    """Returns a recording that ends before its kick does, so that only `flush` reports it."""
    return make_action_recording("kick", trailing_frames=0)[:-6]


def make_bystander_recording(frame_count):
    """Returns a static pose that moves from left to right, behind the performers."""
    depth_factor, pixels_per_frame = 1.3, 4
    frame = (render_action("wave", 8)[0] * depth_factor).astype(np.uint16)
    padded = np.pad(frame, ((0, 0), (400, 400)))
    starts = 520 - pixels_per_frame * np.arange(frame_count)
    return np.array([padded[:, start : start + 160] for start in starts])


def composite_recordings(*recordings):
    """Composites recordings, and extends the shorter ones by repeating their last frame."""
    indices = np.arange(max(map(len, recordings)))
    return composite_clips(*(frames.take(indices, 0, mode="clip") for frames in recordings))


def make_two_person_recording():
    """Returns one wave in the left half of the frame, and two kicks in the right half."""
    return composite_recordings(
        make_action_recording("wave", 7, column=45),
        make_action_recording("kick", 8, column=115, repetitions=2, leading_frames=14),
    )
