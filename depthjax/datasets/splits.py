"""Partitions clips into training, validation and test splits."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from natsort import natsorted

from depthjax.datasets.duplicates import DuplicateIndex
from depthjax.datasets.names import normalize_subject
from depthjax.errors import DataLeakageError, DatasetError

CROSS_VALIDATION = "leave_one_subject_out"
# The keyword arguments of `make_splits`, which are also fields of `config.data`.
SPLIT_OPTIONS = ("protocol", "folds", "train_subjects", "validation_subjects")
UNTESTED_NOTE = "No clips were held out for testing, so the model is untested."
PER_CLIP_SPLIT_NOTE = (
    "Each class was therefore split by clip. The same subjects are probably in the training and "
    "test splits, and accuracy on new subjects will be lower than this."
)
SUBJECT_OVERLAP_NOTE = (
    "The same subjects may be in the training and test splits, so accuracy on new subjects may be "
    "lower."
)
# The default holdout split tests on one of three folds.
_HOLDOUT_FOLD_COUNT = 3
_HOLDOUT_FOLD_INDEX = 1


class ClipInfo(NamedTuple):
    """A decoded clip's identity and annotations.

    run.json stores the first four fields by position, so their order must not change.
    """

    name: str
    label: str
    subject: str  # empty if unknown
    digest: str  # from `compute_clip_digest`
    split: str = ""  # the data set's predefined split, if any
    # From `compute_frame_transition_hashes`. None for the clips of a stored run.
    frame_transition_hashes: str | None = None


class Split(NamedTuple):
    """A partition of clips. `train` is sorted by digest."""

    train: list[ClipInfo]
    validation: list[ClipInfo]
    test: list[ClipInfo]
    note: str = ""  # caveats to report with the accuracy
    is_per_clip: bool = False  # whether each class was split by clip, for lack of subjects


def make_splits(
    clips: Sequence[ClipInfo],
    *,
    protocol: str = "",
    folds: int = 0,
    train_subjects: str = "",
    validation_subjects: str = "",
) -> tuple[list[Split], Split]:
    """Returns the folds that estimate the accuracy, and the split for the run's final model.

    There is no fold if the final model is tested itself. A default split by clip is a single
    holdout fold, and cross-validation has at least two.

    Args:
        clips: All clips of the data set.
        protocol: `CROSS_VALIDATION` for one fold per subject. Other values have no effect here.
        folds: The number of cross-validation folds, or 0 to follow `protocol`.
        train_subjects: Comma-separated subjects to train on, or to cross-validate among.
        validation_subjects: Comma-separated training subjects to hold out for validation.

    Raises:
        DataLeakageError: If a clip has a duplicate in another split.
        DatasetError: If a clip is motionless, or the options do not fit the clips.
    """
    if problem := next(describe_motionless_clips(clips), None):
        raise DatasetError(problem)
    if protocol != CROSS_VALIDATION and not folds:
        split = create_holdout_split(
            clips, train_subjects=train_subjects, validation_subjects=validation_subjects
        )
        return create_holdout_fold(split) if split.is_per_clip else ([], split)
    if validation_subjects:
        raise DatasetError(
            "data.validation_subjects must be empty in cross-validation, got "
            f"'{validation_subjects}'."
        )
    return create_folds(clips, folds, train_subjects=train_subjects)


def describe_motionless_clips(clips: Sequence[ClipInfo]) -> Iterator[str]:
    """Yields an error message for each clip whose non-blank frames are all identical."""
    for clip in clips:
        if clip.frame_transition_hashes == "":
            yield (
                f"Cannot train on {clip.name}: it is a single frame, or frozen. Remove it, or if "
                "it is one frame of a clip, move each clip's frames into a separate directory."
            )


def create_holdout_split(
    clips: Sequence[ClipInfo], *, train_subjects: str = "", validation_subjects: str = ""
) -> Split:
    """Returns a single split, by the first rule that applies.

    1. If `train_subjects` is set, all other subjects are tested.
    2. If the data set has a predefined split, that is used.
    3. A third of the subjects is tested, if every class keeps a training subject.
    4. A third of the clips of each class is tested.
    """
    is_per_clip = False
    if train_subjects:
        selected_subjects = _parse_subjects(train_subjects, clips, "--train_subjects")
        assignments = ["train" if clip.subject in selected_subjects else "test" for clip in clips]
        if "test" not in assignments:
            raise DatasetError(
                "--train_subjects must leave at least one subject to test on, got "
                f"'{train_subjects}'."
            )
    elif clips[0].split:
        assignments = [clip.split for clip in clips]
    elif test_subjects := _select_test_subjects(clips):
        assignments = ["test" if clip.subject in test_subjects else "train" for clip in clips]
    else:
        class_sizes = Counter(clip.label for clip in clips)
        fold_indices = _assign_stratified_folds(clips, _HOLDOUT_FOLD_COUNT)
        assignments = [
            "test" if index == _HOLDOUT_FOLD_INDEX and class_sizes[clip.label] > 1 else "train"
            for clip, index in zip(clips, fold_indices, strict=True)
        ]
        is_per_clip = "test" in assignments
    split = _create_split(clips, assignments, validation_subjects, is_per_clip=is_per_clip)
    return split if split.test else split._replace(note=f"{UNTESTED_NOTE} {split.note}".strip())


def create_holdout_fold(
    holdout: Split, untestable_clips: Set[ClipInfo] = frozenset()
) -> tuple[list[Split], Split]:
    """Returns `holdout` as the only fold, and a split that trains on its test clips too.

    Args:
        holdout: A split by clip.
        untestable_clips: Clips to train on in the fold. If no test clip remains, there is no fold.
    """
    validation_subjects = {clip.subject for clip in holdout.validation}
    validation = holdout.validation + [c for c in holdout.test if c.subject in validation_subjects]
    added_clips = [clip for clip in holdout.test if clip.subject not in validation_subjects]
    train = sorted(holdout.train + added_clips, key=lambda clip: clip.digest)
    test = [clip for clip in holdout.test if clip not in untestable_clips]
    if not test:
        return [], Split(train, validation, [], UNTESTED_NOTE)
    test_clips = set(test)
    fold = holdout._replace(train=[clip for clip in train if clip not in test_clips], test=test)
    note = (
        f"{holdout.note} The accuracy is that of a separate model, trained on {len(fold.train)} "
        f"clips without the test clips. The run's model is trained on all {len(train)}."
    )
    return [fold], Split(train, validation, [], note)


def _select_test_subjects(clips: Sequence[ClipInfo]) -> set[str]:
    """Selects every third subject, with substitutes where a class would lose all its subjects."""
    subjects = natsorted({clip.subject for clip in clips})
    subjects_by_class: dict[str, set[str]] = {}
    for clip in clips:
        subjects_by_class.setdefault(clip.label, set()).add(clip.subject)
    preferred_subjects = subjects[_HOLDOUT_FOLD_INDEX::_HOLDOUT_FOLD_COUNT]
    test_subjects: set[str] = set()
    for subject in dict.fromkeys(preferred_subjects + subjects):
        if len(test_subjects) == len(preferred_subjects):
            break
        candidates = test_subjects | {subject}
        if all(class_subjects - candidates for class_subjects in subjects_by_class.values()):
            test_subjects = candidates
    return test_subjects


def create_folds(
    clips: Sequence[ClipInfo], fold_count: int, *, train_subjects: str = ""
) -> tuple[list[Split], Split]:
    """Returns the cross-validation folds, and a split that trains on all of their clips.

    Folds partition the subjects, or the clips if there are fewer than two subjects.

    Args:
        clips: All clips of the data set.
        fold_count: The number of folds, or 0 for one fold per subject.
        train_subjects: Comma-separated subjects. If set, all other subjects are excluded.
    """
    if train_subjects:
        selected_subjects = _parse_subjects(train_subjects, clips, "--train_subjects")
        clips = [clip for clip in clips if clip.subject in selected_subjects]
    subjects = natsorted({clip.subject for clip in clips})
    is_per_clip = len(subjects) < 2
    if not fold_count and is_per_clip:
        known_count = len([subject for subject in subjects if subject])
        raise DatasetError(
            f"--protocol={CROSS_VALIDATION} requires at least 2 known subjects, got {known_count}."
        )
    fold_count = fold_count or len(subjects)
    if fold_count < 2:
        raise DatasetError(f"--folds must be at least 2, got {fold_count}.")
    max_fold_count = len(clips) if is_per_clip else len(subjects)
    if fold_count > max_fold_count:
        unit = "clips" if is_per_clip else "subjects"
        raise DatasetError(
            f"--folds must be at most {max_fold_count}, the number of {unit}, got {fold_count}."
        )

    if is_per_clip:
        fold_indices = _assign_stratified_folds(clips, fold_count)
    else:
        fold_indices = [subjects.index(clip.subject) % fold_count for clip in clips]
    folds = []
    for test_index in range(fold_count):
        assignments = ["test" if index == test_index else "train" for index in fold_indices]
        folds.append(_create_split(clips, assignments, is_per_clip=is_per_clip))
    return folds, _create_split(clips, ["train"] * len(clips), is_per_clip=is_per_clip)


def _assign_stratified_folds(clips: Sequence[ClipInfo], fold_count: int) -> list[int]:
    """Returns each clip's fold index, assigned round-robin within each class.

    Sorting by digest shuffles each class independently of file names.
    """
    order = sorted(range(len(clips)), key=lambda index: (clips[index].label, clips[index].digest))
    ranks = {clip_index: rank for rank, clip_index in enumerate(order)}
    return [ranks[clip_index] % fold_count for clip_index in range(len(clips))]


def _parse_subjects(text: str, clips: Sequence[ClipInfo], flag_name: str) -> set[str]:
    """Parses comma-separated subjects, each of which must occur in `clips`."""
    subjects = {normalize_subject(part) for part in text.split(",") if part.strip()}
    available_subjects = {clip.subject for clip in clips} - {""}
    if unavailable_subjects := subjects - available_subjects:
        choices = ", ".join(natsorted(available_subjects)) or "none is known"
        raise DatasetError(
            f"{flag_name} must be among the available subjects ({choices}), got "
            f"{', '.join(natsorted(unavailable_subjects))}."
        )
    return subjects


def _create_split(
    clips: Sequence[ClipInfo],
    assignments: list[str],
    validation_subjects: str = "",
    *,
    is_per_clip: bool,
) -> Split:
    """Groups clips by the split names in `assignments`, and validates the result."""
    assigned_clips = list(zip(clips, assignments, strict=True))
    training_clips = [clip for clip, split_name in assigned_clips if split_name == "train"]
    held_out = _parse_subjects(validation_subjects, training_clips, "--validation_subjects")
    clips_by_split: dict[str, list[ClipInfo]] = {"train": [], "validation": [], "test": []}
    for clip, split_name in assigned_clips:
        is_held_out = split_name == "train" and clip.subject in held_out
        clips_by_split["validation" if is_held_out else split_name].append(clip)
    _check_no_leakage(clips_by_split)
    # Ordering by content makes a run independent of file names and formats.
    train = sorted(clips_by_split["train"], key=lambda clip: clip.digest)
    test = clips_by_split["test"]

    training_classes = {clip.label for clip in train}
    if len(training_classes) < 2:
        raise DatasetError(f"Training requires at least 2 classes, got {len(training_classes)}.")
    notes = [_describe_per_clip_split(clips)] if is_per_clip else []
    if missing_classes := natsorted({clip.label for clip in clips} - training_classes):
        notes.append(
            f"No training clip has the class {', '.join(missing_classes)}, so those test clips "
            "count as errors."
        )
    common_subjects = {clip.subject for clip in train} & {clip.subject for clip in test}
    if common_subjects and not is_per_clip:
        notes.append(SUBJECT_OVERLAP_NOTE)
    return Split(train, clips_by_split["validation"], test, " ".join(notes), is_per_clip)


def _describe_per_clip_split(clips: Sequence[ClipInfo]) -> str:
    subject_count = len({clip.subject for clip in clips} - {""})
    if subject_count == 0:
        reason = "No subjects are known."
    elif subject_count == 1:
        reason = "There is one subject."
    else:
        reason = "Every subject is the only performer of some class."
    return f"{reason} {PER_CLIP_SPLIT_NOTE}"


def _check_no_leakage(clips_by_split: dict[str, list[ClipInfo]]) -> None:
    assigned_clips = [
        clip._replace(split=split_name)
        for split_name, clips in clips_by_split.items()
        for clip in clips
    ]
    for clip, originals in find_duplicates(assigned_clips):
        for original in originals:
            if original.split != clip.split:
                raise DataLeakageError(
                    f"{original.name} ({original.split}) and {clip.name} ({clip.split}) are the "
                    "same clip in different splits. Remove one; `depthjax check` lists all "
                    "duplicates."
                )


def find_duplicates(clips: Sequence[ClipInfo]) -> Iterator[tuple[ClipInfo, list[ClipInfo]]]:
    """Yields each clip that duplicates earlier ones, with those clips.

    A duplicate may be trimmed, or have additional blank or repeated frames.
    """
    clips_by_digest: dict[str, list[ClipInfo]] = {}
    duplicate_index: DuplicateIndex[ClipInfo] = DuplicateIndex()
    for clip in clips:
        transition_hashes = clip.frame_transition_hashes or ""
        originals = clips_by_digest.get(clip.digest, []) + duplicate_index.find(transition_hashes)
        if originals:
            yield clip, originals
        clips_by_digest.setdefault(clip.digest, []).append(clip)
        duplicate_index.add(transition_hashes, clip)
