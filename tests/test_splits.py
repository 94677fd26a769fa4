"""Holdout splits, cross-validation folds, and their validation."""

from collections import Counter

import pytest

from depthjax.datasets.splits import (
    PER_CLIP_SPLIT_NOTE,
    SUBJECT_OVERLAP_NOTE,
    UNTESTED_NOTE,
    ClipInfo,
    create_folds,
    create_holdout_split,
    make_splits,
)
from depthjax.errors import DataLeakageError, DatasetError


def make_clips(subjects="123456"):
    """Returns a clip of the classes "a" and "b" for each character of `subjects`."""
    return [
        ClipInfo(f"{label}{subject}", label, subject, f"digest{label}{subject}")
        for label in "ab"
        for subject in subjects
    ]


def make_anonymous_clips():
    return [clip._replace(subject="") for clip in make_clips()]


def join_subjects(clips):
    return "".join(sorted({clip.subject for clip in clips}))


def test_default_split_tests_every_third_subject():
    split = create_holdout_split(make_clips())
    assert (join_subjects(split.train), join_subjects(split.test)) == ("1346", "25")
    assert split.note == ""


def test_explicit_subjects_define_split():
    split = create_holdout_split(make_clips(), train_subjects="1, s02,5", validation_subjects="5")
    assert join_subjects(split.train) == "12"
    assert join_subjects(split.validation) == "5"
    assert join_subjects(split.test) == "346"


def test_split_without_subjects_is_stratified_by_class():
    split = create_holdout_split(make_anonymous_clips())
    assert Counter(clip.label for clip in split.test) == {"a": 2, "b": 2}


def test_per_clip_split_is_noted_once():
    note = create_holdout_split(make_anonymous_clips()).note
    assert PER_CLIP_SPLIT_NOTE in note
    assert SUBJECT_OVERLAP_NOTE not in note


def test_subject_overlap_in_predefined_split_is_noted():
    clips = [
        clip._replace(subject="1", split="test" if clip.subject == "6" else "train")
        for clip in make_clips()
    ]
    assert create_holdout_split(clips).note == SUBJECT_OVERLAP_NOTE


@pytest.mark.parametrize(
    "clips",
    [
        pytest.param(
            [ClipInfo(label, label, "1", label) for label in "abcdefghi"], id="one_clip_per_class"
        ),
        pytest.param([clip._replace(split="train") for clip in make_clips()], id="all_train"),
    ],
)
def test_split_without_test_candidates_trains_on_all_clips(clips):
    split = create_holdout_split(clips)
    assert sorted(split.train) == sorted(clips)
    assert split.test == []
    assert split.note == UNTESTED_NOTE


def test_only_clip_of_class_is_not_tested():
    single_clips = [ClipInfo(label, label, "", label) for label in "cdef"]
    split = create_holdout_split(make_anonymous_clips() + single_clips)
    assert set(single_clips) < set(split.train)
    assert len(split.test) == 4


def test_only_subject_of_class_is_not_tested():
    split = create_holdout_split([*make_clips(), ClipInfo("c", "c", "2", "c")])
    assert join_subjects(split.test) == "15"
    assert split.note == ""


def test_one_subject_per_class_falls_back_to_per_clip_split():
    split = create_holdout_split([clip._replace(subject=clip.label) for clip in make_clips()])
    assert {clip.label for clip in split.train} == {"a", "b"}
    assert PER_CLIP_SPLIT_NOTE in split.note


@pytest.mark.parametrize(
    ("fold_count", "expected_subjects"), [(0, list("123456")), (2, ["135", "246"])]
)
def test_folds_partition_subjects(fold_count, expected_subjects):
    folds, final_split = create_folds(make_clips(), fold_count)
    assert [join_subjects(fold.test) for fold in folds] == expected_subjects
    for fold in folds:
        assert set(join_subjects(fold.train)).isdisjoint(join_subjects(fold.test))
    assert len(final_split.train) == 12


def test_folds_exclude_subjects_outside_train_subjects():
    folds, final_split = create_folds(make_clips(), 0, train_subjects="1,3,5")
    assert {join_subjects(split.train + split.test) for split in [*folds, final_split]} == {"135"}


def test_unknown_train_subject_is_rejected():
    with pytest.raises(DatasetError, match=r"--train_subjects.* 9\.$"):
        create_holdout_split(make_clips(), train_subjects="1,9")


def test_validation_subject_from_test_split_is_rejected():
    with pytest.raises(DatasetError, match=r"--validation_subjects.* 2\.$"):
        create_holdout_split(make_clips(), validation_subjects="2")


def test_train_subjects_must_leave_test_subject():
    with pytest.raises(DatasetError, match=r"--train_subjects.*'1,2'"):
        create_holdout_split(make_clips("12"), train_subjects="1,2")


def test_leave_one_subject_out_requires_known_subjects():
    with pytest.raises(DatasetError, match="leave_one_subject_out"):
        create_folds(make_anonymous_clips(), 0)


def test_more_folds_than_subjects_are_rejected():
    with pytest.raises(DatasetError, match=r"--folds.*6.*7"):
        create_folds(make_clips(), 7)


def test_identical_clip_in_two_splits_is_rejected():
    with pytest.raises(DataLeakageError, match=r"a1.*copy"):
        create_holdout_split([*make_clips(), ClipInfo("copy", "a", "2", "digesta1")])


def test_trimmed_duplicate_in_another_split_is_rejected():
    hashes = "11111111" + "22222222" + "33333333"
    original = ClipInfo("original", "a", "1", "x", frame_transition_hashes=hashes)
    trimmed = ClipInfo("trimmed", "a", "2", "y", frame_transition_hashes=hashes[8:])
    with pytest.raises(DataLeakageError, match=r"original \(train\).*trimmed \(test\)"):
        make_splits([*make_clips(), original, trimmed])


def test_motionless_clip_is_rejected():
    motionless_clip = ClipInfo("still.npy", "a", "1", "x", frame_transition_hashes="")
    with pytest.raises(DatasetError, match=r"still\.npy"):
        make_splits([*make_clips(), motionless_clip], folds=2)
