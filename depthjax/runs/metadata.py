"""Reads and writes a run's `run.json`, and checks whether a stored run can be resumed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depthjax.configs import flatten_config, method_code
from depthjax.configs.completion import add_missing_fields
from depthjax.errors import (
    DamagedFileError,
    NewerFormatError,
    OutputPathError,
    RunError,
    RunLockedError,
    RunMismatchError,
)
from depthjax.io.read_options import CameraCalibration, ReadOptions
from depthjax.runs import migrations
from depthjax.runs.export_metadata import contains_export
from depthjax.utils.filesystem import write_json, write_text

RUN_METADATA_FILE = "run.json"
PROVENANCE_FILE = "trained_on.json"  # separate from run.json, which every prediction must read
_METHOD_FILE = "method.py"
_CHECKPOINT_PATTERNS = ("checkpoints/*", "folds/*/checkpoints/*")
_OUTPUT_PATTERNS = (
    *_CHECKPOINT_PATTERNS,
    "calibration.safetensors",
    "metrics.json",
    "predictions.csv",
    "report.html",
)
# Prefixes of the fields that may change on resuming. The data is compared by content, not by path.
_MUTABLE_FIELDS = ("name", "runtime.", "data.path", "train.epochs")
# The keys of run.json are part of the stored format, by the attribute that holds each.
_STORED_KEYS = {
    "classes": "classes",
    "outputs": "outputs",
    "synthetic": "synthetic",
    "note": "note",
    "clips": "clips",
    "inherited": "inherited",
    "keeps_split": "keeps_split",
    "has_holdout_fold": "has_holdout_fold",
    "body_inferred": "body_inferred",
    "taught": "taught",
    "activity_statistics": "rhythm",
    "body_model": "body_model",
    "requires_calibration": "requires_calibration",
}


@dataclass(frozen=True)
class RunMetadata:
    """The contents of `run.json`.

    Attributes:
        config: The complete config, with the data set's resolved name, path and protocol.
        classes: The class names, in the order that reports show them.
        outputs: The class name of each of the network's outputs.
        synthetic: Whether the training data is synthetic.
        note: A remark on the split, for reports.
        clips: The name, label, subject and digest of each clip, by split.
        inherited: The digests of the clips that the `init_from` run was trained on.
        read_options: The topic and the camera calibration that the user specified for its data.
        keeps_split: Whether resuming uses the stored split. Runs that began in format 1 do,
            because they parsed subjects and splits by other rules.
        has_holdout_fold: Whether the run trains on all clips, and `folds/1` provides its accuracy.
        body_inferred: Whether `data.body` was inferred from the data, not set by the user.
        taught: The clips that `teach` added, as in `clips`.
        activity_statistics: The statistics for streaming, if `teach` replaced the checkpoint's.
        body_model: The body model's checksum. Empty if the run uses none, or predates format 3.
        requires_calibration: Whether the run is unfinished until it has an open-set classifier.
            False if it began in format 1.
    """

    config: ConfigDict
    classes: list[str]
    outputs: list[str]
    synthetic: bool
    note: str
    clips: dict[str, list[list[str]]]
    inherited: list[str]
    read_options: ReadOptions = field(default_factory=ReadOptions)
    keeps_split: bool = False
    has_holdout_fold: bool = False
    body_inferred: bool = False
    taught: list[list[str]] = field(default_factory=list)
    activity_statistics: dict[str, Any] = field(default_factory=dict)
    body_model: str = ""
    requires_calibration: bool = True


def contains_run(directory: Path) -> bool:
    """Returns whether `directory` has a `run.json`."""
    return (directory / RUN_METADATA_FILE).exists()


def read_run(run_directory: Path) -> RunMetadata:
    """Reads a run's metadata, migrated to the current format. Does not execute its `method.py`."""
    path = run_directory / RUN_METADATA_FILE
    if not path.is_file():
        if contains_export(run_directory):
            raise RunError(f"{run_directory} is an export. Pass the run that it was exported from.")
        raise RunError(f"{run_directory} is not a run directory: it has no {RUN_METADATA_FILE}.")
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        version = fields.pop("format_version")
        migrations.check_format_version(version, run_directory)
        migrations.apply_migrations(fields, version, migrations.METADATA_MIGRATIONS)
        add_missing_fields(fields["config"])
        config = _convert_lists_to_tuples(fields.pop("config"))
        if method_code.CODE_FIELD in config:
            method_path = run_directory / _METHOD_FILE
            config[method_code.CODE_FIELD] = method_path.read_text(encoding="utf-8")
        attributes = {name: fields[key] for name, key in _STORED_KEYS.items() if key in fields}
        calibration = CameraCalibration.from_json(
            [fields.get("intrinsics"), fields.get("depth_scale")]
        )
        read_options = ReadOptions(fields.get("topic", ""), calibration)
        return RunMetadata(
            config=ConfigDict(config).lock(), read_options=read_options, **attributes
        )
    except NewerFormatError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from error


def read_resumable_run(directory: Path) -> RunMetadata | None:
    """Returns the metadata of the run in `directory`, if it or a fold has a checkpoint.

    Returns None for a run that `teach` wrote, which cannot be resumed.
    """
    if not contains_run(directory) or not _find_files(directory, _CHECKPOINT_PATTERNS):
        return None
    run = read_run(directory)
    return None if run.taught else run


def write_run(run_directory: Path, run: RunMetadata) -> None:
    """Writes `run.json` in the current format, and `method.py` if the run has a custom method."""
    config = run.config.to_dict()
    if method_code.CODE_FIELD in config:
        _write_method_code(run_directory, config[method_code.CODE_FIELD])
        config[method_code.CODE_FIELD] = _METHOD_FILE
    fields = {key: getattr(run, name) for name, key in _STORED_KEYS.items()}
    fields["topic"] = run.read_options.topic
    fields["intrinsics"], fields["depth_scale"] = run.read_options.calibration.to_json()
    write_json(
        run_directory / RUN_METADATA_FILE,
        {"format_version": migrations.FORMAT_VERSION, "config": config, **fields},
    )


def load_method_code(run_directory: Path, run: RunMetadata, *, trust_code: bool) -> None:
    """Executes the run's `method.py`, if it has one. Raises `UntrustedCodeError` if not allowed."""
    if method_code.CODE_FIELD in run.config:
        method_code.execute_if_trusted(
            run.config[method_code.CODE_FIELD], run_directory / _METHOD_FILE, trust_code=trust_code
        )


@contextmanager
def lock_run_directory(run_directory: Path) -> Iterator[None]:
    """Creates the directory and holds its lock, which is released even if the process is killed."""
    import filelock

    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run_directory / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise RunLockedError(
            f"Another process is using the run directory {run_directory}."
        ) from error
    with lock:
        yield


def create_or_resume_run(run_directory: Path, run: RunMetadata) -> None:
    """Writes the metadata of `run`, unless the directory has the outputs of a different run."""
    outputs = _find_files(run_directory, _OUTPUT_PATTERNS)
    if contains_run(run_directory):
        stored = read_run(run_directory)
        if stored.taught:
            raise RunError(
                f"{run_directory} contains a taught run, which cannot be trained further. "
                "Use another --workdir."
            )
        # A run without outputs has nothing to lose, so a corrected command may replace it.
        if outputs and (differences := list(_describe_differences(stored, run))):
            raise RunMismatchError(
                f"{run_directory} contains a different run: {'; '.join(differences)}. "
                "Use another --workdir."
            )
    else:
        check_no_foreign_files(run_directory)
    write_run(run_directory, run)


def check_no_foreign_files(run_directory: Path) -> None:
    """Raises `OutputPathError` if a new run in `run_directory` could replace any existing file."""
    if run_directory.exists() and not run_directory.is_dir():
        raise OutputPathError(f"--workdir must be a directory, got the file {run_directory}.")
    if contains_run(run_directory):
        return
    if paths := _find_files(run_directory, (*_OUTPUT_PATTERNS, PROVENANCE_FILE, "folds/*")):
        raise OutputPathError(
            f"{run_directory} is not a run, but contains {paths[0]}. Use another --workdir."
        )


def _find_files(directory: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path.relative_to(directory) for pattern in patterns for path in directory.glob(pattern)]


def _write_method_code(run_directory: Path, source: str) -> None:
    path = run_directory / _METHOD_FILE
    belongs_to_run = (
        contains_run(run_directory) and method_code.CODE_FIELD in read_run(run_directory).config
    )
    if not belongs_to_run and path.exists() and path.read_text("utf-8", errors="replace") != source:
        raise OutputPathError(
            f"{run_directory} already contains a different {_METHOD_FILE}. Use another --workdir."
        )
    write_text(path, source)
    method_code.mark_trusted(source)


def _describe_differences(stored: RunMetadata, requested: RunMetadata) -> Iterator[str]:
    if stored.config.method != requested.config.method:
        yield f"method was {stored.config.method} and is now {requested.config.method}"
        return
    yield from _describe_config_differences(stored.config, requested.config)
    for name in CameraCalibration._fields:
        stored_value, value = (
            getattr(run.read_options.calibration, name) for run in (stored, requested)
        )
        if value != stored_value:
            yield f"--{name} was {stored_value or 'unset'} and is now {value or 'unset'}"
    # A change to data.body=no, which needs no body model, is already a config difference.
    if stored.body_model and requested.body_model not in ("", stored.body_model):
        yield (
            f"the body model (DEPTHJAX_BODY_MODEL) was {stored.body_model} "
            f"and is now {requested.body_model}"
        )
    for split_name, stored_rows in stored.clips.items():
        yield from _describe_clip_differences(split_name, stored_rows, requested.clips[split_name])


def find_differing_fields(runs: Sequence[RunMetadata]) -> list[str]:
    """Returns the settings that differ among `runs` and affect their results, except the seed."""
    configs = [dict(flatten_config(run.config)) for run in runs]
    names = [
        name
        for name in sorted(set().union(*configs) - {"seed"})
        if (name == "train.epochs" or not name.startswith(_MUTABLE_FIELDS))
        and any(config.get(name) != configs[0].get(name) for config in configs)
    ]
    if len({run.body_model for run in runs} - {""}) > 1:
        names.append("the body model")
    return names


def _describe_config_differences(stored: ConfigDict, requested: ConfigDict) -> Iterator[str]:
    """Compares the fields of `requested`. Fields that only `stored` has are ignored."""
    stored_fields = dict(flatten_config(stored))
    requested_fields = dict(flatten_config(requested))
    stored_code, requested_code = (
        method_code.normalize_method_source(fields.pop(method_code.CODE_FIELD, ""))
        for fields in (stored_fields, requested_fields)
    )
    if stored_code != requested_code:
        yield f"the method's code differs from the run's {_METHOD_FILE}"
    for name, value in sorted(requested_fields.items()):
        stored_value = stored_fields.get(name)
        has_fewer_epochs = name == "train.epochs" and value < stored_value
        if has_fewer_epochs or (value != stored_value and not name.startswith(_MUTABLE_FIELDS)):
            yield f"{name} was {stored_value!r} and is now {value!r}"


def _describe_clip_differences(
    split_name: str, stored_rows: list[list[str]], requested_rows: list[list[str]]
) -> Iterator[str]:
    stored_names, requested_names = (
        {(label, digest): name for name, label, _, digest in rows}
        for rows in (stored_rows, requested_rows)
    )
    all_names = stored_names | requested_names
    changed = sorted({all_names[key] for key in stored_names.keys() ^ requested_names.keys()})
    if changed:
        yield f"the {split_name} data differs in {len(changed)} clip(s), such as {changed[0]}"
    elif len(stored_rows) != len(requested_rows):
        yield f"the {split_name} data differs in its number of duplicate clips"


def _convert_lists_to_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_lists_to_tuples(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else value
