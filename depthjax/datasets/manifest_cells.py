"""Parses the titles and the numbers in a manifest's cells."""

import re
import unicodedata
from typing import NamedTuple

from depthjax.errors import ManifestError


class Cell(NamedTuple):
    """A cell's text, with its column's title for error messages."""

    title: str
    text: str


def normalize_title(title: str) -> str:
    """Returns the letters and digits of a column title, in lowercase."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", title).casefold())


def parse_number(cell: Cell) -> float:
    """Parses a non-negative number such as 1.5, 1,5 or 1.5 s, or [hours:]minutes:seconds."""
    text = unicodedata.normalize("NFKC", cell.text).lower()
    text = re.sub(r"(s|sec|seconds)$", "", text).rstrip()
    # Removes thousands separators, as in 1,250.5, 1.250,5 and 1 250.
    text = re.sub(r"(?<=\d)(?:[ ']|[.,](?=\d{3}[.,]\d))(?=\d{3})", "", text)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ManifestError(
            f"'{cell.title}' is ambiguous: write {text} as {text.replace(',', '.')} or "
            f"{text.replace(',', '')}"
        )
    if not re.fullmatch(r"\+?(\d+:){0,2}(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d\d?)?", text):
        raise ManifestError(
            f"'{cell.title}' must be a non-negative number such as 1.5 or 0:01.5, got '{cell.text}'"
        )
    parts = reversed(text.replace(",", ".").split(":"))
    return sum(float(part) * 60**exponent for exponent, part in enumerate(parts))


def parse_integer(cell: Cell) -> float:
    """Parses an integer with optional thousands separators. 1.000 is rejected as ambiguous.

    Build keys hash the result as JSON, so an int must stay an int and a float a float.
    """
    if re.fullmatch(r"[1-9]\d{0,2}([ ,'\u00a0\u202f]\d{3})+", cell.text):
        return int(re.sub(r"\D", "", cell.text))
    is_ambiguous = re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell.text)
    is_time = re.search(r"[:sS]", cell.text)
    if is_ambiguous or is_time or not parse_number(cell).is_integer():
        raise ManifestError(f"'{cell.title}' must be an integer such as 1250, got '{cell.text}'")
    return parse_number(cell)
