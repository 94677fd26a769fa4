"""Optimizers on several devices."""

import jax
import numpy as np
import pytest

import depthjax
from depthjax.models.layers import DEVICE_AXIS
from depthjax.training.optimizers import create_optimizer


def make_random_params(rng):
    shapes = {"kernel": (4, 16, 20), "bias": (4, 20)}
    layer = {name: jax.numpy.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}
    return {"layer": layer}


@pytest.mark.parametrize("device_count", [2, 3, 4])
def test_sharded_muon_update_equals_single_device_update(device_count):
    optimizer = create_optimizer(depthjax.load_config("compact").train, 10, bool)
    rng = np.random.default_rng(0)
    params = make_random_params(rng)
    grads = make_random_params(rng)

    def compute_update(_):
        return optimizer.update(grads, optimizer.init(params), params)

    update_on_devices = jax.jit(jax.vmap(compute_update, axis_name=DEVICE_AXIS))
    sharded_leaves = jax.tree.leaves(update_on_devices(np.arange(device_count)))
    expected_leaves = jax.tree.leaves(update_on_devices(np.arange(1)))
    for replicas, (expected,) in zip(sharded_leaves, expected_leaves, strict=True):
        for actual in replicas:
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-8)
