"""Parsing and normalization of subject and class names."""

import pytest

from depthjax.datasets.names import get_class_key, normalize_subject, parse_subject


@pytest.mark.parametrize(
    "path",
    [
        *("P03.npy", "p3/x", "user3_t1", "sub-03_ses-01", "waveS03"),
        *("a01s03e01", "S001C001P003R001A058", "Person 3/s1", "P03/P3"),
    ],
)
def test_parse_subject_finds_subject_token(path):
    assert parse_subject(path) == "3"


@pytest.mark.parametrize("path", ["clap3", "720p30", "30fps2", "steps_3", "take3"])
def test_parse_subject_ignores_other_numbers(path):
    assert parse_subject(path) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "1") for text in ("P01", "p1", "user_1", "sub-001", "1")),
        *((text, "7") for text in ("07", "7.0", "Subject 7", "7e+00")),
        (" Anna ", "anna"),
        ("C01", "c1"),
        ("c1", "c1"),
        ("c10", "c10"),
    ],
)
def test_normalize_subject_returns_canonical_id(text, expected):
    assert normalize_subject(text) == expected


@pytest.mark.parametrize("text", ["#N/A", "#DIV/0!"])
def test_normalize_subject_treats_spreadsheet_error_as_unknown(text):
    assert normalize_subject(text) == ""


def test_class_key_ignores_case_and_separators():
    assert len({get_class_key(label) for label in ("side kick", "Side_Kick", "SideKick")}) == 1


def test_class_key_keeps_signs_and_separators_between_digits():
    labels = ("1-2", "12", "-12", "+12", "_", "-")
    assert len({get_class_key(label) for label in labels}) == len(labels)
