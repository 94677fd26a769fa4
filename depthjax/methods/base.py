"""The interface that training and inference require of a method."""

import abc
from collections.abc import Iterable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from depthjax.methods.preprocessor import Preprocessor
from depthjax.methods.views.base import View
from depthjax.structures import Example, Tree


class Method(Preprocessor):
    """A recognition method. Subclasses define `views`, `model`, `augment` and `test_inputs`.

    A clip is converted in three steps:

    1. `views` gives an example: one array per view, whose shape may depend on the clip.
    2. `training_rows` or `test_row` gives rows: examples of a fixed shape, which can be batched.
    3. `augment` or `test_inputs` gives the model's inputs.
    """

    # Random gestures that each of `calibration.passers_by` performs, for the `NoveltyDetector`.
    # 0 disables the detector, whose threshold is validated for `compact` only.
    negative_gesture_count = 0

    @abc.abstractmethod
    def model(self, num_classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
        """Returns a module that maps `(inputs, *, train, keys)` to an `Output`."""

    @abc.abstractmethod
    def augment(self, key: jax.Array, row: Example, statistics: Tree) -> Any:
        """Returns one randomly augmented model input. It runs inside the jitted training step."""

    @abc.abstractmethod
    def test_inputs(self, row: Example, statistics: Tree) -> Any:
        """Returns a batch of deterministic inputs, whose logits are averaged. It runs jitted."""

    def training_views(self) -> dict[str, View]:
        """Returns the views of training examples, with the same names as `views`.

        Their arrays may hold additional data, which `test_row` must then remove.
        """
        return self.views()

    def frozen_weights(self) -> Tree:
        """Returns the pretrained weights of the views that have any, by view name."""
        weights = {name: view.pretrained() for name, view in self.views().items()}
        return {name: tree for name, tree in weights.items() if tree}

    def statistics(self, examples: Iterable[Example]) -> Tree:
        """Returns normalization statistics of the training examples, which the run stores."""
        return {}

    def pretrained(self, variables: Tree) -> Tree:
        """Returns the model's initialized variables, with any pretrained ones substituted."""
        return variables

    def is_trainable(self, module_name: str) -> bool:
        """Returns whether training updates the model's top-level module of this name."""
        return True

    def training_rows(self, example: Example) -> list[Example]:
        """Returns a training example's fixed-shape rows, such as one per temporal window."""
        return [example]

    def test_row(self, example: Example) -> Example:
        """Returns the fixed-shape row for prediction, of an example from either set of views."""
        return example
