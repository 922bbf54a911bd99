"""Each event's generator weight, under whichever name its format gives it."""

from contextlib import suppress

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.io.locations import BranchError

_BRANCHES = (
    "genWeight",  # NanoAOD
    "Event.Weight",  # Delphes
    "EventHeader.weight",  # EDM4hep
    "EventInfoAuxDyn.mcEventWeights",  # ATLAS's xAOD, PHYSLITE included
    "mcWeight",  # ATLAS's open data
    "weight",  # A skim
)


def weight_names(branches: Branches) -> list[str]:
    return [name for name in _BRANCHES if name in branches.names]


def event_weights(branches: Branches) -> tuple[str | None, np.ndarray]:
    """The branch of weights and its values; without one, None and a 1 for each event."""
    for name in weight_names(branches):
        with suppress(BranchError):
            if not (values := branches.array(name)).fields:
                # In a list the nominal weight comes first, and its variations follow.
                first = ak.sum(values[:, :1], axis=1) if values.ndim == 2 else values
                if first.ndim == 1 and (first := ak.to_packed(first)).layout.is_numpy:
                    return name, first.to_numpy()
    return None, np.ones(len(branches))
