"""Composes long recordings from real performers, real rooms and motion capture.

A performer's clips are shifted so that each starts at the same position. Between actions, the
static frames at the ends of the clips loop forward and backward, and sway like a standing subject
of the CMU database. Passers-by are rendered bodies that follow its walking trials. A room keeps
its temporal noise, or receives that of `put_in_room.py` if it is a single frame.
"""

import csv
import runpy
from functools import cache
from itertools import cycle, islice, zip_longest
from typing import NamedTuple

import numpy as np

import depthjax
from depthjax.preprocessing.activity import compute_changed_fraction
from depthjax.synthetic import demo
from depthjax.synthetic.bodies import sample_body
from depthjax.synthetic.bvh import read_bvh
from depthjax.synthetic.camera import create_pinhole_camera
from depthjax.synthetic.postures import align_to_camera, create_standing_postures
from depthjax.synthetic.solids import create_rotation_matrix, normalize_vectors

FRAME_HEIGHT, FRAME_WIDTH = 240, 320
FOCAL_LENGTH_PIXELS = 285.6
PERFORMER_DEPTH_MILLIMETERS = 2700
MOCAP_FPS = 24
STANDING_TRIALS = ("111_28", "113_21", "77_02")
WALKING_METERS_PER_SECOND = 1.2
GESTURE_SECONDS = 2.2
OFFSCREEN_COLUMNS = (-50, FRAME_WIDTH + 50)
BLANK_FRAME = np.zeros((FRAME_HEIGHT, FRAME_WIDTH), np.uint16)


class Action(NamedTuple):
    """A ground-truth action. Times are seconds from the start of the recording."""

    label: str
    column: int | None  # of the performer, if there are several people
    start: float  # of the motion
    end: float
    clip_interval: tuple[float, float] | None = None  # if the clip has static frames around it


class PersonLayer(NamedTuple):
    """One person's masked frames, and the actions in them."""

    frames: list
    actions: list


class AlignedClip(NamedTuple):
    """A masked clip that was moved to a specified column and depth."""

    label: str
    depth: np.ndarray
    motion_frames: slice


def read_aligned_clips(entries, column=FRAME_WIDTH // 2, leg_depth=PERFORMER_DEPTH_MILLIMETERS):
    """Reads clips, and moves each so that its first frame has the legs at this position."""
    return [
        _align_clip(entry.label, depthjax.read_clip(entry.path), column, leg_depth)
        for entry in entries
    ]


def _align_clip(label, clip, column, leg_depth):
    clip = clip[clip.any((1, 2))]
    rows, columns = np.nonzero(clip[0])
    is_leg = rows > np.quantile(rows, 0.75)
    scale = np.float32(leg_depth / np.median(clip[0][rows[is_leg], columns[is_leg]]))
    shift = column - round(columns[is_leg].mean())
    clip = np.roll((clip * scale).astype(np.uint16), shift, 2)
    clip[..., : max(shift, 0)] = 0
    clip[..., FRAME_WIDTH + min(shift, 0) :] = 0
    subsampled = clip[:, ::2, ::2].astype(np.float32)

    def find_changed_frames(reference):
        changes = np.array([compute_changed_fraction(frame, reference) for frame in subsampled])
        return np.flatnonzero(changes > 0.1 * changes.max())

    first_index = find_changed_frames(subsampled[0])[0]
    last_index = find_changed_frames(subsampled[-1])[-1]
    return AlignedClip(label, clip, slice(max(first_index - 1, 0), last_index + 2))


def slow_down_clip(clip):
    """Returns an `AlignedClip` at half speed, by showing each frame twice."""
    motion = slice(2 * clip.motion_frames.start, 2 * clip.motion_frames.stop)
    return AlignedClip(clip.label, clip.depth.repeat(2, 0), motion)


def mirror_clip(clip):
    """Returns an `AlignedClip` as it looks in a mirror."""
    return clip._replace(depth=clip.depth[..., ::-1])


def sustain_clip(clip, frame_count):
    """Returns an `AlignedClip` whose middle half plays forward and backward for `frame_count`."""
    start, stop, _ = clip.motion_frames.indices(len(clip.depth))
    first, last = start + (stop - start) // 4, stop - (stop - start) // 4
    loop = [*range(last, first, -1), *range(first, last)]
    inserted = loop * round((frame_count - (stop - start)) / len(loop))
    indices = [*range(last), *inserted, *range(last, len(clip.depth))]
    return AlignedClip(clip.label, clip.depth[indices], slice(start, stop + len(inserted)))


def find_extreme_frame(depth):
    """Returns the index of the frame that differs most from the first."""
    subsampled = depth[:, ::2, ::2].astype(np.float32)
    return int(compute_changed_fraction(subsampled, subsampled[0]).argmax())


class RecordingComposer:
    """Creates person layers at `fps`, and composites them over rooms."""

    def __init__(self, data_directory, mocap_directory, fps):
        self._mocap_directory = mocap_directory
        self._fps = fps
        self._put_in_room_globals = runpy.run_path(str(data_directory / "put_in_room.py"))
        with (data_directory / "cmu_mocap_packed/trials.csv").open() as file:
            self._walking_trials = [
                row["trial"]
                for row in csv.DictReader(file)
                if row["description"] == "walk" and int(row["frames"]) > 100
            ]
        self.reset_rng()

    def reset_rng(self):
        """Reseeds the generator, so that a case does not depend on the cases before it."""
        self._rng = np.random.default_rng(0)

    def create_performer_layer(self, clips, *, no_pause_probability=0.25, trim=False):
        """Concatenates aligned clips, with pauses of 1 to 3 seconds between them.

        Args:
            clips: A list of `AlignedClip`.
            no_pause_probability: The probability that a clip follows the previous one directly.
            trim: Whether to remove the static frames at both ends of each clip.
        """
        frames, actions = [], []
        trailing_frames = None
        column = round(np.median(np.nonzero(clips[0].depth[0])[1]))
        for label, depth, motion_frames in clips:
            leading_frames = depth[: motion_frames.start + 1]
            is_first = trailing_frames is None
            if is_first or self._rng.random() >= no_pause_probability:
                pause_seconds = self._rng.uniform(1, 3)
                fraction = self._rng.uniform(0.2, 0.8)
                previous_frames = leading_frames if is_first else trailing_frames[::-1]
                frames += self._create_pause(previous_frames, fraction * pause_seconds)
                frames += self._create_pause(leading_frames, (1 - fraction) * pause_seconds)[::-1]
            included = motion_frames if trim else slice(0, len(depth))
            offset = len(frames) - included.start
            motion_times, clip_times = (
                ((offset + each.start) / self._fps, (offset + each.stop) / self._fps)
                for each in (motion_frames, included)
            )
            actions.append(Action(label, column, *motion_times, clip_times))
            frames += list(depth[included])
            trailing_frames = depth[motion_frames.stop - 1 :]
        frames += self._create_pause(trailing_frames if trim else trailing_frames[::-1], 1.5)
        return PersonLayer(frames, actions)

    def hold_clip(self, clip, seconds):
        """Returns an `AlignedClip` that sways in its extreme pose for `seconds`."""
        depth, motion = clip.depth, clip.motion_frames
        index = motion.start + find_extreme_frame(depth[motion])
        hold = self._create_pause(depth[index : index + 1], seconds)
        depth = np.concatenate([depth[:index], hold, depth[index:]])
        return AlignedClip(clip.label, depth, slice(motion.start, motion.stop + len(hold)))

    def create_gesturing_walker_layer(self, label, start, end):
        """Returns a rendered walk between two (column, millimeters), with a demo action halfway.

        If `label` is None, the person only walks.
        """
        reference_frame = demo.render_demo_clip("wave", 0, width=FRAME_WIDTH)[0]
        frames = self._render_walk(start, end, reference_frame, label)
        middle = len(frames) / self._fps / 2
        times = middle - GESTURE_SECONDS / 2, middle + GESTURE_SECONDS / 2
        return PersonLayer(frames, [Action(label, None, *times)] if label else [])

    def create_passer_by_layer(self, performer_layer):
        """Returns people who cross the frame in turn, 0.8 m behind or in front of the performer."""
        frame_count = len(performer_layer.frames)
        frames = []
        while len(frames) < frame_count:
            depth = PERFORMER_DEPTH_MILLIMETERS + self._rng.choice([-800, 800, 800])
            start, end = ((column, depth) for column in self._rng.permutation(OFFSCREEN_COLUMNS))
            frames += self._render_walk(start, end, performer_layer.frames[0])
            frames += [BLANK_FRAME] * round(self._rng.uniform(1, 4) * self._fps)
        return PersonLayer(frames[:frame_count], [])

    def create_visitor_layer(self, clip):
        """Returns a rendered walk in, the motion frames of an `AlignedClip`, and a walk out."""
        depth = PERFORMER_DEPTH_MILLIMETERS
        center_column = FRAME_WIDTH // 2
        entry_column, exit_column = self._rng.permutation(OFFSCREEN_COLUMNS)
        walk_in = self._render_walk((entry_column, depth), (center_column, depth), clip.depth[0])
        walk_out = self._render_walk((center_column, depth), (exit_column, depth), clip.depth[0])
        action_frames = clip.depth[clip.motion_frames]
        start = len(walk_in) / self._fps
        end = (len(walk_in) + len(action_frames)) / self._fps
        action = Action(clip.label, center_column, start, end)
        return PersonLayer([*walk_in, *action_frames, *walk_out], [action])

    def composite_frames(self, room_path, layers, min_frame_count=0):
        """Yields frames of the layers in a room, whose depth is scaled to be just behind them."""
        room_frames = self._load_room(room_path)
        if layers:
            max_depth = np.max([frame for layer in layers for frame in layer.frames[::15]], axis=0)
            room_depth = np.median(room_frames[:5], axis=0)
            scale = self._put_in_room_globals["_push_back"](max_depth, room_depth)
            room_frames = room_frames * np.float32(scale)
        room_frames = room_frames.clip(0, 65000).astype(np.uint16)
        sequences = [[BLANK_FRAME] * min_frame_count, *(layer.frames for layer in layers)]
        for layer_frames in zip_longest(*sequences, fillvalue=BLANK_FRAME):
            # Subtracting 1 wraps invalid depth to the maximum, which the minimum then ignores.
            foreground = np.min([frame - np.uint16(1) for frame in layer_frames], 0) + np.uint16(1)
            is_unshadowed = np.roll(foreground, 2, 1) == 0
            background = room_frames[self._rng.integers(len(room_frames))] * is_unshadowed
            yield np.where(foreground > 0, foreground, background)

    def _create_pause(self, static_frames, seconds):
        frame_count = max(round(seconds * self._fps), 2)
        postures = self._read_postures(self._rng.choice(STANDING_TRIALS))
        start_seconds = self._rng.uniform(1, len(postures) / MOCAP_FPS - 4)
        times = start_seconds + np.arange(frame_count) / self._fps
        joints = sample_body(self._rng, postures[(times * MOCAP_FPS).astype(int)]).joints
        head_offsets = joints[:, 0] - joints[:, -2:].mean(1)  # relative to the feet
        head_offsets -= np.linspace(head_offsets[0], head_offsets[-1], frame_count)
        frames = islice(cycle([*static_frames, *static_frames[-2:0:-1]]), frame_count)
        return [
            _shear_person(frame, offset) for frame, offset in zip(frames, head_offsets, strict=True)
        ]

    def _render_walk(self, start, end, reference_frame, label=None):
        """Renders a walk between two (column, millimeters), sized like the reference person."""
        rows = np.flatnonzero(reference_frame.any(1))
        reference_depth = np.median(reference_frame[reference_frame > 0])
        meters_per_pixel = reference_depth / 1000 / FOCAL_LENGTH_PIXELS
        camera_height = (rows[-1] - FRAME_HEIGHT / 2) * meters_per_pixel
        person_height = len(rows) * meters_per_pixel

        def compute_floor_position(column, depth):
            x = (column - FRAME_WIDTH / 2) * depth / FOCAL_LENGTH_PIXELS / 1000
            return np.array([x, -camera_height, depth / 1000])

        start_position, end_position = compute_floor_position(*start), compute_floor_position(*end)
        displacement = end_position - start_position
        frame_count = round(np.linalg.norm(displacement) / WALKING_METERS_PER_SECOND * self._fps)
        postures = align_to_camera(self._read_postures(self._rng.choice(self._walking_trials)))
        indices = (np.arange(frame_count) * MOCAP_FPS / self._fps).astype(int) % len(postures)
        postures = postures[indices]
        if label:
            postures = _add_gesture(postures, label, GESTURE_SECONDS * self._fps)
        body = sample_body(self._rng, postures, has_extras=False)
        rotation = create_rotation_matrix(np.arctan2(-displacement[0], -displacement[2]))
        body_height = body.joints[0, 0, 1] + 0.12
        matrix = rotation * person_height / body_height
        camera = create_pinhole_camera(FRAME_WIDTH, FRAME_HEIGHT, FOCAL_LENGTH_PIXELS)
        frames = []
        for index, position in enumerate(np.linspace(start_position, end_position, frame_count)):
            depth = 1000 * camera.render(body.get_solids(index).transform(matrix, position))[0]
            depth[depth > 0] += self._rng.normal(0, 8, np.count_nonzero(depth))
            frames.append(depth.astype(np.uint16))
        return frames

    @cache  # noqa: B019
    def _load_room(self, path):
        frames = np.load(path)["depth"].astype(np.float32)
        if len(frames) != 1:
            return frames
        rng = np.random.default_rng(0)
        add_temporal_noise = self._put_in_room_globals["_flicker"]
        return np.array([add_temporal_noise(frames[0], rng) for _ in range(16)], np.float32)

    @cache  # noqa: B019
    def _read_postures(self, trial):
        return read_bvh(self._mocap_directory / f"{trial}.bvh", MOCAP_FPS)


def _add_gesture(postures, label, frame_count):
    """Blends the bones that a demo action moves into the middle `frame_count` of the postures."""
    offsets = np.arange(len(postures))[:, None] - len(postures) / 2
    phase = (offsets / frame_count + 0.5).clip(0, 1)
    amplitude = np.minimum(1, 1.3 * np.sin(np.pi * phase) ** 2)
    gesture = create_standing_postures(len(postures))
    demo.ACTIONS[label](gesture, amplitude, np.sin(6 * np.pi * phase))
    is_moved = np.ptp(gesture, axis=0).max(-1) > 0.01
    weights = (np.minimum(1, 3 * amplitude) * is_moved)[..., None]
    return normalize_vectors(postures + weights * (gesture - postures))


def _shear_person(frame, head_offset):
    """Returns a masked frame sheared about the feet, so that the head moves by (x, y, z) meters."""
    rows, columns = np.nonzero(frame)
    height_fractions = (rows[-1] - rows) / np.ptp(rows)
    x_offsets = height_fractions * head_offset[0] * 1000
    z_offsets = height_fractions * head_offset[2] * 1000
    new_columns = np.rint(columns + x_offsets * FOCAL_LENGTH_PIXELS / PERFORMER_DEPTH_MILLIMETERS)
    sheared = np.zeros_like(frame)
    new_columns = new_columns.astype(int).clip(0, FRAME_WIDTH - 1)
    sheared[rows, new_columns] = frame[rows, columns] + z_offsets
    return sheared
