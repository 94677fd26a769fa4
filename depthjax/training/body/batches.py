"""The body model's training batches, rendered on demand."""

from collections.abc import Iterator
from functools import lru_cache

import jax
import numpy as np
from ml_collections import ConfigDict

from depthjax.synthetic.postures import Postures
from depthjax.training.body.rendering import RenderedScene, render_scene
from depthjax.training.body.samples import Sample, create_detector_sample, create_estimator_sample
from depthjax.training.step import Batch
from depthjax.utils import parallel

_SCENE_WINDOW_SIZE = 6000  # a batch samples from this many recent scenes, about 1 GiB
_BATCH_SIZE_MULTIPLIERS = {"detector": 1, "estimator": 2, "pose": 2}


class RenderedBatches:
    """The batches of a training run. Each depends only on the seed and step, so runs can resume.

    Scenes are rendered in a sliding window that advances so that each is sampled about
    `config.uses_of_a_scene` times.
    """

    def __init__(self, config: ConfigDict, mocap_postures: Postures, device_count: int) -> None:
        self.device_count = device_count
        self.steps_per_epoch = config.train.min_steps_per_epoch
        self.step_count = config.train.epochs * self.steps_per_epoch
        self._config = config
        self._mocap_postures = mocap_postures
        self._get_scene = lru_cache(_SCENE_WINDOW_SIZE * 5 // 4)(self._render_scene)

    def iterate_from(self, first_step: int) -> Iterator[Batch]:
        """Yields the batches from `first_step` to the end of training."""
        return parallel.map_parallel(self.create_batch, range(first_step, self.step_count))

    def create_batch(self, step: int) -> Batch:
        """Returns the samples of each trained network, with a leading device axis."""
        batch_size = self._config.train.batch_size
        rng = np.random.default_rng([self._config.seed, 1, step])
        window_end = (step + 4) * batch_size // self._config.uses_of_a_scene + batch_size
        window_start = max(window_end - _SCENE_WINDOW_SIZE, 0)
        samples_by_network = {}
        for network_name in self._config.networks.split(","):
            sample_count = _BATCH_SIZE_MULTIPLIERS[network_name] * batch_size
            samples: list[Sample] = []
            while len(samples) < sample_count:
                scene = self._get_scene(rng.integers(window_start, window_end))
                samples += _create_samples(rng, scene, network_name)
            samples_by_network[network_name] = _stack_samples(samples[:sample_count])
        # The targets are part of the samples, so the batch's other fields are placeholders.
        batch = Batch(
            samples_by_network, np.zeros(batch_size, np.int32), np.zeros(batch_size, np.uint32)
        )
        return jax.tree.map(lambda x: x.reshape(self.device_count, -1, *x.shape[1:]), batch)

    def _render_scene(self, scene_index: int) -> RenderedScene:
        rng = np.random.default_rng([self._config.seed, 0, scene_index])
        return render_scene(rng, self._mocap_postures)


def _create_samples(
    rng: np.random.Generator, scene: RenderedScene, network_name: str
) -> list[Sample]:
    if network_name == "detector":
        return [create_detector_sample(rng, scene.frame)]
    if network_name == "estimator":
        crops = scene.person_crops + scene.negative_crops
        return [create_estimator_sample(rng, crop) for crop in crops]
    return [create_estimator_sample(rng, crop, is_masked=True) for crop in scene.person_crops[:1]]


def _stack_samples(samples: list[Sample]) -> Sample:
    return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}
