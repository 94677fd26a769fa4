"""The synthetic data sets: the demo, and random actions for pretraining."""

import abc
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import ClassVar

import numpy as np
import tensorflow_datasets as tfds

from depthjax.datasets.builders import base
from depthjax.datasets.entries import Entry
from depthjax.errors import ArgumentError
from depthjax.synthetic import demo, random_actions
from depthjax.utils import parallel
from depthjax.utils.filesystem import atomic_write, get_cache_directory
from depthjax.utils.progress import create_progress_bar


class _SyntheticBuilder(base.ClipBuilder):
    """Renders its clips, and caches each immediately so that an interrupted build resumes."""

    IS_SYNTHETIC = True
    PERFORMER_SPLITS: ClassVar[dict[int, str]]  # the split name of each performer

    @staticmethod
    @abc.abstractmethod
    def render_clip(action: str, performer: int) -> np.ndarray:
        """Renders depth (T, H, W) that is 0 outside the performer."""

    @classmethod
    def list_entries(cls, source: str, protocol: str) -> list[Entry]:
        """Lists the clips, and renders those that are not cached. `source` must be empty."""
        if source:
            raise ArgumentError(
                f"--data must be empty for the synthetic data set {cls.name}, got '{source}'."
            )
        entries = []
        for action, (performer, split) in product(cls.CLASSES, cls.PERFORMER_SPLITS.items()):
            path = get_cache_directory(cls.name, action) / f"synthetic_s{performer}.npz"
            entries.append(Entry(path, f"{action}/{path.name}", action, str(performer), split))
        missing_entries = [entry for entry in entries if not entry.path.exists()]
        with create_progress_bar("Rendering", len(missing_entries)) as progress_bar:
            for _ in parallel.map_parallel(partial(_write_clip, cls.render_clip), missing_entries):
                progress_bar.update()
        return entries


class Demo(_SyntheticBuilder):
    """Synthetic: 6 actions by 8 rendered performers. Results do not transfer to real data."""

    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="odd_even", description="48 clips; odd performers train.")
    ]
    CLASSES = tuple(demo.ACTIONS)
    PERFORMER_SPLITS: ClassVar = {n: "train" if n % 2 else "test" for n in range(1, 9)}

    @staticmethod
    def render_clip(action: str, performer: int) -> np.ndarray:
        """Renders one of the demo's actions."""
        return demo.render_demo_clip(action, performer)


class RenderedActions(_SyntheticBuilder):
    """Synthetic: 200 random actions, each performed 21 times, to pretrain a backbone on."""

    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name="last_tests", description="The last performer is tested.")
    ]
    CLASSES = tuple(f"action {number}" for number in range(200))
    PERFORMER_SPLITS: ClassVar = {n: "train" if n < 21 else "test" for n in range(1, 22)}

    @staticmethod
    def render_clip(action: str, performer: int) -> np.ndarray:
        """Renders the random action whose number is in the class name `action`."""
        return random_actions.render_random_action(int(action.split()[1]), performer)


def _write_clip(render_clip: Callable[[str, int], np.ndarray], entry: Entry) -> None:
    with atomic_write(entry.path) as temporary_path:
        np.savez_compressed(temporary_path, depth=render_clip(entry.label, int(entry.subject)))
