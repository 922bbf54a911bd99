"""Recognising which layout a file has."""

from collections.abc import Collection

from hcol.columns.branches import Origin
from hcol.columns.layouts.delphes import WEIGHT, Delphes
from hcol.columns.layouts.event_model import Layout
from hcol.columns.layouts.nanoaod import NanoAOD
from hcol.columns.layouts.settings import BranchSettings, WorkingPoints


def layout_of(
    available: Collection[str],
    origin: Origin,
    names: BranchSettings | None = None,
    working_points: WorkingPoints | None = None,
) -> Layout:
    """The reader for a file with these branches: Delphes, or else NanoAOD or PFNano."""
    names = names or BranchSettings()
    delphes = names.delphes
    layout: Layout
    if any(name in available for name in (WEIGHT, f"{delphes.jets}.PT", f"{delphes.muons}.PT")):
        layout = Delphes(available, origin, delphes)
    else:
        layout = NanoAOD(available, origin, names, working_points or WorkingPoints())
    if origin.metadata.get("is_data") not in (None, layout.is_data):
        found = "no generator weight" if layout.is_data else "a generator weight"
        raise layout.error(
            f"dataset {origin.dataset!r} has is_data: {origin.metadata['is_data']!r}, but this "
            f"file has {found}: correct is_data, or the setting branches.weight"
        )
    return layout
