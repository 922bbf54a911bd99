"""The results as the report's tables and figures look at them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

Row = dict[str, Any]

TITLES = {
    "bdt": "Trees",
    "dnn": "Network",
    "disco_dnn": "Decorrelated network",
    "disco_bdt": "Decorrelated trees",
}


def label(row: Row) -> str:
    return f"{row['name']}_{row['features']}"


def title(row: Row) -> str:
    return f"{TITLES[row['name']]}, {row['features']}"


@dataclass(frozen=True)
class View:
    results: dict[str, Any]

    @property
    def rows(self) -> list[Row]:
        return self.results["discriminators"]

    @property
    def featured(self) -> list[Row]:
        """The discriminator that is studied further, on each set of features."""
        return [row for row in self.rows if row["name"] == self.best["name"]]

    @property
    def best(self) -> Row:
        return next(row for row in self.rows if label(row) == self.results["inference"]["model"])

    def samples(self, role: str) -> list[str]:
        return [name for name, sample in self.results["samples"].items() if sample["role"] == role]

    def yields(self, row: Row, role: str) -> dict[str, np.ndarray]:
        """Each sample's events by category."""
        return {
            name: np.array([category["yields"][name] for category in row["categories"]])
            for name in self.samples(role)
        }

    def total(self, row: Row, role: str) -> np.ndarray:
        return np.sum(list(self.yields(row, role).values()), axis=0)

    def efficiency_edges(self, row: Row) -> np.ndarray:
        return efficiency_edges(self.total(row, "signal"))


def efficiency_edges(signal: np.ndarray) -> np.ndarray:
    """The percentage of the signal below each boundary, from 0 to 100."""
    below = np.cumsum(np.r_[0, np.maximum(signal, 0)])
    return 100 * below / below[-1]


def category_names(edges: np.ndarray) -> list[str]:
    return [f"{low:.0f}–{high:.0f}%" for low, high in pairwise(edges)]
