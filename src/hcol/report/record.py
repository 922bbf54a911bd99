"""The parts of a report that say what was run, from what every study's results.json holds."""

from collections.abc import Mapping
from typing import Any

import yaml

from hcol.engine.skims.reading import extent_of_loss
from hcol.report.page import Listing, Table

__all__ = ["lost_files", "settings_and_versions"]


def lost_files(results: Mapping[str, Any], advice: str = "") -> Table:
    """The table of the input files that were skipped.

    Args:
        results: The content of a study's results.json.
        advice: A sentence to end the caption with.

    Returns:
        A row for each file, with its sample, the reason and how much was lost.

    >>> lost_files({"inputs": {"data": {"failed_files": []}}}).rows
    [['Sample', 'File', 'Reason', 'Loss']]
    """
    rows = [
        [sample, lost["path"], lost["reason"], extent_of_loss(lost, account)]
        for sample, account in results["inputs"].items()
        for lost in account["failed_files"]
    ]
    caption = f"None of their events or weights count in anything below. {advice}".strip()
    return Table([["Sample", "File", "Reason", "Loss"], *rows], caption)


def settings_and_versions(results: Mapping[str, Any]) -> list[Listing]:
    """The settings of a study and the versions of its libraries, as YAML.

    Args:
        results: The content of a study's results.json.

    Returns:
        A listing of each.

    >>> settings_and_versions({"settings": {"seed": 1}, "versions": {}})[0].text.strip()
    'seed: 1'
    """
    return [
        Listing(
            name.capitalize(), yaml.safe_dump(results[name], sort_keys=False, allow_unicode=True)
        )
        for name in ("settings", "versions")
    ]
