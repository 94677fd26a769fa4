"""The manual against the code that it describes."""

import dataclasses
import re

import pytest
from helpers import ROOT

import depthjax

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("config", [depthjax.TrackerConfig(), depthjax.DetectorConfig()])
def test_reference_states_every_threshold_with_its_default(config):
    thresholds = {k: v for k, v in dataclasses.asdict(config).items() if not isinstance(v, dict)}
    assert [k for k, v in thresholds.items() if f"| `{k}` | {v} |" not in REFERENCE] == []


def test_reference_names_every_joint_and_exception():
    exceptions = [name for name in vars(depthjax.errors) if name.endswith("Error")]
    assert [name for name in (*depthjax.JOINTS, *exceptions) if f"`{name}`" not in REFERENCE] == []
