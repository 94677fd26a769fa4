"""Training batches that depend only on the step, so that a resumed run gets the same ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import jax
import numpy as np

from depthjax.datasets.splits import ClipInfo
from depthjax.models.layers import DEVICE_AXIS
from depthjax.structures import Example
from depthjax.training import processes
from depthjax.training.examples import ExampleStore
from depthjax.training.step import Batch, choose_device_count, create_sharding
from depthjax.utils import parallel

RowGatherer = Callable[[np.ndarray], Example]  # from row indices of any shape to stacked rows


class Batches:
    """The `BatchSource` of a classifier. A row is one fixed-shape training input of a clip."""

    def __init__(
        self, examples: ExampleStore, clips: Sequence[ClipInfo], outputs: Sequence[str]
    ) -> None:
        """Indexes the rows of `clips`. `outputs` names the class of each network output."""
        self._examples = examples
        self._config = examples.method.config
        self._row_sources = [
            (clip, index_in_clip)
            for clip in clips
            for index_in_clip in range(len(examples.method.training_rows(examples[clip])))
        ]
        self._row_count = len(self._row_sources)
        self._labels = np.array(
            [outputs.index(clip.label) for clip, _ in self._row_sources], np.int32
        )
        self._get_epoch_order = lru_cache(2)(self._compute_epoch_order)

        train = self._config.train
        available_count = processes.count_usable_devices(self._config.runtime.cpu_devices)
        self.device_count = choose_device_count(train.batch_size, available_count)
        self.steps_per_epoch = max(
            math.ceil(self._row_count / train.batch_size), train.min_steps_per_epoch
        )
        self.step_count = train.epochs * self.steps_per_epoch

    def iterate_from(self, first_step: int) -> Iterator[Batch]:
        """Yields this process's shard of each batch, from the zero-based `first_step` on."""
        gather_rows = self._create_device_gatherer() or self._gather_host_rows
        create_batch = partial(self._create_batch, gather_rows)
        return parallel.map_parallel(create_batch, range(first_step, self.step_count))

    def _get_row(self, row_index: int) -> Example:
        clip, index_in_clip = self._row_sources[row_index]
        return self._examples.method.training_rows(self._examples[clip])[index_in_clip]

    def _gather_host_rows(self, row_indices: np.ndarray) -> Example:
        def stack_arrays(*arrays: np.ndarray) -> np.ndarray:
            return np.stack(arrays).reshape(*row_indices.shape, *arrays[0].shape)

        return jax.tree.map(stack_arrays, *map(self._get_row, row_indices.flat))

    def _create_device_gatherer(self) -> RowGatherer | None:
        """Uploads all rows if they fit on the devices, so that a step uploads only indices."""
        total_bytes = self._row_count * sum(array.nbytes for array in self._get_row(0).values())
        if total_bytes > _get_device_budget_bytes() or jax.process_count() > 1:
            return None
        rows = jax.device_put(
            self._gather_host_rows(np.arange(self._row_count)), create_sharding(self.device_count)
        )
        batch_sharding = create_sharding(self.device_count, DEVICE_AXIS)
        return partial(jax.jit(_take_rows, out_shardings=batch_sharding), rows)

    def _compute_epoch_order(self, epoch: int) -> np.ndarray:
        """Concatenates as many permutations of the rows as are needed to fill the last batch."""
        rng = np.random.default_rng([self._config.seed, epoch])
        sample_count = self.steps_per_epoch * self._config.train.batch_size
        permutation_count = math.ceil(sample_count / self._row_count)
        return np.concatenate([rng.permutation(self._row_count) for _ in range(permutation_count)])

    def _create_batch(self, gather_rows: RowGatherer, step: int) -> Batch:
        batch_size = self._config.train.batch_size
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        shards = np.arange(batch_size).reshape(jax.process_count(), self.device_count, -1)
        offsets = shards[jax.process_index()]
        row_indices = self._get_epoch_order(epoch)[step_in_epoch * batch_size + offsets]
        sample_indices = (step * batch_size + offsets).astype(np.uint32)
        return Batch(gather_rows(row_indices), self._labels[row_indices], sample_indices)


def _get_device_budget_bytes() -> int:
    """Returns a quarter of an accelerator's memory in bytes, or 0 on a CPU."""
    memory_stats = jax.local_devices()[0].memory_stats() or {}
    return memory_stats.get("bytes_limit", 0) // 4


def _take_rows(rows: Example, row_indices: np.ndarray) -> Example:
    return {name: values[row_indices] for name, values in rows.items()}
