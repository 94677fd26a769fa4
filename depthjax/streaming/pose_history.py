"""One person's undecided poses, with their pairwise distances and the minima of their speed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthjax.streaming.config import ActionDetectorConfig
from depthjax.streaming.motion_metrics import MotionMetric
from depthjax.streaming.observations import Observation, has_moved

_TIME_TOLERANCE_SECONDS = 1e-3  # absorbs rounding error
_MAX_MINOR_FRACTION = 0.5  # of a range's amplitude; see `_find_onset`
_MIN_HOLD_SECONDS = 2.0
_MAX_SPEED_RATIO = 0.7  # of the speed at a boundary, to the highest since the last one


@dataclass(eq=False)
class PoseSample:
    """One frame of the history."""

    observation: Observation
    pose: np.ndarray
    speed: float = 0.0  # the distance that was covered in the preceding `pause_seconds`
    is_walking: bool = False  # whether the ground speed in that interval is a walker's
    is_boundary: bool = False  # whether a segment may start or end here
    is_pause: bool = False  # whether it is a boundary after which the pose was static


class PoseHistory:
    """A sequence of poses, in which each pause is shortened to `max_pause_frames`.

    Index 0 is always a boundary. Ranges of indices include their end.

    Attributes:
        samples: The frames, in order of time.
    """

    def __init__(
        self, metric: MotionMetric, config: ActionDetectorConfig, max_pause_frames: int
    ) -> None:
        self._metric = metric
        self._config = config
        self._max_pause_frames = max_pause_frames
        self.samples: list[PoseSample] = []
        self._matrices = np.zeros((2, 0, 0))  # of the distances and of the ground displacements

    @property
    def distances(self) -> np.ndarray:
        """The (N, N) distances between the poses, in body sizes."""
        return self._matrices[0]

    @property
    def last_index(self) -> int:
        """The index of the latest pose."""
        return len(self.samples) - 1

    @property
    def boundaries(self) -> list[int]:
        """The indices at which a segment may start or end."""
        return [i for i, sample in enumerate(self.samples) if sample.is_boundary or not i]

    def append(self, observation: Observation) -> int | None:
        """Adds a frame. Returns the index of a boundary that is new or has become a pause."""
        sample = PoseSample(observation, self._metric.extract_pose(observation))
        matrices = np.pad(self._matrices, ((0, 0), (0, 1), (0, 1)))
        if self.samples:
            rows = self._metric.compare_poses(sample.pose, [other.pose for other in self.samples])
            matrices[:, -1, :-1] = matrices[:, :-1, -1] = rows
        self.samples, self._matrices = [*self.samples, sample], matrices
        self._remove_spike()
        self._shorten_pause()
        earlier_index = self.find_index_before(self.last_index, self._config.pause_seconds)
        sample.speed = self.distances[-1, earlier_index:].max()
        duration = observation.timestamp - self.get_time(earlier_index)
        displacement = self.get_displacements(-1)[earlier_index]
        sample.is_walking = displacement > self._config.min_walking_speed * duration
        return self._update_boundaries()

    def retain(self, indices: Sequence[int]) -> None:
        """Drops all other poses."""
        samples = [self.samples[index] for index in indices]
        self.samples, self._matrices = samples, self._matrices.take(indices, 1).take(indices, 2)

    def get_time(self, index: int) -> float:
        """Returns a pose's time in seconds."""
        return self.samples[index].observation.timestamp

    def get_observations(self, start: int, end: int) -> list[Observation]:
        """Returns the observations from `start` to `end`."""
        return [sample.observation for sample in self.samples[start : end + 1]]

    def find_index(self, timestamp: float) -> int:
        """Returns the first index whose time is not before `timestamp`, or else the last."""
        indices = range(self.last_index)
        return next((i for i in indices if self.get_time(i) >= timestamp), self.last_index)

    def find_index_before(self, index: int, seconds: float) -> int:
        """Returns the last index that precedes `index` by at least `seconds`, or else 0."""
        latest_time = self.get_time(index) - seconds + _TIME_TOLERANCE_SECONDS
        return next((i for i in range(index, 0, -1) if self.get_time(i) <= latest_time), 0)

    def find_arrival(self, index: int) -> int:
        """Returns the first boundary at the same location as `index`, or else `index`."""
        is_near = self.get_displacements(index) < self._config.min_amplitude
        return next((i for i in self.boundaries if i < index and is_near[i]), index)

    def find_motion(self, start: int, end: int, amplitude: float | None = None) -> tuple[int, int]:
        """Trims a range to its motion of at least `amplitude`, by default `min_amplitude`."""
        amplitude = amplitude or self._config.min_amplitude
        indices = np.arange(start, end + 1)
        first, last = (self._find_onset(each, amplitude) for each in (indices, indices[::-1]))
        return (first, last) if first < last else (start, end)

    def skip_holds(self, start: int, end: int) -> list[int]:
        """Returns a range's indices, with each long hold shortened even if the person sways."""
        indices: list[int] = []
        while start <= end:
            is_near = self.distances[start, start : end + 1] < self._config.min_amplitude
            last = start + int(np.argmin([*is_near, False])) - 1
            if self.get_time(last) - self.get_time(start) < _MIN_HOLD_SECONDS:
                indices.append(start)
                start += 1
            else:
                hold, count = list(range(start, last + 1)), self._max_pause_frames // 2
                indices += sorted({*hold[:count], *hold[-count:]})
                start = last + 1
        return indices

    def compute_amplitude(self, start: int, end: int) -> float:
        """Returns the largest distance from the pose at `start` to any pose up to `end`."""
        return float(self.distances[start, start : end + 1].max())

    def compute_openness(self, start: int, end: int) -> float:
        """Returns the distance from `start` to `end`, relative to the amplitude."""
        return float(self.distances[start, end]) / (self.compute_amplitude(start, end) or 1)

    def compute_steps(self, start: int, end: int) -> np.ndarray:
        """Returns the distances between consecutive poses, minus an allowance for noise."""
        steps = self.distances.diagonal(1)[start:end]
        return np.maximum(steps - self._config.noise_distance / 2, 0)

    def get_displacements(self, index: int) -> np.ndarray:
        """Returns the distance on the ground from one pose's position to that of each pose."""
        return self._matrices[1, index]

    def has_motion(self, start: int, end: int) -> bool:
        """Returns whether a range has enough motion for an action, which the depth confirms."""
        if self.compute_amplitude(start, end) < self._config.min_amplitude:
            return False
        steps = self.compute_steps(start, end)
        # Motion that is mostly in one frame is a splice in the recording, or a tracking error.
        is_jump = 2 * steps.max() > steps.sum() + self._config.noise_distance / 4
        return not is_jump and has_moved(self.get_observations(start, end))

    def is_walk(self, start: int, end: int) -> bool:
        """Returns whether the person changes location in a range, other than by falling."""
        config = self._config
        displacements = self.get_displacements(start)[start : end + 1]
        walked = config.min_walking_speed * (self.get_time(end) - self.get_time(start))
        min_displacement = min(max(walked, config.min_amplitude), config.walking_displacement)
        is_fall = self.distances[start, end] > config.min_fall_distance
        has_moved_on = displacements[-1] > min_displacement and not is_fall
        return bool(has_moved_on or displacements.max() > config.max_stationary_displacement)

    def has_stopped_at(self, index: int) -> bool:
        """Returns whether the person has not walked on since a boundary."""
        walked = self._config.min_walking_speed * (self.get_time(-1) - self.get_time(index))
        return self.samples[index].is_pause or self.get_displacements(index)[-1] < walked

    def _find_onset(self, indices: np.ndarray, amplitude: float) -> int:
        """Returns the one of `indices` at which their first rise to `amplitude` starts.

        A small motion is skipped if a pause separates it from the main one.
        """
        noise_distance = self._config.noise_distance
        distances = self.distances[indices[0], indices]
        minor_indices = indices[: np.argmax(distances > _MAX_MINOR_FRACTION * distances.max())]
        speeds = np.array([self.samples[index].speed for index in minor_indices])
        indices = indices[np.flatnonzero(speeds < noise_distance / 2).max(initial=0) :]
        distances = self.distances[indices[0], indices]
        offset = int(np.argmax(distances >= amplitude))
        while offset and (
            distances[offset] > amplitude / 2
            or distances[offset] > distances[offset - 1] + noise_distance / 8
        ):
            offset -= 1
        return int(indices[offset])

    def _remove_spike(self) -> None:
        """Replaces the previous pose if it leaves its neighbors, which are equal, for one frame."""
        distances, noise_distance = self.distances, self._config.noise_distance
        if (
            self.last_index >= 2
            and distances[-3, -1] < noise_distance < distances[-2, -1]
            and self.get_time(-1) - self.get_time(-3) < self._config.pause_seconds
        ):
            self.samples[-2].pose = self.samples[-3].pose
            self.samples[-2].speed = self.samples[-3].speed
            self._matrices[:, -2] = self._matrices[:, -3]
            self._matrices[:, :, -2] = self._matrices[:, :, -3]

    def _shorten_pause(self) -> None:
        """Drops a pose from the middle of a long pause, unless slow motion would then be lost."""
        first = self.last_index - self._max_pause_frames
        if first >= 0 and self.distances[-1, first:].max() < self._config.noise_distance:
            middle = first + self._max_pause_frames // 2
            indices = range(middle, self.last_index)
            index = next((i for i in indices if not self.samples[i].is_boundary), middle)
            if self.distances[index - 1, index + 1] < self._config.noise_distance:
                self.retain([*range(index), *range(index + 1, len(self.samples))])

    def _update_boundaries(self) -> int | None:
        """Adds a boundary at a minimum of the speed, and where a walk starts or stops."""
        config, samples = self._config, self.samples
        previous = self.boundaries[-1]
        if self.compute_amplitude(previous, self.last_index) < config.noise_distance:
            duration = self.get_time(-1) - self.get_time(previous)
            if duration >= config.pause_seconds and not samples[previous].is_pause:
                samples[previous].is_pause = True
                return previous
            return None
        speeds = [sample.speed for sample in samples[previous + 1 :]]
        if samples[-1].is_walking != samples[-2].is_walking:
            end = self.last_index
        elif len(speeds) < 3:
            return None
        elif speeds[-1] < config.noise_distance / 2:
            end = self.last_index
        elif speeds[-3] > speeds[-2] <= speeds[-1] and speeds[-2] < _MAX_SPEED_RATIO * max(speeds):
            end = self.last_index - 1
        else:
            return None
        # A speed belongs to the middle of its interval.
        index = max(self.find_index_before(end, config.pause_seconds / 2), previous + 1)
        samples[index].is_boundary = True
        samples[index].is_pause = speeds[-1] < config.noise_distance
        return index
