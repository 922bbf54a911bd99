"""The cuts, for one event. `Layout.events` lists its fields, and `cuts` are the settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import hcol

CUTS = ("two_muons", "opposite_charge", "electron_veto", "b_veto", "vbf_veto", "mass_window")
#: In GeV. Harder jets are never taken for pile-up.
PILEUP_JET_PT = 50


@hcol.per_event
def select(event: Any, cuts: Any) -> dict[str, Any]:
    """How many of `CUTS` the event passes and, if that is all, what was found in it."""
    n_muons, first, second = 0, 0, 0
    for index in good_muons(event, cuts):
        n_muons, first, second = n_muons + 1, second, index
    if n_muons != 2:
        return passed(0)

    if event.Muon[second].pt > event.Muon[first].pt:
        first, second = second, first
    muon1, muon2 = event.Muon[first], event.Muon[second]
    if (muon1.charge < 0) == (muon2.charge < 0):
        return passed(1)

    for electron in event.Electron:
        if is_within(electron, cuts.electron_pt, cuts.electron_eta) & electron.identified:
            return passed(2)

    n_jets, leading, next_leading = 0, 0, 0
    for index, jet in enumerate(event.Jet):
        if is_good_jet(jet, muon1, muon2, cuts):
            if jet.b_tagged & (abs(jet.eta) < cuts.b_jet_eta):
                return passed(3)
            if n_jets == 0 or jet.pt > event.Jet[leading].pt:
                leading, next_leading = index, leading
            elif n_jets == 1 or jet.pt > event.Jet[next_leading].pt:
                next_leading = index
            n_jets += 1

    if n_jets >= 2:
        jet1, jet2 = event.Jet[leading], event.Jet[next_leading]
        if abs(jet1.deltaeta(jet2)) > cuts.vbf_delta_eta and (jet1 + jet2).mass > cuts.vbf_mass:
            return passed(4)

    # A NaN passes, to be counted later with all else that is not finite.
    mass, (low, high) = (muon1 + muon2).mass, cuts.mass_window
    if mass < low or mass >= high:
        return passed(5)

    indices = {"muon1": first, "muon2": second, "jet1": leading, "jet2": next_leading}
    found = {name: np.int32(index) for name, index in indices.items()}
    return {**passed(6), "found": {**found, "n_jets": np.int32(n_jets), "mass": mass}}


@hcol.per_event
def good_muons(event: Any, cuts: Any) -> Iterator[int]:
    for index, muon in enumerate(event.Muon):
        if is_within(muon, cuts.muon_pt, cuts.muon_eta) & muon.identified:
            yield index


@hcol.per_event
def good_jets(event: Any, cuts: Any) -> Iterator[int]:
    """For an event that was selected."""
    muon1, muon2 = [event.Muon[index] for index in good_muons(event, cuts)]
    for index, jet in enumerate(event.Jet):
        if is_good_jet(jet, muon1, muon2, cuts):
            yield index


def is_good_jet(jet: Any, muon1: Any, muon2: Any, cuts: Any) -> bool:
    if not is_within(jet, cuts.jet_pt, cuts.jet_eta):
        return False
    if "identified" in jet.fields and not jet.identified:
        return False
    if "not_pileup" in jet.fields and jet.pt < PILEUP_JET_PT and not jet.not_pileup:
        return False
    reach = cuts.jet_muon_distance**2
    return not (jet.delta_r2(muon1) <= reach) | (jet.delta_r2(muon2) <= reach)


def is_within(particle: Any, least_pt: float, most_eta: float) -> bool:
    # `&` tests both, which is faster than `and` where the first test is hard to foresee.
    return (particle.pt > least_pt) & (abs(particle.eta) < most_eta)


def passed(count: int) -> dict[str, Any]:
    return {"passed": np.uint8(count)}
