"""Saves and restores Orbax checkpoints, with a checksum that is verified on reading.

Old checkpoints are removed here, because Orbax's manager identifies them by directory name alone
and would also remove a user's copies.
"""

import json
import logging
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from depthjax.errors import DamagedFileError, NewerFormatError, TrainingError
from depthjax.runs import migrations
from depthjax.structures import Tree
from depthjax.utils.filesystem import is_disk_full_error


@contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Prevents absl from configuring the root logger, as it does if that has no handler.

    Orbax logs through absl, even on import.
    """
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


with preserve_root_logger():
    import orbax.checkpoint as ocp

CHECKPOINT_DIRECTORY = "checkpoints"
_MODEL_COLLECTIONS = ("params", "batch_stats", "statistics", "frozen")
_TEMPORARY_NAME_PATTERN = re.compile(r"\d+\.orbax-checkpoint-tmp(-\d+)?")
_logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """The state of a run after one step."""

    model: Tree  # the arrays that prediction needs, by the names in `_MODEL_COLLECTIONS`
    optimizer: list[np.ndarray]  # the leaves of the optimizer state
    progress: dict[str, Any]  # JSON values, such as `step` and the per-epoch `history`


def save_checkpoint(
    run_directory: Path, checkpoint: Checkpoint, *, previous_step: int | None = None
) -> None:
    """Saves a checkpoint atomically, and removes all others except that of `previous_step`.

    All processes must call this together. `previous_step` defaults to the latest earlier step.
    """
    step = checkpoint.progress["step"]
    items = {
        "model": traverse_util.flatten_dict(checkpoint.model, sep="."),
        "optimizer": {f"{index:04}": leaf for index, leaf in enumerate(checkpoint.optimizer)},
    }
    items = jax.tree.map(np.asarray, items)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(items)):
        raise TrainingError(
            f"The weights became NaN or infinite by step {step}; try a lower "
            "train.learning_rate. Earlier checkpoints are intact."
        )
    progress = {
        **checkpoint.progress,
        "format_version": migrations.FORMAT_VERSION,
        "checksums": {name: _compute_checksum(arrays) for name, arrays in items.items()},
    }
    arguments = {name: ocp.args.PyTreeSave(arrays) for name, arrays in items.items()}
    directory = run_directory.absolute() / CHECKPOINT_DIRECTORY
    try:
        ocp.Checkpointer(ocp.CompositeCheckpointHandler()).save(
            directory / str(step),
            args=ocp.args.Composite(progress=ocp.args.JsonSave(progress), **arguments),
            force=True,
        )
    except Exception as error:  # TensorStore reports a full disk as a ValueError
        _prune_checkpoints(directory, kept_steps=_list_steps(directory))
        cause = "the disk is full" if is_disk_full_error(error) else error
        raise TrainingError(
            f"Cannot save step {step} in {directory}: {cause}. "
            "Earlier checkpoints are intact, and the same command resumes from them."
        ) from error
    if previous_step is None:
        previous_step = next((saved for saved in _list_steps(directory) if saved < step), step)
    _prune_checkpoints(directory, kept_steps=[step, previous_step])


def restore_checkpoint(run_directory: Path, *, optimizer: bool = False) -> Checkpoint | None:
    """Returns the latest intact checkpoint, or None if the run has no checkpoint.

    The optimizer state is read only if `optimizer` is true.
    """
    directory = run_directory.absolute() / CHECKPOINT_DIRECTORY
    item_names = ("model", "optimizer") if optimizer else ("model",)
    steps = _list_steps(directory)
    for step in steps:
        path = directory / str(step)
        try:
            return _read_checkpoint(path, item_names)
        except (MemoryError, NewerFormatError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many exception types
            _logger.warning("The checkpoint %s is damaged (%.120s); skipping it.", path, error)
    if steps:
        raise DamagedFileError(
            f"Every checkpoint in {run_directory / CHECKPOINT_DIRECTORY} is damaged."
        )
    return None


def _read_checkpoint(path: Path, item_names: tuple[str, ...]) -> Checkpoint:
    progress = _read_progress(path)
    version = progress.pop("format_version", 1)
    checksums = progress.pop("checksums")
    migrations.check_format_version(version, path)
    # Each process reads independently, so none waits for the others.
    process_index = jax.process_index()
    options = ocp.options.MultiprocessingOptions(
        primary_host=process_index, active_processes={process_index}
    )
    with preserve_root_logger():
        reader = ocp.Checkpointer(ocp.CompositeCheckpointHandler(), multiprocessing_options=options)
        arguments = {name: ocp.args.PyTreeRestore() for name in item_names}
        items = reader.restore(path, args=ocp.args.Composite(**arguments))
    if any(_compute_checksum(items[name]) != checksums[name] for name in item_names):
        raise DamagedFileError("checksum mismatch")
    collections = traverse_util.unflatten_dict(items["model"], sep=".")
    model = {name: collections.get(name, {}) for name in _MODEL_COLLECTIONS}
    migrations.apply_migrations(model, version, migrations.MODEL_MIGRATIONS)
    optimizer_leaves = [leaf for _, leaf in sorted(items.get("optimizer", {}).items())]
    return Checkpoint(model, optimizer_leaves, progress)


def _read_progress(path: Path) -> dict[str, Any]:
    return json.loads((path / "progress" / "metadata").read_text(encoding="utf-8"))


def _read_step_name(path: Path) -> str | None:
    """Returns the directory name under which a checkpoint was saved, or None if unreadable."""
    try:
        return str(_read_progress(path)["step"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _list_steps(directory: Path) -> list[int]:
    """Returns the saved steps, latest first, including damaged ones but not renamed copies."""
    steps = [
        int(path.name)
        for path in directory.glob("*")
        if path.name.isdecimal() and _read_step_name(path) in (path.name, None)
    ]
    return sorted(steps, reverse=True)


def _prune_checkpoints(directory: Path, kept_steps: list[int]) -> None:
    """Removes temporary directories and other steps, but nothing that the user has added."""
    if jax.process_index() != 0:
        return
    kept_names = {str(step) for step in kept_steps}
    # In reverse order, a stale temporary directory is removed before its name is needed again.
    for path in sorted(directory.glob("*"), reverse=True):
        if _TEMPORARY_NAME_PATTERN.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
        elif path.name not in kept_names and _read_step_name(path) == path.name:
            # Renamed first, so that an interrupted removal is completed by the next call.
            temporary_path = path.rename(path.with_name(f"{path.name}.orbax-checkpoint-tmp-0"))
            shutil.rmtree(temporary_path, ignore_errors=True)


def _compute_checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
