"""The manual's pages and their blocks of code."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```", re.M)


@dataclass(frozen=True)
class Block:
    kind: str
    code: str


def blocks(page, *kinds):
    found = [Block(*parts) for parts in FENCED.findall(page.read_text(encoding="utf-8"))]
    return [block for block in found if not kinds or block.kind in kinds]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def each_page(*kinds):
    """Runs a test on each page, or on those that have a block of these kinds."""
    pages = [page for page in PAGES if not kinds or blocks(page, *kinds)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)
