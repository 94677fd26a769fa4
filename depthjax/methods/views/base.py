"""The interface that methods and the view cache require of a view."""

import abc
from dataclasses import dataclass

import numpy as np

from depthjax.structures import PersonClip, Tree


@dataclass(frozen=True)
class View(abc.ABC):
    """A function from a clip to one array.

    A subclass is a frozen dataclass, whose fields are its config and part of its cache key.
    """

    @abc.abstractmethod
    def __call__(self, clip: np.ndarray, weights: Tree) -> np.ndarray:
        """Returns the view's array, which must depend only on the arguments and the fields.

        Args:
            clip: (T, H, W) uint16 depth that is 0 outside the performer, without blank frames.
            weights: What `pretrained` returned when the run was created.
        """

    def compute(self, clip: PersonClip, weights: Tree) -> np.ndarray:
        """Returns the view of a clip. A view that uses more than the depth overrides this."""
        return self(clip.depth, weights)

    def pretrained(self) -> Tree:
        """Returns the `weights` for a new run, which stores them frozen in its checkpoints."""
        return {}
