"""Trains a run from a config: splits the data, writes the metadata, fits and calibrates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import jax
from absl import logging
from ml_collections import ConfigDict

from depthjax.datasets import splits
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.names import get_class_key, is_background
from depthjax.datasets.splits import ClipInfo, Split
from depthjax.errors import DataLeakageError, NobodyError
from depthjax.inference.trained_run import TrainedRun
from depthjax.io.read_options import DEFAULT_READ_OPTIONS, ReadOptions
from depthjax.methods import create_method
from depthjax.methods.base import Method
from depthjax.methods.scoring import create_scorer
from depthjax.runs import checkpoints
from depthjax.runs.metadata import (
    RunMetadata,
    check_no_foreign_files,
    contains_run,
    create_or_resume_run,
    lock_run_directory,
    read_resumable_run,
    read_run,
)
from depthjax.structures import Tree
from depthjax.tracking.performers import infer_body_mode
from depthjax.training import distributed, loop, processes
from depthjax.training.activity import compute_activity_statistics
from depthjax.training.batches import Batches
from depthjax.training.calibration import calibrate_run
from depthjax.training.classification import create_classification_objective
from depthjax.training.examples import ExampleStore
from depthjax.training.initialization import check_source_run, initialize_model
from depthjax.training.provenance import TrainingProvenance

_SPLIT_NAMES = ("train", "validation", "test")


def set_up_training(
    config: ConfigDict, read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> ClipSet:
    """Configures JAX, validates the method's fields, and builds or opens the data set."""
    processes.use_compilation_cache()
    processes.use_cpu_devices(config.runtime.cpu_devices)
    # JAX gives processes two minutes to find each other's devices, and building can take longer.
    distributed.wait_for_all_processes("started")
    create_method(config).views()  # views validate their fields, before any data is built
    return ClipSet(config.data.dataset, config.data.path, config.data.protocol, read_options)


def get_default_run_directory(config: ConfigDict, data: ClipSet) -> Path:
    """Returns a path under `runs/` that names the config, the data and a nonzero seed."""
    parts = [config.name, data.title if data.name == "user_clips" else data.name]
    if data.synthetic:
        parts.append("synthetic")
    if config.seed != 0:
        parts.append(f"seed{config.seed}")
    return Path("runs", "_".join(parts))


@contextmanager
def train_run(
    config: ConfigDict,
    run_directory: Path,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    transform_split: Callable[[Split], Split] | None = None,
    *,
    data: ClipSet | None = None,
) -> Iterator[tuple[TrainedRun | None, ClipSet]]:
    """Trains or resumes a run, and holds the lock of its directory until the context exits.

    Args:
        config: A config from `resolve_config`. Its `data` section is completed in place.
        run_directory: The directory to write. A run in it must match `config` and the data.
        read_options: The topic to read, and a calibration that overrides the recordings'.
        transform_split: Transforms the split, for experiments on a subset of the data.
        data: The result of `set_up_training` for this config, if the caller already has it.

    Yields:
        The finished run, which is None in peer processes, and the data set.
    """
    if data is None:
        data = set_up_training(config, read_options)
    config.data.dataset = data.name
    config.data.path = data.source
    if config.data.protocol != splits.CROSS_VALIDATION:
        config.data.protocol = data.protocol
    if distributed.is_primary_process():
        data.check_output_directory(run_directory)
        check_no_foreign_files(run_directory)
    split_options = {name: config.data[name] for name in splits.SPLIT_OPTIONS}
    folds, split = splits.make_splits(data.clips, **split_options)
    if transform_split:
        folds, split = [], transform_split(split)
    elif len(folds) == 1:
        folds, split = _resolve_holdout_fold(folds[0], config, data, run_directory)
    if data.name == "demo":
        logging.warning("Training on the synthetic demo data. Pass --data to use real data.")

    method = create_method(config)
    with lock_run_directory(run_directory) if distributed.is_primary_process() else nullcontext():
        is_inferred = _resolve_body_mode(method, data, split.train, run_directory)
        run = _initialize_run(
            method, data, split, run_directory, is_inferred, has_holdout_fold=len(folds) == 1
        )
        for fold_number, fold in enumerate(folds, 1):
            fold_directory = run_directory / "folds" / str(fold_number)
            fold_run = _initialize_run(method, data, fold, fold_directory, is_inferred)
            _fit_model(method, data, fold_run, fold_directory)
            _finish_run(data, fold_directory)
        _fit_model(method, data, run, run_directory)
        yield _finish_run(data, run_directory), data


def _resolve_holdout_fold(
    holdout: Split, config: ConfigDict, data: ClipSet, run_directory: Path
) -> tuple[list[Split], Split]:
    """Returns the folds and the final split for a default split by clip.

    A stored run with test clips of its own keeps them. The fold does not test on the clips that
    the `init_from` run was trained on.
    """
    stored_run = read_resumable_run(run_directory)
    if stored_run and (stored_run.clips["test"] or stored_run.keeps_split):
        return [], holdout
    provenance = TrainingProvenance(Path(config.init_from) if config.init_from else None)
    return splits.create_holdout_fold(holdout, provenance.find_training_clips(holdout.test, data))


def _resolve_body_mode(
    method: Method, data: ClipSet, clips: list[ClipInfo], run_directory: Path
) -> bool:
    """Replaces `data.body=auto` by `yes` or `no`, once per run. Returns whether it did."""
    data_config = method.config.data
    if data_config.body != "auto" or not data_config.remove_background:
        return False
    if stored_run := read_resumable_run(run_directory):
        stored_config = stored_run.config.data
        if stored_config.body == "auto" and stored_config.remove_background:
            return False  # a run that began in format 1 chooses the mode for each clip
        if stored_run.body_inferred:
            data_config.body = stored_config.body
            return True
    has_person = method.selector.has_person
    data_config.body = infer_body_mode(clips, lambda clip: has_person(data.read(clip).depth))
    if data_config.body == "no":
        logging.warning(
            "Too few training clips show a whole person; using data.body=no, which keeps the "
            "foreground without detecting people."
        )
    return True


def _initialize_run(
    method: Method,
    data: ClipSet,
    split: Split,
    run_directory: Path,
    is_body_inferred: bool,
    *,
    has_holdout_fold: bool = False,
) -> RunMetadata:
    """Creates the run's metadata and provenance. The primary process checks and writes them."""
    config = method.config
    stored_run = read_run(run_directory) if contains_run(run_directory) else None
    resumed_run = read_resumable_run(run_directory)
    stored_split = _restore_split(stored_run, config, data, split) if stored_run else None
    split = stored_split or split
    # The order of first appearance depends on the clips alone, not on the class names.
    outputs = list(dict.fromkeys(clip.label for clip in split.train))
    if stored_run and stored_split:
        classes = stored_run.classes
    else:
        classes = [name for name in data.classes if name in outputs]

    source_provenance = TrainingProvenance(Path(config.init_from) if config.init_from else None)
    if leaked_clips := source_provenance.find_training_clips(split.validation + split.test, data):
        raise DataLeakageError(
            f"{min(leaked_clips).name} is a validation or test clip, but the init_from run "
            f"{config.init_from} was trained on it."
        )
    run = RunMetadata(
        config=config,
        classes=classes,
        outputs=outputs,
        synthetic=data.synthetic,
        note=split.note,
        clips={name: [list(clip[:4]) for clip in getattr(split, name)] for name in _SPLIT_NAMES},
        inherited=sorted(source_provenance.digests),
        read_options=data.read_options,
        keeps_split=stored_split is not None,
        has_holdout_fold=has_holdout_fold,
        body_inferred=is_body_inferred,
        body_model="" if config.data.body == "no" else method.body_model.checksum,
        requires_calibration=resumed_run.requires_calibration if resumed_run else True,
    )
    if distributed.is_primary_process():
        run_directory.mkdir(parents=True, exist_ok=True)
        create_or_resume_run(run_directory, run)
        source_provenance.write_extended(split.train, run_directory)
    distributed.wait_for_all_processes("initialized")
    return run


def _restore_split(
    stored_run: RunMetadata, config: ConfigDict, data: ClipSet, split: Split
) -> Split | None:
    """Returns the stored split with its class spellings, if the run keeps it and it still applies.

    It applies if the split options, the clips and their classes are unchanged.
    """
    if not stored_run.keeps_split:
        return None
    if any(stored_run.config.data[name] != config.data[name] for name in splits.SPLIT_OPTIONS):
        return None
    stored_parts = [[ClipInfo(*row) for row in stored_run.clips[name]] for name in _SPLIT_NAMES]
    stored_keys, current_keys = (
        sorted((clip.digest, get_class_key(clip.label)) for clips in parts for clip in clips)
        for parts in (stored_parts, (split.train, split.validation, split.test))
    )
    if stored_keys != current_keys:
        return None
    hashes = {clip.digest: clip.frame_transition_hashes for clip in data.clips}
    train, validation, test = (
        [clip._replace(frame_transition_hashes=hashes[clip.digest]) for clip in clips]
        for clips in stored_parts
    )
    if {clip.digest for clip in train} != {clip.digest for clip in split.train}:
        logging.warning("Keeping the run's stored split. A new --workdir would get another split.")
    return Split(train, validation, test, stored_run.note)


def _fit_model(method: Method, data: ClipSet, run: RunMetadata, run_directory: Path) -> None:
    """Trains from the latest checkpoint, else from the `init_from` run, else from new weights."""
    checkpoint = checkpoints.restore_checkpoint(run_directory, optimizer=True)
    source_run = None
    if checkpoint:
        frozen = checkpoint.model["frozen"]
    elif method.config.init_from:
        source_run = TrainedRun(Path(method.config.init_from))
        check_source_run(method, source_run)
        frozen = source_run.model["frozen"]
    else:
        frozen = method.frozen_weights()

    examples = ExampleStore(data, method, frozen, training=True)
    clips, skipped_names = _filter_clips_with_person(
        examples, [ClipInfo(*row) for row in run.clips["train"]]
    )
    batches = Batches(examples, clips, run.outputs)
    if checkpoint is None:
        model = initialize_model(examples, clips, len(run.outputs), source_run)
        action_clips = [clip for clip in clips if not is_background(clip.label)]
        checkpoint = loop.create_initial_checkpoint(
            {**model, "frozen": frozen},
            rhythm=compute_activity_statistics(examples, action_clips),
            nobody=skipped_names,
        )
    objective = create_classification_objective(method, len(run.outputs))
    validator = _create_validator(ExampleStore(data, method, frozen), run)
    loop.run_training_loop(objective, batches, checkpoint, run_directory, validator)


def _finish_run(data: ClipSet, run_directory: Path) -> TrainedRun | None:
    """Loads the trained run and calibrates it if necessary. Returns None in peer processes."""
    if not distributed.is_primary_process():
        return None
    trained_run = TrainedRun(run_directory, quiet=True)
    if not trained_run.is_finished:
        trained_run.save_open_set_classifier(calibrate_run(trained_run, data))
    return trained_run


def _filter_clips_with_person(
    examples: ExampleStore, clips: list[ClipInfo]
) -> tuple[list[ClipInfo], list[str]]:
    """Returns the clips to train on, and the names of those in which no person was detected."""
    usable_clips, skipped_names = [], []
    for clip, example in zip(clips, examples.iterate(clips, "Preparing"), strict=True):
        if example is None:
            skipped_names.append(clip.name)
        else:
            usable_clips.append(clip)
    if empty_classes := {clip.label for clip in clips} - {clip.label for clip in usable_clips}:
        raise NobodyError(
            f"No person was detected in any training clip of the class {min(empty_classes)}. See "
            "`depthjax show`; for data without whole people, pass --config.data.body=no."
        )
    if skipped_names:
        logging.warning(
            "No person was detected in %d training clips, such as %s.",
            len(skipped_names),
            skipped_names[0],
        )
    return usable_clips, skipped_names


def _create_validator(examples: ExampleStore, run: RunMetadata) -> Callable[[Tree], float] | None:
    """Returns a function from a model to its validation accuracy, or None without such clips."""
    clips = [ClipInfo(*row) for row in run.clips["validation"]]
    if not clips:
        return None
    scorer = create_scorer(examples.method, run.outputs, run.classes)
    usable_clips = [clip for clip in clips if examples.get(clip) is not None]

    def compute_accuracy(model: Tree) -> float:
        model = jax.device_put(model)
        correct_count = 0
        for clip in usable_clips:
            probabilities, _ = scorer(model, examples[clip])
            if run.classes[probabilities.argmax()] == clip.label:
                correct_count += 1
        return correct_count / len(clips)  # a clip without a person counts as an error

    return compute_accuracy
