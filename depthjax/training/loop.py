"""The training loop, which classifiers and the body model share."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
import optax

from depthjax.errors import TrainingError
from depthjax.runs import checkpoints
from depthjax.runs.checkpoints import Checkpoint
from depthjax.structures import Tree
from depthjax.training import distributed
from depthjax.training.optimizers import create_optimizer
from depthjax.training.step import Batch, Objective, TrainState, create_step, replicate_state
from depthjax.training.tensorboard import ScalarWriter
from depthjax.utils.progress import create_progress_bar


class TrainingInterrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved."""


class BatchSource(Protocol):
    """Provides batches that depend only on the step, so that a resumed run gets the same ones."""

    step_count: int  # in the whole run
    steps_per_epoch: int
    device_count: int  # the number of local devices that each batch is sharded over

    def iterate_from(self, first_step: int, /) -> Iterator[Batch]:
        """Yields this process's shard of each batch, from the zero-based `first_step` on."""


def create_initial_checkpoint(model: Tree, **extra_progress: Any) -> Checkpoint:
    """Returns the checkpoint of step 0. All later checkpoints store `extra_progress` too."""
    progress = {"step": 0, "seconds": 0.0, "epoch_sums": [0.0, 0.0], "history": []}
    return Checkpoint(model, [], {**progress, **extra_progress})


def run_training_loop(
    objective: Objective,
    batches: BatchSource,
    checkpoint: Checkpoint,
    run_directory: Path,
    validate: Callable[[Tree], float] | None = None,
) -> None:
    """Trains from `checkpoint` to the last step, and saves checkpoints in `run_directory`.

    A run of two steps or more always ends with two checkpoints, so that one may be damaged. After
    a signal, that can take one more step.

    Args:
        objective: The loss, and the config with the `train` and `runtime` sections.
        batches: The training data.
        checkpoint: A restored checkpoint, or one from `create_initial_checkpoint`.
        run_directory: The directory for checkpoints and TensorBoard events.
        validate: Returns a model's validation accuracy. It is called after each epoch.

    Raises:
        TrainingInterrupted: SIGINT or SIGTERM was received.
        TrainingError: The loss or the weights are not finite, or a checkpoint cannot be written.
    """
    config = objective.config
    progress = dict(checkpoint.progress, steps=batches.step_count)
    first_step = progress["step"]
    if first_step >= batches.step_count:
        return
    optimizer = create_optimizer(config.train, batches.steps_per_epoch, objective.is_trainable)
    train_step = create_step(objective, optimizer)
    state = replicate_state(_create_train_state(checkpoint, optimizer), batches.device_count)

    def fetch_model() -> Tree:
        variables = {"params": state.params, "batch_stats": state.batch_stats}
        return {**checkpoint.model, **jax.device_get(variables)}

    start_time = time.monotonic() - progress["seconds"]
    last_save_time = time.monotonic()
    last_saved_step = first_step  # 0 if there is no checkpoint yet
    pending_summaries: deque[jax.Array] = deque()
    with (
        _defer_signals() as stop_event,
        _open_scalar_writer(run_directory, first_step) as scalar_writer,
        create_progress_bar(
            "Training", batches.step_count, unit="step", initial=first_step
        ) as progress_bar,
        closing(batches.iterate_from(first_step)) as remaining_batches,  # type: ignore[type-var]
    ):
        for step, batch in enumerate(remaining_batches, first_step + 1):
            # The step averages these requests over all processes, so that they act together.
            is_save_due = time.monotonic() - last_save_time >= config.runtime.checkpoint_seconds
            requests = np.array([is_save_due, stop_event.is_set()], np.float32)
            state, summary = train_step(state, batch, np.tile(requests, (batches.device_count, 1)))
            pending_summaries.append(summary)

            is_last_step = step == batches.step_count
            has_checkpoint = last_saved_step > 0
            should_save = is_last_step or (step == batches.step_count - 1 and not has_checkpoint)
            should_stop = False
            should_validate = validate is not None and step % batches.steps_per_epoch == 0
            # Reading a summary blocks, so the latest stays pending unless its weights are needed.
            while len(pending_summaries) > (0 if should_save or should_validate else 1):
                values = np.asarray(pending_summaries.popleft()).tolist()
                loss, accuracy, save_request, stop_request = values
                should_stop = should_stop or stop_request > 0
                should_save = should_save or should_stop or save_request > 0
                _record_step(progress, loss, accuracy)
                progress_bar.update()
                if progress["step"] % batches.steps_per_epoch == 0:
                    validation_accuracy = validate(fetch_model()) if validate else None
                    scalars = _record_epoch(progress, batches.steps_per_epoch, validation_accuracy)
                    progress_bar.set_postfix(scalars, refresh=False)
                    if scalar_writer:
                        scalar_writer.write_scalars(progress["step"], scalars)

            if should_save:
                progress["seconds"] = time.monotonic() - start_time
                latest = Checkpoint(fetch_model(), jax.tree.leaves(state.optimizer_state), progress)
                checkpoints.save_checkpoint(run_directory, latest, previous_step=last_saved_step)
                last_save_time = time.monotonic()
                last_saved_step = progress["step"]
            if should_stop and (has_checkpoint or is_last_step):
                raise TrainingInterrupted(
                    f"Saved step {progress['step']} of {batches.step_count}; repeat the command to "
                    "resume."
                )


def _create_train_state(
    checkpoint: Checkpoint, optimizer: optax.GradientTransformation
) -> TrainState:
    model = checkpoint.model
    if checkpoint.optimizer:
        structure = jax.tree.structure(jax.eval_shape(optimizer.init, model["params"]))
        optimizer_state = jax.tree.unflatten(structure, checkpoint.optimizer)
    else:
        optimizer_state = jax.device_get(jax.jit(optimizer.init)(model["params"]))
    return TrainState(model["params"], model["batch_stats"], optimizer_state, model["statistics"])


def _record_step(progress: dict[str, Any], loss: float, accuracy: float) -> None:
    progress["step"] += 1
    if not math.isfinite(loss):
        raise TrainingError(
            f"The loss became {loss} at step {progress['step']}; try a lower "
            "train.learning_rate. Earlier checkpoints are intact."
        )
    progress["epoch_sums"] = np.add(progress["epoch_sums"], [loss, accuracy]).tolist()


def _record_epoch(
    progress: dict[str, Any], steps_per_epoch: int, validation_accuracy: float | None
) -> dict[str, float]:
    """Appends the epoch's mean loss and accuracy to the history, and returns them."""
    loss, accuracy = (total / steps_per_epoch for total in progress["epoch_sums"])
    scalars = {"loss": loss, "accuracy": accuracy}
    if validation_accuracy is not None:
        scalars["validation_accuracy"] = validation_accuracy
    progress.update(epoch_sums=[0.0, 0.0], history=[*progress["history"], scalars])
    return scalars


def _open_scalar_writer(
    run_directory: Path, completed_steps: int
) -> AbstractContextManager[ScalarWriter | None]:
    if not distributed.is_primary_process():
        return nullcontext()
    return closing(ScalarWriter(run_directory / "tensorboard", completed_steps + 1))


@contextmanager
def _defer_signals() -> Iterator[threading.Event]:
    """Yields an event that SIGINT and SIGTERM set, so that the current step can be saved."""
    stop_event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {
        number: signal.signal(number, lambda *_: stop_event.set()) for number in signal_numbers
    }
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
