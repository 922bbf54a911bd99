"""The parts of a report that say what was run, from what every study's results.json holds."""

from collections.abc import Mapping
from typing import Any

import yaml

from hcol.engine.skims.reading import extent_of_loss
from hcol.report.page import Listing, Table

__all__ = ["lost_files", "settings_and_versions"]


def lost_files(results: Mapping[str, Any], advice: str = "") -> Table:
    """The files of `inputs` that were skipped."""
    rows = [
        [sample, lost["path"], lost["reason"], extent_of_loss(lost, account)]
        for sample, account in results["inputs"].items()
        for lost in account["failed_files"]
    ]
    caption = f"None of their events or weights count in anything below. {advice}".strip()
    return Table([["Sample", "File", "Reason", "Loss"], *rows], caption)


def settings_and_versions(results: Mapping[str, Any]) -> list[Listing]:
    return [
        Listing(
            name.capitalize(), yaml.safe_dump(results[name], sort_keys=False, allow_unicode=True)
        )
        for name in ("settings", "versions")
    ]
