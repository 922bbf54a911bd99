"""The table that ends a run."""

from typing import Any


def headline(results: dict[str, Any]) -> list[list[str]]:
    header = ["Model", "AUC", "R sig.", "R bkg.", "Z known", "Z float.", "Spurious"]
    return [header, *map(_cells, results["discriminators"])]


def _cells(row: dict[str, Any]) -> list[str]:
    significances = row["significance"], row["significance_floating"]
    return [
        "{name}, {features}".format(**row),
        *(f"{row[key]:.3f}" for key in ("auc", "dcor_signal", "dcor_background")),
        *("sculpted" if z is None else f"{z:.2f}σ" for z in significances),
        "{signal:+.0f} ± {noise:.0f}σ".format(**row["spurious_signal"]),
    ]
