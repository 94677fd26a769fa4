"""Parses and normalizes the names of classes, subjects and splits."""

import re
import unicodedata
from collections.abc import Iterable

from depthjax.errors import DatasetError
from depthjax.io.recording import escape_path
from depthjax.structures import BACKGROUND_CLASS

SUBJECT_WORDS = (
    "subject", "subj", "sub", "person", "participant", "performer", "user", "actor", "signer",
    "volunteer", "patient",
)  # fmt: skip
_SPLIT_ALIASES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "validation": "validation", "val": "validation", "valid": "validation",
}  # fmt: skip
_SUBJECT_PREFIX = rf"(?:{'|'.join(SUBJECT_WORDS)})(?:[ _-]?id)?[ _.-]?"
_SUBJECT_PATTERN = re.compile(rf"(?:{_SUBJECT_PREFIX}|[ps][_-]?)(\d+)", re.IGNORECASE)
_DELIMITED_SUBJECT_PATTERN = re.compile(
    rf"(?<![^\W_])(?:({_SUBJECT_PREFIX})|[ps][_-]?)(\d+)(?![^\W_])", re.IGNORECASE
)
# Matches a01s01e01, but not 720p30.
_JOINED_CODES_PATTERN = re.compile(r"(?<![^\W_])(?:[^\W\d_]+\d+){2,}(?![^\W_])")
# In NTU RGB+D names, S is the setup, C the camera and P the subject.
_NTU_PATTERN = re.compile(r"s\d+[_-]?c\d+[_-]?(p\d+)", re.IGNORECASE)


def normalize_name(text: str) -> str:
    """Returns `text` in Unicode NFC with single spaces, since both vary between systems."""
    return " ".join(unicodedata.normalize("NFC", escape_path(text)).split())


def get_class_key(label: str) -> str:
    """Returns a comparison key that ignores case and separators, except between digits.

    It is equal for "side kick", "Side_Kick" and "sidekick", but not for "1-2" and "12".
    """
    spaced_label = re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", _fold_text(label))
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced_label)


def is_background(label: str) -> bool:
    """Returns whether `label` is a spelling of the class whose clips show no action."""
    return get_class_key(label) == BACKGROUND_CLASS


def find_background_index(classes: Iterable[str]) -> int | None:
    """Returns the index of the background class, or None if there is none."""
    return next((index for index, name in enumerate(classes) if is_background(name)), None)


def _fold_text(text: str) -> str:
    """Folds case and full-width forms, and removes a trailing period."""
    folded_text = unicodedata.normalize("NFKC", normalize_name(text)).casefold()
    return re.sub(r"(?<=\w)\.$", "", folded_text)


def unify_label_spellings(labels: Iterable[str]) -> list[str]:
    """Replaces each label with the first spelling that has the same class key."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(get_class_key(label), normalize_name(label)) for label in labels]


def normalize_subject(text: str) -> str:
    """Returns the canonical subject ID: "7" for 7, 07, 7.0, s07, P7 and "Subject 7".

    A spreadsheet error value, such as #N/A, becomes the empty string.
    """
    text = _fold_text(text)
    if re.fullmatch(r"#(n/a|[a-z/0]+[!?])", text):
        return ""
    match = re.fullmatch(rf"(?:{_SUBJECT_PREFIX}|[ps][ _-]?)?(\d+)(?:[.,]0+)?(?:e\+00)?", text)
    if match:
        return str(int(match[1]))
    return re.sub(r"(?<!\d)0+(?=\d)", "", text)  # without leading zeros


def is_subject_name(name: str) -> bool:
    """Returns whether a directory name starts with a subject ID, as P01 and s2_anna do."""
    match = _SUBJECT_PATTERN.match(name)
    if match is None:
        return False
    next_character = name[match.end() : match.end() + 1]
    return not next_character.isalnum()


def parse_subject(path: str) -> str:
    """Returns the number of a token such as s03, P3 or user_3 in `path`, or "" if there is none."""
    text = _NTU_PATTERN.sub(r" \1 ", path)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)  # splits camel case
    text = _JOINED_CODES_PATTERN.sub(lambda match: re.sub(r"\d+", r"\g<0> ", match[0]), text)
    matches = _DELIMITED_SUBJECT_PATTERN.findall(text)
    # A full word takes precedence: beside one, a single letter denotes a session or the like.
    subject_numbers = {int(number) for prefix, number in matches if prefix}
    subject_numbers = subject_numbers or {int(number) for _, number in matches}
    if len(subject_numbers) > 1:
        raise DatasetError(
            f"The path {escape_path(path)} must name at most one subject, got "
            f"{sorted(subject_numbers)}. Use the full word, as in subject3, or a manifest."
        )
    return str(subject_numbers.pop()) if subject_numbers else ""


def parse_split(text: str) -> str:
    """Returns the split that a name such as Train, val or test_set denotes, or "" for none."""
    alias = re.sub(r"[ _-]?(set|data|split|clips)$", "", _fold_text(text))
    return _SPLIT_ALIASES.get(alias, "")
