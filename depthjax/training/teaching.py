"""Few-shot learning: adds support clips to a finished run, without changing its network."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from depthjax.datasets import splits
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.names import find_background_index, get_class_key, is_background
from depthjax.datasets.splits import ClipInfo
from depthjax.errors import (
    DatasetError,
    DepthjaxError,
    NobodyError,
    OutputPathError,
    RunError,
    SizeLimitError,
)
from depthjax.inference.exported_run import is_export
from depthjax.inference.trained_run import TrainedRun
from depthjax.io.read_options import IntrinsicsLike, parse_read_options
from depthjax.runs import checkpoints
from depthjax.runs.metadata import (
    RUN_METADATA_FILE,
    RunMetadata,
    contains_run,
    lock_run_directory,
    read_run,
    write_run,
)
from depthjax.runs.open_set import OpenSetClassifier, read_open_set_classifier
from depthjax.training import processes
from depthjax.training.activity import compute_activity_statistics
from depthjax.training.calibration import calibrate_run, embed_clips
from depthjax.training.examples import ExampleStore
from depthjax.training.provenance import TrainingProvenance

MAX_TAUGHT_CLIPS = 1000


def teach(
    init_from: str | PathLike[str],
    data: str | PathLike[str],
    workdir: str | PathLike[str],
    *,
    topic: str = "",
    intrinsics: IntrinsicsLike | None = None,
    depth_scale: float | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Writes a new run with more classes, or with more examples of the existing classes.

    The clips are added to the open-set classifier. The source run's recordings are not needed.

    Args:
        init_from: The directory of a finished run, which is not modified.
        data: A directory of classes, or a manifest. One or a few clips per class are enough.
        workdir: The new run's directory, which must be absent or empty.
        topic: The depth's topic, track or variable, in recordings that have several.
        intrinsics: FX, FY, CX and CY in pixels, to supply or override the recordings'.
        depth_scale: Meters per unit of depth, to supply or override the recordings'.
        trust_code: Lets a run with a custom method execute its `method.py`.

    Returns:
        A dictionary with `folder` (the new run's directory), `classes`, `new_classes`, `taught`
        (the number of clips added per class) and `synthetic`.
    """
    read_options = parse_read_options(topic, intrinsics, depth_scale)
    source_directory = Path(init_from)
    run_directory = Path(workdir)
    if is_export(source_directory):
        raise RunError(f"{source_directory} is an export. Teach its run, and export the result.")
    if run_directory.resolve().is_relative_to(source_directory.resolve()):
        raise OutputPathError(f"--workdir must be outside {source_directory}, got {run_directory}.")
    processes.use_compilation_cache()
    source_run = TrainedRun(source_directory, trust_code=trust_code)
    if not source_run.is_finished:
        raise RunError(f"{source_directory} is unfinished. Repeat its training command to resume.")

    support_set = ClipSet("", str(data), "", read_options)
    support_set.check_output_directory(run_directory)
    clips = _select_support_clips(source_run.run, support_set)
    classifier = source_run.calibration or _calibrate_format_1_run(source_run)
    support = embed_clips(source_run, support_set, clips, mirror=classifier.sides is not None)
    if skipped_names := [clip.name for clip in clips if clip not in support.clips]:
        raise NobodyError(
            f"No person was detected in {skipped_names[0]}. See `depthjax show`, or remove it."
        )

    run = source_run.run
    labels = [clip.label for clip in clips]
    classes = list(dict.fromkeys(run.classes + labels))
    classifier = classifier.with_support_examples(
        support.embeddings,
        [classes.index(label) for label in labels],
        [clip.digest for clip in clips],
        find_background_index(classes),
    )
    statistics = source_run.progress["rhythm"]
    if action_clips := [clip for clip in clips if not is_background(clip.label)]:
        examples = ExampleStore(support_set, source_run.method, source_run.frozen)
        statistics = compute_activity_statistics(examples, action_clips, statistics)
    taught_run = replace(
        run,
        classes=classes,
        taught=run.taught + [list(clip[:4]) for clip in clips],
        activity_statistics=statistics,
    )
    if not _contains_same_run(run_directory, taught_run.taught, classifier):
        with _stage_run_directory(run_directory) as staging_directory:
            checkpoint_path = Path(checkpoints.CHECKPOINT_DIRECTORY, str(classifier.step))
            shutil.copytree(source_directory / checkpoint_path, staging_directory / checkpoint_path)
            TrainingProvenance(source_directory).write_extended(clips, staging_directory)
            classifier.write(staging_directory)
            write_run(staging_directory, taught_run)
    return {
        "folder": str(run_directory),
        "classes": classes,
        "new_classes": classes[len(run.classes) :],
        "taught": dict(Counter(labels)),
        "synthetic": run.synthetic,
    }


def _select_support_clips(run: RunMetadata, support_set: ClipSet) -> list[ClipInfo]:
    """Returns the training clips that are new to the run, with labels in the run's spelling."""
    spellings = {get_class_key(name): name for name in run.classes}
    existing_clips = [ClipInfo(*row) for row in run.clips["train"] + run.taught]
    clips_by_digest = {clip.digest: clip for clip in existing_clips}
    clips = []
    for clip in support_set.clips:
        if clip.split not in ("", "train"):
            continue
        if clip.label not in run.classes:
            clip = clip._replace(label=spellings.get(get_class_key(clip.label), clip.label))
        duplicate = clips_by_digest.get(clip.digest)
        if duplicate is None:
            clips_by_digest[clip.digest] = clip
            clips.append(clip)
        elif duplicate.label != clip.label:
            raise DatasetError(
                f"{clip.name} is labeled {clip.label}, but it is a duplicate of "
                f"{duplicate.name}, which is labeled {duplicate.label}."
            )
    if problem := next(splits.describe_motionless_clips(clips), None):
        raise DatasetError(problem)
    if not clips:
        raise DatasetError(f"{support_set.source} has no training clip that is new to the run.")
    taught_count = len(run.taught) + len(clips)
    if taught_count > MAX_TAUGHT_CLIPS:
        raise SizeLimitError(
            f"A run can be taught at most {MAX_TAUGHT_CLIPS} clips in total, got {taught_count}. "
            "Use `depthjax train` for this data."
        )
    return clips


def _calibrate_format_1_run(source_run: TrainedRun) -> OpenSetClassifier:
    """Fits the open-set classifier that a run of format 1 lacks, from its training clips."""
    run = source_run.run
    data_config = run.config.data
    message = (
        f"{source_run.directory} is from release 0.1.0, which stored no embeddings. Teaching it "
        f"requires its training clips, at {data_config.path or 'their default location'}."
    )
    try:
        data = ClipSet(
            data_config.dataset, data_config.path, data_config.protocol, run.read_options
        )
    except DepthjaxError as error:
        raise type(error)(f"{message} {error}") from error
    training_digests = {ClipInfo(*row).digest for row in run.clips["train"]}
    if training_digests - {clip.digest for clip in data.clips}:
        raise DatasetError(f"{message} Some of them are changed or missing.")
    return calibrate_run(source_run, data)


def _contains_same_run(
    directory: Path, taught: Sequence[list[str]], classifier: OpenSetClassifier
) -> bool:
    """Returns whether `directory` already has this result, which makes `teach` idempotent."""
    if not contains_run(directory) or read_run(directory).taught != taught:
        return False
    stored = read_open_set_classifier(directory, classifier.step)
    return stored is not None and np.array_equal(stored.exemplars, classifier.exemplars)


@contextmanager
def _stage_run_directory(run_directory: Path) -> Iterator[Path]:
    """Yields a temporary directory, and then moves its contents into `run_directory`.

    `run.json` is moved last, so the directory becomes a run only when it is complete.
    """
    if run_directory.exists() and (not run_directory.is_dir() or any(run_directory.glob("[!.]*"))):
        raise OutputPathError(f"{run_directory} is not empty. Use another --workdir.")
    with (
        lock_run_directory(run_directory),
        TemporaryDirectory(prefix=".incomplete.", dir=run_directory) as staging_name,
    ):
        staging_directory = Path(staging_name)
        yield staging_directory
        for path in sorted(staging_directory.iterdir(), key=lambda p: p.name == RUN_METADATA_FILE):
            path.rename(run_directory / path.name)
