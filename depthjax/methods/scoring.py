"""The forward pass from an example to probabilities, for validation, testing and prediction."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import jax
import numpy as np

from depthjax import kernels
from depthjax.methods import COMPILED_CACHE_SIZE, get_shared_method
from depthjax.methods.base import Method
from depthjax.structures import Example, Tree

Scorer = Callable[[Tree, Example], tuple[np.ndarray, np.ndarray]]


def create_scorer(method: Method, outputs: Sequence[str], classes: Sequence[str]) -> Scorer:
    """Returns a function from a checkpoint's model and an example to probabilities and embedding.

    It takes one example at a time, so no result depends on the rest of a batch or on padding.

    Args:
        method: Defines the network and its inputs.
        outputs: The class names, in the order of the network's logits.
        classes: The same names, in the order of the returned probabilities.
    """
    run_network = _create_jitted_network(get_shared_method(method), len(outputs))
    output_indices = np.array([outputs.index(name) for name in classes])

    def score_example(model: Tree, example: Example) -> tuple[np.ndarray, np.ndarray]:
        variables = {"params": model["params"], "batch_stats": model["batch_stats"]}
        results = run_network(variables, model["statistics"], method.test_row(example))
        probabilities, embedding = jax.device_get(results)
        return probabilities[output_indices], embedding

    return score_example


@lru_cache(COMPILED_CACHE_SIZE)
def _create_jitted_network(
    method: Method, class_count: int
) -> Callable[..., tuple[jax.Array, jax.Array]]:
    network = method.model(class_count, np.float32)

    @jax.jit
    def run_network(variables: Tree, statistics: Tree, row: Example) -> tuple[jax.Array, jax.Array]:
        with kernels.use_full_precision():
            inputs = method.test_inputs(row, statistics)
            logits, embeddings = network.apply(variables, inputs, train=False, keys=None)
        mean_logits = logits.reshape(-1, class_count).mean(0)
        return jax.nn.softmax(mean_logits), embeddings.mean(0)  # type: ignore[union-attr]

    return run_network
