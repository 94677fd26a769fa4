"""Prepares examples, caches each view on disk, and keeps examples in memory up to a budget."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Protocol

import jax
import numpy as np

from depthjax.datasets.splits import ClipInfo
from depthjax.errors import DepthjaxError, NobodyError
from depthjax.methods.base import Method
from depthjax.preprocessing import activity
from depthjax.preprocessing.motion_summary import summarize_motion
from depthjax.structures import DepthClip, Example, PersonClip, Tree
from depthjax.training import view_cache
from depthjax.utils import parallel
from depthjax.utils.progress import create_progress_bar


class ClipReader(Protocol):
    """A source of clips, such as a `ClipSet`."""

    def read(self, clip: ClipInfo) -> DepthClip:
        """Returns the clip's frames."""

    def get_cache_key(self, clip: ClipInfo) -> str:
        """Returns a key that is equal for two clips only if `read` returns the same for both."""


class ExampleStore:
    """Maps a clip to its example. Views are cached once computed, so interruptions lose no work."""

    def __init__(
        self, data: ClipReader, method: Method, frozen: Tree, *, training: bool = False
    ) -> None:
        """Opens the caches of the method's views.

        Args:
            data: The source of the clips.
            method: Selects the performer and defines the views.
            frozen: The views' pretrained weights, by view name.
            training: Whether to compute `method.training_views()` instead of `method.views()`.
        """
        self.data = data
        self.method = method
        self._views = method.training_views() if training else method.views()
        self._frozen = jax.device_put({name: frozen.get(name, {}) for name in self._views})
        self._view_caches = {
            name: view_cache.create_view_cache(view, method, self._frozen[name])
            for name, view in self._views.items()
        }
        self._activity_cache = view_cache.ArrayCache("activity", [])
        self._motion_cache = view_cache.ArrayCache("courses", view_cache.describe_selection(method))
        self._memory_cache: dict[str, Example] = {}
        self._remaining_bytes = method.config.runtime.memory_budget_mb * 2**20
        self._memory_lock = threading.Lock()

    def __getitem__(self, clip: ClipInfo) -> Example:
        """Returns the clip's example. Raises `NobodyError` if a person is required but absent."""
        if clip.digest in self._memory_cache:
            return self._memory_cache[clip.digest]
        example = self._load_example(clip)
        byte_count = sum(array.nbytes for array in example.values())
        with self._memory_lock:
            if byte_count <= self._remaining_bytes:
                self._remaining_bytes -= byte_count
                self._memory_cache[clip.digest] = example
        return example

    def get(self, clip: ClipInfo) -> Example | None:
        """Returns the clip's example, or None if a person is required but absent."""
        try:
            return self[clip]
        except NobodyError:
            return None

    def iterate(self, clips: Sequence[ClipInfo], description: str) -> Iterator[Example | None]:
        """Yields `get` of each clip, computed in parallel. `description` labels a progress bar."""
        with create_progress_bar(description, len(clips)) as progress_bar:
            for example in parallel.map_parallel(self.get, clips):
                yield example
                progress_bar.update()

    def get_activity_profile(self, clip: ClipInfo) -> np.ndarray:
        """Returns the amount of motion in each frame, from which streaming sets its thresholds."""
        return self._load_activity_profile(clip, lambda: self.data.read(clip).depth)

    def get_motion_summary(self, clip: ClipInfo, performer: PersonClip | None = None) -> np.ndarray:
        """Returns the performer's `MotionSummary` as an array, for the end conditions of streaming.

        Pass `performer` if it is already selected, to avoid selecting it again.
        """

        def compute_summary() -> np.ndarray:
            person_clip = performer
            if person_clip is None:
                person_clip = self.method.select_performer(self.data.read(clip))
            return np.array(summarize_motion(person_clip))

        return self._motion_cache.get(self.data.get_cache_key(clip), compute_summary)

    def _load_activity_profile(
        self, clip: ClipInfo, read_depth: Callable[[], np.ndarray]
    ) -> np.ndarray:
        return self._activity_cache.get(
            clip.digest, lambda: activity.compute_activity_profile(read_depth())
        )

    def _load_example(self, clip: ClipInfo) -> Example:
        @cache
        def select_performer() -> PersonClip:
            # Also fills the streaming caches, so that the clip is decoded only once.
            depth_clip = self.data.read(clip)
            self._load_activity_profile(clip, lambda: depth_clip.depth)
            performer = self.method.select_performer(depth_clip)
            self.get_motion_summary(clip, performer)
            return performer

        def compute_view(name: str) -> np.ndarray:
            try:
                return self._views[name].compute(select_performer(), self._frozen[name])
            except DepthjaxError as error:
                raise type(error)(f"Cannot use {clip.name}: {error}") from error

        cache_key = self.data.get_cache_key(clip)
        return {
            name: array_cache.get(cache_key, partial(compute_view, name))
            for name, array_cache in self._view_caches.items()
        }
