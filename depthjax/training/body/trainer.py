"""Trains the body model from a directory of motion capture, and writes its weights."""

import json
import zlib
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util
from ml_collections import ConfigDict

from depthjax import configs
from depthjax.detection.body_model import INPUT_SHAPES, SHIPPED_WEIGHTS_PATH, load_body_model
from depthjax.errors import ConfigError, MissingFileError, RunMismatchError
from depthjax.models.body import Detector, Estimator, create_pose_network
from depthjax.runs import checkpoints
from depthjax.runs.metadata import lock_run_directory
from depthjax.structures import JOINTS, Tree
from depthjax.synthetic.bvh import read_bvh
from depthjax.synthetic.postures import Postures, align_to_camera
from depthjax.training import loop
from depthjax.training.body.batches import RenderedBatches
from depthjax.training.body.losses import compute_detection_loss, compute_estimation_loss
from depthjax.training.config import validate_training_config
from depthjax.training.step import Batch, Objective, StepOutput, choose_device_count
from depthjax.utils.filesystem import atomic_write, write_json
from depthjax.utils.progress import create_progress_bar

_NETWORKS: dict[str, nn.Module] = {
    "detector": Detector(),
    "estimator": Estimator(len(JOINTS)),
    "pose": create_pose_network(len(JOINTS)),
}
_MOCAP_FPS = 4


def train_body(config: ConfigDict, mocap_directory: Path, run_directory: Path) -> Path:
    """Trains the body model or resumes its training, and returns the path of the weight file.

    Args:
        config: The config of `configs/body.py`.
        mocap_directory: A directory that is searched recursively for BVH files.
        run_directory: The directory for the checkpoints and the weights.
    """
    _validate_config(config)
    postures = _subsample_common_postures(_read_postures(mocap_directory))
    with lock_run_directory(run_directory):
        _check_and_write_metadata(run_directory, config, postures)
        device_count = choose_device_count(config.train.batch_size, jax.local_device_count())
        checkpoint = checkpoints.restore_checkpoint(run_directory, optimizer=True)
        if checkpoint is None:
            checkpoint = _initialize_checkpoint(config)
        objective = Objective(config, _compute_loss, lambda _: True)  # all weights are trainable
        batches = RenderedBatches(config, postures, device_count)
        loop.run_training_loop(objective, batches, checkpoint, run_directory)
        return _write_weights(run_directory)


def _validate_config(config: ConfigDict) -> None:
    validate_training_config(config)
    if not config.uses_of_a_scene >= 1:
        raise ConfigError(
            f"The config field uses_of_a_scene must be at least 1, got {config.uses_of_a_scene}."
        )
    if not set(config.networks.split(",")) <= set(_NETWORKS):
        raise ConfigError(
            f"The config field networks must be a subset of {','.join(_NETWORKS)}, "
            f"got {config.networks!r}."
        )


def _read_postures(mocap_directory: Path) -> Postures:
    paths = sorted(mocap_directory.rglob("[!.]*.[bB][vV][hH]"))
    if not paths:
        raise MissingFileError(
            f"--data must be a directory with BVH files, but {mocap_directory} has none."
        )
    trials = []
    with create_progress_bar("Reading", len(paths), unit="file") as progress_bar:
        for path in paths:
            trials.append(read_bvh(path, _MOCAP_FPS))
            progress_bar.update()
    return align_to_camera(np.concatenate(trials))


def _subsample_common_postures(postures: Postures) -> Postures:
    """Drops most postures near the median, which in most collections are walking and standing."""
    distances = np.linalg.norm(postures - np.median(postures, 0), axis=(1, 2))
    random_factors = np.sqrt(np.random.default_rng(0).random(len(postures)))
    return postures[distances >= random_factors * np.quantile(distances, 0.7)]


def _check_and_write_metadata(run_directory: Path, config: ConfigDict, postures: Postures) -> None:
    """Writes `body.json`, unless existing checkpoints have a different config or motion capture."""
    metadata = {
        field: value
        for field, value in configs.flatten_config(config)
        if not field.startswith("runtime.")
    }
    metadata["motion capture"] = zlib.crc32(postures.tobytes())
    path = run_directory / "body.json"
    if any(run_directory.glob(f"{checkpoints.CHECKPOINT_DIRECTORY}/*")):
        stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        for field, value in metadata.items():
            if stored.get(field) != value:
                raise RunMismatchError(
                    f"To resume {run_directory}, {field} must be {stored.get(field)!r}, "
                    f"got {value!r}. Use another --workdir."
                )
    write_json(path, metadata)


def _initialize_checkpoint(config: ConfigDict) -> checkpoints.Checkpoint:
    key = jax.random.key(config.seed, impl="rbg")
    variables_by_network = {}
    for name in config.networks.split(","):
        inputs = (np.ones((1, *shape), np.float32) for shape in INPUT_SHAPES[name])
        variables_by_network[name] = jax.jit(_NETWORKS[name].init)(key, *inputs)
    variables = jax.device_get(_swap_tree_levels(variables_by_network))
    return loop.create_initial_checkpoint({**variables, "statistics": {}, "frozen": {}})


def _compute_loss(variables: Tree, _constants: Tree, batch: Batch) -> tuple[jax.Array, StepOutput]:
    """Returns the sum of the networks' losses. The reported accuracy is the last estimator's."""
    losses = []
    updated_variables = {}
    joint_accuracy = jnp.zeros(())
    for name, network_variables in _swap_tree_levels(variables).items():
        samples: Any = batch.rows[name]
        inputs = (samples[key] for key in ("depth", "anchor") if key in samples)
        logits: Any
        logits, updated_variables[name] = _NETWORKS[name].apply(
            network_variables, *inputs, train=True, mutable="batch_stats"
        )
        if name == "detector":
            loss = compute_detection_loss(logits, samples)
        else:
            loss, joint_accuracy = compute_estimation_loss(logits, samples)
        losses.append(loss)
    batch_stats = _swap_tree_levels(updated_variables)["batch_stats"]
    return jnp.stack(losses).sum(), StepOutput(joint_accuracy, batch_stats)


def _write_weights(run_directory: Path) -> Path:
    """Writes float16 weights. Networks that were not trained are copied from the active model."""
    checkpoint = checkpoints.restore_checkpoint(run_directory)
    assert checkpoint is not None
    variables = {name: checkpoint.model[name] for name in ("params", "batch_stats")}
    tensors = safetensors.numpy.load_file(str(load_body_model().weights_path))
    tensors.update(traverse_util.flatten_dict(_swap_tree_levels(variables), sep="."))
    tensors = {key: tensor.astype(np.float16) for key, tensor in tensors.items()}
    weights_path = run_directory / SHIPPED_WEIGHTS_PATH.name
    with atomic_write(weights_path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors))
    return weights_path


def _swap_tree_levels(tree: Tree) -> Tree:
    """Converts between the loop's `[collection][network]` and Flax's `[network][collection]`."""
    inner_keys = next(iter(tree.values()))
    return {inner: {outer: tree[outer][inner] for outer in tree} for inner in inner_keys}
